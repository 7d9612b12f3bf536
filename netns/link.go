// Package netns links a cage's network namespace to a filter namespace that has
// no other link. Nothing is forwarded: nftables hands some TCP and DNS to sockets
// of the supervisor, and logs and rejects every other packet. It decides nothing;
// package gateway serves those sockets.
package netns

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"cagerun/internal/osfile"
	"cagerun/internal/thread"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Interface indexes. That of the filter's veth differs from its peer's because
// the kernel otherwise takes up to a second to notice their carrier
// (linkwatch_urgent_event).
const (
	loopbackIndex = 1
	filterIndex   = 100
)

// linkBits is the length of the prefix that holds both ends of the link.
const linkBits = 30

// Handlers are told what arrives from the cage. None may block.
type Handlers struct {
	// Connection owns conn, whose local address is the one that the cage dialled.
	Connection func(conn *net.TCPConn)
	// Query gets a DNS datagram, which is valid until it returns. It may call reply
	// later, until the link is closed.
	Query func(query []byte, reply func(answer []byte))
	// Refused gets the destination of a packet that the filter rejected. The port is
	// 0 for a protocol without ports.
	Refused func(to netip.AddrPort, tcp bool)
	// Answered is told whether anything accepted a connection to a port of the
	// cage's own loopback.
	Answered func(port uint16, served bool)
	// Lost is told what the kernel dropped before it could be read, such as "lookups".
	Lost func(what string)
}

// A Link owns the sockets through which the supervisor hears from one cage.
type Link struct {
	handlers Handlers
	// ending is cancelled when the cage is dead, and ended when what it sent
	// before has had time to be delivered.
	ending, ended context.Context
	// pumps counts the goroutines that read sockets.
	pumps  sync.WaitGroup
	queues queues
	// cageNetns is kept for DialInside, if ports are published.
	cageNetns *os.File
	published []publication
	unlinked  error
	// Close releases both. On many kernels, closing a netfilter socket soon after
	// loading rules waits for an RCU grace period, so it does not wait for those.
	owned, netfilter []io.Closer
}

// New gives a link that is not attached yet. The caller must Close it.
func New(ending, ended context.Context, handlers Handlers) *Link {
	return &Link{handlers: handlers, ending: ending, ended: ended}
}

// Attach brings the cage's loopback up and links its network namespace; until then
// the cage has no address at all. Connections to targets, and to the addresses
// relayed on the cage's loopback, reach the handlers. Call it once at most. The
// caller may close the file afterwards.
func (l *Link) Attach(cageNetns *os.File, targets []Target, relayed []netip.AddrPort) error {
	// Without root, a thread cannot return to the host's namespace.
	if err := thread.Throwaway(func() error { return l.build(cageNetns, targets, relayed) }); err != nil {
		return fmt.Errorf("build the cage's network: %w", err)
	}
	return nil
}

// Wait returns once the cage is dead and the handlers have heard all that it sent.
func (l *Link) Wait() { l.pumps.Wait() }

// Close reports what the kernel dropped, and releases the sockets. Call it after Wait.
func (l *Link) Close() {
	l.settleLosses()
	if l.queues.filter != nil {
		l.queues.filter.Close()
	}
	if len(l.netfilter) > 0 {
		go osfile.CloseAll(l.netfilter...)
	}
	osfile.CloseAll(l.owned...)
	l.owned, l.netfilter, l.queues.filter = nil, nil, nil
}

func enter(ns *os.File) error {
	if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter its namespace: %w", err)
	}
	return nil
}

// build leaves its thread in the filter namespace, which then lives as long as
// the sockets made in it.
func (l *Link) build(cageNetns *os.File, targets []Target, relayed []netip.AddrPort) error {
	if err := enter(cageNetns); err != nil {
		return err
	}
	cage, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	defer cage.Close()
	// First, so that local sockets work even if the kernel lacks what follows.
	if err := cage.LinkSetUp(loopback()); err != nil {
		return fmt.Errorf("bring its loopback up: %w", err)
	}
	if err := errors.Join(l.listenOnLoopback(relayed), l.watchLoopback()); err != nil {
		return err
	}
	err = l.buildFilter(cage, cageNetns, targets)
	if _, lacks := errors.AsType[*lackError](err); lacks && len(targets) == 0 {
		l.unlinked = err
		if err = enter(cageNetns); err == nil {
			err = l.standAlone(cage)
		}
	}
	if err != nil {
		return err
	}
	return l.servePublished(cageNetns)
}

func (l *Link) buildFilter(cage *netlink.Handle, cageNetns *os.File, targets []Target) error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("create the filter namespace: %w; is user.max_net_namespaces too low?", err)
	}
	filter, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	l.queues.filter = filter
	// Filter first: once the link is up, an attempt could pass unrecorded.
	if err := l.loadFilter(targets); err != nil {
		return err
	}
	if err := l.listen(); err != nil {
		return err
	}
	return link(filter, cage, cageNetns)
}

func loopback() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}
}

func ipNet(addr netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, addr.BitLen())}
}

// link joins the two namespaces. The cage routes everything to the filter,
// where every address but the cage's is local.
func link(filter, cage *netlink.Handle, cageNetns *os.File) error {
	// With one hardware address at both ends and ARP off, no packet waits for
	// neighbour discovery.
	mac := net.HardwareAddr{0x02, 'c', 'a', 'g', 'e', 0}
	near := netlink.NewVeth(netlink.NewLinkAttrs())
	near.Name, near.Index, near.HardwareAddr = "cage", filterIndex, mac
	near.PeerName, near.PeerNamespace, near.PeerHardwareAddr = "eth0", netlink.NsFd(cageNetns.Fd()), mac
	near.MTU, near.NumTxQueues, near.NumRxQueues = 65535, 1, 1
	if err := filter.LinkAdd(near); err != nil {
		return lacking("create a veth pair", "veth", err)
	}
	far, err := cage.LinkByName(near.PeerName)
	if err != nil {
		return fmt.Errorf("find the cage's end of the link: %w", err)
	}
	farIndex := far.Attrs().Index
	err = errors.Join(
		filter.LinkSetARPOff(near),
		cage.LinkSetARPOff(far),
		filter.LinkSetUp(near),
		cage.LinkSetUp(far),
		filter.LinkSetUp(loopback()),
		filter.AddrAdd(near, &netlink.Addr{IPNet: ipNet(ResolverAddr().Addr(), linkBits)}),
		filter.RouteAdd(&netlink.Route{Dst: ipNet(netip.IPv4Unspecified(), 0), LinkIndex: loopbackIndex, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST}),
		cage.AddrAdd(far, &netlink.Addr{IPNet: ipNet(cageAddr(), linkBits)}),
		awaitCarrier(filter, filterIndex),
		awaitCarrier(cage, farIndex),
		cage.RouteAdd(&netlink.Route{Dst: ipNet(netip.IPv4Unspecified(), 0), LinkIndex: farIndex, Gw: ResolverAddr().Addr().AsSlice()}),
	)
	if err != nil {
		return fmt.Errorf("set up the link: %w", err)
	}

	err = cage.AddrAdd(far, &netlink.Addr{IPNet: ipNet(cageAddr6(), 128), Flags: unix.IFA_F_NODAD})
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EACCES) {
		return nil // the kernel has no IPv6, so neither has the cage
	}
	err = errors.Join(
		err,
		filter.RouteAdd(&netlink.Route{Dst: ipNet(cageAddr6(), 128), LinkIndex: filterIndex}),
		filter.RouteAdd(&netlink.Route{Dst: ipNet(netip.IPv6Unspecified(), 0), LinkIndex: loopbackIndex, Type: unix.RTN_LOCAL}),
		// The kernel adds a route like this one too, but later, from a work queue.
		cage.RouteAppend(&netlink.Route{Dst: ipNet(cageAddr6(), 128), LinkIndex: farIndex, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL}),
		cage.RouteAdd(&netlink.Route{Dst: ipNet(netip.IPv6Unspecified(), 0), LinkIndex: farIndex}),
	)
	if err != nil {
		return fmt.Errorf("set up IPv6 on the link: %w", err)
	}
	return nil
}

// awaitCarrier waits for the kernel's work queue to start a link. Until then it
// drops packets, and a dropped SYN costs a second.
func awaitCarrier(h *netlink.Handle, index int) error {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Microsecond) {
		if l, err := h.LinkByIndex(index); err != nil || l.Attrs().OperState == netlink.OperUp {
			return err
		}
	}
	return errors.New("the link has no carrier")
}

// A lackError says that the kernel lacks a module.
type lackError struct{ error }

// lacking explains an error that means that the kernel lacks a module.
func lacking(action, modules string, err error) error {
	for _, errno := range []unix.Errno{unix.EOPNOTSUPP, unix.ENOENT, unix.EPROTONOSUPPORT, unix.EAFNOSUPPORT, unix.EINVAL} {
		if errors.Is(err, errno) {
			return &lackError{fmt.Errorf("%s: %w; the kernel needs these modules: sudo modprobe -a %s", action, errno, modules)}
		}
	}
	return fmt.Errorf("%s: %w", action, err)
}
