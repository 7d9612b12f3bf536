package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"cagerun/internal/procfs"

	"golang.org/x/sys/unix"
)

// These moves copy, because a rename cannot cross to another filesystem, give a
// file its owner, or make it inherit from its folder.

// beside names the one temporary file that a move between filesystems needs.
func (m *mover) beside(p place) place {
	return place{p.dir, sparePrefix + filepath.Base(m.dir), p.parent}
}

// passesOn reports whether a directory gives its group or an ACL to new files,
// which a file that is renamed into it would miss.
func (m *mover) passesOn(p place) bool {
	inherits, ok := m.inherits[p.parent]
	if !ok {
		dir, _ := place{p.dir, ".", p.parent}.stat() // the move itself will report
		_, err := unix.Lgetxattr(p.parent, "system.posix_acl_default", nil)
		inherits = m.direction == forward && (err == nil || dir.Mode&unix.S_ISGID != 0 && !m.AsRoot && int(dir.GID) != os.Getegid())
		m.inherits[p.parent] = inherits
	}
	return inherits
}

// cannotRename reports a filesystem boundary, or one without renameat2's flags.
func cannotRename(err error) bool { return errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EINVAL) }

// relink makes p another name of a file that was copied into the tree before, if there is one.
func (m *mover) relink(p place, n *node) bool {
	path, ok := m.placed[n.Link]
	if !ok {
		return false
	}
	var c cursor
	defer c.close()
	first, err := c.at(path)
	if err != nil {
		return false
	}
	now, _ := first.stat() // nothing matches nothing
	return matches(path, &now, n) && unix.Linkat(first.dir, first.name, p.dir, p.name, 0) == nil
}

// addCopy gives a copy its name only when it is whole, and never over another file.
func (m *mover) addCopy(src, p place, n *node) error {
	if m.relink(p, n) {
		return nil
	}
	if !n.isFile() {
		return clone(src, p, n, m.ownerOf(n))
	}
	f, err := m.unnamedCopy(src, p, n)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return m.viaTemp(src, p, n, func(temp place) error {
			if now, _ := p.stat(); now.exists() {
				return unix.EEXIST
			}
			return rename(temp, p, 0)
		})
	} else if err != nil {
		return err
	}
	return errors.Join(linkOpen(f, p), f.Close())
}

func (m *mover) unnamedCopy(src, p place, n *node) (*os.File, error) {
	fd, err := unix.Openat(p.dir, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, p.wrap("create", err)
	}
	f := os.NewFile(uintptr(fd), p.path())
	source, err := src.open()
	if err == nil {
		err = errors.Join(fillLike(f, source, n, m.ownerOf(n)), source.Close())
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func linkOpen(f *os.File, p place) error {
	return p.wrap("create", unix.Linkat(unix.AT_FDCWD, procfs.FD(int(f.Fd())), p.dir, p.name, unix.AT_SYMLINK_FOLLOW))
}

// viaTemp makes a durable copy beside p, and hands it to install. Where it can,
// it names the copy only at the last moment.
func (m *mover) viaTemp(src, p place, n *node, install func(temp place) error) error {
	temp := m.beside(p)
	defer unix.Unlinkat(temp.dir, temp.name, 0) //nolint:errcheck // it is gone unless a step failed
	if m.relink(temp, n) {
		return install(temp)
	}
	f, err := (*os.File)(nil), error(unix.EOPNOTSUPP)
	if n.isFile() {
		f, err = m.unnamedCopy(src, p, n)
	}
	switch {
	case err == nil:
		err = errors.Join(f.Sync(), linkOpen(f, temp), f.Close())
	case errors.Is(err, unix.EOPNOTSUPP):
		err = errors.Join(clone(src, temp, n, m.ownerOf(n)), syncFile(temp, n))
	}
	if err != nil {
		return err
	}
	copyAttributes(temp.shortPath(), src.shortPath())
	return install(temp)
}

func syncFile(p place, n *node) error {
	if !n.isFile() {
		return nil
	}
	f, err := p.open()
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// keepsOwner reports whether a file must be rewritten where it is, because no
// file that we make could have its owner or group.
func (m *mover) keepsOwner(now, to *node) bool {
	return !m.AsRoot && now.isFile() && to.isFile() && !now.linked() && now.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 &&
		(int(now.UID) != os.Geteuid() || int(now.GID) != os.Getegid())
}

func (m *mover) displaceByCopy(p, src, slot place, now, to *node) error {
	temp := place{slot.dir, "partial", slot.parent}
	_ = unix.Unlinkat(temp.dir, temp.name, 0) // there is seldom one
	if err := clone(p, temp, now, m.ownerOf(now)); err != nil {
		return err
	}
	copyAttributes(temp.shortPath(), p.shortPath())
	if err := errors.Join(syncFile(temp, now), rename(temp, slot, 0)); err != nil {
		return err
	}
	unlessChanged := func(move func() error) error {
		if !unchanged(p, now) {
			return errConflict
		}
		return move()
	}
	switch {
	case !to.exists():
		return unlessChanged(func() error { return p.wrap("remove", unix.Unlinkat(p.dir, p.name, 0)) })
	case m.keepsOwner(now, to):
		if err := unlessChanged(func() error { return rewrite(p, src, to) }); !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return m.viaTemp(src, p, to, func(temp place) error { return unlessChanged(func() error { return rename(temp, p, 0) }) })
}

// rewrite is the one move that is not atomic. The old content is in its slot by then.
func rewrite(p, src place, to *node) error {
	source, err := src.open()
	if err != nil {
		return err
	}
	defer source.Close()
	fd, err := unix.Openat(p.dir, p.name, unix.O_WRONLY|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return p.wrap("write", err)
	}
	f := os.NewFile(uintptr(fd), p.path())
	if err := copyData(f, source); err != nil {
		return errors.Join(fmt.Errorf("%w; its old content is kept with the run", err), f.Close())
	}
	_ = dressOpen(fd, to) // only its owner may
	return f.Close()
}
