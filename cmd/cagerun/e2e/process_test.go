package e2e

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
)

// slowdown is the one factor by which deadlines grow and repetitions shrink on an emulated machine.
var slowdown = func() int {
	factor, _ := strconv.Atoi(os.Getenv("CAGERUN_TEST_SLOWDOWN")) // 0 if unset
	return max(1, factor)
}()

// patience bounds every wait. It only ends a hang.
var patience = stretched(3 * time.Minute)

// stretched gives a deadline that the test must not meet, or a time in which a command must get started.
func stretched(d time.Duration) time.Duration { return d * time.Duration(slowdown) }

// command prepares a program of the host. "cagerun" is the binary under test.
func (h *host) command(argv ...string) *exec.Cmd {
	h.t.Helper()
	path, ok := h.Binary, true
	if argv[0] != "cagerun" {
		path, ok = h.lookPath(argv[0])
	}
	if !ok {
		h.t.Skipf("needs %s, installed where %s can run it", argv[0], h.Identity)
	}
	return &exec.Cmd{Path: path, Args: argv, Dir: h.Dir, Env: append(slices.Clone(h.Env), "PWD="+h.Dir), WaitDelay: patience}
}

// caged prepares `cagerun --receipt FILE ARGS`, whose result has the receipt.
func (h *host) caged(args ...string) *exec.Cmd {
	h.t.Helper()
	dir, err := os.MkdirTemp(h.Base, "receipt")
	check(h.t, errors.Join(err, h.Own(dir)))
	if repeatedInALastingCage(h.t) {
		return h.lastingly(filepath.Join(dir, "receipt.json"), args)
	}
	return h.command(append([]string{"cagerun", "--receipt", filepath.Join(dir, "receipt.json")}, args...)...)
}

// cage runs a command in a cage: h.cage("--timeout", "1s", "--", "sleep", "9").
func (h *host) cage(args ...string) *result {
	h.t.Helper()
	return h.run(h.caged(args...))
}

// granted is cage for a control, in which a made-up secret may be printed.
func (h *host) granted(args ...string) *result {
	h.t.Helper()
	return h.start(h.caged(args...)).wait()
}

// sh runs a script in a cage, under dash.
func (h *host) sh(script string, flags ...string) *result {
	h.t.Helper()
	return h.cage(slices.Concat(flags, []string{"--", "sh", "-c", script})...)
}

// python runs a program in a cage.
func (h *host) python(program string, flags ...string) *result {
	h.t.Helper()
	return h.cage(slices.Concat(flags, []string{"--", "python3", "-c", program})...)
}

// cagerun runs the binary with exactly these arguments.
func (h *host) cagerun(args ...string) *result {
	h.t.Helper()
	return h.run(h.command(append([]string{"cagerun"}, args...)...))
}

// native runs a program without a cage.
func (h *host) native(argv ...string) *result {
	h.t.Helper()
	return h.start(h.command(argv...)).wait()
}

// must runs a program without a cage, and gives the output of its success.
func (h *host) must(argv ...string) string {
	h.t.Helper()
	return h.native(argv...).status(0).Stdout
}

// run runs cmd to its end, and fails if a made-up secret came out.
func (h *host) run(cmd *exec.Cmd) *result {
	h.t.Helper()
	return h.start(cmd).wait().lacks(canary)
}

// A transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.data.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.data.String()
}

// A process runs in the background, in a session of its own. It is killed at
// the end of the test.
type process struct {
	h   *host
	Cmd *exec.Cmd
	// PTY and TTY are the two ends of its terminal, if it has one.
	PTY, TTY *os.File

	input          io.WriteCloser
	stdout, stderr transcript
	seen           int // how much of stdout expect has passed
	done           chan struct{}
}

// start starts cmd, and collects the output streams that are not set.
func (h *host) start(cmd *exec.Cmd) *process {
	h.t.Helper()
	p := &process{h: h, Cmd: cmd}
	p.launch(func() {})
	return p
}

// startPiped is start with a pipe on stdin, for send and closeInput.
func (h *host) startPiped(cmd *exec.Cmd) *process {
	h.t.Helper()
	input, err := cmd.StdinPipe()
	check(h.t, err)
	p := h.start(cmd)
	p.input = input
	return p
}

// startPTY starts cmd on a new 80 by 24 controlling terminal, which takes the
// streams that are not set. All that the terminal shows counts as stdout.
func (h *host) startPTY(cmd *exec.Cmd) *process {
	h.t.Helper()
	master, tty, err := pty.Open()
	check(h.t, err)
	h.t.Cleanup(func() { _, _ = master.Close(), tty.Close() })
	check(h.t, errors.Join(pty.Setsize(master, &pty.Winsize{Rows: 24, Cols: 80}), h.Own(tty.Name())))
	cmd.Env = append(cmd.Env, "TERM=xterm", "NO_COLOR=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setctty: true, Ctty: 2}
	cmd.Stderr = tty
	if cmd.Stdin == nil {
		cmd.Stdin = tty
	}
	if cmd.Stdout == nil {
		cmd.Stdout = tty
	}
	p := &process{h: h, Cmd: cmd, PTY: master, TTY: tty, input: master}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(&p.stdout, master) // ends with EIO once the other end is closed
	}()
	p.launch(func() {
		_ = tty.Close()
		<-drained
	})
	return p
}

func (p *process) launch(drain func()) {
	cmd, t := p.Cmd, p.h.t
	t.Helper()
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// Never the terminal of whoever runs the tests.
	cmd.SysProcAttr.Setsid = true
	check(t, p.h.Start(cmd))
	p.done = make(chan struct{})
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // the result has the status
		drain()
	}()
	t.Cleanup(p.stop)
}

// stop lets the process clean up before it kills it.
func (p *process) stop() {
	for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGKILL} {
		if p.ended() {
			return
		}
		_ = syscall.Kill(-p.Cmd.Process.Pid, signal)
		select {
		case <-p.done:
		case <-time.After(stretched(2 * time.Second)):
		}
	}
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) send(text string) {
	p.h.t.Helper()
	_, err := io.WriteString(p.input, text)
	check(p.h.t, err)
}

func (p *process) closeInput() {
	p.h.t.Helper()
	check(p.h.t, p.input.Close())
}

func (p *process) signal(signal syscall.Signal) {
	p.h.t.Helper()
	check(p.h.t, p.Cmd.Process.Signal(signal))
}

// expect waits for text on stdout, after the last text expected, and gives what
// came between the two.
func (p *process) expect(text string) string {
	p.h.t.Helper()
	var before string
	var found bool
	eventually(func() bool {
		ended := p.ended()
		before, _, found = strings.Cut(p.stdout.String()[p.seen:], text)
		return found || ended
	})
	if !found {
		p.result().fatalf("%q never came", text)
	}
	p.seen += len(before) + len(text)
	return before
}

// wait waits until the process has ended and its output is closed.
func (p *process) wait() *result {
	p.h.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.result().fatalf("still running, or its output still open, after %s", patience)
	}
	return p.result()
}

func (p *process) result() *result {
	r := &result{h: p.h, argv: p.Cmd.Args, Status: -1}
	if p.ended() {
		r.Status = p.Cmd.ProcessState.ExitCode()
		if status, ok := p.Cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			r.Status = 128 + int(status.Signal())
		}
	}
	r.Stdout, r.Stderr = p.stdout.String(), p.stderr.String()
	return r
}

// eventually reports whether the condition came to hold.
func eventually(condition func() bool) bool {
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(stretched(5 * time.Millisecond)) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
