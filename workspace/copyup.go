package workspace

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/procfs"
	"cagerun/policy"
	"cagerun/workspace/git"
)

// An overlay differs from a plain filesystem where it has not yet copied
// something up. The methods here run while the command waits in a system call,
// and do that copying through the mounted overlay, so that the call then goes as
// it would outside. They decide nothing: when one fails or is raced, the call
// fails as on any overlay.

// BeforeRename prepares for the rename of a path of the cage. An overlay refuses
// to rename a directory that the host has, with EXDEV.
func (s *Stage) BeforeRename(path string) {
	t, n := s.onHost(path)
	switch {
	case t == nil:
	case !n.isDir():
		s.prepareFile(t, path, &n)
	case path != t.path && !s.guardsBelow(path) && !s.replaced(t, path):
		walk(path, func(file string, n node) bool {
			if n.linked() {
				s.prepareFile(t, file, &n)
			}
			return true
		})
		s.inOverlay(t, func(o *overlay) {
			if !s.replaced(t, path) {
				o.rebuild(path)
			}
		})
	}
}

// BeforeLink prepares for a new hard link to a path of the cage, which shows this
// inode number. On an overlay the first link changes that. git clone takes it for an
// attack and stops, yet copies when it cannot link; so for a repository's objects
// ok is false, and the call should fail with EXDEV.
func (s *Stage) BeforeLink(path string, inode uint64) (ok bool) {
	if t, n := s.onHost(path); t != nil && n.isFile() {
		if isObjectFile(path) {
			return false
		}
		s.prepareFile(t, path, &n)
	}
	if t := s.treeOf(path); t != nil && !t.copied && s.guardOf(path, t.path) == "" && lstat(t.inLayer(s.upper(t), path)).Inode != inode {
		s.inOverlay(t, func(o *overlay) { o.forgetOrigin(path) })
	}
	return true
}

func isObjectFile(path string) bool {
	i := strings.LastIndex(path, "/objects/")
	return i > 0 && git.IsDir(hostFiles{}, path[:i])
}

// BeforeWrite prepares for a change to the content or attributes of a path of
// the cage. For all but files with several names or a foreign owner, it costs one look.
func (s *Stage) BeforeWrite(path string) {
	if t, n := s.onHost(path); t != nil && t.role != roleCache && n.hasContent() {
		s.prepareFile(t, path, &n)
	}
}

// onHost describes the host's file behind a path of an overlay. The tree is nil
// when there is none.
func (s *Stage) onHost(path string) (*tree, node) {
	t := s.treeOf(path)
	if t == nil || t.copied {
		return nil, node{}
	}
	n := lstat(path)
	if !n.exists() && t.role == roleCache && len(t.lower) > 1 {
		n = lstat(t.inLayer(t.lower[0], path))
	}
	if !n.exists() {
		return nil, n
	}
	return t, n
}

// guardsBelow reports whether a directory holds something that must keep its path.
func (s *Stage) guardsBelow(dir string) bool {
	for path := range s.guards {
		if policy.Within(path, dir) {
			return true
		}
	}
	return false
}

// replaced reports whether the command has put something of its own at a path.
func (s *Stage) replaced(t *tree, path string) bool {
	for ; path != t.path; path = filepath.Dir(path) {
		upper := t.inLayer(s.upper(t), path)
		if n := lstat(upper); n.exists() && (!n.isDir() || isOpaque(upper)) {
			return true
		}
	}
	return false
}

func (s *Stage) isForeign(t *tree, n *node) bool {
	if o := s.layerOwner(t); o != nil {
		return *o != Owner{int(n.UID), int(n.GID)}
	}
	return int(n.UID) != s.self.UID || int(n.GID) != s.self.GID
}

// prepareFile copies up a file of a foreign owner or group, which the overlay
// would refuse with EOVERFLOW, and joins again the names of a hard-linked one.
func (s *Stage) prepareFile(t *tree, path string, n *node) {
	// Package stores and git link their files for thrift, and never edit them.
	_, _, inGit := policy.CutGitDir(path)
	shared := n.linked() && t.role != roleCache && t.role != roleGit && !inGit && !policy.Installed(path)
	foreign := s.isForeign(t, n)
	if !shared && !foreign || s.guardOf(path, t.path) != "" {
		return
	}
	if foreign && !n.isLink() && int(n.UID) != s.self.UID && unix.Access(path, unix.W_OK) != nil {
		return // it could not be written outside either
	}
	s.copyUp.Lock()
	var names []string
	if !s.replaced(t, path) {
		names = []string{path}
		if shared {
			for _, name := range t.namesOf(n) {
				if name != path && !s.replaced(t, name) && s.guardOf(name, t.path) == "" {
					names = append(names, name)
				}
			}
		}
	}
	s.copyUp.Unlock()
	if len(names) > 1 || len(names) == 1 && foreign {
		s.inOverlay(t, func(o *overlay) { o.relink(names) })
	}
}

// namesOf lists the names that a file has in the tree.
func (t *tree) namesOf(n *node) []string {
	if t.siblings == nil {
		t.siblings = map[fileID][]string{}
		walk(t.path, func(path string, n node) bool {
			if n.linked() {
				t.siblings[n.id()] = append(t.siblings[n.id()], path)
			}
			return !strings.HasSuffix(path, "/.git") && !policy.Installed(relative(path, t.path))
		})
	}
	return t.siblings[n.id()]
}

// An overlay is a mounted tree, which the command is changing as we work.
type overlay struct {
	*tree
	// as runs a step with the cage's identity.
	as func(step func())
}

func (s *Stage) inOverlay(t *tree, work func(*overlay)) {
	s.copyUp.Lock()
	defer s.copyUp.Unlock()
	if t.mount != nil {
		work(&overlay{t, s.asCage})
	}
}

// asCage runs step with the cage's ids when root started the run: the overlay
// maps no others, and root's powers have no business there.
func (s *Stage) asCage(step func()) {
	if s.Owner == nil {
		step()
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	was, err := s.Owner.Assume()
	if err == nil {
		step()
	}
	_, _ = was.Assume() // root can always return to its own ids
}

// openDirIn opens a directory without following a link or leaving the mount.
func openDirIn(dir int, name string) (int, error) {
	return unix.Openat2(dir, name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
}

// at runs work on a path of the overlay, and leaves its directory's time as it was.
func (o *overlay) at(path string, work func(place) error) error {
	dir, err := openDirIn(int(o.mount.Fd()), relative(filepath.Dir(path), o.path))
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	parent := place{dir, ".", filepath.Dir(path)}
	before, err := parent.stat()
	if err != nil {
		return err
	}
	return errors.Join(work(place{dir, filepath.Base(path), parent.parent}), parent.setMtime(before.Mtime))
}

// sparePrefix starts the names that exist in an overlay only while we work.
const sparePrefix = ".cagerun-spare-"

func (p place) spare() place { return place{p.dir, sparePrefix + rand.Text(), p.parent} }

func rename(from, to place, flags uint) error {
	return to.wrap("move to", unix.Renameat2(from.dir, from.name, to.dir, to.name, flags))
}

// rebuild replaces a directory by an equal one that lies wholly in the upper layer.
func (o *overlay) rebuild(path string) {
	o.as(func() {
		_ = o.at(path, func(p place) error {
			fresh := p.spare()
			if err := moveDir(p, fresh); err != nil {
				return moveDir(fresh, p)
			}
			return rename(fresh, p, unix.RENAME_NOREPLACE)
		})
	})
}

// moveDir moves what one directory holds into another, and removes the first.
func moveDir(from, to place) error {
	was, err := from.stat()
	if err != nil || len(from.parent) > maxPath {
		return errors.Join(err, unix.ENAMETOOLONG)
	}
	src, err := openDirIn(from.dir, from.name)
	if err != nil {
		return err
	}
	defer unix.Close(src)
	if err := unix.Mkdirat(to.dir, to.name, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	dst, err := openDirIn(to.dir, to.name)
	if err != nil {
		return err
	}
	defer unix.Close(dst)
	names, err := readNames(src)
	err = errors.Join(err, unix.Fchmod(src, 0o700), unix.Fchmod(dst, 0o700))
	for i := 0; err == nil && i < len(names); i++ {
		a, b := place{src, names[i], from.path()}, place{dst, names[i], to.path()}
		switch err = rename(a, b, unix.RENAME_NOREPLACE); {
		case errors.Is(err, unix.EXDEV), errors.Is(err, unix.EEXIST):
			err = moveDir(a, b)
		case errors.Is(err, unix.EOVERFLOW):
			if err = cloneLive(a, b); err == nil {
				err = unix.Unlinkat(a.dir, a.name, 0)
			}
		}
	}
	if err := errors.Join(err, dressOpen(dst, &was)); err != nil {
		return errors.Join(err, dressOpen(src, &was))
	}
	return unix.Unlinkat(from.dir, from.name, unix.AT_REMOVEDIR)
}

// dressOpen sets mode and time by descriptor: by name, the command could swap in a link.
func dressOpen(fd int, like *node) error {
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(like.Mtime)}
	return errors.Join(unix.Fchmod(fd, like.Mode&^unix.S_IFMT), unix.UtimesNanoAt(unix.AT_FDCWD, procfs.FD(fd), times[:], 0))
}

// cloneLive copies a file or a link of an overlay.
func cloneLive(from, to place) error {
	n, err := from.stat()
	if err != nil || n.isLink() {
		return errors.Join(err, cloneLink(from, to), to.setMtime(n.Mtime))
	}
	fd, err := unix.Openat2(from.dir, from.name, &unix.OpenHow{Flags: readFlags, Resolve: unix.RESOLVE_NO_XDEV})
	if err != nil {
		return err
	}
	src := os.NewFile(uintptr(fd), from.path())
	defer src.Close()
	dst, err := to.create()
	if err != nil {
		return err
	}
	return errors.Join(fillLike(dst, src, &n, nil), dst.Close())
}

// forgetOrigin has the overlay look a file up afresh. A name that was copied up
// goes on showing the host's inode, and a link to it the copy's: the two then have
// separate locks, and renaming one onto the other fails with ESTALE. The copy
// itself stays, so descriptors that are open on it lose nothing.
func (o *overlay) forgetOrigin(path string) {
	o.as(func() {
		_ = o.at(path, func(p place) error {
			spare := p.spare()
			if err := unix.Linkat(p.dir, p.name, spare.dir, spare.name, 0); err != nil {
				return err
			}
			old, _ := p.stat()
			if fresh, err := spare.stat(); err != nil || fresh.id() == old.id() || unix.Unlinkat(p.dir, p.name, 0) != nil {
				return unix.Unlinkat(spare.dir, spare.name, 0)
			}
			return rename(spare, p, unix.RENAME_NOREPLACE)
		})
	})
}

// relink replaces the first name by a copy, and the others by links to that.
func (o *overlay) relink(names []string) {
	replace := func(p place, fill func(spare place) error) error {
		spare := p.spare()
		defer unix.Unlinkat(spare.dir, spare.name, 0) //nolint:errcheck // it is gone unless a step failed
		if err := fill(spare); err != nil {
			return err
		}
		return rename(spare, p, 0)
	}
	o.as(func() {
		_ = o.at(names[0], func(first place) error {
			err := replace(first, func(spare place) error { return cloneLive(first, spare) })
			for i := 1; err == nil && i < len(names); i++ {
				err = o.at(names[i], func(p place) error {
					return replace(p, func(spare place) error { return unix.Linkat(first.dir, first.name, spare.dir, spare.name, 0) })
				})
			}
			return err
		})
	})
}
