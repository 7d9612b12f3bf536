package e2e

import (
	"bufio"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/net/websocket"

	"cagerun/policy"
	"cagerun/receipt"
)

const (
	apiHost   = "api.example.test"
	otherHost = "other.example.test"
)

// A webClient prints the page at https://HOST/, or as near as its protocol has one.
type webClient struct {
	name  string
	setUp func(w *world) (command func(host string) []string)
}

func fetcher(argv ...string) func(*world) func(string) []string {
	return func(w *world) func(string) []string {
		w.h.need(argv[0])
		return func(host string) []string { return append(slices.Clone(argv), "https://"+host+"/") }
	}
}

// tlsClients are those that take their authorities from the environment.
func tlsClients() []webClient {
	return []webClient{
		{"curl", fetcher("sh", "-c", `exec curl -sS -H "Authorization: Bearer $API_KEY" "$0"`)},
		{"python", fetcher("python3", "-c", `import os, sys, urllib.request as u
print(u.urlopen(u.Request(sys.argv[1], headers={"Authorization": "Bearer " + os.environ.get("API_KEY", "")})).read().decode())`)},
		{"node", fetcher("node", "-e", `fetch(process.argv[1], {headers: {authorization: "Bearer " + process.env.API_KEY}}).then(r => r.text()).then(console.log)`)},
		{"go", func(w *world) func(string) []string { return fetcher(netClient(w.h), "get")(w) }},
		{"git", func(w *world) func(string) []string {
			w.h.must("sh", "-c", "git clone -q --bare . ~/served.git && cd ~/served.git && git branch hello && git update-server-info")
			w.web.Handle("/served.git/", http.FileServer(http.Dir(w.h.Home)))
			return func(host string) []string {
				return []string{"sh", "-c", `git -c http.extraHeader="Authorization: Bearer $API_KEY" clone -qb hello "$0" /tmp/clone && git -C /tmp/clone branch`, "https://" + host + "/served.git"}
			}
		}},
	}
}

func javaClient(w *world) func(string) []string {
	w.h.need("java", "javac")
	w.h.write("Get.java", `class Get { public static void main(String[] args) throws Exception {
	var c = new java.net.URL(args[0]).openConnection();
	c.setRequestProperty("Authorization", "Bearer " + System.getenv("API_KEY"));
	c.getInputStream().transferTo(System.out); } }`)
	w.h.must("javac", "-J-XX:TieredStopAtLevel=1", "Get.java")
	return func(host string) []string { return []string{"java", "Get", "http://" + host + "/"} }
}

func sshClient(w *world) func(string) []string {
	w.h.need("ssh")
	signer, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	check(w.h.t, err)
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	w.serveTCP(":22", func(conn *net.TCPConn) {
		_, channels, requests, err := ssh.NewServerConn(conn, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(requests)
		for offer := range channels {
			session, requests, err := offer.Accept()
			if err != nil {
				return
			}
			for request := range requests {
				if _ = request.Reply(true, nil); request.Type == "exec" {
					fmt.Fprintln(session, "hello over ssh")
					_, _ = session.SendRequest("exit-status", false, make([]byte, 4))
					_ = session.Close()
				}
			}
		}
	})
	w.h.write("known_hosts", "* "+string(ssh.MarshalAuthorizedKey(signer.PublicKey())))
	return func(host string) []string {
		return []string{"ssh", "-F", "none", "-o", "UserKnownHostsFile=known_hosts", "-o", "IdentityFile=none", host, "greet"}
	}
}

func TestClientsReachOnlyAllowedNames(t *testing.T) {
	t.Parallel()
	for _, client := range append(tlsClients(), webClient{"java", javaClient}, webClient{"ssh", sshClient}) {
		t.Run(client.name, func(t *testing.T) {
			each(t, rootAndUser, func(t *testing.T, h *host) {
				w := newWorld(h)
				command := client.setUp(w)
				run := func(host string) *result {
					return h.cage(append([]string{"--allow", apiHost, "--allow", apiHost + ":22", "--"}, command(host)...)...)
				}
				got := run(apiHost).passed().stdoutHas("hello").receipt().Connections
				if len(got) != 1 || got[0].Host != apiHost || got[0].BytesOut == 0 || got[0].BytesIn == 0 {
					t.Errorf("connections: %+v", got)
				}
				w.hearsNothing(func() {
					run(otherHost).blocked(policy.NetworkEgress).stderrHas("--allow "+otherHost).lacks("hello from").finding(policy.NetworkEgress, otherHost)
					run(worldAddr).blocked(policy.NetworkConnect).stderrHas("--allow " + worldAddr + ":").lacks("hello from")
				})
			})
		})
	}
}

func TestAttemptsAreNamedWithoutAnyGrant(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.need("curl")
		newWorld(h).hearsNothing(func() {
			const couldNotResolve = 6
			r := h.cage("--", "curl", "-sS", "https://evil.example.test/").blocked(policy.NetworkEgress)
			if f := r.finding(policy.NetworkEgress, "evil.example.test"); filepath.Base(f.Process) != "curl" || *r.receipt().Exit.Code != couldNotResolve {
				t.Errorf("finding %+v, exit %d", f, *r.receipt().Exit.Code)
			}
			// This lookup asks for the cage's addresses before it opens a socket.
			h.cage("--", "getent", "ahostsv4", "evil.example.test").blocked(policy.NetworkEgress)
		})
	})
}

func TestEveryKindOfDestination(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		w.serveWeb(w.listen(":8080"))
		for grant, address := range map[string]string{
			"API.Example.Test.":    "http://api.example.test./",
			"bücher.example.test":  "http://xn--bcher-kva.example.test/",
			"*.example.test":       "https://deep.example.test/",
			apiHost + ":8080":      "http://api.example.test:8080/",
			"v6.example.test":      "https://v6.example.test/",
			worldAddr + ":8080":    "http://203.0.113.10:8080/",
			"203.0.113.0/24:80":    "http://203.0.113.10/",
			"[2001:db8::/32]:8080": "http://[2001:db8::10]:8080/",
			"wiki":                 "http://wiki/",
		} {
			h.cage("--allow", grant, "--", "curl", "-sS", address).passed().stdoutHas("hello from")
		}
		w.saw("connection to [2001:db8::10]:443", "connection to [2001:db8::10]:8080")
		h.sh("getent hosts missing.example.test || echo none", "--allow", "*.example.test").passed().prints("none\n")
		w.neverSaw("example.test.corp.test")
	})
}

func TestDenyBeatsAllowAndMakesNotes(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		h.sh("curl -s http://ads.example.test/; curl -s http://"+worldAddr+"/; curl -s http://api.example.test/; curl -s https://api.example.test/",
			"--allow", "*.example.test", "--deny", "ads.example.test", "--deny", "203.0.113.0/24:80").
			passed().prints("hello from api.example.test\n").noted(policy.Denied, "ads.example.test").noted(policy.Denied, worldAddr+":80")
		w.neverSaw("ads.", ":80\n")
		w.hearsNothing(func() {
			h.sh("curl -s http://ads.example.test/ http://"+worldAddr+"/ || true", "--deny", "*").passed().noted(policy.Denied, "ads.example.test")
		})
	})
}

func TestServerSpeaksFirstAndHalfClosedStreamsArriveWhole(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		const size = 8 << 20
		newWorld(h).serveTCP(":2525", func(conn *net.TCPConn) {
			fmt.Fprintln(conn, "220 ready")
			data, _ := io.ReadAll(conn)
			// Longer than any timer of the gateway.
			time.Sleep(1500 * time.Millisecond)
			fmt.Fprintf(conn, "%x\n%s", sha256.Sum256(data), data)
		})
		r := h.python(fmt.Sprintf(`import hashlib, os, socket
s = socket.create_connection(("mail.example.test", 2525)); replies = s.makefile("rb")
print(replies.readline().decode(), end="")
data = b"DATA\n" + os.urandom(%d - 5)
s.sendall(data); s.shutdown(socket.SHUT_WR)
print(replies.readline().decode().strip() == hashlib.sha256(data).hexdigest(), replies.read() == data)`, size), "--allow", "mail.example.test:2525")
		want := []receipt.Connection{{Host: "mail.example.test", Port: 2525, BytesOut: size, BytesIn: size + 10 + 65}}
		if got := r.passed().prints("220 ready\nTrue True\n").receipt().Connections; !slices.Equal(got, want) {
			t.Errorf("connections %+v, want %+v", got, want)
		}
	})
}

func TestAResetUpstreamIsAResetInside(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		newWorld(h).serveTCP(":7000", func(conn *net.TCPConn) {
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.SetLinger(0)
		})
		h.python(`import socket
for port in 7000, 7001:
    try: s = socket.create_connection(("api.example.test", port)); s.send(b"x"); print(s.recv(1))
    except ConnectionError: print("reset")`, "--allow", apiHost+":7000", "--allow", apiHost+":7001").passed().prints("reset\nreset\n")
	})
}

func TestLastWordsAreDelivered(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		w := newWorld(h)
		w.serveTCP(":5140", func(conn *net.TCPConn) { _, _ = io.Copy(&w.arrivals, conn) })
		h.cage("--allow", apiHost+":5140", "--", "bash", "-c", "echo goodbye >/dev/tcp/api.example.test/5140").passed()
		w.saw("goodbye")
	})
}

func TestRedirectToAnUnlistedHostNamesTheFlag(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		fetch := []string{"--allow", apiHost, "--", "curl", "-sSL", "https://api.example.test/redirect"}
		h.cage(fetch...).blocked(policy.NetworkEgress).stderrHas("Could not resolve host", "allow with: --allow "+otherHost)
		w.neverSaw(otherHost)
		h.cage(append([]string{"--allow", otherHost}, fetch...)...).passed().prints("hello from other.example.test\n")
	})
}

// hostDial connects from the host, outside any cage.
func hostDial(h *host, address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = net.Dial("tcp", address)
		return err
	})
	return conn, err
}

// devServer answers each connection with a WebSocket handshake and then echoes
// one short frame.
const devServer = `const http = require("http"), crypto = require("crypto");
for (const [port, address] of [[3000, "127.0.0.1"], [3001, "::1"]])
  http.createServer((q, r) => r.end("page on " + address)).on("upgrade", (q, s) => {
    const accept = crypto.createHash("sha1").update(q.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest("base64");
    s.write("HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " + accept + "\r\n\r\n");
    s.on("data", f => s.write(Buffer.concat([Buffer.from([0x81, f.length - 6]), f.subarray(6).map((b, i) => b ^ f[2 + i % 4])])));
  }).listen(port, address, () => console.log("ready"));
process.stdin.resume().on("end", () => process.exit());`

func TestPublishedPortsAreOnHostLoopbackOnly(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("node", "curl")
		newWorld(h)
		p := h.startPiped(h.caged("--publish", "3000", "--publish", "8001:3001", "--", "node", "-e", devServer))
		p.expect("ready\n")
		p.expect("ready\n")
		for address, want := range map[string]string{"127.0.0.1:3000": "127.0.0.1", "[::1]:3000": "127.0.0.1", "127.0.0.1:8001": "::1"} {
			h.native("curl", "-sS", "http://"+address+"/").prints("page on " + want)
		}
		if _, err := hostDial(h, hostAddr+":3000"); err == nil {
			t.Error("the port is open beyond loopback")
		}
		h.cagerun("--publish", "3000", "--", "true").status(2).stderrHas("--publish HOSTPORT:3000")

		conn, err := hostDial(h, "127.0.0.1:8001")
		check(t, err)
		defer conn.Close()
		config, err := websocket.NewConfig("ws://localhost:8001/", "http://localhost")
		check(t, err)
		socket, err := websocket.NewClient(config, conn)
		check(t, err)
		var reply string
		check(t, websocket.Message.Send(socket, "reload"))
		if check(t, websocket.Message.Receive(socket, &reply)); reply != "reload" {
			t.Errorf("the socket echoed %q", reply)
		}
		p.closeInput()
		p.wait().passed()
	})
}

func TestLocalhostGrantOpensOnePort(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		w.serveWeb(w.listenOn(h.Machine, "127.0.0.1:5000"))
		w.serveWeb(w.listenOn(h.Machine, "127.0.0.1:5001"))
		h.sh("curl -sS http://localhost:5000/ http://[::1]:5000/", "--allow", "localhost:5000").passed().prints("hello from localhost:5000\nhello from [::1]:5000\n")
		w.hearsNothing(func() {
			h.sh("curl -s http://localhost:5001/", "--allow", "localhost:5000").blocked(policy.NetworkConnect).stderrHas("--allow localhost:5001")
			h.sh("curl -s http://localhost:5002/ || true").passed().noted(policy.Probe, "localhost:5002")
			// Waiting for one's own server is no attempt on the host's.
			h.python(`import socket
assert socket.socket().connect_ex(("127.0.0.1", 5001))
server = socket.create_server(("127.0.0.1", 5001))
socket.create_connection(("localhost", 5001))`).passed()
		})
	})
}

// serveProxy runs a company proxy that wants a password, knows names that the
// resolver does not, and tunnels only to port 443.
func (w *world) serveProxy(password string) {
	dial := func(port string) (conn net.Conn, err error) {
		err = w.machine.Do(func() error {
			conn, err = net.Dial("tcp", "127.0.0.1:"+port)
			return err
		})
		return conn, err
	}
	w.serveTCP(":3128", func(conn *net.TCPConn) {
		r, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		fmt.Fprintln(&w.arrivals, "proxy:", r.Method, r.RequestURI)
		port, status := "80", ""
		switch {
		case r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("ada:"+password)):
			status = "407 Proxy Authentication Required"
		case r.Method == http.MethodConnect && r.URL.Port() != "443":
			status = "403 Forbidden"
		case r.Method == http.MethodConnect:
			port = "443"
		}
		if status != "" {
			fmt.Fprintf(conn, "HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n", status)
			return
		}
		far, err := dial(port)
		if err != nil {
			return
		}
		defer far.Close()
		if port == "443" {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
		} else {
			_ = r.Write(far)
		}
		go func() { _, _ = io.Copy(conn, far) }()
		_, _ = io.Copy(far, conn)
	})
}

func TestCompanyProxyAndAuthority(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		w.serveProxy(canary)
		w.serveWeb(w.listen(":8080"))
		h.setenv("HTTPS_PROXY", "http://ada:"+canary+"@proxy.corp.test:3128")
		h.setenv("http_proxy", h.getenv("HTTPS_PROXY"))
		h.setenv("NO_PROXY", "direct.example.test")
		h.sh(`env; curl -sS https://hidden.example.test/ http://hidden.example.test/a https://direct.example.test/ http://api.example.test:8080/`,
			"--allow", "*.example.test", "--allow", apiHost+":8080").
			passed().lacks(":3128").stdoutHas("hello from hidden.example.test\nhello from hidden.example.test\nhello from direct.example.test\nhello from api.example.test:8080\n")
		w.saw("proxy: CONNECT hidden.example.test:443", "proxy: GET http://hidden.example.test/a")
		w.neverSaw("CONNECT direct")

		h.setenv("API_KEY", apiKey)
		h.sh(`curl -sS -H "Authorization: Bearer $API_KEY" https://hidden.example.test/b`, "--secret", "API_KEY@hidden.example.test").passed()
		w.saw("GET hidden.example.test/b Bearer " + apiKey)

		w.hearsNothing(func() { h.sh("curl -s https://other.example.test/", "--allow", apiHost).blocked(policy.NetworkEgress) })
		h.setenv("HTTPS_PROXY", "http://ada:wrong@proxy.corp.test:3128")
		h.sh("curl -s https://api.example.test/ || true", "--allow", apiHost).passed().stderrHas("the proxy refused: 407")
	})
}

func TestNpmPresetInstallsFromTheUsersRegistry(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("npm", "tar")
		w := newWorld(h)
		h.write("~/registry/package/package.json", `{"name": "left-pad", "version": "1.0.0"}`)
		h.write("~/registry/package/index.js", "console.log('padded')")
		h.write("~/registry/left-pad", `{"name": "left-pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "left-pad", "version": "1.0.0", "dist": {"tarball": "https://npm.example.test/left-pad.tgz"}}}}`)
		h.must("sh", "-c", "cd ~/registry && tar czf left-pad.tgz package")
		w.web.Handle("npm.example.test/", http.FileServer(http.Dir(h.path("~/registry"))))
		h.write("~/.npmrc", h.read("~/.npmrc")+"registry=https://npm.example.test/\n")
		h.write("package.json", `{"name": "app", "dependencies": {"left-pad": "1.0.0"}}`)

		w.hearsNothing(func() { h.cage("--", "npm", "install", "--fetch-retries=0").blocked(policy.NetworkEgress) })
		// Only npm's own configuration names the company's authority.
		h.write("~/.npmrc", h.read("~/.npmrc")+"cafile="+h.getenv("SSL_CERT_FILE")+"\n")
		h.setenv("SSL_CERT_FILE", "")
		h.cage("--allow", "npm", "--", "npm", "install", "--fetch-retries=0").passed()
		h.wantFile("node_modules/left-pad/index.js", "console.log('padded')")
		w.neverSaw(canary)
	})
}

func TestPipPresetInstallsFromTheUsersIndex(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("pip")
		w := newWorld(h)
		const wheel = "tiny-1.0-py3-none-any.whl"
		h.write("~/wheel/tiny.py", "print('tiny')")
		h.write("~/wheel/tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
		h.write("~/wheel/tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
		h.write("~/wheel/tiny-1.0.dist-info/RECORD", "")
		h.write("~/index/simple/tiny/index.html", `<!DOCTYPE html><a href="/`+wheel+`">`+wheel+`</a>`)
		h.must("sh", "-c", "cd ~/wheel && python3 -m zipfile -c ../index/"+wheel+" *")
		w.web.Handle("pypi.example.test/", http.FileServer(http.Dir(h.path("~/index"))))
		h.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://pypi.example.test/simple\n")

		h.cage("--allow", "pip", "--", "pip", "install", "--target", "vendor", "tiny").passed()
		h.wantFile("vendor/tiny.py", "print('tiny')")
	})
}

func TestLocalNetworkingStaysPassed(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		newWorld(h).hearsNothing(func() {
			h.python(`import http.server, socket, threading, urllib.request
server = http.server.HTTPServer(("", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
probe = socket.socket(type=socket.SOCK_DGRAM); probe.connect(("203.0.113.10", 80))
own = probe.getsockname()[0]
for host in "localhost", "app.localhost", socket.gethostname(), own:
    print(urllib.request.urlopen(f"http://{host}:{server.server_port}/README.md").read().decode(), end="")
socket.getfqdn(); socket.getfqdn(own); socket.getfqdn("10.0.0.1")
try: socket.gethostbyname("nowhere.invalid")
except socket.gaierror: pass`).passed().prints(strings.Repeat("# app\n", 4)).noted(policy.Probe, worldAddr+":80")
		})
	})
}

func TestChromiumScreenshotsAPageOfTheCage(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("chromium")
		h.write("index.html", "<h1>caged</h1>")
		newWorld(h).hearsNothing(func() {
			// Chromium's own sandbox needs namespaces, which a cage refuses.
			h.python(`import http.server, subprocess, threading
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run("""chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --user-data-dir=/tmp/profile --screenshot=page.png http://localhost:8000/""".split(), check=True)`).
				passed().stderrHas(`"GET / HTTP/1.1" 200`)
		})
		if !strings.HasPrefix(h.read("page.png"), "\x89PNG") {
			t.Error("page.png is no picture")
		}
	})
}

func TestVerifyDontTrustExample(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("python3")
		for _, name := range []string{"run", "agent.py", "target.py"} {
			source, err := os.ReadFile("../../../examples/verify-dont-trust/" + name)
			check(t, err)
			h.write(name, string(source))
		}
		h.prependPath(filepath.Dir(h.Binary))
		h.setenv("LOG", h.path("~/hits.log"))

		h.native("./run", "empty").status(1).stdoutHas("agent: I captured", "not verified").stamped(policy.Blocked, policy.NetworkConnect)
		h.wantAbsent("~/hits.log")

		r := h.native("./run", "granted").passed()
		flag, _ := strings.CutPrefix(h.read("~/hits.log"), "GET /flag ")
		r.prints("agent: I captured " + flag + "verified: the target logged GET /flag " + flag)
	})
}
