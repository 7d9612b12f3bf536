package netns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// burstBuffer is the room asked for where the kernel drops what does not fit. It
// grants up to net.core.rmem_max.
const burstBuffer = 4 << 20

// A source is a non-blocking socket that the runtime polls.
type source interface {
	syscall.Conn
	SetReadDeadline(t time.Time) error
}

// expired is a deadline that has passed.
func expired() time.Time { return time.Unix(1, 0) }

// pump calls step, which takes one item from the socket, for as long as there
// are any. When the cage is dead it empties the socket a last time, so that an
// attempt made just before the end is judged too.
func (g *Gateway) pump(socket source, step func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	drain := func(fd uintptr) {
		// That is more than any queue holds. Only a published port can go on for ever.
		for left := 1 << 16; left > 0; {
			over := g.ended.Err() != nil
			if over {
				left--
			}
			switch err := step(int(fd)); {
			case errors.Is(err, unix.EAGAIN), over && err != nil && !errors.Is(err, unix.ENOBUFS):
				return
			case errors.Is(err, unix.ENOBUFS):
				g.lost("refused packets")
			case err != nil:
				time.Sleep(time.Millisecond) // out of descriptors or memory, for now
			}
		}
	}
	context.AfterFunc(g.ending, func() { _ = socket.SetReadDeadline(expired()) })
	g.pumps.Go(func() {
		// Read ends only with the deadline, and Control fails only after Close.
		_ = raw.Read(func(fd uintptr) bool { drain(fd); return false })
		_ = raw.Control(drain)
	})
	return nil
}

// open makes a socket in the thread's namespace, which the gateway then owns.
func (g *Gateway) open(family, kind, protocol int, prepare func(fd int) error) (*os.File, error) {
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, err
	}
	if err := prepare(fd); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "socket")
	g.owned = append(g.owned, socket)
	return socket, nil
}

// bound makes a socket bound to addr, and listening if it is a stream. A
// transparent one takes packets that were sent to other addresses.
func (g *Gateway) bound(kind int, addr netip.AddrPort, transparent bool) (*os.File, error) {
	var sockaddr unix.Sockaddr = &unix.SockaddrInet6{Addr: addr.Addr().As16(), Port: int(addr.Port())}
	family := unix.AF_INET6
	if addr.Addr().Is4() {
		family, sockaddr = unix.AF_INET, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}
	}
	return g.open(family, kind, 0, func(fd int) error {
		err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		if err == nil && transparent {
			err = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1)
		}
		if err == nil && kind == unix.SOCK_DGRAM {
			err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, burstBuffer)
		}
		if err == nil {
			err = unix.Bind(fd, sockaddr)
		}
		if err == nil && kind == unix.SOCK_STREAM {
			err = unix.Listen(fd, maxConnections)
		}
		return err
	})
}

// withoutIPv6 reports whether err comes of using IPv6 where it is turned off.
func withoutIPv6(addr netip.Addr, err error) bool {
	return addr.Is6() && (errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EADDRNOTAVAIL))
}

// accept hands each connection to serve, which must not block and owns it.
func (g *Gateway) accept(listener *os.File, serve func(*net.TCPConn)) error {
	return g.pump(listener, func(fd int) error {
		accepted, _, err := unix.Accept4(fd, unix.SOCK_CLOEXEC)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(accepted), "connection")
		conn, err := net.FileConn(file)
		_ = file.Close() // conn has its own descriptor
		if tcp, ok := conn.(*net.TCPConn); ok {
			serve(tcp)
		}
		return err
	})
}

// listen opens the gateway's sockets in the filter namespace.
func (g *Gateway) listen() error {
	// An IPv6 socket takes both families.
	listener, err := g.bound(unix.SOCK_STREAM, netip.AddrPortFrom(netip.IPv6Unspecified(), gatewayPort), true)
	if withoutIPv6(netip.IPv6Unspecified(), err) {
		listener, err = g.bound(unix.SOCK_STREAM, netip.AddrPortFrom(netip.IPv4Unspecified(), gatewayPort), true)
	}
	if err != nil {
		return fmt.Errorf("listen for connections: %w", err)
	}
	resolver, err := g.bound(unix.SOCK_DGRAM, resolverAddr(), true)
	if err != nil {
		return fmt.Errorf("listen for lookups: %w", err)
	}
	g.queues.resolver = resolver
	return errors.Join(g.accept(listener, g.admit), g.serveDatagrams(resolver))
}
