// Package gateway confines a run to the destinations that its policy lists. It is
// the cage's name server and the far end of its every connection: what reaches
// the world is what the gateway dials itself. Package inspect reads what is sent.
package gateway

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"cagerun/internal/osfile"
	"cagerun/netns"
	"cagerun/netns/inspect"
	"cagerun/netns/preset"
	"cagerun/policy"
	"cagerun/policy/network"
	"cagerun/receipt"
	"cagerun/secret"
	"cagerun/secret/grant"
)

// Config is what a gateway needs to know of its run.
type Config struct {
	Policy *policy.Policy
	Judge  *policy.Judge
	// Ceiling, if not nil, bounds the destinations.
	Ceiling *policy.Ceiling
	Secrets *grant.Set
	// Decoys, if not nil, are looked for in what the cage sends.
	Decoys *secret.Decoys
	// Home and Dir anchor the paths of certificate files.
	Home, Dir string
	// Workspace is the tree that the command can change; presets run no tool
	// from it. It is empty if there is none.
	Workspace string
	// StateDir keeps the answers of presets.
	StateDir string
	// Environ is the caller's environment.
	Environ []string
	// Warn prints one line for the user.
	Warn func(message string)
	// Ask, if set, waits for the user's word on an unlisted destination, or for ctx to end.
	Ask func(ctx context.Context, destination, process string) bool
}

// scope parses the policy's destinations. authorities are the certificate files
// that the tools of its presets are set up with.
func (c *Config) scope() (scope *network.Scope, authorities []string, err error) {
	host := preset.Host{Home: c.Home, Environ: c.Environ, StateDir: c.StateDir, Writable: append([]string{c.Workspace}, c.Policy.AllowWrite...)}
	scope = &network.Scope{}
	if scope.Allow, err = host.Destinations("allow", c.Policy.Allow, network.ParseAllow); err == nil {
		scope.Deny, err = host.Destinations("deny", c.Policy.Deny, network.ParseDeny)
	}
	return scope, host.Authorities, err
}

// A Gateway is the network of one run.
type Gateway struct {
	*lifetime
	judge     *policy.Judge
	warnOnce  func(format string, args ...any)
	scope     *network.Scope
	published []network.Publication
	// lent has a descriptor of each lent socket.
	lent []int

	link      *netns.Link
	dns       *nameServer
	inspector *inspect.Inspector
	relays    *relays
	upstream  upstream
	attempts  *attempts
	auditor   *auditor
	ledger    ledger

	attach    sync.Once
	attachErr error
}

// A lifetime tells the parts of a gateway when to stop, and waits for them.
type lifetime struct {
	// ending is cancelled when the cage is dead, and ended when what it sent
	// before has had time to be delivered.
	ending, ended context.Context
	stop, cutOff  context.CancelFunc
	// flows counts the goroutines that serve a connection, a lookup or a question.
	flows sync.WaitGroup
}

// New checks the network settings of a policy and binds its published ports. The
// caller must Close the gateway.
func New(c Config) (*Gateway, error) {
	scope, authorities, err := c.scope()
	if err != nil {
		return nil, err
	}
	scope.Allow = append(scope.Allow, c.Secrets.HostsToAllow(scope.Allow)...)
	if err := c.Ceiling.AdmitDestinations(scope.Allow); err != nil {
		return nil, err
	}
	g := assemble(&c, scope)
	if len(scope.Allow) > 0 || c.Ask != nil || c.Policy.Audit {
		isRule := func(d network.Destination) bool { return d.Path != "" }
		opens := c.Secrets.HasPlaceholders() || slices.ContainsFunc(scope.Allow, isRule) || slices.ContainsFunc(scope.Deny, isRule)
		err = g.inspector.Trust.Load(inspect.Authorities{Environ: c.Environ, Home: c.Home, Dir: c.Dir, Files: authorities}, opens)
		if err == nil {
			err = g.upstream.configure(c.Environ, scope, g.inspector.Trust.Roots)
		}
	}
	if err == nil {
		err = g.publish(c.Policy.Publish)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func assemble(c *Config, scope *network.Scope) *Gateway {
	life := &lifetime{}
	life.ending, life.stop = context.WithCancel(context.Background())
	life.ended, life.cutOff = context.WithCancel(context.Background())
	g := &Gateway{lifetime: life, judge: c.Judge, warnOnce: oncePerFormat(c.Warn), scope: scope, attempts: newAttempts()}
	g.auditor = newAuditor(c, scope, g.warnOnce)
	hostname, _ := os.Hostname() // without a name, none is answered for
	hostname, _ = network.NormalName(hostname)
	g.dns = &nameServer{
		lifetime: life, judge: c.Judge, scope: scope, secrets: c.Secrets.InCage, decoys: c.Decoys, attempts: g.attempts, upstream: &g.upstream,
		questions: &questions{lifetime: life, judge: c.Judge, scope: scope, ask: c.Ask, ceiling: c.Ceiling},
		warnOnce:  g.warnOnce, auditor: g.auditor, hostname: hostname, lookups: make(tokens, maxLookups),
	}
	g.inspector = &inspect.Inspector{Scope: scope, Judge: c.Judge, Secrets: c.Secrets, Decoys: c.Decoys, Trust: &inspect.Trust{}, Ending: life.ending, WarnOnce: g.warnOnce}
	g.relays = &relays{lifetime: life, warnOnce: g.warnOnce, connections: make(tokens, connectionLimit()), splices: make(tokens, maxSplices)}
	g.link = netns.New(life.ending, life.ended, netns.Handlers{
		Connection: g.admit, Query: g.dns.serveDatagram, Refused: g.refused, Answered: g.attempts.answered,
		Lost: func(what string) { lost(c.Judge, what) },
	})
	return g
}

// oncePerFormat gives a function that passes the first message of each format to
// warn, which may be nil.
func oncePerFormat(warn func(string)) func(format string, args ...any) {
	var seen sync.Map
	return func(format string, args ...any) {
		if _, again := seen.LoadOrStore(format, true); !again && warn != nil {
			warn(fmt.Sprintf(format, args...))
		}
	}
}

// Attach links the cage's network namespace to the gateway. Only the first call
// does anything. The caller may close the file afterwards.
func (g *Gateway) Attach(cageNetns *os.File) error {
	g.attach.Do(func() { g.attachErr = g.link.Attach(cageNetns, g.targets(), g.loopbackGrants()) })
	return g.attachErr
}

// Unlinked gives the reason if the cage has only its loopback. Ask it after Attach or Close.
func (g *Gateway) Unlinked() error { return g.link.Unlinked() }

// targets gives what nftables lets through, so that most refusals fail in connect
// itself. It is coarser than the scope, which admit checks for each connection.
func (g *Gateway) targets() []netns.Target {
	var list []netns.Target
	if g.auditor != nil {
		list = append(list, netns.Target{Prefix: netns.SyntheticRange()})
	}
	if g.dns.questions.ask != nil {
		for _, port := range askedPorts {
			list = append(list, netns.Target{Prefix: netns.SyntheticRange(), Port: port})
		}
	}
	for _, d := range g.scope.Allow {
		for _, port := range d.Ports {
			t := netns.Target{Prefix: d.Prefix, Port: port}
			if d.Name != "" {
				t.Prefix = netns.SyntheticRange()
			}
			if !slices.Contains(list, t) {
				list = append(list, t)
			}
		}
	}
	return list
}

// loopbackGrants gives the granted addresses on the host's loopback.
func (g *Gateway) loopbackGrants() []netip.AddrPort {
	var addrs []netip.AddrPort
	for _, d := range g.scope.Allow {
		switch {
		case d.Name == network.Localhost:
			for _, addr := range netns.LocalhostAddrs() {
				addrs = append(addrs, netip.AddrPortFrom(addr, d.Ports[0]))
			}
		case d.Prefix.IsSingleIP() && d.Prefix.Addr().IsLoopback():
			addrs = append(addrs, netip.AddrPortFrom(d.Prefix.Addr(), d.Ports[0]))
		}
	}
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	return slices.Compact(addrs)
}

// Env gives the variables that tell the command where to find certificate
// authorities. They replace others of the same name.
func (g *Gateway) Env() []string { return g.inspector.Trust.Env }

// Files gives the files that the command needs, by their path in the cage.
func (g *Gateway) Files() map[string][]byte {
	hosts, _ := os.ReadFile("/etc/hosts") // without one, the cage has only localhost
	files := map[string][]byte{
		"/etc/hosts": hostsFile(string(hosts), g.dns.hostname, g.scope),
		// Without "search .", libc would append the domain of the host name.
		"/etc/resolv.conf": []byte("nameserver " + netns.ResolverAddr().Addr().String() + "\nsearch .\n"),
	}
	if g.dns.questions.ask != nil { // a lookup waits for the user, so give it the longest timeout that libc takes
		files["/etc/resolv.conf"] = append(files["/etc/resolv.conf"], "options timeout:30 attempts:5\n"...)
	}
	g.inspector.Trust.AddFiles(files)
	return files
}

// Eager reports whether Attach must come before the command starts, because
// the outside may speak first.
func (g *Gateway) Eager() bool { return len(g.published) > 0 }

// Expected reports whether the command is likely to use the network, so that
// Attach may as well overlap its start.
func (g *Gateway) Expected() bool { return len(g.scope.Allow) > 0 || g.auditor != nil }

// lastWords is how long data that the command sent just before it ended may
// wait for its destination to take more.
const lastWords = time.Second

// Close judges what is still on its way, ends every connection and gives the
// traffic of the run. Call it once the cage is dead, before the verdict.
func (g *Gateway) Close() (connections []receipt.Connection, dropped int) {
	g.attach.Do(func() { g.attachErr = os.ErrClosed })
	g.stop()
	timer := time.AfterFunc(lastWords, g.cutOff)
	g.link.Wait()
	g.flows.Wait()
	timer.Stop()
	g.cutOff()
	g.settleAttempts()
	g.auditor.settle()
	g.link.Close()
	osfile.CloseDescriptors(g.lent...)
	g.lent = nil
	return g.ledger.rows()
}
