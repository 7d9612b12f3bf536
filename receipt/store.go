package receipt

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"cagerun/internal/osfile"
)

// The files of a log.
const (
	keyFile   = "key" // also the lock
	logFile   = "log.jsonl"
	indexFile = "index.v1"
	headFile  = "head"
	startFile = "start"
)

// create makes an empty log. Its folder appears whole or not at all, so of
// several first runs one wins and the others use its key.
func create(dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), ".receipts-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }() // gone already, unless another run won
	key := generateKey()
	first := firstHead(key)
	// These alone are synced: a key lost in a power cut would void every receipt.
	synced := func(name string, flag int, mode fs.FileMode) (*os.File, error) {
		return os.OpenFile(filepath.Join(draft, name), flag|os.O_SYNC, mode)
	}
	if err := errors.Join(
		osfile.WriteNew(synced, keyFile, []byte(key.text), 0o600),
		osfile.WriteNew(synced, headFile, first.encode(headHeader, key), 0o600),
	); err != nil {
		return err
	}
	// Unlike os.Rename, this replaces an empty folder.
	if err := unix.Rename(draft, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("create %q: %w", dir, err)
	}
	return nil
}

// A store is the files of a log during one operation. They are opened each
// time, so a long-lived process never writes to a log that was moved away.
type store struct {
	key                *signingKey
	log                segments
	lock, index, heads *os.File // when reading, nil if missing

	// start is where the chain stands before the log's first line.
	start head
	head  head
	size  int64 // of the log, less a torn last write
	torn  bool
	stale bool // the index does not describe the log
}

// openStore locks the log and finds its end. The caller closes the store.
func (l *Log) openStore(write bool) (_ *store, err error) {
	s := &store{log: segments{dir: l.dir}}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	// NFS grants an exclusive lock only on a file that is open for writing.
	flags, lock := os.O_RDONLY, unix.LOCK_SH
	if write {
		flags, lock = os.O_RDWR, unix.LOCK_EX
	}
	if s.lock, s.key, err = l.openKey(flags); err != nil {
		return nil, err
	}
	if write {
		flags |= os.O_CREATE
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(s.lock.Fd()), lock)
	}
	if err != nil {
		return nil, fmt.Errorf("lock %q: %w", s.lock.Name(), err)
	}
	for name, file := range map[string]**os.File{logFile: &s.log.active, indexFile: &s.index, headFile: &s.heads} {
		*file, err = openFile(filepath.Join(l.dir, name), flags)
		if err != nil && (write || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
	}
	if err := s.findStart(); err != nil {
		return nil, err
	}
	return s, s.findEnd()
}

// findStart finds the sealed files. A record of pruning that is not authentic is left out, and Verify then misses those receipts.
func (s *store) findStart() error {
	names, err := s.log.names()
	if err != nil {
		return err
	}
	s.start = firstHead(s.key)
	if slices.Contains(names, startFile) {
		data, err := readLimited(filepath.Join(s.log.dir, startFile), 1<<10)
		if err != nil {
			return err
		}
		s.start = cmp.Or(decodeHead(startHeader, data, s.key), s.start)
	}
	return s.log.find(names, s.start.sequence)
}

// openFile spares each file the four calls by which os.OpenFile finds that it cannot be polled.
func openFile(path string, flags int) (*os.File, error) {
	for {
		if fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600); err == nil {
			return os.NewFile(uintptr(fd), path), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, &os.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// unlock lets writers go on. What lies before size never changes.
func (s *store) unlock() {
	if s.lock != nil {
		// Closing is not enough while a child, between fork and exec, shares the file.
		_ = unix.Flock(int(s.lock.Fd()), unix.LOCK_UN)
		_ = s.lock.Close()
		s.lock = nil
	}
}

func (s *store) close() {
	s.log.close()
	osfile.CloseAll(s.index, s.heads) // writes have reported their own errors
	s.unlock()
}

func fileSize(f *os.File) (int64, error) {
	if f == nil {
		return 0, nil
	}
	return f.Seek(0, io.SeekEnd)
}

// readAt returns fewer than n bytes at the end of the file.
func readAt(f io.ReaderAt, offset, n int64) ([]byte, error) {
	if f == (*os.File)(nil) {
		return nil, nil
	}
	data := make([]byte, n)
	read, err := f.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:read], err
}

func (s *store) findEnd() error {
	data, headErr := readAt(s.heads, 0, int64(headSize))
	indexSize, indexErr := fileSize(s.index)
	size, logErr := s.log.size()
	if err := errors.Join(headErr, indexErr, logErr); err != nil {
		return err
	}
	s.head, s.size = decodeHead(headHeader, data, s.key), size
	if extra := s.size - s.head.size; extra > 0 && extra <= maxSize && s.head != (head{}) {
		if err := s.passCrash(); err != nil {
			return err
		}
	}
	s.stale = s.size != s.head.size || indexSize != s.head.rows*int64(rowSize)
	return nil
}

// passCrash accounts for the two things that a killed writer can leave past
// the head: part of a line, or the whole of the next receipt. Anything else is
// somebody's edit, and stays for Verify to find.
func (s *store) passCrash() error {
	from := max(s.head.size-1, 0)
	tail, err := readAt(&s.log, from, s.size-from)
	if err != nil {
		return err
	}
	if s.head.size > 0 {
		var atLineStart bool
		tail, atLineStart = bytes.CutPrefix(tail, []byte("\n"))
		if !atLineStart {
			return nil
		}
	}
	for line := range bytes.Lines(tail) {
		line, whole := bytes.CutSuffix(line, []byte("\n"))
		if !whole {
			s.size, s.torn = s.head.size, true
			break
		}
		if r, err := open(line, s.key.public); err != nil || r.Chain != s.head.next(s.key) {
			break
		}
		s.head.advance(line)
	}
	return nil
}

// repair makes the files ready for another line. It keeps the head's sequence
// and hash, so that appending never hides a removal.
func (s *store) repair() error {
	if s.torn {
		if err := s.log.truncate(s.size); err != nil {
			return err
		}
	}
	if !s.stale {
		return nil
	}
	x, err := buildIndex(&s.log, s.size)
	if err != nil {
		return err
	}
	if x.len() > 0 { // an editor may have dropped the last line feed
		last := x.row(x.len() - 1)
		s.size = last.offset() + last.length() + 1
		if err := s.log.writeAt([]byte("\n"), s.size-1); err != nil {
			return err
		}
	}
	if _, err := s.index.WriteAt(x, 0); err != nil {
		return err
	}
	s.head.size, s.head.rows = s.size, int64(x.len())
	if err := s.index.Truncate(int64(len(x))); err != nil {
		return err
	}
	return s.writeHead()
}

// append writes the head last, in one small write that a signal cannot split.
func (s *store) append(line []byte) error {
	if err := s.log.writeAt(append(line, '\n'), s.size); err != nil {
		return err
	}
	if _, err := s.index.WriteAt(index{}.with(line, s.size), s.head.rows*int64(rowSize)); err != nil {
		return err
	}
	s.head.advance(line)
	return s.writeHead()
}

func (s *store) writeHead() error {
	_, err := s.heads.WriteAt(s.head.encode(headHeader, s.key), 0)
	return err
}
