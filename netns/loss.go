package netns

import (
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cagerun/policy"
)

// queues are where the kernel drops, without telling the reader, what comes
// faster than it is read. Any packet lost there may have been an attempt.
type queues struct {
	resolver *os.File
	loopback []*os.File
	filter   *netlink.Handle
	// heard counts the lookups and refused packets that did arrive.
	heard atomic.Int64
}

func (g *Gateway) lost(what string) {
	g.judge.Find(policy.Finding{Rule: policy.Incomplete, Target: what + " came faster than they could be recorded"})
}

// settleLosses asks the kernel what it dropped.
func (g *Gateway) settleLosses() {
	q := &g.queues
	if overflowed(q.resolver) {
		g.lost("lookups")
	}
	// The link's backlog is shared with allowed streams, which resend what it drops.
	// It holds 1,000 packets, so a flood that fills it with others is mostly heard.
	const flood = 500
	if q.filter != nil && q.heard.Load() >= flood {
		if l, err := q.filter.LinkByIndex(filterIndex); err != nil || l.Attrs().Statistics.RxDropped > 0 {
			g.lost("packets")
		}
	}
}

// overflowed reports whether a socket, which may be nil, has dropped a packet.
func overflowed(socket *os.File) bool {
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_ = raw.Control(func(fd uintptr) { // every socket answers since Linux 4.12
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	})
	return info[unix.SK_MEMINFO_DROPS] > 0
}
