package watch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/nolinks"
	"cagerun/internal/procfs"
)

// The events that every watched folder reports. None is about a file's content:
// once one is, the kernel looks at the folder on each open, read and close in it.
const (
	Arrivals   = unix.IN_CREATE | unix.IN_MOVED_TO
	Departures = unix.IN_DELETE | unix.IN_MOVED_FROM
	watched    = Arrivals | Departures
)

// An Event is one thing that happened at a path, by whomever.
type Event struct {
	Path string
	Mask uint32
	// OfFile marks an open of a file that was given to AddFile, whatever has its path by now.
	OfFile bool
}

// An Inotify hears of changes in folders. Any goroutine may add one; one at a time reads.
type Inotify struct {
	fd int
	// stopped is an eventfd that ends every Wait for good.
	stopped int
	// first holds the usual few events, so that reading them is one system call.
	first [4096]byte

	mu          sync.Mutex
	dirs, files map[int32]string
}

// NewInotify starts with no folder. Close releases it.
func NewInotify() (*Inotify, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if errors.Is(err, unix.EMFILE) {
		return nil, errors.New("watch the tree: this user has no inotify instance left; raise the limit with: sudo sysctl fs.inotify.max_user_instances=1024")
	} else if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	w := &Inotify{fd: fd, dirs: map[int32]string{}, files: map[int32]string{}}
	w.stopped, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
	return w, os.NewSyscallError("eventfd", err)
}

// Add watches a folder for more events, if it is still there: what takes its place is explored anew.
func (w *Inotify) Add(path string, mask uint32) error {
	dir, err := nolinks.Open(path, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nolinks.IgnoreUnreadable(err)
	}
	defer unix.Close(dir)
	return w.AddOpen(dir, path, watched|mask)
}

// AddOpen watches an open folder for just these events, and reports them under path.
func (w *Inotify) AddOpen(dir int, path string, mask uint32) error {
	return w.add(w.dirs, dir, path, mask|unix.IN_EXCL_UNLINK)
}

// AddFile watches an open file for opens, also once it has another name or none.
func (w *Inotify) AddFile(file int, path string) error {
	return w.add(w.files, file, path, unix.IN_OPEN)
}

func (w *Inotify) add(paths map[int32]string, fd int, path string, mask uint32) error {
	wd, err := unix.InotifyAddWatch(w.fd, procfs.FD(fd), mask|unix.IN_MASK_ADD)
	w.mu.Lock()
	defer w.mu.Unlock()
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("watch the tree: the kernel's limit on watched folders was reached after %d of them; "+
			"raise it with: sudo sysctl fs.inotify.max_user_watches=1048576", len(w.dirs))
	} else if err != nil {
		return nolinks.IgnoreUnreadable(nolinks.PathError("watch", path, err))
	}
	paths[int32(wd)] = path
	return nil
}

func (w *Inotify) queued() int {
	size, _ := unix.IoctlGetInt(w.fd, unix.TIOCINQ) // FIONREAD, which cannot fail here
	return size
}

// Wait blocks until there may be events, or until a deadline that is not zero. It is false once the watch
// has been stopped. It does without Go's poller, which wakes a thread for every event, also while nobody waits.
func (w *Inotify) Wait(deadline time.Time) bool {
	timeout := -1
	if !deadline.IsZero() {
		timeout = int(max(time.Until(deadline).Milliseconds()+1, 0))
	}
	fds := []unix.PollFd{{Fd: int32(w.stopped), Events: unix.POLLIN}, {Fd: int32(w.fd), Events: unix.POLLIN}}
	_, _ = unix.Poll(fds, timeout) // after EINTR, Read finds nothing
	return fds[0].Revents == 0
}

func (w *Inotify) stop() {
	_, _ = unix.Write(w.stopped, binary.NativeEndian.AppendUint64(nil, 1)) // its counter has room
}

// Read gives the events so far, and none that come meanwhile, so a flood cannot hold it.
func (w *Inotify) Read() []Event {
	const longest = unix.SizeofInotifyEvent + unix.NAME_MAX + 1
	size, _ := unix.Read(w.fd, w.first[:])
	data := w.first[:max(size, 0)]
	if len(w.first)-size < longest { // the next may not have fitted
		rest := make([]byte, w.queued())
		size, _ = unix.Read(w.fd, rest)
		data = slices.Concat(data, rest[:max(size, 0)])
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	var events []Event
	for len(data) > 0 {
		wd, mask := int32(binary.NativeEndian.Uint32(data)), binary.NativeEndian.Uint32(data[4:])
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
		switch name := unix.ByteSliceToString(data[unix.SizeofInotifyEvent:end]); {
		case mask&unix.IN_IGNORED != 0:
			delete(w.dirs, wd)
			delete(w.files, wd)
		case mask&unix.IN_OPEN != 0 && w.files[wd] != "":
			events = append(events, Event{Path: w.files[wd], Mask: mask, OfFile: true})
		case name != "" && w.dirs[wd] != "", mask&unix.IN_Q_OVERFLOW != 0:
			events = append(events, Event{Path: w.dirs[wd] + "/" + name, Mask: mask})
		}
		data = data[end:]
	}
	return events
}

// Close removes every watch. Closing the descriptor would wait some 10 ms for the kernel to free them, so the
// exit does that, and the run's last steps pass meanwhile. A Wait that is about to begin also needs both descriptors.
func (w *Inotify) Close() {
	w.stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	for wd := range w.dirs {
		_, _ = unix.InotifyRmWatch(w.fd, uint32(wd)) // it may have gone with its folder
	}
	clear(w.dirs)
}
