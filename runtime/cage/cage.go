// Package cage is the supervisor's hold on one set of namespaces and the init in
// them. It carries orders to init and reports back, and decides nothing itself.
package cage

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"cagerun/internal/assembly"
	"cagerun/internal/identity"
	"cagerun/internal/procfs"
	"cagerun/rootfs"
	"cagerun/runtime/cage/parked"
	_ "cagerun/runtime/cage/pid1" // the same binary is the cage's init
	"cagerun/runtime/cage/wire"
)

// A Cage is the namespaces of one run, and the init that holds them.
type Cage struct {
	*parked.Init
	conn wire.Conn

	// Messages has init's reports from Spawn on, and is closed after its last.
	Messages chan wire.Message
	proc     string

	uncovering sync.Mutex // one Uncover at a time
	uncovered  chan struct{}
}

// Start begins to build a cage, in the background.
func Start(id identity.Identity, name string) (*Cage, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	c := &Cage{conn: wire.Conn{FD: pair[0]}, Messages: make(chan wire.Message), uncovered: make(chan struct{}, 1)}
	outside := sync.OnceValue(func() []string {
		names, _ := wire.Namespaces("/proc") // init refuses to go on without them
		return names
	})
	c.Init = parked.Start(parked.Config{
		ID: id, Name: name, Root: rootfs.Antechamber, State: rootfs.RuntimeState, Socket: os.NewFile(uintptr(pair[1]), "init"),
		Parked: func() {
			_ = c.conn.Send(wire.Message{Kind: wire.Jail, Fields: append([]string{rootfs.Antechamber}, outside()...)}) // if init has gone, the next message fails too
		},
	})
	outside() // while libcontainer works
	return c, nil
}

// order sends one step of building the cage. If init has stopped listening, the error is its reason.
func (c *Cage) order(m wire.Message) error {
	if err := c.Created(); err != nil {
		return ExplainRefusal(err)
	}
	err := c.conn.Send(m)
	if err == nil {
		return nil
	}
	if hungUp(err) {
		if last, err := c.conn.Receive(); err == nil && last.Kind == wire.Failed {
			return errors.New(last.Text(0))
		}
	}
	return fmt.Errorf("instruct the cage's init: %w", err)
}

func hungUp(err error) bool { return errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) }

// Mount has init make these mounts, in order.
func (c *Cage) Mount(steps []assembly.Step) error {
	for _, step := range steps {
		if err := c.order(wire.Mounting(step)); err != nil {
			return err
		}
	}
	return nil
}

// Enter has init move into the root that it has assembled.
func (c *Cage) Enter() error {
	return c.order(wire.Message{Kind: wire.Enter, Fields: []string{rootfs.NewRoot}})
}

// A Listen takes over the seccomp listener, and gives the loop that answers it.
type Listen func(listener *os.File) (serve func())

// Spawn has init make the command's process, and gives the pipe on which that
// waits for its wire.Program.
func (c *Cage) Spawn(command *wire.Command, listen Listen) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	defer unix.Close(ends[0])
	command.Program = ends[0]
	err := c.order(command.Message())
	if err == nil {
		err = c.awaitEntry()
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(ends[1]))
	}
	go c.receive(listen)
	return os.NewFile(uintptr(ends[1]), "program"), nil
}

var errEndedEarly = errors.New("the cage's init ended before the command started")

// awaitEntry hears init's first message, which says whether it has the root.
func (c *Cage) awaitEntry() error {
	switch m, err := c.conn.Receive(); {
	case err != nil:
		return errEndedEarly
	case m.Kind != wire.Entered || len(m.Files) != 1:
		return Unwelcome(m)
	default:
		c.proc = procfs.FD(m.Files[0])
		return nil
	}
}

// Proc is a path to the cage's /proc, from Spawn on.
func (c *Cage) Proc() string { return c.proc }

// WhyNotStarted gives init's reason, once the command's process has given up.
func (c *Cage) WhyNotStarted() error {
	if m, open := <-c.Messages; open {
		return Unwelcome(m)
	}
	return errEndedEarly
}

// Unwelcome gives the error for a message that ends the run.
func Unwelcome(m wire.Message) error {
	if m.Kind == wire.Failed {
		return ExplainRefusal(errors.New(m.Text(0)))
	}
	return fmt.Errorf("unexpected message %d from the cage's init", m.Kind)
}

// receive passes init's messages on until its last. Those that a trapped call
// waits for, it handles itself.
func (c *Cage) receive(listen Listen) {
	for {
		m, err := c.conn.Receive()
		switch {
		case err != nil:
			close(c.Messages)
			return
		case m.Kind == wire.Uncovered:
			c.uncovered <- struct{}{}
		case m.Kind == wire.Listening && len(m.Files) == 1:
			// The command's execve may be waiting, so the listener gets the thread that is awake.
			serve := listen(os.NewFile(uintptr(m.Files[0]), "seccomp"))
			go c.receive(listen)
			serve()
			return
		default:
			c.Messages <- m
			if m.Kind == wire.Exited || m.Kind == wire.Failed {
				close(c.Messages)
				return
			}
		}
	}
}

// Close ends the cage, and waits until init has been reaped.
func (c *Cage) Close() {
	c.Kill()
	<-c.Ended()
}
