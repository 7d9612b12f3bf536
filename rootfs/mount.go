package rootfs

import (
	"fmt"
	"os"
	"strings"

	"cagerun/internal/osfile"
	"cagerun/internal/procfs"

	"golang.org/x/sys/unix"
)

// Mount attributes. A later mount on the host must not appear, writable, in a
// cage, so every mount is also made private.
const (
	attrWritable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	attrReadOnly = attrWritable | unix.MOUNT_ATTR_RDONLY
	// Read-only stops chmod on a device node, not writing to the device.
	attrDevice = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY
)

// clone makes a detached copy of the mount at path, with its submounts. If
// idmap is not nil, owners are seen through that user namespace.
func clone(path string, attrs uint64, idmap *os.File) (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return -1, fmt.Errorf("bind %q: %w", path, err)
	}
	attr := &unix.MountAttr{Attr_set: attrs, Propagation: unix.MS_PRIVATE}
	if idmap != nil {
		attr.Attr_set, attr.Userns_fd = attrs|unix.MOUNT_ATTR_IDMAP, uint64(idmap.Fd())
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr); err != nil {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("restrict the bind of %q: %w", path, err)
	}
	return fd, nil
}

// overlayOptions begin those of every overlay. The kernel frees a run's mounts a moment after
// it ends. With index=on, the next run would get EBUSY for a layer that is still in use.
const overlayOptions = "userxattr,index=off,"

// mountOverlay mounts layers at target, read-only if there is no upper one.
// Layers are named by descriptor, so no character of a path needs escaping.
func mountOverlay(target string, lower []string, upper, work string) error {
	var opened []int
	defer func() { osfile.CloseDescriptors(opened...) }()
	layers, options := lower, overlayOptions+"lowerdir="
	if upper != "" {
		// Staged changes are synced when they are applied, so fsync here would be waste.
		layers, options = append([]string{upper, work}, lower...), overlayOptions+"volatile,upperdir=%s,workdir=%s,lowerdir="
	}
	var names []string
	for _, layer := range layers {
		fd, err := unix.Open(layer, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open layer %q: %w", layer, err)
		}
		opened, names = append(opened, fd), append(names, procfs.FD(fd))
	}
	if upper != "" {
		options, names = fmt.Sprintf(options, names[0], names[1]), names[2:]
	}
	if err := unix.Mount("cage", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options+strings.Join(names, ":")); err != nil {
		return fmt.Errorf("mount an overlay of %q: %w", lower[len(lower)-1], err)
	}
	if upper == "" {
		return nil
	}
	// With a work directory that it cannot use, the kernel mounts read-only and says nothing.
	var st unix.Statfs_t
	if unix.Statfs(target, &st) != nil || st.Flags&unix.ST_RDONLY != 0 {
		_ = unix.Unmount(target, unix.MNT_DETACH)
		return fmt.Errorf("mount an overlay of %q: %w", lower[len(lower)-1], unix.EROFS)
	}
	unlockWork(work)
	return nil
}

// unlockWork opens up the folders that the kernel makes with mode 000, which would stop the user's own rm -r.
func unlockWork(work string) {
	for _, dir := range []string{"/work", "/work/incompat", "/work/incompat/volatile"} {
		_ = unix.Chmod(work+dir, 0o700) // cagerun removes them either way
	}
}
