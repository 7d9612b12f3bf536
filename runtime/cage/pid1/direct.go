package pid1

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"cagerun/internal/osfile"
	"cagerun/internal/procfs"
	"cagerun/runtime/cage/wire"
)

// answer carries out an order of live mode, and answers on its last descriptor.
func answer(m wire.Message) {
	err := error(unix.EINVAL)
	var made []int
	switch {
	case m.Kind == wire.Pin && len(m.Files) == 3:
		err = pin(m.Files[0], m.Text(0), m.Files[1], m.Text(1), uint64(m.Number(2)))
	case m.Kind == wire.Connect && len(m.Files) == 2:
		err = connect(m.Files[0], []byte(m.Text(0)), m.Text(1), uint64(m.Number(2)), uint64(m.Number(3)))
	case m.Kind == wire.Twin && len(m.Files) == 2:
		made = []int{-1}
		made[0], err = twin(m.Text(0), m.Text(1), m.Files[0])
	case m.Kind == wire.Pair && len(m.Files) == 1:
		var ends [2]int
		ends, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|int(m.Number(0)), 0)
		made = ends[:]
	case len(m.Files) == 0:
		return
	}
	errno, known := errors.AsType[unix.Errno](err)
	if err != nil {
		made = nil
		if !known {
			errno = unix.EINVAL
		}
	}
	reply := wire.Numbers(wire.Answer, int64(errno))
	reply.Files = made
	_ = (&wire.Conn{FD: m.Files[len(m.Files)-1]}).Send(reply) // if the supervisor has gone, so will the cage
	osfile.CloseDescriptors(append(made, m.Files...)...)
}

// twin lays a copy of root over "/", where enter will bury it, and attaches mount at path in it.
func twin(root, path string, mount int) (int, error) {
	copied, err := unix.OpenTree(unix.AT_FDCWD, root, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err == nil {
		err = unix.MountSetattr(copied, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSYMFOLLOW})
	}
	if err == nil {
		err = unix.MoveMount(copied, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err == nil {
		err = unix.MoveMount(mount, "", copied, "."+path, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	return copied, err
}

// reach follows no link: the command may have put one anywhere on the way.
func reach(dir int, name string) (int, error) {
	return unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func pin(sourceDir int, source string, targetDir int, target string, attrs uint64) error {
	to, err := reach(targetDir, target)
	if err != nil {
		return err
	}
	defer unix.Close(to)
	from, err := reach(sourceDir, source)
	if err != nil {
		return err
	}
	defer unix.Close(from)
	mount, err := unix.OpenTree(from, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: attrs}); err != nil {
		return err
	}
	return unix.MoveMount(mount, "", to, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// connect connects the command's socket for it. A socket in the filesystem is
// opened first, and must be one that the cage has made: see cage.Peer.
func connect(socket int, address []byte, path string, device, inode uint64) error {
	if len(address) > 2 && binary.NativeEndian.Uint16(address) == unix.AF_UNIX && address[2] != 0 {
		peer, err := reach(unix.AT_FDCWD, path)
		if err != nil {
			return err
		}
		defer unix.Close(peer)
		var at, root unix.Statx_t
		if err := errors.Join(unix.Statx(peer, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID|unix.STATX_INO, &at), unix.Statx(peer, "/", 0, unix.STATX_MNT_ID, &root)); err != nil {
			return err
		}
		if at.Mnt_id != root.Mnt_id && (unix.Mkdev(at.Dev_major, at.Dev_minor) != device || inode != 0 && at.Ino != inode) {
			return unix.EACCES
		}
		address = append(address[:2], procfs.FD(peer)...)
	}
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(unsafe.SliceData(address))), uintptr(len(address))); errno != 0 {
		return errno
	}
	return nil
}
