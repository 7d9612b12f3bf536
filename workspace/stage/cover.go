package stage

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/workspace/change"
)

// The mask is fixed once the overlay is mounted. What the host gains later is hidden
// through the mounted overlay, by the methods here.

// resolveCached is RESOLVE_CACHED of openat2(2), since Linux 5.12.
const resolveCached = 0x20

// lookUp opens a path of the overlay with O_PATH. With RESOLVE_CACHED it fails with
// EAGAIN unless an earlier lookup has left the answer in the kernel's dentry cache.
func (o *overlay) lookUp(path string, resolve uint64) (fd int, err error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV}
	const tries = 4 // a rename or a mount anywhere gives EAGAIN too
	err = unix.EAGAIN
	o.as(func() {
		for i := 0; i < tries && errors.Is(err, unix.EAGAIN); i++ {
			fd, err = unix.Openat2(int(o.mount.Fd()), fspath.Relative(path, o.path), how)
		}
	})
	return fd, err
}

// Remember looks paths up before the command does. The overlay keeps each answer, as a
// dentry, until memory runs short: a file that the host makes there, or renames there,
// stays unseen. It reports whether LookedUp can be believed, which on NFS and FUSE it cannot.
func (l *Layer) Remember(paths []string) (cached bool) {
	l.inOverlay(func(o *overlay) {
		for _, path := range paths {
			if fd, err := o.lookUp(path, 0); err == nil {
				_ = unix.Close(fd)
			}
		}
		fd, err := o.lookUp(paths[0], resolveCached)
		cached = !errors.Is(err, unix.EAGAIN)
		if err == nil {
			_ = unix.Close(fd)
		}
	})
	return cached
}

// LookedUp reports whether the host's file or directory at a path has lately been found
// through the overlay. Nothing opens a file without that.
func (l *Layer) LookedUp(path string) (found bool) {
	l.inOverlay(func(o *overlay) { found = o.lookedUp(path) })
	return found
}

func (o *overlay) lookedUp(path string) bool {
	fd, err := o.lookUp(path, resolveCached)
	if err != nil {
		return !errors.Is(err, unix.EAGAIN) && !nolinks.Missing(err)
	}
	defer unix.Close(fd)
	return mayBeHosts(fd, path)
}

// mayBeHosts reports whether a file of the overlay may be the one that the host now has at its path.
func mayBeHosts(fd int, path string) bool {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return true
	}
	// It may be the file that was there before. The overlay's xino feature changes only the high bits.
	host := nolinks.Lstat(path)
	return !host.Exists() || uint32(st.Ino) == uint32(host.Inode) //nolint:gosec // the low bits are meant
}

// A Cover is a stand-in that lies in the upper layer.
type Cover struct {
	// Late says that the host's file had been looked up by then.
	Late bool
	path string
	node nolinks.Node
	// dirs are the directories that were copied up for it, innermost first.
	dirs []string
}

// A Listener is handed the overlay's directory and the host's file in it, which are the cage's own,
// so that it can hear each open from there on.
type Listener struct {
	Dir, File func(fd int) error
}

// Cover puts a stand-in over a file of the host's. What the command has put there stays.
func (l *Layer) Cover(path string, g change.Guard, listen Listener) (c *Cover, err error) {
	c = &Cover{path: path}
	data, err := l.run.standIn(path, g)
	if err != nil {
		return c, err
	}
	like := nolinks.Lstat(path)
	l.inOverlay(func(o *overlay) {
		c.Late = l.replaced(path)
		if c.Late { // the command's own file may be a copy
			return
		}
		for dir := fspath.Parent(path); !nolinks.Lstat(l.at(dir)).Exists(); dir = fspath.Parent(dir) {
			c.dirs = append(c.dirs, dir)
		}
		var dir int
		if dir, err = o.lookUp(fspath.Parent(path), 0); err != nil {
			return
		}
		defer unix.Close(dir)
		if err = listen.Dir(dir); err != nil {
			return
		}
		c.Late = o.lookedUp(path)
		// Until the rename below, the command can still look the host's file up, and may open it at
		// any later time through /proc/self/fd. Holding the file makes that the inode which is watched.
		if file, lookErr := o.lookUp(path, 0); lookErr == nil {
			defer unix.Close(file)
			if mayBeHosts(file, path) && listen.File(file) != nil {
				c.Late = true
			}
		}
		c.Late = c.Late || l.replaced(path) // it has just given the file another name
		o.as(func() { err = o.at(path, func(p nolinks.Place) error { return replaceWith(p, data, &like) }) })
		if err == nil {
			c.node = nolinks.Lstat(l.at(path))
		}
	})
	return c, err
}

func replaceWith(p nolinks.Place, data []byte, like *nolinks.Node) error {
	spare := p.Spare()
	f, err := spare.Create()
	if err != nil {
		return err
	}
	defer unix.Unlinkat(spare.Dir, spare.Name, 0) //nolint:errcheck // it is gone unless a step failed
	_, err = f.Write(data)
	if err := errors.Join(err, nolinks.DressOpen(int(f.Fd()), like), f.Close()); err != nil {
		return err
	}
	return nolinks.Rename(spare, p, 0)
}

// Uncover takes the stand-ins that the dead command has not changed out of the layer,
// so that they are not listed as its work.
func (l *Layer) Uncover(covers []*Cover) (err error) {
	var layer nolinks.Cursor
	defer layer.Close()
	for _, c := range slices.Backward(covers) {
		if now := nolinks.Lstat(l.at(c.path)); now.Exists() && now.Inode == c.node.Inode && now.Ctime == c.node.Ctime {
			err = errors.Join(err, nolinks.RemoveAll(l.at(c.path)))
		}
		for _, dir := range c.dirs {
			if p, err := layer.At(l.at(dir)); err == nil {
				_ = unix.Unlinkat(p.Dir, p.Name, unix.AT_REMOVEDIR) // it stays if the command has used it
			}
		}
	}
	return err
}
