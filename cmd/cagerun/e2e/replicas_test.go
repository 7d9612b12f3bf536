package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// podsResolver is a cluster's resolver, for a headless Service whose pods have these addresses.
func podsResolver(service string, pods ...string) func(*dnsmessage.Message) *dnsmessage.Message {
	names := map[string][]string{service + ".": pods}
	for i, pod := range pods {
		names[fmt.Sprintf("cagerun-%d.%s.", i, service)] = []string{pod}
	}
	return func(m *dnsmessage.Message) *dnsmessage.Message {
		q := m.Questions[0]
		m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
		addresses, ok := names[q.Name.String()]
		if !ok {
			m.RCode = dnsmessage.RCodeNameError
		}
		for _, address := range addresses {
			if q.Type == dnsmessage.TypeA {
				m.Answers = append(m.Answers, dnsmessage.Resource{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 5}, Body: &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
				})
			}
		}
		return m
	}
}

const replicasToken = "the-token-of-both-replicas-0123456789"

// replicasProxy waits until the proxy on port 8080 reaches a replica. If it never does, the test fails with its log.
func (h *host) replicasProxy(p *process) *service {
	h.t.Helper()
	proxy := h.clientOf(p, "tcp", "127.0.0.1:8080")
	if !eventually(func() bool { return proxy.call("/sandboxes", "{}").Status == http.StatusUnauthorized || proxy.ended() }) || proxy.ended() {
		h.t.Fatalf("the proxy reaches no replica:\n%s", proxy.stderr.String())
	}
	proxy.Base, proxy.Token = "http://127.0.0.1:8080", replicasToken
	return proxy
}

func TestE2BReplicasBehindOneAddress(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("haproxy")
		pass := h.suite(clientSuites, "replicas.mjs")
		addresses := []string{"127.0.0.10", "127.0.0.11"}
		w := newWorldOf(h, podsResolver("pods.test", addresses...))
		h.setenv("CAGERUN_TOKEN", replicasToken)
		var pods []*service
		for i, address := range addresses {
			h.setenv("XDG_STATE_HOME", h.path(fmt.Sprint("~/state", i)))
			pods = append(pods, h.serve("--listen", address+":7463", "--replica", fmt.Sprint("cagerun-", i), "--drain", "1h"))
		}
		h.setenv("PODS", "pods.test")
		h.setenv("REPLICAS", fmt.Sprint(pods[0].Cmd.Process.Pid, pods[1].Cmd.Process.Pid))
		h.setenv("ADDRESSES", strings.Join(addresses, " "))
		pass(h.replicasProxy(h.start(h.command("haproxy", "-db", "-f", h.write("~/haproxy.cfg", source(t, "examples/kubernetes/haproxy.cfg"))))))
		pods[0].wait().status(0)
		if lookups := w.lookups.String(); !strings.Contains(lookups, "cagerun-7.pods.test") || strings.Contains(lookups, "other") {
			t.Errorf("the proxy looked up:\n%s", lookups)
		}
	})
}

func TestE2BDrainHasAnEnd(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.cagerun("serve", "--replica", "Pod.1").status(2).stderrHas("--replica")
		h.cagerun("serve", "--replica", strings.Repeat("a", 15)).status(2).stderrHas("14")
		h.cagerun("serve", "--drain", "-1s").status(2).stderrHas("--drain")
		s := h.serve("--drain", "100ms")
		if a := s.call("/sandboxes", `{"timeout": 3600}`); a.Status != http.StatusCreated {
			t.Fatalf("%d: %s", a.Status, a.Body)
		}
		s.signal(syscall.SIGTERM)
		s.wait().status(0)
		h.cagerun("receipts").stdoutHas("PASSED")
	})
}
