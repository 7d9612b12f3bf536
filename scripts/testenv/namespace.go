package testenv

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// onSpareThread calls fn on a thread that ends afterwards, so that no other
// goroutine ever runs in the namespaces that fn enters.
func onSpareThread(fn func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- fn()
			return
		}
		// The main thread cannot end, and /proc/self describes it. Holding it
		// forces the next goroutine onto another.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(fn)
	}()
	return <-done
}

func (m *Machine) unshare() error {
	if err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS | unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("unshare: %w", err)
	}
	// Before any mount: under systemd each would spread to the real machine.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := replaceDev(m.FUSE); err != nil {
		return fmt.Errorf("replace /dev: %w", err)
	}
	const loopbackIndex = 1
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}); err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	var mountsErr, networkErr error
	m.mounts, mountsErr = os.Open("/proc/thread-self/ns/mnt")
	m.network, networkErr = os.Open("/proc/thread-self/ns/net")
	return errors.Join(mountsErr, networkErr)
}

func (m *Machine) enter() error {
	// setns refuses a thread that shares its root and working directory.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return errors.Join(unix.Setns(int(m.mounts.Fd()), unix.CLONE_NEWNS), unix.Setns(int(m.network.Fd()), unix.CLONE_NEWNET))
}

// replaceDev mounts a /dev in which the FUSE node is 0666, as distributions
// ship it, or absent, as in most containers.
func replaceDev(fuse bool) error {
	pts, err := unix.OpenTree(unix.AT_FDCWD, "/dev/pts", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(pts) }()
	if err := unix.Mount("tmpfs", "/dev", "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return err
	}
	defer unix.Umask(unix.Umask(0)) // this thread's alone, after CLONE_FS

	nodes := map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7), "random": unix.Mkdev(1, 8),
		"urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0), "ptmx": unix.Mkdev(5, 2),
	}
	if fuse {
		nodes["fuse"] = unix.Mkdev(10, 229)
	}
	var errs []error
	for name, dev := range nodes {
		errs = append(errs, unix.Mknod("/dev/"+name, unix.S_IFCHR|0o666, int(dev)))
	}
	for name, target := range map[string]string{"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		errs = append(errs, unix.Symlink("/proc/self/"+target, "/dev/"+name))
	}
	return errors.Join(append(errs,
		unix.Mkdir("/dev/shm", 0o1777),
		unix.Mkdir("/dev/pts", 0o755),
		unix.MoveMount(pts, "", unix.AT_FDCWD, "/dev/pts", unix.MOVE_MOUNT_F_EMPTY_PATH),
	)...)
}
