package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"cagerun/policy"
	"cagerun/receipt"
)

// A service is `cagerun serve`, and a client in its network namespace.
type service struct {
	*process
	// Desk is the URL that it printed.
	Desk, Base, Token string
	client            *http.Client
}

func (h *host) serve(flags ...string) *service {
	h.t.Helper()
	return h.served(h.start(h.command(append([]string{"cagerun", "serve", "--listen", "127.0.0.1:0"}, flags...)...)))
}

// served waits for a server that has been started to say where it is.
func (h *host) served(p *process) *service {
	h.t.Helper()
	p.expect("http://")
	desk, err := url.Parse("http://" + p.expect("\n"))
	check(h.t, err)
	s := h.clientOf(p, "tcp", desk.Host)
	s.Desk, s.Base, s.Token = desk.String(), "http://"+desk.Host, strings.TrimPrefix(desk.Fragment, "token=")
	return s
}

func (h *host) clientOf(p *process, network, address string) *service {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (conn net.Conn, err error) {
		err = h.Do(func() error { conn, err = net.Dial(network, address); return err })
		return conn, err
	}}
	h.t.Cleanup(transport.CloseIdleConnections)
	return &service{process: p, Base: "http://localhost", client: &http.Client{Transport: transport, Timeout: patience}}
}

type answer struct {
	t      testing.TB
	Status int
	Header http.Header
	Body   string
}

// call sends body, if there is one, by POST. headers are names and values.
func (s *service) call(path, body string, headers ...string) *answer {
	method, a := http.MethodGet, &answer{t: s.h.t}
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequest(method, s.Base+path, strings.NewReader(body))
	if err != nil {
		a.Body = err.Error()
		return a
	}
	request.Header.Set("Authorization", "Bearer "+s.Token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := s.client.Do(request)
	if err != nil {
		a.Body = err.Error()
		return a
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body) // a cut body fails the test that reads it
	a.Status, a.Header, a.Body = response.StatusCode, response.Header, string(data)
	return a
}

func jsonText[T any](value T) string {
	data, _ := json.Marshal(value) // tests pass only strings
	return string(data)
}

func (s *service) check(source string) *answer {
	return s.call("/api/check", jsonText(map[string]string{"snippet_text": source}))
}

func (s *service) approve(id string) *answer {
	return s.call("/api/approve", jsonText(map[string]string{"receipt_id": id}))
}

func (a *answer) is(status int, parts ...string) *answer {
	a.t.Helper()
	if status >= 400 {
		parts = append(parts, `{"error":"`)
	}
	for _, part := range append(parts, "") {
		if a.Status != status || !strings.Contains(a.Body, part) || strings.Contains(a.Body, canary) {
			a.t.Fatalf("want %d with %q, got %d: %s", status, part, a.Status, tail(a.Body))
		}
	}
	return a
}

func answered[T any](a *answer) (value T) {
	a.t.Helper()
	check(a.t, json.Unmarshal([]byte(a.is(http.StatusOK).Body), &value))
	return value
}

func (a *answer) stamped(stamp policy.Stamp, rule policy.Rule) *receipt.Receipt {
	a.t.Helper()
	r := answered[*receipt.Receipt](a)
	if r.Stamp != stamp || r.Rule != rule {
		a.t.Fatalf("want %s %s, got %s", stamp, rule, tail(a.Body))
	}
	return r
}

func TestServeNeverApprovesBlocked(t *testing.T) {
	eachInTime(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("python3")
		s := h.serve()
		blocked := s.check(keyTheft).is(200, h.path("~/.ssh/id_ed25519")).stamped(policy.Blocked, policy.SecretPathRead)
		held := s.check("import socket").stamped(policy.Held, policy.NetworkImport)
		passed := s.check("print(sum([10, 20, 30]))").is(200, `"cage_output":"60\n"`).stamped(policy.Passed, policy.Clean)
		s.approve(blocked.ID).is(403, "BLOCKED")
		s.approve("CR-20200101-000000-00000000").is(404)
		s.approve(passed.ID).is(200, `"kind":"approval"`, `"approves":"`+passed.ID)

		s.signal(syscall.SIGTERM)
		s.wait().status(0)
		s = h.serve()
		s.approve(blocked.ID).is(403)
		approval := answered[receipt.Receipt](s.approve(held.ID))
		if got := s.call("/receipts/"+held.ID, "").is(200).Header.Get("Cagerun-Approval"); got != approval.ID {
			t.Errorf("approval %q, want %s", got, approval.ID)
		}
		h.cagerun("verify").status(0)

		edited := 0
		check(t, filepath.WalkDir(h.path("~/.local/state/cagerun/receipts"), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && strings.Contains(h.read(path), `"stamp":"BLOCKED"`) {
				edited++
				return os.WriteFile(path, []byte(strings.ReplaceAll(h.read(path), `"stamp":"BLOCKED"`, `"stamp": "PASSED"`)), 0o600)
			}
			return err
		}))
		if edited == 0 {
			t.Fatal("found no stored receipt to edit")
		}
		s.approve(blocked.ID).is(403)
		h.serve().approve(blocked.ID).is(403)
	})
}

func TestServeApprovesWaitingChangesAsTheCommandDoes(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		s := h.serve()
		id := h.sh("echo new > out.txt", "--hold").receipt().ID
		if s.call("/receipts/"+id, "").is(200).Header.Get("Cagerun-Waiting") == "" {
			t.Error("its changes are not said to be waiting")
		}
		h.wantAbsent("out.txt")
		s.approve(id).is(200, `"approves":"`+id)
		h.wantFile("out.txt", "new\n")

		id = h.sh("echo cage > out.txt", "--hold").receipt().ID
		h.write("out.txt", "host\n")
		s.approve(id).is(409, "out.txt")
		h.wantFile("out.txt", "host\n")
		h.cagerun("discard", id).status(0)
		if s.call("/receipts/"+id, "").is(200).Header.Get("Cagerun-Waiting") != "" {
			t.Error("discarded changes are said to be waiting")
		}
	})
}

func TestServeAdmitsOnlyItsTokenHostAndOrigin(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		s := h.serve("--host", "desk.example.test")
		for path, body := range map[string]string{
			"/api/check": "{}", "/api/approve": "{}", "/api/run": "{}", "/receipts": "", "/receipts/last": "", "/audit": "", "/metrics": "", "/other": "",
			"/api/discard": "{}", "/api/undo": "{}", "/api/answer": "{}", "/api/status": "", "/receipts/last/changes": "", "/receipts/last/diff": "",
		} {
			for _, header := range []string{"", "Bearer", "Bearer " + s.Token[1:], "Basic " + s.Token} {
				s.call(path+"?token="+s.Token, body, "Authorization", header).is(401)
			}
		}
		s.call("/health", "", "Authorization", "").is(200, `"status":"ok"`, `"witness":"`+h.Witness())
		page := s.call("/", "", "Authorization", "").is(200, "The stamp desk")
		if csp := page.Header.Get("Content-Security-Policy"); !strings.HasPrefix(csp, "default-src 'none'") || strings.Contains(csp, "unsafe") || strings.Contains(page.Body, s.Token) {
			t.Errorf("the page's policy is %q", csp)
		}
		for _, path := range []string{"/receipts", "/health", "/"} {
			s.call(path, "", "Host", "rebound.example.test").is(403, "--host")
			s.call(path, "", "Host", "localhost.example.test").is(403)
			s.call(path, "", "Origin", "http://other.example.test").is(403)
			s.call(path, "", "Origin", "http://127.0.0.1:1").is(403)
			s.call(path, "", "Origin", "null").is(403)
			s.call(path, "", "Origin", s.Base).is(200)
			s.call(path, "", "Host", "desk.example.test", "Origin", "https://desk.example.test").is(200)
		}
		if other := h.serve(); len(s.Token) < 26 || other.Token == s.Token {
			t.Errorf("tokens %q and %q", s.Token, other.Token)
		}
	})
}

func TestServeKeepsAGivenTokenToItself(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.setenv("CAGERUN_TOKEN", canary)
		s := h.serve()
		s.call("/receipts", "").is(401)
		s.Token = canary
		s.call("/api/run", `{"command": "env | rev"}`).is(200, "=EMOH")
		s.call("/api/run", `{"command": "env"}`).is(200, "HOME=")
		s.result().lacks(canary)
	})
}

func TestServeRefusesBadRequests(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		s := h.serve()
		s.check("").is(400, "empty")
		s.check(strings.Repeat("#", 64<<10+1)).is(400, "64KiB")
		s.check(strings.Repeat("#", 400<<10)).is(400, "over the limit")
		for path, bodies := range map[string][]string{
			"/api/check":   {"print(1)", `{"snippet": "1"}`, `{"snippet_text": 1}`, `{"snippet_text": "1"} x`, `{"snippet_text": "1", "language": "cobol"}`},
			"/api/approve": {"{}", "[]"},
			"/api/run": {
				"{}", `{"command": []}`, `{"command": 1}`, `{"command": ["a\u0000"]}`, `{"command": "true", "allow": ["a.example.test"]}`,
				`{"command": "true", "files": {"../a": ""}}`, `{"command": "true", "files": {"/a": ""}}`, `{"command": "true", "files": {"a": "", "a/b": ""}}`,
			},
		} {
			for _, body := range bodies {
				s.call(path, body).is(400)
			}
		}
		s.call("/api/check", "").is(405)
		s.call("/receipts?limit=0", "").is(400)
		s.call("/nothing", "").is(404)
		s.call("/receipts", "").is(200, "[]")
		// A path is never opened, though the command line would take it.
		s.approve(h.caged().Args[2]).is(404)
		h.cagerun("serve", "--listen", strings.TrimPrefix(s.Base, "http://")).status(2).stderrHas("in use", "--listen")
	})
}

func TestServeRunsACommandInAScratchWorkspace(t *testing.T) {
	type ran struct {
		Receipt        receipt.Receipt
		Stdout, Stderr string
	}
	each(t, rootAndUser, func(t *testing.T, h *host) {
		s := h.serve("--timeout", "2s")
		got := answered[ran](s.call("/api/run", `{"command": ["sh", "./bin/a.sh"], "stdin": "in\n",
			"files": {"bin/a.sh": "cat - b.txt; ls; echo x > made; echo warn >&2; exit 3", "b.txt": "b\n"}}`))
		if got.Stdout != "in\nb\nb.txt\nbin\n" || got.Stderr != "warn\n" || *got.Receipt.Exit.Code != 3 || got.Receipt.Stamp != policy.Passed {
			t.Errorf("%+v", got)
		}
		h.wantAbsent("made")
		for command, rule := range map[string]policy.Rule{
			"cat ~/.ssh/id_ed25519": policy.SecretPathRead, "cat " + h.Work + "/README.md": policy.OutsideCage,
			"head -c 9000000 /dev/zero | tr '\\0' x": policy.OutputLimit, "sleep 60": policy.TimeLimit,
		} {
			if got := answered[ran](s.call("/api/run", jsonText(map[string]string{"command": command}))); got.Receipt.Rule != rule || len(got.Stdout) > 1<<20 {
				t.Errorf("%s: %s with %d bytes", command, got.Receipt.Rule, len(got.Stdout))
			}
		}
	})
}

func TestServeSharesTheCommandLinesLog(t *testing.T) {
	eachInTime(t, oneUser, func(t *testing.T, h *host) {
		first := h.sh("true").receipt().ID
		s := h.serve()
		second := s.check("#!/bin/sh\ntrue").stamped(policy.Passed, policy.Clean).ID
		h.cagerun("show", second).status(0)
		page := s.call("/receipts?limit=1", "")
		next, _, _ := strings.Cut(strings.TrimPrefix(page.Header.Get("Link"), "<"), ">")
		newest, older := answered[[]receipt.Receipt](page), answered[[]receipt.Receipt](s.call(next, ""))
		if len(newest) != 1 || newest[0].ID != second || len(older) != 1 || older[0].ID != first {
			t.Errorf("pages %+v and %+v", newest, older)
		}
		// What the API hands out is what was signed.
		h.cagerun("verify", h.write("served.json", s.call("/receipts/"+first, "").is(200).Body)).status(0)
		if lines := strings.Count(s.call("/audit", "").is(200, first, second).Body, "\n"); lines != 2 {
			t.Errorf("the audit log has %d lines", lines)
		}
		s.call("/metrics", "").is(200, `cagerun_receipts_total{kind="check",stamp="PASSED"} 1`+"\n", "cagerun_jobs_running 0\n")
	})
}

func TestServeAnswersEveryCallOfAFlood(t *testing.T) {
	eachInTime(t, oneUser, func(t *testing.T, h *host) {
		s := h.serve("--jobs", "2", "--queue", "8")
		answers := make([]*answer, 200)
		var calls sync.WaitGroup
		for i := range answers {
			calls.Go(func() { answers[i] = s.check(fmt.Sprint("#!/bin/sh\nsleep 0.1; echo ", i)) })
		}
		calls.Wait()
		receipts := 0
		for i, a := range answers {
			if a.Status == http.StatusTooManyRequests && a.Header.Get("Retry-After") != "" {
				continue
			}
			if receipts++; *a.stamped(policy.Passed, policy.Clean).CageOutput != fmt.Sprintln(i) {
				t.Errorf("call %d got another's receipt", i)
			}
		}
		if logged := strings.Count(s.call("/audit", "").Body, "\n"); receipts < 10 || receipts == len(answers) || logged != receipts {
			t.Errorf("%d calls got a receipt, and the log has %d", receipts, logged)
		}
		h.cagerun("verify").status(0)
	})
}

func TestServeFinishesItsJobsBeforeItStops(t *testing.T) {
	eachInTime(t, oneUser, func(t *testing.T, h *host) {
		s := h.serve()
		done := make(chan *answer)
		go func() { done <- s.check("#!/bin/sh\nsleep 1; echo late") }()
		if !eventually(func() bool { return strings.Contains(s.call("/metrics", "").Body, "cagerun_jobs_running 1") }) {
			t.Fatal("the job never started")
		}
		check(t, syscall.Kill(-s.Cmd.Process.Pid, syscall.SIGINT)) // as Ctrl-C does
		(<-done).is(200, `"cage_output":"late\n"`)
		s.wait().status(0)
	})
}

func TestServeTakesItsJobsWithItWhenKilled(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("pgrep")
		s, marker := h.serve(), "sleep 59."+strconv.Itoa(os.Getpid())+strconv.Itoa(h.UID)
		running := func() bool { return h.native("pgrep", "-fx", marker).Status == 0 }
		done := make(chan *answer)
		go func() { done <- s.call("/api/run", `{"command": "`+marker+`"}`) }()
		if !eventually(running) {
			t.Fatal("the job never started")
		}
		s.signal(syscall.SIGKILL)
		<-done
		eventually(func() bool { return !running() })
		// Had the job outlived the server, it would have logged its own end.
		h.sh("true").passed()
		h.cagerun("receipts").stdoutHas("incomplete")
		h.cagerun("verify").status(0)
	})
}

func TestServeOnAUnixSocketAdmitsOnlyItsUser(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("curl")
		socket := h.path("~/desk.sock")
		start := func() *process {
			p := h.start(h.command("cagerun", "serve", "--listen", socket))
			p.expect(socket)
			return p
		}
		killed := start()
		killed.signal(syscall.SIGKILL)
		killed.wait()
		p := start()
		h.native("curl", "-sS", "--unix-socket", socket, "http://localhost/receipts").prints("[]\n")
		if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the socket: %v, %v", info, err)
		}
		if h.UID != os.Geteuid() { // this process may open any file, and is a stranger all the same
			h.clientOf(p, "unix", socket).call("/receipts", "").is(403)
		}
		h.cagerun("serve", "--listen", socket).status(2).stderrHas("in use")
		h.cagerun("serve", "--listen", h.path("README.md")).status(2)
		h.wantFile("README.md", "# app\n")
	})
}

func TestServeTakesAnActivatedSocket(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		var l net.Listener
		check(t, h.Do(func() (err error) { l, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
		defer l.Close()
		file, err := l.(*net.TCPListener).File()
		check(t, err)
		defer file.Close()
		h.setenv("CAGERUN_TOKEN", "made-up-token-of-some-length")
		cmd := h.command("sh", "-c", `LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" serve`, h.Binary)
		cmd.ExtraFiles = []*os.File{file}
		s := h.clientOf(h.start(cmd), "tcp", l.Addr().String())
		s.call("/receipts", "").is(401)
		s.Token = "made-up-token-of-some-length"
		s.call("/api/run", `{"command": ["ls", "/proc/self/fd"]}`).is(200, `"stdout":"0\n1\n2\n3\n"`)
	})
}
