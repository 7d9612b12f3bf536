// Package control serves a lasting cage's control socket, for package lasting. Whoever can
// use it has the rights of the cage's owner, so it admits only that user, from outside any cage.
// It has the keeper do each call, and passes all that leaves the cage through the run's leak filter.
package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/child"
	"cagerun/internal/identity"
	"cagerun/internal/osfile"
	"cagerun/internal/procfs"
	"cagerun/receipt"
	"cagerun/runtime/keeper"
	"cagerun/runtime/lasting"
	"cagerun/runtime/stdio"
)

// A Config describes the cage that a Server serves.
type Config struct {
	ID     identity.Identity
	Keeper *keeper.Keeper
	// PTS is the cage's /dev/pts.
	PTS int
	// Env and Dir are what each command starts with. Workspace may be empty.
	Env            []string
	Dir, Workspace string
	// Output has the checks on what leaves the cage. Its streams and its Shell are not used.
	Output stdio.Caller
	// Visit joins visitor to a port in the cage, calls connected first, and returns when both are done.
	Visit func(port uint16, visitor *net.UnixConn, connected func()) error
	// Idle is how long the cage may go without a call; 0 for ever.
	Idle time.Duration
	Run  Run
}

// A Run is the supervisor of the cage.
type Run interface {
	// Wake comes as each call begins.
	Wake()
	// Ran records a command, and gives the function that records its end.
	Ran(args []string) (ended func(lasting.Exit))
	Measure() (lasting.Metrics, error)
	Do(chore, argument string) (string, error)
	// Stop begins to end the cage.
	Stop(grace time.Duration, why receipt.Reason)
}

// A Chore is work that a client asks of the supervisor, while the cage's processes are suspended.
type Chore func(argument string) (answer string, err error)

// A Server answers calls until Close. Finish then answers those that wait for the receipt.
type Server struct {
	Config
	listener *net.UnixListener
	life     context.Context //nolint:containedctx // each call's comes from it
	end      context.CancelFunc
	calls    sync.WaitGroup

	mu       sync.Mutex
	active   int
	idle     *time.Timer
	deadline *time.Timer
	stoppers []*net.UnixConn
	attached map[*attachment]bool
	unheard  []string
}

// Listen opens the socket in the run's folder, which no cage has and only its owner may enter.
func Listen(dir *os.File, c Config) (*Server, error) {
	path := procfs.FD(int(dir.Fd())) + "/" + lasting.Socket // sun_path holds only 108 bytes
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err == nil {
		err = os.Chmod(path, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("open the cage's control socket: %w", err)
	}
	s := &Server{Config: c, listener: listener, attached: map[*attachment]bool{}}
	s.life, s.end = context.WithCancel(context.Background())
	s.count(0)
	s.calls.Go(s.accept)
	return s, nil
}

func (s *Server) accept() {
	depth := pidNamespaces("self")
	for {
		socket, err := s.listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
		default:
			s.calls.Go(func() { s.serve(socket, depth) })
		}
	}
}

// admits is a second lock, behind the mounts: a cage that had another state folder
// could be granted this one. Each cage has its owner's uid, but a pid namespace of its own.
func (s *Server) admits(socket *net.UnixConn, depth int) bool {
	var peer *unix.Ucred
	raw, _ := socket.SyscallConn() // fails only for nil
	_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer != nil && int(peer.Uid) == s.ID.UID && depth > 0 && pidNamespaces(fmt.Sprint(peer.Pid)) == depth
}

// pidNamespaces counts the pid namespaces that a process is in; 0 if it cannot be seen.
func pidNamespaces(pid string) int {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	_, rest, _ := bytes.Cut(status, []byte("\nNSpid:"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return bytes.Count(line, []byte("\t"))
}

var (
	errStranger = errors.New("only the user who started a cage may use it, and not from inside a cage or a container")
	errUnknown  = errors.New("the cage was started by another version of cagerun, which lacks this call")
)

func (s *Server) serve(socket *net.UnixConn, depth int) {
	conn := child.NewPolledConn(socket)
	if !s.admits(socket, depth) {
		_ = conn.Send(child.Encode(lasting.Refuse(errStranger))) // it may have hung up
		conn.Close()
		return
	}
	s.count(1)
	defer s.count(-1)
	s.Run.Wake()
	defer s.giveLastWords(socket)()
	m, err := conn.Receive()
	if stop, ok := child.Decode[lasting.Stop](m); ok {
		s.locked(func() { s.stoppers = append(s.stoppers, socket) })
		s.Run.Stop(stop.Grace, receipt.Stopped)
		return
	}
	defer conn.Close()
	if err == nil {
		err = s.answer(conn, socket, m)
	}
	// A hang-up tells the client that the cage has ended.
	if ended := s.life.Err() != nil || errors.Is(err, keeper.ErrGone) && s.endsSoon(); err != nil && !ended {
		_ = conn.Send(child.Encode(lasting.Refuse(err))) // it may have hung up
	}
}

const lastWords = 2 * time.Second

// giveLastWords keeps a client that has stalled from holding up the cage's end for more than a moment.
func (s *Server) giveLastWords(to interface{ SetDeadline(time.Time) error }) (stop func() bool) {
	return context.AfterFunc(s.life, func() { _ = to.SetDeadline(time.Now().Add(lastWords)) })
}

// endsSoon tells a call whose process was killed with the cage from one that a command has killed.
func (s *Server) endsSoon() bool {
	select {
	case <-s.life.Done():
		return true
	case <-time.After(lastWords):
		return false
	}
}

func (s *Server) answer(conn *child.Conn, socket *net.UnixConn, m child.Message) (err error) {
	if cmd, ok := child.Decode[lasting.Attached](m); ok && len(m.Files) == 3 {
		return s.attach(conn, cmd, m.Files)
	}
	osfile.CloseDescriptors(m.Files...)
	if cmd, ok := child.Decode[lasting.Command](m); ok {
		return s.run(conn, cmd)
	}
	if f, ok := child.Decode[lasting.FileCall](m); ok {
		return s.file(conn, f)
	}
	var done lasting.Done
	if dial, ok := child.Decode[lasting.Dial](m); ok {
		return s.Visit(dial.Port, socket, func() { _ = conn.Send(child.Encode(done)) }) // the relay meets a hang-up too
	}
	if child.Is[lasting.Measure](m) {
		metrics, err := s.Run.Measure()
		return reply(conn, metrics, err)
	}
	if timeout, ok := child.Decode[lasting.SetTimeout](m); ok {
		s.locked(func() { s.stopAfter(&s.deadline, timeout.After, receipt.Stopped) })
	} else if chore, ok := child.Decode[lasting.Chore](m); ok {
		done.Answer, err = s.Run.Do(chore.Name, chore.Argument)
	} else {
		err = errUnknown
	}
	return reply(conn, done, err)
}

// reply sends value, unless there is an error to give.
func reply[T any](conn *child.Conn, value T, err error) error {
	if err != nil {
		return err
	}
	return conn.Send(child.Encode(value))
}

func (s *Server) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// count notes that a call has begun or ended. The cage is idle while there is none.
func (s *Server) count(change int) {
	s.locked(func() {
		after := s.Idle
		s.active += change
		if s.active > 0 {
			after = 0
		}
		s.stopAfter(&s.idle, after, receipt.Idle)
	})
}

// Grace is what the processes get between SIGTERM and SIGKILL, when no client says.
const Grace = 2 * time.Second

// stopAfter replaces a timer that stops the cage. The lock is held.
func (s *Server) stopAfter(timer **time.Timer, d time.Duration, why receipt.Reason) {
	if *timer != nil {
		(*timer).Stop()
	}
	if d != 0 {
		*timer = time.AfterFunc(d, func() { s.Run.Stop(Grace, why) })
	}
}

// Busy reports whether a call is in progress.
func (s *Server) Busy() (busy bool) {
	s.locked(func() { busy = s.active > 0 })
	return busy
}

const mostUnheard = 100

// Say shows a line to each user who is running a command, or else to the next who does, or who stops the cage.
func (s *Server) Say(line string) {
	s.locked(func() {
		heard := false
		for a := range s.attached {
			heard = a.say(line) || heard
		}
		if !heard && len(s.unheard) < mostUnheard {
			s.unheard = append(s.unheard, line)
		}
	})
}

// Close returns when no call but a Stop is left. No process of the cage may be.
func (s *Server) Close() {
	s.end()
	_ = s.listener.Close()
	s.Keeper.Close()
	s.calls.Wait()
}

// Finish answers each Stop.
func (s *Server) Finish(ending lasting.Ending) {
	s.locked(func() {
		for _, socket := range s.stoppers {
			// If nobody listens, the log still has the receipt.
			_ = socket.SetDeadline(time.Now().Add(lastWords))
			conn := child.NewPolledConn(socket)
			for _, line := range s.unheard {
				_ = conn.Send(child.Encode(lasting.Warning{Text: line}))
			}
			_ = conn.Send(child.Encode(ending))
			conn.Close()
		}
	})
}
