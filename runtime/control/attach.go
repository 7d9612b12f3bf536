package control

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"cagerun/internal/child"
	"cagerun/internal/fspath"
	"cagerun/internal/termtext"
	"cagerun/runtime/lasting"
	"cagerun/runtime/stdio"
)

// An attachment is a client on whose own streams a command runs. It is that command's
// stdio.Shell. Its sends report no error: a client that has gone has its command killed.
type attachment struct {
	conn    *child.Conn
	lines   chan string
	gone    chan struct{}
	asking  sync.Mutex // one question at a time
	answers chan stdio.Place
}

func (a *attachment) ask(question child.Message) stdio.Place {
	a.asking.Lock()
	defer a.asking.Unlock()
	_ = a.conn.Send(question)
	select {
	case place := <-a.answers:
		return place
	case <-a.gone:
		return stdio.Background // whose terminal must not be read
	}
}

// Place implements stdio.Shell.
func (a *attachment) Place(int) stdio.Place { return a.ask(child.Encode(lasting.AskPlace{})) }

// Stop implements stdio.Shell.
func (a *attachment) Stop(wholeJob bool) { a.ask(child.Encode(lasting.AskStop{WholeJob: wholeJob})) }

// say queues a line, unless the client is too far behind.
func (a *attachment) say(line string) bool {
	select {
	case a.lines <- line:
		return true
	default:
		return false
	}
}

// hear shows the cage's lines to a client until the function that it gives is called.
func (s *Server) hear(a *attachment, streams *stdio.Streams) (stop func()) {
	s.locked(func() {
		a.lines = make(chan string, mostUnheard)
		for _, line := range s.unheard {
			a.say(line)
		}
		s.attached[a], s.unheard = true, nil
	})
	var telling sync.WaitGroup
	telling.Go(func() {
		for line := range a.lines {
			if !streams.Tell("cagerun: "+termtext.Printable(line), streams.Drawing()) {
				_ = a.conn.Send(child.Encode(lasting.Warning{Text: line}))
			}
		}
	})
	return func() {
		s.locked(func() { delete(s.attached, a) })
		close(a.lines)
		telling.Wait()
	}
}

// attach runs a command on the client's streams, which get the care that a run's do.
func (s *Server) attach(conn *child.Conn, cmd lasting.Attached, fds []int) error {
	var files [3]*os.File
	for i := range files {
		files[i] = os.NewFile(uintptr(fds[i]), "stream")
		defer files[i].Close()
	}
	a := &attachment{conn: conn, gone: make(chan struct{}), answers: make(chan stdio.Place, 1)}
	caller := s.Output
	caller.Stdin, caller.Stdout, caller.Stderr, caller.Shell, caller.Outlived = files[0], files[1], files[2], a, true
	streams, err := stdio.Open(caller, s.ID, s.PTS)
	// The last output is waited for, unless the user or the cage's end has no patience for that.
	patience, giveUp := context.WithCancel(s.life)
	defer giveUp()
	if err != nil {
		return errors.Join(err, streams.Close(patience.Done()))
	}
	dir := s.Dir
	if s.Workspace != "" && fspath.Within(cmd.From, s.Workspace) {
		dir = cmd.From
	}
	standard, terminal := streams.Files()
	p, err := s.start(&cmd.Command, dir, append(standard, terminal...))
	if err != nil {
		return errors.Join(streams.Close(patience.Done()), a.notStarted(err))
	}
	streams.HandedOver()
	exited := make(chan struct{})
	go func() {
		defer giveUp()
		defer close(a.gone)
		p.listen(conn, func(m child.Message) {
			if placed, ok := child.Decode[lasting.Placed](m); ok && len(a.answers) == 0 {
				a.answers <- placed.Place
			} else if signal, ok := child.Decode[lasting.Signal](m); ok && signal.WholeGroup && !closed(exited) {
				p.signal(signal.Number, true)
			} else if ok && !closed(exited) {
				streams.Forward(signal.Number, p.signal)
			} else if ok && stdio.Ends(signal.Number) {
				giveUp()
			}
		})
	}()
	stopHearing := s.hear(a, streams)
	streams.Start()
	exit := p.wait(func() {
		if streams.MaySuspend() {
			streams.Suspend(a)
			streams.Resize()
			p.signal(unix.SIGCONT, true)
		}
	})
	close(exited)
	if exit.Signal != 0 {
		giveUp()
	}
	stopHearing()
	if err := streams.Close(patience.Done()); err != nil {
		_ = conn.Send(child.Encode(lasting.Warning{Text: err.Error()}))
		exit.Code = max(exit.Code, 1)
	}
	return conn.Send(child.Encode(exit))
}

// notStarted ends as a shell does, if the program is at fault.
func (a *attachment) notStarted(err error) error {
	e, isPath := errors.AsType[*fs.PathError](err)
	errno, isErrno := errors.AsType[unix.Errno](err)
	if !isPath || !isErrno || e.Op != "exec" {
		return err
	}
	code, why := stdio.NotExecuted(e.Path, errno)
	_ = a.conn.Send(child.Encode(lasting.Warning{Text: why}))
	return a.conn.Send(child.Encode(lasting.Exit{Code: code}))
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
