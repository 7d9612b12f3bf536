package control

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"cagerun/internal/child"
	"cagerun/internal/osfile"
	"cagerun/runtime/keeper"
	"cagerun/runtime/lasting"
	"cagerun/runtime/stdio"
)

// A process is a running command, which dies if its client hangs up.
type process struct {
	*keeper.Process
	record func(lasting.Exit)

	mu    sync.Mutex
	ended bool
}

// start starts a command on files, in dir unless it names its own, and lists it in the receipt.
func (s *Server) start(cmd *lasting.Command, dir string, files []int) (*process, error) {
	if len(cmd.Args) == 0 {
		return nil, errors.New("give a command to run")
	}
	if filepath.IsAbs(cmd.Dir) {
		dir = cmd.Dir
	} else if cmd.Dir != "" {
		dir += "/" + cmd.Dir
	}
	env := slices.Clone(s.Env)
	added := cmd.Env
	if dir != s.Dir {
		added = append([]string{"PWD=" + filepath.Clean(dir)}, added...)
	}
	for _, entry := range added {
		name, _, _ := strings.Cut(entry, "=")
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") }), entry)
	}
	// First, so that a command cannot stay off the list by killing what would report its start.
	record := s.Run.Ran(cmd.Args)
	p, err := s.Keeper.Start(s.life, cmd.Args, env, dir, files)
	if err != nil {
		record(failedStart(err))
		return nil, err
	}
	return &process{Process: p, record: record}, nil
}

// failedStart gives the status of a command that did not start, or was killed as it did.
func failedStart(err error) lasting.Exit {
	e, isPath := errors.AsType[*fs.PathError](err)
	switch errno, isErrno := errors.AsType[unix.Errno](err); {
	case errors.Is(err, keeper.ErrGone):
		return lasting.Killed()
	case isPath && isErrno && e.Op == "exec":
		code, _ := stdio.NotExecuted(e.Path, errno)
		return lasting.Exit{Code: code}
	}
	return lasting.Exit{Code: 125}
}

// signal does nothing once the command has ended: what it left running is the cage's.
func (p *process) signal(s unix.Signal, wholeGroup bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ended {
		p.Signal(s, wholeGroup)
	}
}

// listen gives hear each message of the client, and kills the command when that hangs up.
func (p *process) listen(conn *child.Conn, hear func(child.Message)) {
	for m, err := conn.Receive(); err == nil; m, err = conn.Receive() {
		hear(m)
	}
	p.signal(unix.SIGKILL, true)
}

// wait calls stopped each time that the command is suspended.
func (p *process) wait(stopped func()) lasting.Exit {
	status := p.Wait()
	for ; status.Stopped(); status = p.Wait() {
		stopped()
	}
	p.mu.Lock()
	p.ended = true
	p.mu.Unlock()
	exit := lasting.ExitOf(status)
	p.record(exit)
	p.Close()
	return exit
}

// run runs a command on pipes or a terminal whose other ends go to the client.
func (s *Server) run(conn *child.Conn, cmd lasting.Command) error {
	e := &ends{server: s}
	defer e.close()
	if err := e.open(&cmd); err != nil {
		return err
	}
	p, err := s.start(&cmd, s.Dir, descriptors(e.cage))
	if err != nil {
		return err
	}
	_ = conn.Send(child.Encode(lasting.Started{PID: p.PID}, descriptors(e.client)...)) // listen meets a hang-up
	e.close()
	go p.listen(conn, func(m child.Message) {
		if signal, ok := child.Decode[lasting.Signal](m); ok {
			p.signal(signal.Number, signal.WholeGroup)
		} else if size, ok := child.Decode[lasting.Size](m); ok && e.master != nil {
			resize(e.master, size)
		}
	})
	return conn.Send(child.Encode(p.wait(func() {})))
}

// ends are the two sides of a command's streams, in the orders of keeper.Start and lasting.Started.
type ends struct {
	server       *Server
	cage, client []*os.File
	// master is the terminal's, and is closed by its relay.
	master *os.File
}

func (e *ends) open(cmd *lasting.Command) error {
	if cmd.Terminal != nil {
		return e.openTerminal(*cmd.Terminal)
	}
	r, input, err := stdio.Pipe(e.server.ID)
	if err != nil {
		return err
	}
	e.cage = append(e.cage, r)
	err = errors.Join(e.output("stdout"), e.output("stderr"))
	e.client = append(e.client, input)
	if !cmd.Stdin {
		e.client = e.client[:len(e.client)-1]
		err = errors.Join(err, input.Close())
	}
	for _, f := range e.cage {
		_ = unix.SetNonblock(stdio.Descriptor(f), false) // cannot fail on a pipe
	}
	return err
}

func (e *ends) output(stream string) error {
	r, w, err := stdio.Pipe(e.server.ID)
	if err != nil {
		return err
	}
	e.cage = append(e.cage, w)
	if e.server.Output.Guards() {
		return e.relay(r, stream)
	}
	e.client = append(e.client, r)
	return nil
}

func (e *ends) openTerminal(size lasting.Size) error {
	master, slave, err := stdio.OpenPTY(e.server.PTS, e.server.ID)
	if err != nil {
		return err
	}
	e.master, e.cage = master, []*os.File{slave, slave, slave, slave}
	resize(master, size)
	input, err := unix.FcntlInt(uintptr(stdio.Descriptor(master)), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return errors.Join(err, master.Close())
	}
	err = e.relay(master, "terminal")
	e.client = append(e.client, os.NewFile(uintptr(input), "terminal"))
	return err
}

// relay gives the client a pipe with what from has, once that is checked. It closes from.
func (e *ends) relay(from *os.File, stream string) error {
	r, w, err := os.Pipe()
	if err != nil {
		return errors.Join(err, from.Close())
	}
	e.client = append(e.client, r)
	e.server.calls.Go(func() {
		defer from.Close()
		defer w.Close()
		defer e.server.giveLastWords(w)()
		to := e.server.Output.Guard(w, stream)
		defer to.Close()
		_, _ = io.Copy(to, from) // a terminal ends with EIO, and a closed pipe is the reader's choice
	})
	return nil
}

func (e *ends) close() {
	osfile.CloseAll(slices.Concat(e.cage, e.client)...)
	e.cage, e.client = nil, nil
}

func descriptors(files []*os.File) (fds []int) {
	for _, f := range files {
		fds = append(fds, stdio.Descriptor(f))
	}
	return fds
}

func resize(master *os.File, size lasting.Size) {
	if raw, err := master.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails once the terminal has ended
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
		})
	}
}
