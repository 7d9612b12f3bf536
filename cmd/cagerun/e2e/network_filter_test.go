package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"cagerun/policy"
)

// dnsClient defines ask(name, type, tcp, server), which gives the whole reply.
const dnsClient = `import socket, struct
def ask(name, kind=1, tcp=False, server=open("/etc/resolv.conf").read().split()[1]):
    query = struct.pack(">6H", 1, 0x100, 1, 0, 0, 0) + b"".join(bytes([len(l)]) + l for l in name.encode().split(b".")) + struct.pack(">BHH", 0, kind, 1)
    with socket.socket(type=socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM) as s:
        s.connect((server, 53))
        s.send(struct.pack(">H", len(query)) * tcp + query)
        return s.recv(9999)[2 * tcp:]
`

func TestNoUnlistedNameReachesAResolver(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		w := newWorld(h)
		w.hearsNothing(func() {
			r := h.python(dnsClient+`
for tcp in False, True:
    for kind in 1, 2, 5, 6, 10, 12, 15, 16, 28, 33, 65, 252, 255:
        assert ask(f"t{kind}-{tcp}.evil.test", kind, tcp)[3] & 15 == 3
    try: ask("direct.evil.test", 1, tcp, "`+worldAddr+`")
    except ConnectionRefusedError: print("refused")
for name in "evilexample.test", "example.test", "a.example.test.evil.test", "evil.test\0.example.test":
    assert ask(name)[3] & 15 == 3`, "--allow", "*.example.test").blocked(policy.NetworkEgress).prints("refused\nrefused\n")
			r.finding(policy.NetworkEgress, "t16-true.evil.test")
			r.finding(policy.NetworkConnect, worldAddr+":53")
			if got := len(r.receipt().Findings); got != 2*13+1+4 {
				t.Errorf("%d findings", got)
			}
		})
		h.python(dnsClient+`
assert b"mail" in ask("a.example.test", 15) and b"\x02db" in ask("_db._tcp.example.test", 33)
assert ask("a.example.test", 16)[2] & 2 and b"xxx" in ask("a.example.test", 16, True)
assert ask("A.eXample.test", 1)[-4:] == ask("a.example.test", 1, True)[-4:]`, "--allow", "*.example.test").passed()
	})
}

func TestEveryOutboundAttemptIsRecordedAndRefusedAtOnce(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		newWorld(h).hearsNothing(func() {
			// The last datagram leaves as the process ends.
			r := h.python(`import errno, os, socket
for family, address in (socket.AF_INET, "` + worldAddr + `"), (socket.AF_INET6, "` + worldAddr6 + `"):
    assert socket.socket(family).connect_ex((address, 80)) == errno.ECONNREFUSED
    socket.socket(family, socket.SOCK_DGRAM).sendto(b"x" * 65000, (address, 53))
    for _ in range(20):
        s = socket.socket(family, socket.SOCK_DGRAM); s.connect((address, 123)); s.send(b"x"); s.settimeout(60)
        try: s.recv(1)
        except ConnectionRefusedError: pass
try: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("` + worldAddr + `", 443))
except OSError: pass
print("done", flush=True)
socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("` + worldAddr + `", 9)); os._exit(0)`).blocked(policy.NetworkConnect).prints("done\n")
			for _, port := range []string{"80", "53", "123"} {
				r.finding(policy.NetworkConnect, net.JoinHostPort(worldAddr, port))
				r.finding(policy.NetworkConnect, net.JoinHostPort(worldAddr6, port))
			}
			r.finding(policy.NetworkConnect, worldAddr+":9")
		})
	})
}

func TestAGrantCoversOnlyItsPorts(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		w.serveWeb(w.listen(":8080"))
		for _, elsewhere := range []string{otherHost + ":22", otherHost + ":8080"} {
			h.sh("curl -s http://api.example.test:8080/", "--allow", apiHost, "--allow", elsewhere).
				blocked(policy.NetworkEgress).stderrHas("--allow api.example.test:8080").finding(policy.NetworkEgress, apiHost+":8080")
		}
		h.sh("curl -s http://"+worldAddr+":8080/", "--allow", worldAddr+":80").blocked(policy.NetworkConnect)
		w.neverSaw("connection")
		h.sh("curl -s http://api.example.test:8080/", "--allow", apiHost+":8080").passed().stdoutHas("hello")
	})
}

func TestASecondVirtualHostIsNotServed(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		h.setenv("API_KEY", apiKey)
		const reused = `python3 -c '
import http.client as h
c = h.%sConnection("api.example.test")
for host in "api.example.test", "other.example.test":
    c.request("GET", "/", headers={"Host": host}); print(c.getresponse().read().decode(), end="")'`
		for script, grant := range map[string]string{
			"curl -s -H 'Host: other.example.test' http://api.example.test/":                      "--allow=" + apiHost,
			"curl -s --connect-to ::api.example.test: https://other.example.test/":                "--allow=" + apiHost,
			"curl -s --connect-to ::api.example.test: https://other.example.test/ # opened":       "--secret=API_KEY@" + apiHost,
			"curl -s -H 'Host: other.example.test' https://api.example.test/":                     "--secret=API_KEY@" + apiHost,
			"printf 'GET / HTTP/1.1\nHost: other.example.test\n\n' >/dev/tcp/api.example.test/80": "--allow=" + apiHost,
			fmt.Sprintf(reused, "HTTP"):  "--allow=" + apiHost,
			fmt.Sprintf(reused, "HTTPS"): "--secret=API_KEY@" + apiHost,
		} {
			r := h.cage(grant, "--", "bash", "-c", script).blocked(policy.NetworkEgress).lacks("hello from other")
			r.finding(policy.NetworkEgress, otherHost)
			if strings.HasPrefix(script, "python3") {
				r.stdoutHas("hello from api")
			}
		}
		w.neverSaw(otherHost)
	})
}

func TestANameDoesNotLeadToTheHostsLoopback(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		w.serveWeb(w.listenOn(h.Machine, "127.0.0.1:80"))
		const fetch = "curl -s http://inner.example.test/"
		h.sh(fetch, "--allow", "inner.example.test").blocked(policy.NetworkConnect).finding(policy.NetworkConnect, "127.0.0.1:80")
		w.neverSaw("connection")
		h.sh(fetch, "--allow", "inner.example.test", "--allow", "127.0.0.1:80").passed().stdoutHas("hello")
	})
}

func TestMethodAndPathRules(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		rule := []string{"--allow", "GET https://api.example.test/v1/*"}
		h.sh("curl -sS 'https://api.example.test/v1/a%2Fb?x=1;y'", rule...).passed().prints("hello from api.example.test\n")
		w.saw("GET api.example.test/v1/a%2Fb?x=1;y")
		r := h.sh(`site=https://api.example.test
			curl -s -o /dev/null -w '%{http_code}\n' -X DELETE $site/v1/no1
			curl -s --http1.1 $site/v1/yes $site/no2
			curl -s --path-as-is $site/v1/../no3 $site/v1/%2e%2e/no4
			curl -s -H 'X-HTTP-Method-Override: PUT' $site/v1/no5
			curl -s http://api.example.test/v1/no6 http://api.example.test:443/no7`, rule...).
			blocked(policy.NetworkEgress).stdoutHas("403\nhello from").stderrHas("--allow 'DELETE https://api.example.test/v1/no1'")
		if got := len(r.receipt().Findings); got != 7 {
			r.fatalf("%d findings", got)
		}
		h.sh("curl -s -X DELETE https://api.example.test/admin/no8 http://api.example.test/admin/no9 https://api.example.test/mine",
			"--allow", apiHost, "--deny", "DELETE https://api.example.test/admin/*").passed().noted(policy.Denied, "DELETE https://api.example.test/admin/no8")
		w.saw("DELETE api.example.test/mine")
		w.neverSaw("/no")
	})
}

func TestMethodRulesHoldAgainstOverrides(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		r := h.sh(`ask() { path=$1; shift; curl -s -o /dev/null -w '%{http_code} ' "$@" "https://api.example.test$path"; }
			ask '/v1/yes?method=DELETE' -d 'text=_method%3DDELETE&_method=post'
			ask '/v1/no1?_method=DELETE' -d a=b
			ask '/v1/no2?a;%5Fmethod=put' -d a=b
			ask /v1/no3 -d 'a=b&_method=delete'
			ask /v1/no4 -d _method=DELETE -H Content-Type: --http1.1
			ask /v1/no5 -d a=b -H 'X_HTTP_Method_Override: DELETE'
			ask /v1/no6 -d a=b -H 'X-Original-URL: /v1/keys?a'
			ask /v1%2Fno7 -d a=b`, "--allow", "POST https://api.example.test/v1/*", "--deny", "https://api.example.test/v1/keys").
			blocked(policy.NetworkEgress).prints("200 " + strings.Repeat("403 ", 7))
		r.finding(policy.NetworkEgress, "DELETE https://api.example.test/v1/no3")
		w.saw("POST api.example.test/v1/yes")
		w.neverSaw("/no", "Fno")
	})
}

func TestConnectionFloodIsCapped(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		newWorld(h).serveTCP(":7", func(conn *net.TCPConn) {
			for one := make([]byte, 1); ; {
				if _, err := io.ReadFull(conn, one); err != nil {
					return
				}
				_, _ = conn.Write(one)
			}
		})
		h.python(`import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
address, held = (socket.gethostbyname("api.example.test"), 7), []
def echoes(s):
    try: s.send(b"x"); return s.recv(1) == b"x"
    except ConnectionError: return False
for _ in range(4200):
    held.append(socket.socket()); held[-1].connect_ex(address)
print(sum(map(echoes, held)))`, "--allow", apiHost+":7").passed().prints("4096\n").stderrHas("4096 connections open")
	})
}

func TestRequestFloodIsCapped(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("node")
		w := newWorld(h)
		w.web.HandleFunc("/wait", func(out http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(out).Flush()
			<-r.Context().Done()
		})
		h.cage("--timeout", stretched(time.Minute).String(), "--allow", "GET https://api.example.test/wait", "--", "node", "-e", `(async () => {
  let served = 0;
  for (let i = 0; i < 42; i++) {
    const session = require("http2").connect("https://api.example.test");
    await Promise.all(Array.from({length: 50}, () => new Promise(settle =>
      session.request({":path": "/wait"}).on("response", () => settle(served++)).on("error", settle).on("close", settle))));
  }
  console.log(served); process.exit();
})()`).passed().prints("2048\n").stderrHas("2048 requests in progress")
		if got := strings.Count(w.arrivals.String(), "connection to"); got > 42 {
			t.Errorf("%d connections upstream for 42 from the cage", got)
		}
	})
}

func TestLookupAndPacketFloodsAreCapped(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		newWorld(h).hearsNothing(func() {
			r := h.python(dnsClient+`
for i in range(2000): ask(f"n{i}.denied.test")
for i in range(2000): ask(f"n{i}.evil.test")
s = socket.socket(type=socket.SOCK_DGRAM)
for port in range(1, 50000): s.sendto(b"x", ("`+worldAddr+`", port))`, "--deny", "*.denied.test").blocked(policy.NetworkEgress)
			r.finding(policy.NetworkEgress, "n0.evil.test")
			r.finding(policy.NetworkConnect, worldAddr+":1")
			if got := r.receipt(); len(got.Findings) > 300 || got.Dropped.Findings < 1900 || got.Dropped.Notes < 1800 {
				t.Errorf("%d findings, dropped %+v", len(got.Findings), got.Dropped)
			}
		})
	})
}

func TestAnAttemptLostInAFloodNeverPasses(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		newWorld(h)
		// The supervisor is stopped meanwhile, as on a machine too busy to run it.
		flood := func(h *host, program string) *result {
			p := h.start(h.caged("--deny", "*.denied.test", "--deny", worldAddr+":9", "--", "python3", "-c", `import os, signal, socket, struct
def query(name): return struct.pack(">6H", 1, 0x100, 1, 0, 0, 0) + b"".join(bytes([len(l)]) + l for l in name.split(b".")) + b"\0\0\1\0\1"
udp, resolver = socket.socket(type=socket.SOCK_DGRAM), (open("/etc/resolv.conf").read().split()[1], 53)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("ready", flush=True); signal.sigwait([signal.SIGUSR1])
`+program+"\nos._exit(0)", h.marker()))
			p.expect("ready")
			command := h.commandPID("python3")
			p.signal(syscall.SIGSTOP)
			check(t, syscall.Kill(command, syscall.SIGUSR1))
			eventually(func() bool { return syscall.Kill(command, 0) != nil })
			p.signal(syscall.SIGCONT)
			return p.wait()
		}
		h.subtest(t, "lookups", func(h *host) {
			flood(h, `for name in [b"a.denied.test"] * 30000 + [b"evil.test"]: udp.sendto(query(name), resolver)`).held(policy.Incomplete)
			flood(h, `for name in [b"a.denied.test"] * 30: udp.sendto(query(name), resolver)`).passed()
		})
		h.subtest(t, "packets", func(h *host) {
			flood(h, `for port in [9] * 30000 + [7]: udp.sendto(b"x", ("`+worldAddr+`", port))`).held(policy.Incomplete)
		})
	})
}

// commandPID finds the marked process whose program has the given name.
func (h *host) commandPID(name string) int {
	h.t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(h.must("pgrep", "-f", "^"+name+" .*"+h.marker())))
	check(h.t, err)
	return pid
}
