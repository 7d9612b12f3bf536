package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"cagerun/internal/thread"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The link and the synthetic addresses lie in 198.18.0.0/15, which is reserved
// for benchmarks (RFC 2544) and so hides no real host.

func resolverAddr() netip.AddrPort { return netip.MustParseAddrPort("198.18.0.1:53") }
func cageAddr() netip.Addr         { return netip.MustParseAddr("198.18.0.2") }
func cageAddr6() netip.Addr        { return netip.MustParseAddr("fdca:6e72:756e::2") }
func syntheticRange() netip.Prefix { return netip.MustParsePrefix("198.19.0.0/16") }

// hostnameAddr is where the machine's own name leads inside the cage.
func hostnameAddr() netip.Addr { return netip.MustParseAddr("127.0.1.1") }

// Interface indexes. That of the filter's veth differs from its peer's because
// the kernel otherwise takes up to a second to notice their carrier
// (linkwatch_urgent_event).
const (
	loopbackIndex = 1
	filterIndex   = 100
)

// Attach brings the cage's loopback up and links its network namespace to the
// gateway. Only the first call does anything; until then the cage has no address
// at all. The caller may close the file afterwards.
func (g *Gateway) Attach(cageNetns *os.File) error {
	g.attach.Do(func() {
		g.connections, g.requests = make(tokens, connectionLimit()), make(tokens, maxRequests)
		g.lookups, g.splices = make(tokens, maxLookups), make(tokens, maxSplices)
		// Without root there is no way back to the host's namespace.
		if err := thread.Throwaway(func() error { return g.build(cageNetns) }); err != nil {
			g.attachErr = fmt.Errorf("build the cage's network: %w", err)
		}
	})
	return g.attachErr
}

func enter(ns *os.File) error {
	if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter its namespace: %w", err)
	}
	return nil
}

// build leaves its thread in the filter namespace, which then lives as long as
// the sockets made in it.
func (g *Gateway) build(cageNetns *os.File) error {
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
	if err := errors.Join(g.listenOnLoopback(), g.watchLoopback()); err != nil {
		return err
	}

	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("create the filter namespace: %w; is user.max_net_namespaces too low?", err)
	}
	filter, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	g.queues.filter, g.owned = filter, append(g.owned, duplex{close: func() error { filter.Close(); return nil }})
	// Filter first: once the link is up, an attempt could pass unrecorded.
	if err := g.loadFilter(); err != nil {
		return err
	}
	if err := g.listen(); err != nil {
		return err
	}
	if err := link(filter, cage, cageNetns); err != nil {
		return err
	}
	return g.servePublished(cageNetns)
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
	const linkBits = 30
	err = errors.Join(
		filter.LinkSetARPOff(near),
		cage.LinkSetARPOff(far),
		filter.LinkSetUp(near),
		cage.LinkSetUp(far),
		filter.LinkSetUp(loopback()),
		filter.AddrAdd(near, &netlink.Addr{IPNet: ipNet(resolverAddr().Addr(), linkBits)}),
		filter.RouteAdd(&netlink.Route{Dst: ipNet(netip.IPv4Unspecified(), 0), LinkIndex: loopbackIndex, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST}),
		cage.AddrAdd(far, &netlink.Addr{IPNet: ipNet(cageAddr(), linkBits)}),
		awaitCarrier(filter, filterIndex),
		awaitCarrier(cage, farIndex),
		cage.RouteAdd(&netlink.Route{Dst: ipNet(netip.IPv4Unspecified(), 0), LinkIndex: farIndex, Gw: resolverAddr().Addr().AsSlice()}),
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

// lacking explains an error that means that the kernel lacks a module.
func lacking(action, modules string, err error) error {
	for _, errno := range []unix.Errno{unix.EOPNOTSUPP, unix.ENOENT, unix.EPROTONOSUPPORT, unix.EAFNOSUPPORT, unix.EINVAL} {
		if errors.Is(err, errno) {
			return fmt.Errorf("%s: %w; the kernel needs these modules: sudo modprobe -a %s", action, errno, modules)
		}
	}
	return fmt.Errorf("%s: %w", action, err)
}
