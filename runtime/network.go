package runtime

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"cagerun/netns"
	"cagerun/receipt"
	"cagerun/rootfs"
)

// network joins a run to its gateway, which is linked to the cage only once
// the command wants a socket. Its close works on nil.
type network struct {
	run      *run
	gateway  *netns.Gateway
	attach   func() error
	attached atomic.Bool
}

func (r *run) openNetwork(plan *rootfs.Plan) (*network, error) {
	l := plan.Layout
	gateway, err := netns.New(netns.Config{
		Policy: &r.Policy, Judge: r.judge, Home: l.Home, Dir: l.Cwd, Workspace: l.Workspace,
		StateDir: r.StateDir, Environ: r.Environ, Warn: r.Warn, Ask: r.asker(), Ceiling: r.ceiling.Ceiling,
	})
	if err != nil {
		return nil, err
	}
	for path, data := range gateway.Files() {
		plan.Provide(path, data)
	}
	for _, path := range gateway.Hidden() {
		r.Policy.DenyRead = append(r.Policy.DenyRead, plan.Deny(path))
	}
	plan.Env = append(plan.Env, gateway.Env()...)
	n := &network{run: r, gateway: gateway}
	n.attach = sync.OnceValue(n.link)
	return n, nil
}

func (n *network) link() error {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", n.run.cage.pid.Load()))
	if err != nil {
		return err
	}
	defer ns.Close()
	err = n.gateway.Attach(ns)
	n.attached.Store(err == nil)
	return err
}

// before links the cage ahead of the command, if its first socket would be too
// late or might go unseen. If one is merely likely, it starts on the link.
func (n *network) before(unwitnessed bool) error {
	if unwitnessed || n.gateway.Eager() {
		return n.attach()
	}
	if n.gateway.Expected() {
		go n.attach() //nolint:errcheck // the first socket waits for it, and reports a failure
	}
	return nil
}

// pending gives the work that must be done before the command gets a socket.
func (n *network) pending() []func() {
	if n.attached.Load() {
		return nil
	}
	return []func(){func() {
		// Unlinked, the cage reaches nothing, but its attempts go unnamed.
		if err := n.attach(); err != nil {
			n.run.lostWitness(err.Error())
		}
	}}
}

func (n *network) connecting(addr netip.AddrPort, process func() string) {
	n.gateway.Connecting(addr, process)
}

func (n *network) outputFilter(stream string) func(io.Writer) io.WriteCloser {
	return n.gateway.Output(stream)
}

func (n *network) secrets() []string { return n.gateway.Secrets() }

// leakCheck is nil when no secret is in the cage.
func (n *network) leakCheck() func(io.Reader) (string, bool) {
	if !n.gateway.HasFileSecrets() {
		return nil
	}
	return n.gateway.Leaks
}

func (n *network) close() (connections []receipt.Connection, dropped int) {
	if n == nil {
		return nil, 0
	}
	return n.gateway.Close()
}
