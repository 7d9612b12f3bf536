package testenv

import (
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The addresses on the link that Join makes, from the ranges reserved for
// documentation.
const (
	NearAddr  = "203.0.113.2"
	NearAddr6 = "2001:db8::2"
	FarAddr   = "203.0.113.10"
	FarAddr6  = "2001:db8::10"
)

// Join links the machine to a far one, with no route beyond. It needs privilege.
func (m *Machine) Join(far *Machine) error {
	if m.network == nil || far.network == nil {
		return errors.New("link two machines: needs to be started by root")
	}
	// With equal indexes the kernel would take a second to notice the carrier.
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: "wan", Index: 9, TxQLen: -1})
	veth.PeerName, veth.PeerNamespace = "lan", netlink.NsFd(far.network.Fd())
	return errors.Join(
		m.Do(func() error { return errors.Join(netlink.LinkAdd(veth), raise("wan", NearAddr+"/24", NearAddr6+"/64")) }),
		far.Do(func() error { return errors.Join(raise("lan", FarAddr+"/24", FarAddr6+"/64"), awaitCarrier("lan")) }),
		m.Do(func() error { return awaitCarrier("wan") }),
	)
}

func raise(name string, addrs ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, text := range addrs {
		addr, err := netlink.ParseAddr(text)
		if err != nil {
			return err
		}
		addr.Flags = unix.IFA_F_NODAD
		if err := netlink.AddrAdd(link, addr); err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}

// awaitCarrier returns once the link has stopped dropping packets.
func awaitCarrier(name string) error {
	for range 10000 {
		if link, err := netlink.LinkByName(name); err != nil || link.Attrs().OperState == netlink.OperUp {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	return fmt.Errorf("%s has no carrier", name)
}
