package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Every path in a layer or a tree is reached through this file. The command
// chose what lies there, now or in an earlier run, so no link is ever followed
// and nothing but a regular file is ever read.

// openNoLinks opens an absolute path, of any length, that holds no link.
func openNoLinks(path string, flags int) (int, error) {
	dir, rest := unix.AT_FDCWD, path
	if len(path) >= unix.PathMax {
		cut := len(path) - unix.PathMax/2
		cut += strings.IndexByte(path[cut:], '/')
		parent, err := openNoLinks(path[:cut], unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return -1, err
		}
		defer unix.Close(parent)
		dir, rest = parent, path[cut+1:]
	}
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(dir, rest, &how)
	return fd, pathError("open", path, err)
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// missing reports whether err says that nothing is at a path, or that a file or
// link stands where one of its directories would be.
func missing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

var errNotRegular = errors.New("not a regular file")

// readFlags do not wait for the writer of a FIFO.
const readFlags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_NOFOLLOW | unix.O_CLOEXEC

func openRegular(path string) (*os.File, error) {
	fd, err := openNoLinks(path, readFlags)
	if err != nil {
		return nil, err
	}
	return regular(fd, path)
}

// regular takes over a descriptor, if it is a regular file's.
func regular(fd int, path string) (*os.File, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		_ = unix.Close(fd)
		return nil, pathError("open", path, errNotRegular)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// readNames lists an open directory in order of name.
func readNames(fd int) ([]string, error) {
	var (
		buf   [16 << 10]byte
		names []string
	)
	for {
		n, err := unix.Getdents(fd, buf[:])
		if n <= 0 {
			slices.Sort(names)
			return names, err
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}

// An item is one name in a directory.
type item struct {
	name string
	node
}

// readDir describes what a directory holds, in order of name.
func readDir(path string) ([]item, error) {
	fd, err := openNoLinks(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	names, err := readNames(fd)
	if err != nil {
		return nil, pathError("list", path, err)
	}
	items := make([]item, 0, len(names))
	for _, name := range names {
		n, err := place{fd, name, path}.stat()
		if err != nil {
			return nil, err
		}
		if n.exists() {
			items = append(items, item{name, n})
		}
	}
	return items, nil
}

// walk visits all below dir, parents first; visit says whether to go into a
// directory. It passes over what it cannot list.
func walk(dir string, visit func(path string, n node) bool) {
	items, _ := readDir(dir)
	for _, it := range items {
		if path := dir + "/" + it.name; visit(path, it.node) && it.isDir() && len(path) < maxPath {
			walk(path, visit)
		}
	}
}

// A place is a name in an open directory.
type place struct {
	dir  int
	name string
	// parent is the directory's path, for messages.
	parent string
}

func (p place) path() string { return filepath.Join(p.parent, p.name) }

func (p place) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return pathError(op, p.path(), err)
}

// stat gives the zero node when nothing is there.
func (p place) stat() (node, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(p.dir, p.name, &st, unix.AT_SYMLINK_NOFOLLOW); missing(err) {
		return node{}, nil
	} else if err != nil {
		return node{}, p.wrap("stat", err)
	}
	return nodeOf(&st), nil
}

func (p place) readlink() (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(p.dir, p.name, buf[:])
	return string(buf[:max(n, 0)]), p.wrap("read link", err)
}

// A cursor finds places, and keeps the last directory open, since paths come in
// order. A place lasts until the cursor's next use. Its owner closes it.
type cursor struct {
	dir string
	fd  int
}

func (c *cursor) at(path string) (place, error) {
	cut := strings.LastIndexByte(path, '/')
	if dir := path[:max(cut, 1)]; dir != c.dir {
		c.close()
		fd, err := openNoLinks(dir, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return place{}, err
		}
		c.dir, c.fd = dir, fd
	}
	return place{c.fd, path[cut+1:], c.dir}, nil
}

func (c *cursor) close() {
	if c.dir != "" {
		_ = unix.Close(c.fd)
		c.dir = ""
	}
}

func (c *cursor) stat(path string) (node, error) {
	p, err := c.at(path)
	if missing(err) {
		return node{}, nil
	} else if err != nil {
		return node{}, err
	}
	return p.stat()
}

// lstat describes one path; the zero node is one that is missing or out of reach.
func lstat(path string) node {
	var c cursor
	defer c.close()
	n, _ := c.stat(path)
	return n
}

// hostFiles shows the host's files to package git.
type hostFiles struct{}

func (hostFiles) Open(path string) (*os.File, error) { return openRegular(path) }

func (hostFiles) Names(dir string) []string {
	return namesIn(openNoLinks(dir, unix.O_RDONLY|unix.O_DIRECTORY))
}

// namesIn lists and closes a directory, if it could be opened.
func namesIn(fd int, err error) []string {
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	names, _ := readNames(fd)
	return names
}

func compareItem(it item, name string) int { return strings.Compare(it.name, name) }
