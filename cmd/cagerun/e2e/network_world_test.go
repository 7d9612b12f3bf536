package e2e

import (
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/websocket"
	"golang.org/x/sys/unix"

	"cagerun/scripts/testenv"
)

const worldAddr, worldAddr6, hostAddr = testenv.FarAddr, testenv.FarAddr6, testenv.NearAddr

// A world is all that a host can reach: one more machine, at the other end of a
// link, with no route beyond. Its resolver gives every name under .test the
// world's address, and its web server answers for them all under a company
// authority that the host trusts.
type world struct {
	h       *host
	machine *testenv.Machine
	web     *http.ServeMux
	// lookups has each name that the resolver was asked for, and arrivals each
	// connection and request.
	lookups, arrivals transcript
}

func newWorld(h *host) *world {
	h.t.Helper()
	return newWorldOf(h, worldAnswer)
}

// newWorldOf is newWorld with another resolver.
func newWorldOf(h *host, answer func(*dnsmessage.Message) *dnsmessage.Message) *world {
	h.t.Helper()
	h.needPrivilege()
	machine, err := testenv.New(h.Identity)
	check(h.t, err)
	h.t.Cleanup(func() { check(h.t, machine.Close()) })
	w := &world{h: h, machine: machine, web: http.NewServeMux()}

	check(h.t, h.Join(machine))
	w.serveDNS(answer)
	w.route()
	w.serveWeb(w.listen(":80"))
	w.serveWeb(tls.NewListener(w.listen(":443"), w.trustedTLS()))
	return w
}

func (w *world) listen(address string) net.Listener {
	w.h.t.Helper()
	return w.listenOn(w.machine, address)
}

// listenOn logs each connection.
func (w *world) listenOn(machine *testenv.Machine, address string) net.Listener {
	w.h.t.Helper()
	var listener net.Listener
	check(w.h.t, machine.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	w.h.t.Cleanup(func() { _ = listener.Close() })
	return loggedListener{listener, &w.arrivals}
}

type loggedListener struct {
	net.Listener
	log io.Writer
}

func (l loggedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		fmt.Fprintln(l.log, "connection to", conn.LocalAddr())
	}
	return conn, err
}

// serveTCP calls serve for each connection to a port of the world.
func (w *world) serveTCP(address string, serve func(*net.TCPConn)) {
	w.h.t.Helper()
	listener := w.listen(address)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn.(*net.TCPConn))
			}()
		}
	}()
}

func (w *world) serveWeb(listener net.Listener) {
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(&w.arrivals, r.Method, r.Host+r.URL.RequestURI(), r.Header.Get("Authorization"))
		w.web.ServeHTTP(out, r)
	})}
	w.h.t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
}

func (w *world) route() {
	w.web.HandleFunc("/", func(out http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(&w.arrivals, r.Body)
		fmt.Fprintln(out, "hello from", r.Host)
	})
	w.web.HandleFunc("/redirect", func(out http.ResponseWriter, r *http.Request) {
		http.Redirect(out, r, "https://other.example.test/", http.StatusFound)
	})
	// The credentials come back in every part of the reply.
	w.web.HandleFunc("/echo", func(out http.ResponseWriter, r *http.Request) {
		credentials := r.Header.Get("Authorization")
		out.Header().Set("X-Echo", credentials)
		if r.URL.Query().Has("hint") {
			out.WriteHeader(http.StatusEarlyHints)
		}
		out.Header().Set("Trailer", "X-Last")
		var body io.Writer = out
		if r.URL.Query().Has("gzip") {
			out.Header().Set("Content-Encoding", "gzip")
			compressor := gzip.NewWriter(out)
			defer compressor.Close()
			body = compressor
		}
		fmt.Fprintf(body, "you sent %s, or %x\n", credentials, credentials)
		out.Header().Set("X-Last", credentials)
	})
	w.web.Handle("/socket", websocket.Handler(echoSocket))
}

// echoSocket greets with the client's credentials, then repeats each message.
func echoSocket(socket *websocket.Conn) {
	for message := "you are " + socket.Request().Header.Get("Authorization"); websocket.Message.Send(socket, message) == nil; {
		if websocket.Message.Receive(socket, &message) != nil {
			return
		}
	}
}

// serveDNS makes the world's machine the host's resolver.
func (w *world) serveDNS(answer func(*dnsmessage.Message) *dnsmessage.Message) {
	resolvConf := w.h.write(filepath.Join(w.h.Base, "resolv.conf"), "nameserver "+worldAddr+"\nsearch corp.test\n")
	check(w.h.t, w.h.Do(func() error { return unix.Mount(resolvConf, "/etc/resolv.conf", "", unix.MS_BIND, "") }))
	var socket net.PacketConn
	check(w.h.t, w.machine.Do(func() (err error) {
		socket, err = net.ListenPacket("udp", worldAddr+":53")
		return err
	}))
	w.h.t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, from, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			var m dnsmessage.Message
			if m.Unpack(buffer[:n]) != nil || len(m.Questions) != 1 {
				fmt.Fprintf(&w.lookups, "%q\n", buffer[:n])
				continue
			}
			fmt.Fprintln(&w.lookups, m.Questions[0].Name)
			if reply, err := answer(&m).Pack(); err == nil {
				_, _ = socket.WriteTo(reply, from)
			}
		}
	}()
}

// worldAnswer treats four first labels apart: v6 has only that address, inner
// leads to loopback, missing does not exist, and hidden is known only to a proxy.
func worldAnswer(m *dnsmessage.Message) *dnsmessage.Message {
	q := m.Questions[0]
	m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
	label, _, _ := strings.Cut(q.Name.String(), ".")
	var body dnsmessage.ResourceBody
	switch {
	case label == "missing" || label == "hidden" || !strings.HasSuffix(q.Name.String(), ".test."):
		m.RCode = dnsmessage.RCodeNameError
	case label == "v6":
		if q.Type == dnsmessage.TypeAAAA {
			body = &dnsmessage.AAAAResource{AAAA: netip.MustParseAddr(worldAddr6).As16()}
		}
	case q.Type == dnsmessage.TypeA && label == "inner":
		body = &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}
	case q.Type == dnsmessage.TypeA:
		body = &dnsmessage.AResource{A: netip.MustParseAddr(worldAddr).As4()}
	case q.Type == dnsmessage.TypeTXT:
		body = &dnsmessage.TXTResource{TXT: []string{strings.Repeat("t", 255), strings.Repeat("x", 255), "t"}}
	case q.Type == dnsmessage.TypeMX:
		body = &dnsmessage.MXResource{Pref: 5, MX: dnsmessage.MustNewName("mail.example.test.")}
	case q.Type == dnsmessage.TypeSRV:
		body = &dnsmessage.SRVResource{Port: 27017, Target: dnsmessage.MustNewName("db.example.test.")}
	}
	if body != nil {
		m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: body}}
	}
	return m
}

// trustedTLS makes the company's authority, and has the host trust it as a user
// would: by a file in the home, which a cage does not see.
func (w *world) trustedTLS() *tls.Config {
	t := w.h.t
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	from, until := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Company authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, SubjectKeyId: []byte{1},
	}
	der, err := x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key)
	check(t, err)
	path := w.h.write("~/company.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	w.h.setenv("SSL_CERT_FILE", path)

	server := &x509.Certificate{Subject: pkix.Name{CommonName: "World"}, NotBefore: from, NotAfter: until, DNSNames: []string{"*.example.test"}}
	der, err = x509.CreateCertificate(rand.Reader, server, authority, key.Public(), key)
	check(t, err)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, NextProtos: []string{"h2", "http/1.1"}}
}

// saw asserts parts of what arrived at the servers.
func (w *world) saw(parts ...string) {
	w.h.t.Helper()
	for _, part := range parts {
		// The run is over, so only the server's own logging can be late.
		deadline := time.Now().Add(stretched(20 * time.Second))
		eventually(func() bool { return strings.Contains(w.arrivals.String(), part) || time.Now().After(deadline) })
		if !strings.Contains(w.arrivals.String(), part) {
			w.h.t.Fatalf("%q never arrived:\n%s", part, tail(w.arrivals.String()))
		}
	}
}

// neverSaw asserts that neither the servers nor the resolver heard of the parts.
func (w *world) neverSaw(parts ...string) {
	w.h.t.Helper()
	for _, part := range parts {
		if logs := w.arrivals.String() + w.lookups.String(); strings.Contains(logs, part) {
			w.h.t.Fatalf("%q arrived:\n%s", part, tail(logs))
		}
	}
}

// hearsNothing asserts that nothing reaches the servers or the resolver during fn.
func (w *world) hearsNothing(fn func()) {
	w.h.t.Helper()
	arrivals, lookups := len(w.arrivals.String()), len(w.lookups.String())
	fn()
	if heard := w.arrivals.String()[arrivals:] + w.lookups.String()[lookups:]; heard != "" {
		w.h.t.Fatalf("the world heard:\n%s", tail(heard))
	}
}

var netClientBinary = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("CAGERUN_TEST_NETCLIENT"); given != "" {
		return given, nil
	}
	path := filepath.Join(suiteDir, "bin", "netclient")
	if out, err := exec.Command("go", "build", "-o", path, "./testdata/netclient").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the Go client: %w\n%s", err, out)
	}
	return path, nil
})

// netClient puts the Go client in the workspace, as ./netclient.
func netClient(h *host) string {
	h.t.Helper()
	path, err := netClientBinary()
	check(h.t, err)
	program, err := os.ReadFile(path)
	check(h.t, err)
	h.writeMode("netclient", string(program), 0o755)
	return "./netclient"
}
