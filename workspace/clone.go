package workspace

import (
	"crypto/rand"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"cagerun/internal/procfs"
)

func (p place) create() (*os.File, error) {
	fd, err := unix.Openat(p.dir, p.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, p.wrap("create", err)
	}
	return os.NewFile(uintptr(fd), p.path()), nil
}

func (p place) open() (*os.File, error) {
	fd, err := unix.Openat(p.dir, p.name, readFlags, 0)
	if err != nil {
		return nil, p.wrap("open", err)
	}
	return os.NewFile(uintptr(fd), p.path()), nil
}

func (p place) setMtime(mtime int64) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}
	return p.wrap("set the time of", unix.UtimesNanoAt(p.dir, p.name, times, unix.AT_SYMLINK_NOFOLLOW))
}

func (p place) chown(owner *Owner) error {
	if owner == nil {
		return nil
	}
	return p.wrap("set the owner of", unix.Fchownat(p.dir, p.name, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW))
}

// chmod never follows a link, which a live command could put at p. fchmodat would.
func (p place) chmod(mode uint32) error {
	fd, err := unix.Openat(p.dir, p.name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Chmod(procfs.FD(fd), mode&^unix.S_IFMT)
	}
	return p.wrap("set the mode of", err)
}

// dress gives what we just made at p an owner, and the mode and time of like.
func (p place) dress(like *node, owner *Owner) error {
	err := p.chown(owner)
	if err == nil && !like.isLink() {
		err = p.chmod(like.Mode)
	}
	if err == nil {
		err = p.setMtime(like.Mtime)
	}
	return err
}

func (c *cursor) dress(path string, like *node, owner *Owner) error {
	p, err := c.at(path)
	if err != nil {
		return err
	}
	return p.dress(like, owner)
}

func (c *cursor) mkdir(path string) error {
	p, err := c.at(path)
	if err != nil {
		return err
	}
	return p.wrap("make", unix.Mkdirat(p.dir, p.name, 0o700))
}

// clone makes a copy of from, which n describes and which is no directory.
func clone(from, to place, n *node, owner *Owner) error {
	var err error
	switch {
	case n.isFile():
		return cloneFile(from, to, n, owner)
	case n.isLink():
		err = cloneLink(from, to)
	default:
		err = to.wrap("make", unix.Mknodat(to.dir, to.name, n.format()|0o600, 0))
	}
	if err != nil {
		return err
	}
	return to.dress(n, owner)
}

func cloneLink(from, to place) error {
	target, err := from.readlink()
	if err != nil {
		return err
	}
	return to.wrap("link", unix.Symlinkat(target, to.dir, to.name))
}

func cloneFile(from, to place, n *node, owner *Owner) error {
	src, err := from.open()
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := to.create()
	if err != nil {
		return err
	}
	return errors.Join(fillLike(dst, src, n, owner), dst.Close())
}

// fillLike makes the empty file dst a copy of src, which n describes.
func fillLike(dst, src *os.File, n *node, owner *Owner) error {
	err := copyData(dst, src)
	if err == nil && owner != nil {
		err = dst.Chown(owner.UID, owner.GID)
	}
	if err != nil {
		return err
	}
	return pathError("set the mode of", dst.Name(), dressOpen(int(dst.Fd()), n))
}

// copyData fills an empty file from a regular one, and keeps its holes. The
// kernel shares the blocks where the filesystem can.
func copyData(dst, src *os.File) error {
	info, err := src.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return pathError("copy", src.Name(), errNotRegular)
	}
	end := int64(0)
	err = eachExtent(src, info.Size(), func(start, length int64) error {
		end = start + length
		if _, err := dst.Seek(start, io.SeekStart); err != nil {
			return err
		}
		_, err := io.Copy(dst, io.LimitReader(src, length))
		return err
	})
	if err == nil && end < info.Size() {
		err = dst.Truncate(info.Size())
	}
	return err
}

// eachExtent visits the stretches of a file that are not holes, with the file's
// offset at the start of each.
func eachExtent(f *os.File, size int64, visit func(start, length int64) error) error {
	for end := int64(0); end < size; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		if err == nil {
			end, err = f.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = f.Seek(start, io.SeekStart)
		}
		if err == nil {
			err = visit(start, end-start)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sparePrefix starts the names that exist in an overlay only while we work.
const sparePrefix = ".cagerun-spare-"

func (p place) spare() place { return place{p.dir, sparePrefix + rand.Text(), p.parent} }

func rename(from, to place, flags uint) error {
	return to.wrap("move to", unix.Renameat2(from.dir, from.name, to.dir, to.name, flags))
}

// dressOpen sets mode and time by descriptor: by name, the command could swap in a link.
func dressOpen(fd int, like *node) error {
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(like.Mtime)}
	return errors.Join(unix.Fchmod(fd, like.Mode&^unix.S_IFMT), unix.UtimesNanoAt(unix.AT_FDCWD, procfs.FD(fd), times[:], 0))
}
