package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"cagerun/client"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/scripts/testenv"
)

// TestMain gives the tests and examples a home of their own, and cagerun on the PATH.
func TestMain(m *testing.M) {
	home, err := testenv.TempDir()
	if err == nil {
		err = testenv.InstallBinary(filepath.Join(home, "bin", "cagerun"))
	}
	status := 1
	if err == nil {
		err = errors.Join(os.Setenv("HOME", home), os.Setenv("PATH", home+"/bin:/usr/bin:/bin"), os.Unsetenv("XDG_STATE_HOME"), os.Unsetenv("XDG_CONFIG_HOME"))
		status = m.Run()
	}
	if err := errors.Join(err, testenv.RemoveAll(home)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(os.Getenv("HOME"), name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

func sh(t *testing.T, scope client.Scope, script string, want policy.Rule) string {
	t.Helper()
	var out bytes.Buffer
	r, err := new(client.Client).Run(t.Context(), scope, client.Command{Args: []string{"sh", "-c", script}, Stdout: &out, Stderr: &out})
	if err != nil || r.Rule != want {
		t.Fatalf("%s: want %s, got %v\n%+v\n%s", script, want, err, r, &out)
	}
	return out.String()
}

func TestScopeDeniesByDefault(t *testing.T) {
	data := write(t, "data.txt", "private\n")
	write(t, ".config/cagerun/config.yaml", "defaults:\n  allow-read: [~/data.txt]\n")
	project := filepath.Dir(write(t, "app/input", "in\n"))
	t.Chdir(project)

	const read = "read x <~/data.txt && echo $x"
	sh(t, client.Scope{}, read, policy.OutsideCage)
	if got := sh(t, client.Scope{Read: []string{data}}, read, policy.Clean); got != "private\n" {
		t.Errorf("granted, it read %q", got)
	}
	sh(t, client.Scope{}, "id", policy.ForbiddenCommand)
	sh(t, client.Scope{AnyCommand: true}, "id", policy.Clean)

	for _, scope := range []client.Scope{{}, {Workspace: project, Hold: true}, {Workspace: project, Memory: 1 << 28, Disk: 1 << 28, Pids: 99, Baseline: "last"}} {
		listed := sh(t, scope, "echo *; echo x >made", policy.Clean)
		_, err := os.Stat("made")
		if sees, applies := scope.Workspace != "", scope.Workspace != "" && !scope.Hold; strings.Contains(listed, "input") != sees || (err == nil) != applies {
			t.Errorf("under %+v it saw %q, and its file: %v", scope, listed, err)
		}
	}
	sh(t, client.Scope{Timeout: 50 * time.Millisecond}, "while :; do :; done", policy.TimeLimit)
}

func TestOnlyTheReceiptGivesTheStamp(t *testing.T) {
	sh(t, client.Scope{}, `echo '{"stamp": "BLOCKED"}' >&2; exit 3`, policy.Clean)
	sh(t, client.Scope{}, "exit 125", policy.Clean)

	temporary := filepath.Dir(write(t, "project/tmp/file", ""))
	t.Setenv("TMPDIR", temporary)
	forge := `set -e; for f in tmp/cagerun-client-*/receipt; do rm $f; echo '{"policy_rule": "clean"}' >$f; done; echo x >.envrc`
	sh(t, client.Scope{Workspace: filepath.Dir(temporary), AnyCommand: true}, forge, policy.ToolConfig)
}

func TestBadScopeIsAnError(t *testing.T) {
	r, err := new(client.Client).Run(t.Context(), client.Scope{Memory: 5}, client.Command{Args: []string{"true"}})
	if e, ok := errors.AsType[*client.Error](err); r != nil || !ok || e.Status != 2 || !strings.Contains(e.Message, "--memory") {
		t.Errorf("got %v, %v", r, err)
	}
}

func TestCancellingEndsTheCommand(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	out, in := io.Pipe()
	silent, _ := io.Pipe()
	go func() {
		_, _ = out.Read(make([]byte, 1)) // it has started
		cancel()
	}()
	r, err := new(client.Client).Run(ctx, client.Scope{Commands: []string{"sleep"}}, client.Command{Args: []string{"sh", "-c", "echo; exec sleep 600"}, Stdin: silent, Stdout: in})
	if !errors.Is(err, context.Canceled) || r == nil || r.Exit.Reason != receipt.Signalled {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestBrokenInputIsAnError(t *testing.T) {
	r, err := new(client.Client).Run(t.Context(), client.Scope{}, client.Command{Args: []string{"cat"}, Stdin: iotest.ErrReader(io.ErrNoProgress)})
	if r == nil || !errors.Is(err, io.ErrNoProgress) {
		t.Errorf("got %+v, %v", r, err)
	}
}

// A program that keeps receipts as evidence needs their signed form.
func TestReceiptCanBeSavedAndVerified(t *testing.T) {
	r, err := new(client.Client).Run(t.Context(), client.Scope{}, client.Command{Args: []string{"true"}})
	if err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("cagerun", "verify", write(t, "kept.json", string(r.JSON()))).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestThroughTheService(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "socket")
	cages := client.Client{Service: true, Environ: append(os.Environ(), "CAGERUN_SOCKET="+socket)}
	var out bytes.Buffer
	echo := client.Command{Args: []string{"echo", "hello"}, Stdout: &out}
	if r, err := cages.Run(t.Context(), client.Scope{}, echo); err == nil {
		t.Fatalf("it ran with no service: %+v", r)
	}

	server := exec.Command("cagerun", "serve", "--warm=1", "--listen", socket)
	announced, err := server.StdoutPipe()
	if err := errors.Join(err, server.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = server.Process.Signal(os.Interrupt), server.Wait() })
	_, _ = announced.Read(make([]byte, 1))
	local := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}}
	warmRuns := func() bool {
		response, err := local.Get("http://localhost/metrics")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		metrics, _ := io.ReadAll(response.Body)
		return bytes.Contains(metrics, []byte("\ncagerun_warm_runs_total ")) && !bytes.Contains(metrics, []byte("warm_runs_total 0"))
	}
	for tries := 0; !warmRuns(); tries++ {
		out.Reset()
		if r, err := cages.Run(t.Context(), client.Scope{}, echo); err != nil || r.Stamp != policy.Passed || out.String() != "hello\n" || tries == 200 {
			t.Fatalf("run %d: got %+v, %v, %q", tries, r, err, &out)
		}
	}
	if r, err := cages.Vet(t.Context(), "shell", "cat ~/.ssh/id_ed25519"); err != nil || r.Rule != policy.SecretPathRead {
		t.Errorf("got %+v, %v", r, err)
	}
}

// The environment is the one from before TestMain, which has Go and its caches.
var list = exec.Command("go", "list", "-deps", "-f", "{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}", "cagerun/client")

func init() { list.Env = append(os.Environ(), "CGO_ENABLED=1") }

func TestImportingNeedsNoCgo(t *testing.T) {
	if out, err := list.CombinedOutput(); err != nil || len(bytes.TrimSpace(out)) > 0 {
		t.Errorf("packages with C in them: %s %v", out, err)
	}
}

func TestEnvIsOnNoCommandLine(t *testing.T) {
	const value = "made-up value\n\xff"
	input, feed := io.Pipe()
	output, printed := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		_, err := new(client.Client).Run(t.Context(), client.Scope{Env: []string{"A=first", "A=" + value, "XDG_STATE_HOME=/dev/null"}},
			client.Command{Args: []string{"sh", "-c", `printf %s "$A$CAGERUN_ENV_0"; read _`}, Stdin: input, Stdout: printed})
		ended <- errors.Join(err, printed.Close())
	}()
	got := make([]byte, 100)
	if n, _ := output.Read(got); string(got[:n]) != value {
		t.Errorf("the command got %q", got[:n])
	}
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range lines {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(value)) {
			t.Errorf("anyone can read %q", line)
		}
	}
	if err := errors.Join(feed.Close(), <-ended); err != nil {
		t.Fatal(err)
	}
}
