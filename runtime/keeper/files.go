package keeper

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"cagerun/runtime/lasting"
)

// mostEntries bounds a listing, which the supervisor holds in memory.
const mostEntries = 200_000

var (
	errTooMany = errors.New("the folder has over 200,000 entries; use a command on it")
	errTooLong = errors.New("the listing is over 32 MiB of names and targets; use a command on the folder")
)

func (c *Clerk) statx(dir, name argument, flags int) (st unix.Statx_t, err error) {
	into := unsafe.Slice((*byte)(unsafe.Pointer(&st)), unsafe.Sizeof(st))
	err = c.do(unix.SYS_STATX, dir, name, number(flags), number(unix.STATX_BASIC_STATS), filled(into))
	return st, err
}

func (c *Clerk) open(dir, name argument, flags int, perm fs.FileMode) (argument, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for its other end.
	fd, err := c.syscall(unix.SYS_OPENAT, dir, name, number(flags|unix.O_NONBLOCK|unix.O_NOCTTY), number(int(perm.Perm())))
	return number(fd), err
}

var errNotRegular = errors.New("not a regular file")

func (c *Clerk) openRegular(name string, flags int, perm fs.FileMode) (argument, error) {
	file, err := c.open(cwd(), c.path(name), flags, perm)
	if err != nil {
		return file, err
	}
	switch st, err := c.statx(file, text(""), unix.AT_EMPTY_PATH); {
	case err != nil || st.Mode&unix.S_IFMT == unix.S_IFREG:
		return file, err
	case st.Mode&unix.S_IFMT == unix.S_IFDIR:
		return file, unix.EISDIR
	}
	return file, errNotRegular
}

// A file is a regular file that the clerk has open.
type file struct {
	*Clerk
	fd argument
}

func (f file) Read(into []byte) (int, error) {
	into = into[:min(len(into), Chunk)]
	n, err := f.syscall(unix.SYS_READ, f.fd, counted(into), number(len(into)))
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (f file) Write(data []byte) (written int, err error) {
	for written < len(data) {
		part := data[written:min(len(data), written+Chunk)]
		n, err := f.syscall(unix.SYS_WRITE, f.fd, given(part), number(len(part)))
		if err != nil {
			return written, err
		}
		written += min(n, len(part))
	}
	return written, nil
}

func (f file) Close() error { return f.do(unix.SYS_CLOSE, f.fd) }

// Open opens a regular file for reading.
func (c *Clerk) Open(name string) (io.Reader, error) {
	fd, err := c.openRegular(name, unix.O_RDONLY, 0)
	return file{c, fd}, err
}

// Create makes or empties a regular file, with the folders above it.
func (c *Clerk) Create(name string, perm fs.FileMode) (io.WriteCloser, error) {
	var fd argument
	err := c.withParents(name, func() (err error) {
		fd, err = c.openRegular(name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, perm)
		return err
	})
	return file{c, fd}, err
}

// withParents tries again once it has made the folders above name, if create lacks them.
func (c *Clerk) withParents(name string, create func() error) error {
	err := create()
	parent, _ := path.Split(strings.TrimRight(name, "/"))
	if !errors.Is(err, unix.ENOENT) || parent == "" {
		return err
	}
	if err := c.Mkdir(parent, fs.ModePerm); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return create()
}

// Mkdir makes a folder, with those above it.
func (c *Clerk) Mkdir(name string, perm fs.FileMode) error {
	return c.withParents(name, func() error { return c.do(unix.SYS_MKDIRAT, cwd(), c.path(name), number(int(perm.Perm()))) })
}

// Symlink makes a link, with the folders above it.
func (c *Clerk) Symlink(target, name string) error {
	return c.withParents(name, func() error { return c.do(unix.SYS_SYMLINKAT, text(target), cwd(), c.path(name)) })
}

// Rename moves a file or a folder, and makes the folders above its new place.
func (c *Clerk) Rename(from, to string) error {
	if _, err := c.statx(cwd(), c.path(from), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	return c.withParents(to, func() error { return c.do(unix.SYS_RENAMEAT2, cwd(), c.path(from), cwd(), c.path(to), number(0)) })
}

// Stat describes a path, and follows no link at its end.
func (c *Clerk) Stat(name string) (lasting.Entry, error) {
	return c.entry(cwd(), c.path(name), path.Base(name))
}

func (c *Clerk) entry(dir, name argument, base string) (lasting.Entry, error) {
	st, err := c.statx(dir, name, unix.AT_SYMLINK_NOFOLLOW)
	e := lasting.Entry{
		Name: base, Mode: modeOf(st.Mode), Size: int64(st.Size), Modified: st.Mtime.Sec*1e9 + int64(st.Mtime.Nsec), UID: int(st.Uid), GID: int(st.Gid),
	}
	if err != nil || e.Mode.Type() != fs.ModeSymlink {
		return e, err
	}
	target := make([]byte, unix.PathMax)
	n, err := c.syscall(unix.SYS_READLINKAT, dir, name, counted(target), number(len(target)))
	e.Target = string(target[:n])
	return e, err
}

// Follow gives the mode of what a path leads to.
func (c *Clerk) Follow(name string) (fs.FileMode, error) {
	st, err := c.statx(cwd(), c.path(name), 0)
	if err != nil {
		return 0, err
	}
	return modeOf(st.Mode), nil
}

func modeOf(mode uint16) fs.FileMode {
	return fs.FileMode(mode).Perm() | map[uint16]fs.FileMode{
		unix.S_IFDIR: fs.ModeDir, unix.S_IFLNK: fs.ModeSymlink, unix.S_IFIFO: fs.ModeNamedPipe, unix.S_IFSOCK: fs.ModeSocket,
		unix.S_IFBLK: fs.ModeDevice, unix.S_IFCHR: fs.ModeDevice | fs.ModeCharDevice,
	}[mode&unix.S_IFMT]
}

// inFolder opens a folder, and gives visit its descriptor and each name in it, in order.
func (c *Clerk) inFolder(dir, name argument, flags int, visit func(folder argument, name string) error) error {
	folder, err := c.open(dir, name, flags|unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer c.do(unix.SYS_CLOSE, folder) //nolint:errcheck // it was only read
	var names []string
	for buffer, n := make([]byte, Chunk/4), 1; n > 0; {
		if n, err = c.syscall(unix.SYS_GETDENTS64, folder, counted(buffer), number(len(buffer))); err != nil {
			return err
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
		if len(names) > mostEntries {
			return errTooMany
		}
	}
	slices.Sort(names)
	for _, name := range names {
		if err := visit(folder, name); err != nil && !errors.Is(err, unix.ENOENT) { // a command may have removed it since
			return err
		}
	}
	return nil
}

// List describes what a folder holds.
func (c *Clerk) List(name string) (entries []lasting.Entry, err error) {
	size := 0
	err = c.inFolder(cwd(), c.path(name), 0, func(folder argument, name string) error {
		e, err := c.entry(folder, text(name), name)
		if err != nil {
			return err
		}
		entries, size = append(entries, e), size+len(e.Name)+len(e.Target)
		if size > lasting.MaxListedText {
			return errTooLong
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// Remove removes a path with all below it. It follows no link at its end, or below.
func (c *Clerk) Remove(name string) error {
	if base := path.Base(name); base == "/" || base == "." || base == ".." {
		return unix.EINVAL // as rm refuses them
	}
	return c.remove(cwd(), c.path(strings.TrimRight(name, "/")))
}

func (c *Clerk) remove(dir, name argument) error {
	if err := c.do(unix.SYS_UNLINKAT, dir, name, number(0)); !errors.Is(err, unix.EISDIR) {
		return err
	}
	err := c.inFolder(dir, name, unix.O_NOFOLLOW, func(folder argument, name string) error { return c.remove(folder, text(name)) })
	if err != nil {
		return err
	}
	return c.do(unix.SYS_UNLINKAT, dir, name, number(unix.AT_REMOVEDIR))
}

// Attributes gives a file's extended attributes whose names start with "user.".
func (c *Clerk) Attributes(name string) (map[string]string, error) {
	buffer, found := make([]byte, Chunk), map[string]string{}
	n, err := c.syscall(unix.SYS_LLISTXATTR, c.path(name), counted(buffer), number(len(buffer)))
	for key := range strings.SplitSeq(string(buffer[:n]), "\x00") {
		if !strings.HasPrefix(key, "user.") {
			continue
		}
		if n, err := c.syscall(unix.SYS_LGETXATTR, c.path(name), text(key), counted(buffer), number(len(buffer))); err == nil {
			found[key] = string(buffer[:n])
		}
	}
	return found, err
}

// SetAttribute sets an extended attribute, or removes it if value is nil.
func (c *Clerk) SetAttribute(name, key string, value []byte) error {
	switch {
	case value == nil:
		return c.do(unix.SYS_REMOVEXATTR, c.path(name), text(key))
	case len(value) > Chunk:
		return unix.E2BIG
	}
	return c.do(unix.SYS_SETXATTR, c.path(name), text(key), given(value), number(len(value)), number(0))
}
