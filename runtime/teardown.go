package runtime

import (
	"os"

	"golang.org/x/sys/unix"
)

// bequeath leaves it to the kernel to take down the cage's mount namespace and
// this process's own, once that has ended. Whoever lets go of one last must wait for a grace period,
// and for an inode to be freed for each file that was read through an overlay.
//
// The namespaces go into the queue of a socket, together with that socket. At
// exit only the kernel's collector of such cycles can reach them, and since
// Linux 6.9 that is a worker thread (net/unix/garbage.c). Before that, or if a
// call fails, this process does the work as it exits. No process outlives the run.
func bequeath(cage *os.File) {
	if cage == nil {
		return
	}
	defer cage.Close()
	own, err := os.Open("/proc/self/ns/mnt")
	if err != nil {
		return
	}
	defer own.Close()
	// Both ends stay open: closing them, at exit, is what calls the collector.
	if pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		_ = unix.Sendmsg(pair[0], nil, unix.UnixRights(int(cage.Fd()), int(own.Fd()), pair[1]), nil, 0)
	}
}
