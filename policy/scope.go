package policy

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// Permission is a scope's answer. The zero value refuses.
type Permission int

// The answers.
const (
	Unlisted  Permission = iota // refused, and a finding
	Dismissed                   // refused by --deny, and a note
	Granted
)

// A Scope is the destinations of one run. Deny beats allow, and the zero value
// grants nothing.
type Scope struct {
	Allow, Deny []Destination

	mu      sync.RWMutex
	granted []Destination
}

// Grant allows one more destination, while the scope is in use.
func (s *Scope) Grant(d Destination) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted = append(s.granted, d)
}

func (s *Scope) allows(match func(*Destination) bool) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return some(s.Allow, match) || some(s.granted, match)
}

func some(list []Destination, match func(*Destination) bool) bool {
	for i := range list {
		if match(&list[i]) {
			return true
		}
	}
	return false
}

// Lookup says whether a name in normal form may be resolved.
func (s *Scope) Lookup(name string) Permission {
	named := func(d *Destination) bool { return d.CoversName(name) }
	switch {
	case some(s.Deny, func(d *Destination) bool { return named(d) && d.Ports == nil }):
		return Dismissed
	case s.allows(named):
		return Granted
	case some(s.Deny, named):
		return Dismissed
	}
	return Unlisted
}

// Connect says whether e may be connected to. If ByRequest(e), each request on
// that connection must pass Request as well.
func (s *Scope) Connect(e Endpoint) Permission {
	covers := func(d *Destination) bool { return d.Covers(e) }
	switch {
	case some(s.Deny, func(d *Destination) bool { return covers(d) && d.Path == "" }):
		return Dismissed
	case s.allows(covers):
		return Granted
	case some(s.Deny, covers):
		return Dismissed
	}
	return Unlisted
}

// ByRequest reports whether method and path decide what may be sent to e.
func (s *Scope) ByRequest(e Endpoint) bool {
	return some(s.Deny, func(d *Destination) bool { return d.Covers(e) && d.Path != "" }) ||
		!s.allows(func(d *Destination) bool { return d.Covers(e) && d.Path == "" })
}

// Request says whether one request may go to e. The path is decoded, without
// its query. An allowance must match as written; a denial matches however a
// server might read the path.
func (s *Scope) Request(e Endpoint, method, path string) Permission {
	if access := s.Connect(e); access != Granted || !s.ByRequest(e) {
		return access
	}
	plain, ok := plainPath(path)
	if !ok {
		return Unlisted
	}
	denies := func(d *Destination) bool {
		stem, prefix := strings.CutSuffix(strings.ToLower(d.Path), "*")
		want, _ := plainPath(stem)
		if !prefix || strings.HasSuffix(stem, "/") {
			want += "/"
		}
		got := strings.ToLower(plain) + "/"
		return d.Covers(e) && d.coversMethod(strings.ToUpper(method)) && (got == want || prefix && strings.HasPrefix(got, want))
	}
	allows := func(d *Destination) bool {
		stem, prefix := strings.CutSuffix(d.Path, "*")
		return d.Covers(e) && d.coversMethod(method) && (d.Path == "" || path == stem || prefix && strings.HasPrefix(path, stem))
	}
	switch {
	case some(s.Deny, denies):
		return Dismissed
	case s.allows(allows):
		return Granted
	}
	return Unlisted
}

func (d *Destination) coversMethod(method string) bool {
	const get, head = "GET", "HEAD"
	return d.Method == "" || d.Method == method || d.Method == get && method == head
}

// Answer says whether the allowed name of e may lead to addr. Whoever runs the
// name's zone chooses addr, so it must not reach what only this machine can.
// own lists the machine's addresses.
func (s *Scope) Answer(e Endpoint, addr netip.Addr, own []netip.Addr) Permission {
	addr = addr.Unmap().WithZone("")
	direct := Endpoint{Addr: addr, Port: e.Port}
	if isLocalhostAddr(addr) {
		direct.Name = Localhost
	}
	if access := s.Connect(direct); access == Dismissed || access == Granted && !s.ByRequest(direct) {
		return access
	}
	// A NAT64 router delivers to the IPv4 address in the last four bytes.
	if netip.MustParsePrefix("64:ff9b::/96").Contains(addr) {
		bytes := addr.As16()
		return s.Answer(e, netip.AddrFrom4([4]byte(bytes[12:])), own)
	}
	exact := s.allows(func(d *Destination) bool { return !d.Wildcard && d.Covers(e) })
	if isLocal(addr) || slices.Contains(own, addr) || isPrivate(addr) && !exact {
		return Unlisted
	}
	return Granted
}

// IsPublic reports whether addr could belong to a stranger on the internet.
func IsPublic(addr netip.Addr) bool { return !isLocal(addr) && !isPrivate(addr) }

// isLocal covers loopback, link-local, multicast, broadcast and "this host",
// and the cloud metadata services that lie outside the link-local range.
func isLocal(addr netip.Addr) bool {
	return !addr.IsGlobalUnicast() || within(addr, "0.0.0.0/8", "::/96", "100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32")
}

// isPrivate adds to RFC 1918 and 4193 the carrier range that overlay networks
// use, and the protocol, site-local and local NAT64 ranges.
func isPrivate(addr netip.Addr) bool {
	return addr.IsPrivate() || within(addr, "100.64.0.0/10", "192.0.0.0/24", "240.0.0.0/4", "fec0::/10", "64:ff9b:1::/48")
}

func within(addr netip.Addr, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return netip.MustParsePrefix(p).Contains(addr) })
}
