package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"

	"cagerun/internal/termtext"
)

// Localhost names the host's own loopback in a destination.
const Localhost = "localhost"

// The ports of a destination that names none.
const (
	HTTPPort  = 80
	HTTPSPort = 443
)

// A Destination is one parsed --allow or --deny. It has a name or a prefix.
type Destination struct {
	// Name is in normal form. With Wildcard it covers subdomains only, and
	// every endpoint if it is empty.
	Name     string
	Wildcard bool
	Prefix   netip.Prefix
	// Ports is nil for every port, which only a denial can have.
	Ports []uint16
	// Path, if set, narrows the destination to HTTP requests. A final * makes
	// it a prefix. An empty Method is every method.
	Method, Path string
	// PublicOnly keeps the name from leading to a private range, as a wildcard is kept.
	PublicOnly bool
}

// An Endpoint is what one connection is for: a name or an address, and a port.
type Endpoint struct {
	Name string
	Addr netip.Addr
	Port uint16
}

// Host gives the name, or else the address.
func (e Endpoint) Host() string {
	if e.Name != "" {
		return e.Name
	}
	return e.Addr.String()
}

// String gives the endpoint as a DEST.
func (e Endpoint) String() string {
	if e.Name != "" {
		return e.Name + ":" + strconv.Itoa(int(e.Port))
	}
	return netip.AddrPortFrom(e.Addr, e.Port).String()
}

// NormalName gives the one spelling under which a host name is checked, looked
// up and dialled: lower-case ASCII without a final dot.
func NormalName(name string) (string, error) {
	const maxName, maxLabel = 253, 63 // RFC 1035
	if len(name) > 4*maxName {
		return "", errors.New("the name is too long")
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= 0x80 }) {
		ascii, err := idna.Lookup.ToASCII(name)
		if err != nil || termtext.Printable(name) != name {
			return "", errors.New("the name is not a valid international name")
		}
		name = ascii
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	if len(name) > maxName {
		return "", errors.New("the name is too long")
	}
	var last string
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return "", errors.New("a name is letters, digits and hyphens between dots")
		}
		last = label
	}
	// inet_aton reads 127.1 and 0x7f000001 as addresses, and so may a proxy.
	if hex, ok := strings.CutPrefix(last, "0x"); strings.Trim(last, "0123456789") == "" || ok && strings.Trim(hex, "0123456789abcdef") == "" {
		return "", errors.New("write an address in full, such as 192.0.2.1")
	}
	return name, nil
}

// IsLocalhost reports whether a name in normal form means loopback (RFC 6761).
func IsLocalhost(name string) bool {
	return name == Localhost || strings.HasSuffix(name, "."+Localhost)
}

// IsPublicName reports whether a name in normal form could be a host's on the
// internet: it has a dot, and no suffix that is reserved or customary for local use.
func IsPublicName(name string) bool {
	dot := strings.LastIndexByte(name, '.')
	return dot >= 0 && !slices.Contains([]string{Localhost, "localdomain", "local", "internal", "intranet", "lan", "home", "corp", "arpa", "invalid", "onion"}, name[dot+1:])
}

// Presets lists the names that --allow takes for a tool's registries.
func Presets() []string { return []string{"github", "cargo", "go", "npm", "pip"} }

// IsLoopback reports whether a connection to addr stays on this machine. Linux
// takes the unspecified address for loopback too.
func IsLoopback(addr netip.Addr) bool { return addr.IsLoopback() || addr.IsUnspecified() }

// IsLoopbackHost is IsLoopback for an address as text, and IsLocalhost for a name.
func IsLoopbackHost(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && IsLoopback(addr) || IsLocalhost(host)
}

// AllowHint gives the flag that allows a destination, quoted for a shell, or "" if
// that flag would be refused.
func AllowHint(destination string) string {
	if _, err := ParseAllow(destination); err != nil {
		return ""
	}
	return "--allow " + termtext.Quote(destination)
}

// ParseAllow reads the DEST of an --allow.
func ParseAllow(text string) (Destination, error) {
	d, err := parseDestination(text)
	switch {
	case err != nil:
		return Destination{}, err
	case d.Wildcard && d.Name == "":
		return Destination{}, errors.New("name the hosts to allow, such as *.example.com")
	case d.Ports != nil:
		return d, nil
	case d.Name == Localhost || d.Prefix.IsValid():
		return Destination{}, errors.New("an address needs a port, such as localhost:5432, 10.0.0.0/8:443 or [2001:db8::1]:443")
	}
	d.Ports = []uint16{HTTPPort, HTTPSPort}
	return d, nil
}

// ParseDeny reads the DEST of a --deny. It errs on the wide side: with no port
// it covers every port, and a URL covers http and https alike.
func ParseDeny(text string) (Destination, error) {
	d, err := parseDestination(text)
	if err == nil && strings.Contains(text, "://") && (d.Ports[0] == HTTPPort || d.Ports[0] == HTTPSPort) {
		d.Ports = []uint16{HTTPPort, HTTPSPort}
	}
	return d, err
}

func parseDestination(text string) (Destination, error) {
	switch words := strings.Fields(text); {
	case strings.Contains(text, "://") && len(words) == 1:
		return parseRequestRule("", words[0])
	case len(words) == 2 && strings.Contains(words[1], "://") && !strings.Contains(words[0], "://"):
		return parseRequestRule(strings.ToUpper(words[0]), words[1])
	case len(words) > 1 || strings.Contains(text, ","):
		return Destination{}, errors.New("give one destination, and repeat the flag for more")
	default:
		return parseHostPort(strings.TrimSpace(text))
	}
}

func parseHostPort(text string) (Destination, error) {
	var d Destination
	host := text
	// The last colon starts a port unless it belongs to a bare IPv6 address.
	if i := strings.LastIndexByte(text, ':'); i >= 0 && (strings.Count(text, ":") == 1 || strings.ContainsAny(text[:i], "]/")) {
		port, err := ParsePort(text[i+1:])
		if err != nil {
			return Destination{}, err
		}
		host, d.Ports = text[:i], []uint16{port}
	}
	if prefix, ok := parsePrefix(host); ok {
		if prefix.IsSingleIP() && isLocalhostAddr(prefix.Addr()) {
			d.Name = Localhost
		} else {
			d.Prefix = prefix
		}
		return d, nil
	}
	if host == "*" {
		d.Wildcard = true
		return d, nil
	}
	host, d.Wildcard = strings.CutPrefix(host, "*.")
	switch {
	case strings.Contains(host, "*"):
		return Destination{}, errors.New("a wildcard is a whole first label, such as *.example.com")
	case strings.Contains(host, "/"):
		return Destination{}, errors.New("write a range as 10.0.0.0/8:443, and a path as 'GET https://example.com/path*'")
	}
	name, err := NormalName(host)
	if err != nil {
		return Destination{}, err
	}
	d.Name = name
	if IsLocalhost(name) {
		d.Name, d.Wildcard = Localhost, false
	}
	return d, nil
}

func isLocalhostAddr(addr netip.Addr) bool {
	return addr == netip.IPv6Loopback() || addr == netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// parsePrefix reads an address or a range, with or without IPv6's brackets.
func parsePrefix(text string) (netip.Prefix, bool) {
	if rest, ok := strings.CutPrefix(text, "["); ok {
		text = strings.Replace(rest, "]", "", 1)
	}
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err == nil && !prefix.Addr().Is4In6()
}

// ParsePort reads a TCP port other than 0.
func ParsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}

// CoversName reports whether the destination names name, on any port.
func (d *Destination) CoversName(name string) bool {
	if d.Wildcard {
		return d.Name == "" || strings.HasSuffix(name, "."+d.Name)
	}
	return name != "" && name == d.Name
}

// Covers reports whether the destination includes e, for some request at least.
func (d *Destination) Covers(e Endpoint) bool {
	return (d.Ports == nil || slices.Contains(d.Ports, e.Port)) && (d.CoversName(e.Name) || d.Prefix.Contains(e.Addr))
}

// A Publication is one parsed --publish.
type Publication struct{ HostPort, CagePort uint16 }

// ParsePublish reads [HOSTPORT:]PORT.
func ParsePublish(text string) (Publication, error) {
	host, cage, ok := strings.Cut(strings.TrimSpace(text), ":")
	if !ok {
		cage = host
	}
	hostPort, hostErr := ParsePort(host)
	cagePort, cageErr := ParsePort(cage)
	if hostErr != nil || cageErr != nil {
		return Publication{}, errors.New("give PORT or HOSTPORT:PORT, from 1 to 65535; it is published on the host's loopback only")
	}
	return Publication{HostPort: hostPort, CagePort: cagePort}, nil
}

// Includes reports whether d allows all that other does on one port.
func (d *Destination) Includes(other *Destination, port uint16) bool {
	var host bool
	switch {
	case other.Prefix.IsValid():
		host = d.Prefix.Contains(other.Prefix.Addr()) && d.Prefix.Bits() <= other.Prefix.Bits()
	case other.Wildcard:
		host = d.Wildcard && d.CoversName("x."+other.Name)
	default:
		host = d.CoversName(other.Name)
	}
	prefix, open := strings.CutSuffix(d.Path, "*")
	return host && slices.Contains(d.Ports, port) && (d.Method == "" || d.Method == other.Method) &&
		(d.Path == "" || d.Path == other.Path || open && strings.HasPrefix(other.Path, prefix))
}

// Spelling gives the destination, on one port, as --allow takes it.
func (d *Destination) Spelling(port uint16) string {
	host := d.Name
	if d.Prefix.IsValid() {
		host = d.Prefix.String()
	} else if d.Wildcard {
		host = "*." + host
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s:%d%s", d.Method, host, port, d.Path))
}
