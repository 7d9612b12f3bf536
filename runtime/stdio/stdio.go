// Package stdio connects a caged command to its caller: streams, terminal, signals and job control.
// The command never gets a descriptor that leads anywhere else.
package stdio

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"cagerun/internal/identity"
	"cagerun/internal/osfile"
	"cagerun/secret"
)

// Streams connects the command to the caller's streams. Only what leads nowhere
// else is passed on as it is. A file could be reopened for writing through
// /proc, a folder walked, a network socket reconnected and a terminal typed
// into, so those get a pipe or a terminal of the cage's own. So does a pipe,
// which /proc reopens either way: input would carry commands to a shell that reads
// it next, and output would give up what other programs write there.
type Streams struct {
	id       identity.Identity
	files    []int // the command's 0, 1 and 2
	terminal *terminal

	lent       []*os.File // the command's ends, closed once init has them
	outputs    sync.WaitGroup
	lost       atomic.Pointer[error] // why some output could not be written
	rewind     func()
	suspending atomic.Bool // a SIGTSTP has been passed on
	parting    *parting    // nil unless the cage outlives the command
}

// A Filter rewrites one of the command's output streams.
type Filter = func(io.Writer) io.WriteCloser

// A Caller is the other side of the command's streams. A nil stream is empty.
type Caller struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Shell          Shell
	// Filter gives the filter, or nil, of "stdout", "stderr" or "terminal".
	Filter func(stream string) Filter
	// Decoys, if not nil, are looked for in all output.
	Decoys *secret.Decoys
	// Clipboard, if set, hears ClipboardSet or ClipboardAsked for each OSC 52 sequence sent to the terminal.
	Clipboard func(what string)
	// Outlived says that the cage goes on after the command, and with it what that has started.
	Outlived bool
}

func (c *Caller) watch(to io.Writer, name string) io.Writer {
	if to == nil {
		to = io.Discard
	}
	return c.Decoys.Watch(to, name, "")
}

// Guards reports whether output must pass through Guard.
func (c *Caller) Guards() bool { return c.Decoys != nil || c.Filter("") != nil }

// Guard gives other bytes that leave the cage the checks of its output. Closing it leaves to open.
func (c *Caller) Guard(to io.Writer, name string) io.WriteCloser {
	to = c.watch(to, name)
	if c.Filter(name) == nil {
		return unfiltered{to}
	}
	return c.Filter(name)(to)
}

type unfiltered struct{ io.Writer }

func (unfiltered) Close() error { return nil }

// Open makes the command's streams. pts is the cage's /dev/pts. The caller closes them, also after an error.
func Open(c Caller, id identity.Identity, pts int) (s *Streams, err error) {
	s = &Streams{id: id}
	if c.Outlived {
		if s.parting, err = newParting(); err != nil {
			return s, err
		}
	}
	if err := s.openTerminal(c, pts); err != nil {
		return s, err
	}
	if err := s.input(c.Stdin); err != nil {
		return s, err
	}
	if err := s.output(&c, c.Stdout, "stdout"); err != nil {
		return s, err
	}
	if sameFile(c.Stdout, c.Stderr) { // one pipe keeps their order
		s.files = append(s.files, s.files[1])
		return s, nil
	}
	return s, s.output(&c, c.Stderr, "stderr")
}

// Lend makes file the command's next descriptor. HandedOver closes it.
func (s *Streams) Lend(file *os.File) {
	s.files, s.lent = append(s.files, int(file.Fd())), append(s.lent, file)
}

// Files gives the command's descriptors from 0 on, and its terminal if it has one.
func (s *Streams) Files() (files, terminal []int) {
	if s.terminal != nil {
		terminal = []int{int(s.terminal.slave.Fd())}
	}
	return s.files, terminal
}

func (s *Streams) input(from io.Reader) error {
	file, _ := from.(*os.File)
	info, _ := file.Stat()
	if s.passDirectly(file, false) {
		return nil
	}
	r, w, err := Pipe(s.id)
	if err != nil {
		return err
	}
	s.files = append(s.files, int(r.Fd()))
	if isPipe(info) {
		s.lent = append(s.lent, r)
		s.outputs.Go(func() {
			defer w.Close()
			feed(Descriptor(w), Descriptor(file), s.parting.descriptor())
		})
		return nil
	}
	sent := make(chan int64, 1)
	start, err := file.Seek(0, io.SeekCurrent)
	if err == nil && info != nil && info.Mode().IsRegular() {
		// What the command did not read stays for the file's next reader, as in
		// `while read line; do cagerun ...; done <list`.
		from = io.NewSectionReader(file, start, math.MaxInt64-start)
		s.rewind = func() {
			_ = w.Close()
			read := <-sent
			_, _ = file.Seek(start+read-int64(unread(Descriptor(r))), io.SeekStart)
			_ = r.Close()
		}
	} else {
		s.lent = append(s.lent, r)
		if s.parting != nil && file != nil {
			s.outputs.Go(func() { s.parting.input(w, file) })
			return nil
		}
	}
	go func() {
		defer w.Close()
		if from != nil {
			n, _ := io.Copy(w, from) // a failed read is the end of input
			sent <- n
		}
	}()
	return nil
}

func (s *Streams) output(c *Caller, to io.Writer, name string) error {
	file, _ := to.(*os.File)
	f := c.Filter(name)
	if s.passDirectly(file, f != nil) {
		return nil
	}
	r, w, err := Pipe(s.id)
	if err != nil {
		return err
	}
	s.Lend(w)
	switch info, _ := file.Stat(); {
	case isPipe(info):
		s.relay(c.watch(sharedPipe{file}, name), &outflow{from: r, into: Descriptor(file), parted: s.parting.descriptor()}, f)
	case s.parting != nil:
		s.relay(c.watch(to, name), &outflow{from: r, into: -1, parted: s.parting.descriptor()}, f)
	default:
		s.relay(c.watch(to, name), r, f)
	}
	return nil
}

func isPipe(info os.FileInfo) bool { return info != nil && info.Mode().Type() == os.ModeNamedPipe }

// relay copies until the command's side closes. If the caller's fails, closing
// from gives the command the broken pipe that it would have had.
func (s *Streams) relay(to io.Writer, from io.ReadCloser, f Filter) {
	s.outputs.Go(func() {
		defer from.Close()
		if f != nil {
			filtered := f(to)
			defer filtered.Close()
			to = filtered
		}
		// A terminal ends with EIO, and a closed pipe is the reader's choice.
		if _, err := io.Copy(to, from); err != nil && !errors.Is(err, unix.EIO) && !errors.Is(err, unix.EPIPE) {
			s.lost.Store(&err)
		}
	})
}

// passDirectly gives the command file, or the terminal for it, if that is safe.
func (s *Streams) passDirectly(file *os.File, filtered bool) bool {
	if file == nil {
		return false
	}
	fd := Descriptor(file)
	switch {
	case term.IsTerminal(fd):
		fd = int(s.terminal.slave.Fd())
	case filtered || s.parting != nil || !harmless(fd):
		return false
	}
	s.files = append(s.files, fd)
	return true
}

func harmless(fd int) bool {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil {
		return false
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFCHR:
		return st.Rdev == unix.Mkdev(1, 3) // /dev/null
	case unix.S_IFSOCK: // a connected Unix stream can never be connected again
		peer, _ := unix.Getpeername(fd)
		kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
		_, local := peer.(*unix.SockaddrUnix)
		return local && kind == unix.SOCK_STREAM
	}
	return false
}

// Pipe makes a pipe that the command can reopen as /dev/stdout, even under root, where
// it has another uid. A pipe has no name, so the open mode admits nobody else.
func Pipe(id identity.Identity) (r, w *os.File, err error) {
	r, w, err = os.Pipe()
	if err == nil && id.Root() {
		err = r.Chmod(0o666)
	}
	return r, w, err
}

// HandedOver closes the supervisor's copies of the command's ends.
func (s *Streams) HandedOver() {
	osfile.CloseAll(s.lent...)
	s.lent = nil
}

// Close waits for all output, once the command has ended, and restores the terminal.
// A reader that has stalled is waited for until giveUp, or for a moment more.
// The error says why some output could not be written.
func (s *Streams) Close(giveUp <-chan struct{}) error {
	s.HandedOver()
	s.parting.begin()
	drained := make(chan struct{})
	go func() {
		s.outputs.Wait()
		s.parting.end()
		close(drained)
	}()
	select {
	case <-drained:
	case <-giveUp:
		select {
		case <-drained:
		case <-time.After(time.Second):
		}
	}
	if s.rewind != nil {
		s.rewind()
	}
	s.terminal.close()
	if lost := s.lost.Load(); lost != nil {
		return fmt.Errorf("pass on the command's output: %w", *lost)
	}
	return nil
}

// Descriptor gives a file's number without changing its blocking mode, which
// the caller's shell shares.
func Descriptor(f *os.File) int {
	fd := -1
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(n uintptr) { fd = int(n) })
	}
	return fd
}

func sameFile(a, b io.Writer) bool {
	fa, _ := a.(*os.File)
	fb, _ := b.(*os.File)
	ia, errA := fa.Stat()
	ib, errB := fb.Stat()
	return errors.Join(errA, errB) == nil && os.SameFile(ia, ib)
}
