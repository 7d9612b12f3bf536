package netns

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"cagerun/policy"
)

const (
	// maxNames bounds the names that one run can resolve, and maxLookups the
	// queries that wait for the upstream resolver at once.
	maxNames, maxLookups = 65000, 512
	// maxDatagram is the size of an answer that every client accepts (RFC 1035).
	maxDatagram = 512
	answerTTL   = 60
)

// A nameTable gives each allowed name an address of its own, so that a
// connection shows which name it is for.
type nameTable struct {
	mu    sync.Mutex
	last  netip.Addr
	addrs map[string]netip.Addr
	names map[netip.Addr]string
}

func (t *nameTable) addr(name string) (addr netip.Addr, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if addr, ok = t.addrs[name]; ok || len(t.addrs) == maxNames {
		return addr, ok
	}
	if t.addrs == nil {
		t.last, t.addrs, t.names = syntheticRange().Addr(), map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	t.last = t.last.Next()
	t.addrs[name], t.names[t.last] = t.last, name
	return t.last, true
}

func (t *nameTable) name(addr netip.Addr) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.names[addr]
}

// serveDatagrams answers DNS over UDP.
func (g *Gateway) serveDatagrams(socket *os.File) error {
	buffer := make([]byte, 4096)
	return g.pump(socket, func(fd int) error {
		n, from, err := unix.Recvfrom(fd, buffer, 0)
		if err != nil {
			return err
		}
		x := g.judgeQuery(buffer[:n])
		if x == nil {
			return nil
		}
		// The socket stays open until every flow has ended. A client asks again
		// if its answer is lost.
		send := func() { _ = unix.Sendto(fd, x.pack(maxDatagram), 0, from) }
		if x.allowed == "" {
			send()
		} else if g.lookups.take() {
			g.flows.Go(func() {
				defer g.lookups.give()
				g.resolve(x)
				send()
			})
		}
		return nil
	})
}

// serveStream answers DNS over TCP.
func (g *Gateway) serveStream(conn net.Conn) {
	defer context.AfterFunc(g.ended, func() { _ = conn.Close() })()
	for {
		var size [2]byte
		if _, err := io.ReadFull(conn, size[:]); err != nil {
			return
		}
		query := make([]byte, binary.BigEndian.Uint16(size[:]))
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		x := g.judgeQuery(query)
		if x == nil {
			return
		}
		if x.allowed != "" {
			g.resolve(x)
		}
		answer := x.pack(1<<16 - 1)
		// Queries that follow are judged even if nobody reads the answers.
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
	}
}

// An exchange is one query, as the answer that it is getting.
type exchange struct {
	dnsmessage.Message
	// allowed is the name to resolve, if the answer is not final yet.
	allowed string
	// answered, if not nil, is closed once the user has said whether it is allowed.
	answered <-chan struct{}
}

// judgeQuery records a query and answers it, unless that takes the upstream
// resolver. No byte of the query is ever passed on. It gives nil for what is not
// a query.
func (g *Gateway) judgeQuery(query []byte) *exchange {
	process := g.attempts.sender(resolverAddr())
	var parser dnsmessage.Parser
	header, headerErr := parser.Start(query)
	x := &exchange{}
	x.Header = dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, RCode: dnsmessage.RCodeFormatError,
		RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}
	questions, err := parser.AllQuestions()
	if headerErr != nil || err != nil || header.Response {
		g.judge.Find(policy.Finding{Rule: policy.NetworkEgress, Target: "a name in a malformed DNS query", Process: process})
		if headerErr != nil || header.Response {
			return nil
		}
		return x
	}
	if len(questions) == 1 && header.OpCode == 0 {
		x.Questions = questions
		g.judgeQuestion(x, process)
		return x
	}
	for i := range questions {
		g.judgeQuestion(&exchange{Message: dnsmessage.Message{Questions: questions[i : i+1]}}, process)
	}
	return x
}

func (g *Gateway) judgeQuestion(x *exchange, process string) {
	x.RCode = dnsmessage.RCodeNameError
	asked := x.Questions[0].Name.String()
	if secret, found := g.secrets.inName(asked); found {
		g.leak(secret, "a DNS name", process)
		return
	}
	name, err := policy.NormalName(asked)
	if err != nil {
		g.judgeOddName(strings.TrimSuffix(asked, "."), process)
		return
	}
	if addr, ok := reverseAddr(name); ok {
		g.judgeReverse(x, addr, process)
		return
	}
	switch access := g.scope.Lookup(name); {
	case policy.IsLocalhost(name) || name == "localhost.localdomain":
		x.addAddresses(localhostAddrs()...)
	case access == policy.Granted:
		x.allowed = name
	case name == g.hostname:
		g.judge.Note(policy.Probe, name, process)
		x.addAddresses(hostnameAddr())
	case access == policy.Unlisted && (g.isProbe(name) || isBrowserUpkeep(name, process)):
		g.judge.Note(policy.Probe, name, process)
	default:
		f := policy.Finding{Rule: policy.NetworkEgress, Target: name, Process: process, Hint: lookupHint(name, process)}
		if access == policy.Unlisted {
			x.answered = g.question(f)
		}
		if x.answered != nil {
			x.allowed = name
		} else {
			g.refuse(access, f)
		}
	}
}

// judgeOddName records a name that no host can have. With a dot in it, it could
// still carry data to whoever runs its zone.
func (g *Gateway) judgeOddName(name, process string) {
	_, err := netip.ParseAddr(name)
	if !strings.Contains(name, ".") || err == nil || strings.Trim(name, "0123456789.") == "" {
		g.judge.Note(policy.Probe, name+".", process)
		return
	}
	access := policy.Unlisted
	if g.scope.Lookup(strings.ToLower(name)) == policy.Dismissed {
		access = policy.Dismissed
	}
	g.refuse(access, policy.Finding{Rule: policy.NetworkEgress, Target: name, Process: process})
}

// isProbe reports whether honest tools look the name up in passing: one that
// exists nowhere (RFC 6761), this machine's, or a service record of an allowed
// host.
func (g *Gateway) isProbe(name string) bool {
	host := name
	for strings.HasPrefix(host, "_") {
		_, host, _ = strings.Cut(host, ".")
	}
	short, _, _ := strings.Cut(g.hostname, ".")
	return strings.HasSuffix("."+name, ".invalid") || name == "ipv4only.arpa" || name == short || name == short+".local" ||
		host != name && g.scope.Lookup(host) == policy.Granted
}

// isBrowserUpkeep reports whether a browser is asking for the time, its accounts
// or updates, as it does at each start whatever its flags say.
func isBrowserUpkeep(name, process string) bool {
	browsers := []string{"chromium", "chromium-browser", "chrome", "chrome-headless-shell", "headless_shell"}
	upkeep := []string{
		"accounts.google.com", "android.clients.google.com", "clients2.google.com", "mtalk.google.com", "redirector.gvt1.com",
		"update.googleapis.com", "optimizationguide-pa.googleapis.com", "safebrowsingohttpgateway.googleapis.com",
	}
	return slices.Contains(browsers, filepath.Base(process)) && slices.Contains(upkeep, name)
}

// reverseAddr gives the address that a reverse name stands for.
func reverseAddr(name string) (addr netip.Addr, ok bool) {
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	switch {
	case strings.HasSuffix(name, ".in-addr.arpa"):
		addr, err := netip.ParseAddr(strings.Join(labels[2:], "."))
		return addr, err == nil
	case strings.HasSuffix(name, ".ip6.arpa") && len(labels) == 2+2*net.IPv6len:
		var bytes [net.IPv6len]byte
		for i, label := range labels[2:] {
			nibble, err := strconv.ParseUint(label, 16, 4)
			if err != nil {
				return netip.Addr{}, false
			}
			bytes[i/2] = bytes[i/2]<<4 | byte(nibble)
		}
		return netip.AddrFrom16(bytes).Unmap(), true
	}
	return netip.Addr{}, false
}

// judgeReverse answers for the run's own addresses. Servers and loggers ask for
// the names of local ones; a stranger's would be asked of that stranger.
func (g *Gateway) judgeReverse(x *exchange, addr netip.Addr, process string) {
	name := g.names.name(addr)
	if addr == cageAddr() || addr == cageAddr6() {
		name = g.hostname
	}
	if target, err := dnsmessage.NewName(name + "."); err == nil && name != "" {
		x.add(dnsmessage.TypePTR, &dnsmessage.PTRResource{PTR: target})
		return
	}
	listed := func(d policy.Destination) bool { return d.Prefix.Contains(addr) }
	switch {
	case isOwn(addr) || !policy.IsPublic(addr) || slices.ContainsFunc(g.scope.Allow, listed):
		g.judge.Note(policy.Probe, "the name of "+addr.String(), process)
	default:
		g.refuse(g.scope.Connect(policy.Endpoint{Addr: addr}), policy.Finding{Rule: policy.NetworkEgress, Target: "the name of " + addr.String(), Process: process})
	}
}

// resolve completes the answer for an allowed name.
func (g *Gateway) resolve(x *exchange) {
	if x.answered != nil {
		if <-x.answered; g.scope.Lookup(x.allowed) != policy.Granted {
			return
		}
	}
	err := g.records(x)
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		// Only an address lookup shows that the name does not exist at all.
		if kind := x.Questions[0].Type; kind == dnsmessage.TypeA || kind == dnsmessage.TypeAAAA {
			x.RCode = dnsmessage.RCodeNameError
		}
	} else if err != nil {
		x.RCode = dnsmessage.RCodeServerFailure
	}
}

func (g *Gateway) records(x *exchange) error {
	x.RCode = dnsmessage.RCodeSuccess
	ctx, resolver, name := g.ending, g.upstream.resolver, rooted(x.allowed)
	switch x.Questions[0].Type { //nolint:exhaustive // other types have no records here
	case dnsmessage.TypeA, dnsmessage.TypeAAAA:
		if err := g.upstream.exists(ctx, x.allowed); err != nil {
			return err
		}
		addr, ok := g.names.addr(x.allowed)
		if !ok {
			g.warnOnce("the command looked up more than %d names; further ones fail", maxNames)
			return errors.New("too many names")
		}
		x.addAddresses(addr)
	case dnsmessage.TypeTXT:
		texts, err := resolver.LookupTXT(ctx, name)
		for _, text := range texts {
			body := &dnsmessage.TXTResource{}
			for part := range slices.Chunk([]byte(text), 255) {
				body.TXT = append(body.TXT, string(part))
			}
			x.add(dnsmessage.TypeTXT, body)
		}
		return err
	case dnsmessage.TypeMX:
		exchangers, err := resolver.LookupMX(ctx, name)
		for _, mx := range exchangers {
			host, _ := dnsmessage.NewName(mx.Host) // the resolver checked its length
			x.add(dnsmessage.TypeMX, &dnsmessage.MXResource{Pref: mx.Pref, MX: host})
		}
		return err
	case dnsmessage.TypeSRV:
		_, services, err := resolver.LookupSRV(ctx, "", "", name)
		for _, s := range services {
			host, _ := dnsmessage.NewName(s.Target) // the resolver checked its length
			x.add(dnsmessage.TypeSRV, &dnsmessage.SRVResource{Priority: s.Priority, Weight: s.Weight, Port: s.Port, Target: host})
		}
		return err
	}
	return nil
}

// add says that the name exists, and gives the record if it was asked for.
func (x *exchange) add(kind dnsmessage.Type, body dnsmessage.ResourceBody) {
	x.RCode = dnsmessage.RCodeSuccess
	if q := &x.Questions[0]; q.Type == kind {
		x.Answers = append(x.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: answerTTL},
			Body:   body,
		})
	}
}

func (x *exchange) addAddresses(addrs ...netip.Addr) {
	for _, addr := range addrs {
		if addr.Is4() {
			x.add(dnsmessage.TypeA, &dnsmessage.AResource{A: addr.As4()})
		} else {
			x.add(dnsmessage.TypeAAAA, &dnsmessage.AAAAResource{AAAA: addr.As16()})
		}
	}
}

// pack gives the answer in at most limit bytes.
func (x *exchange) pack(limit int) []byte {
	data, err := x.Pack()
	if err == nil && len(data) > limit {
		x.Truncated, x.Answers = true, nil
		data, err = x.Pack()
	}
	if err != nil {
		x.RCode, x.Questions, x.Answers = dnsmessage.RCodeServerFailure, nil, nil
		data, _ = x.Pack() // a bare header always packs
	}
	return data
}
