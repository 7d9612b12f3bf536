package lasting

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"cagerun/internal/child"
	"cagerun/internal/osfile"
	"cagerun/runtime/stdio"
)

// A Process is a command in a lasting cage. Whoever starts it closes it.
type Process struct {
	// PID is the one that the cage sees.
	PID int
	// Stdin is nil unless the command has a pipe or a terminal, and Stderr is nil with a terminal.
	// An output ends when its last holder in the cage has closed it, which may be after Wait.
	Stdin, Stdout, Stderr *os.File

	call *call
	exit func() Exit
}

// Start starts a command. ctx bounds only that. If the program or the directory is at fault,
// the error is an *fs.PathError whose Op is "exec" or "chdir".
func (c *Cage) Start(ctx context.Context, cmd Command) (*Process, error) {
	call, err := c.call(ctx, child.Encode(cmd))
	if err != nil {
		return nil, err
	}
	started, files, err := await[Started](call, nil)
	if err != nil {
		call.close()
		return nil, err
	}
	call.release()
	p := &Process{PID: started.PID, call: call}
	ends := []**os.File{&p.Stdout, &p.Stderr, &p.Stdin}
	if cmd.Terminal != nil {
		ends = []**os.File{&p.Stdout, &p.Stdin}
	}
	for i, fd := range files[:min(len(files), len(ends))] {
		*ends[i] = os.NewFile(uintptr(fd), "stream") // it does not block
	}
	p.exit = sync.OnceValue(func() Exit {
		exit, _, err := await[Exit](call, nil)
		if err != nil {
			return Killed()
		}
		return exit
	})
	return p, nil
}

// ExitOf describes the status of a process that has ended.
func ExitOf(status unix.WaitStatus) Exit {
	if status.Signaled() {
		return Exit{Code: 128 + int(status.Signal()), Signal: status.Signal()}
	}
	return Exit{Code: status.ExitStatus()}
}

// Killed is the Exit of a command that cagerun has ended.
func Killed() Exit { return ExitOf(unix.WaitStatus(unix.SIGKILL)) }

// Signal sends a signal to the command's process group. After its end the error is os.ErrProcessDone.
func (p *Process) Signal(s syscall.Signal) error { return p.send(child.Encode(Signal{s, true})) }

// Resize sets the size of the command's terminal.
func (p *Process) Resize(s Size) error { return p.send(child.Encode(s)) }

func (p *Process) send(m child.Message) error {
	if p.call.Send(m) != nil {
		return os.ErrProcessDone
	}
	return nil
}

// Wait waits for the command's end, not for that of its output. One that ends with
// its cage, or by Close, was killed by SIGKILL.
func (p *Process) Wait() (Exit, error) { return p.exit(), nil }

// Close kills the command's process group if the command still runs, and closes the streams.
func (p *Process) Close() {
	p.call.Close()
	osfile.CloseAll(p.Stdin, p.Stdout, p.Stderr)
}

// Run runs a command on three files, none of them a terminal. Unlike Start, it lets go of them when
// the command ends, whatever that has left running. The end of ctx kills the command's process group.
func (c *Cage) Run(ctx context.Context, cmd Command, streams [3]*os.File, warn func(string)) (Exit, error) {
	return c.RunUntil(ctx, context.WithoutCancel(ctx), cmd, streams, warn)
}

// RunUntil is Run, and at the end of wanted sends SIGTERM to the command's process group.
func (c *Cage) RunUntil(ctx, wanted context.Context, cmd Command, streams [3]*os.File, warn func(string)) (Exit, error) {
	call, err := c.call(ctx, child.Encode(Attached{Command: cmd}, stdio.Descriptor(streams[0]), stdio.Descriptor(streams[1]), stdio.Descriptor(streams[2])))
	if err != nil {
		return Exit{}, err
	}
	defer call.close()
	defer context.AfterFunc(wanted, func() {
		_ = call.Send(child.Encode(Signal{unix.SIGTERM, true})) // await reports a lost cage
	})()
	exit, _, err := await[Exit](call, warnings(warn))
	return exit, err
}

// Attach runs a command on this process's own streams, signals and job control, as a
// run would. warn hears what the cage has to say meanwhile.
func (c *Cage) Attach(ctx context.Context, cmd Attached, warn func(string)) (Exit, error) {
	var shell stdio.OwnShell
	restore := shell.SaveModes()
	caught := stdio.CatchSignals()
	defer close(caught)
	defer signal.Stop(caught)
	call, err := c.call(ctx, child.Encode(cmd, 0, 1, 2))
	if err != nil {
		return Exit{}, err
	}
	defer call.close()
	go func() {
		for s := range caught {
			number, _ := s.(unix.Signal)
			_ = call.Send(child.Encode(Signal{Number: number})) // await reports a lost cage
		}
	}()
	exit, _, err := await[Exit](call, func(m child.Message) {
		if w, ok := child.Decode[Warning](m); ok {
			warn(w.Text)
		} else if child.Is[AskPlace](m) {
			_ = call.Send(child.Encode(Placed{shell.Place(0)}))
		} else if ask, ok := child.Decode[AskStop](m); ok {
			shell.Stop(ask.WholeJob)
			_ = call.Send(child.Encode(Placed{}))
		}
	})
	if errors.Is(err, ErrEnded) {
		restore()
	}
	return exit, err
}
