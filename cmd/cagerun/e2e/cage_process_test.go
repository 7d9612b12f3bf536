package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/receipt"
)

// ended asserts how the receipt says that the command ended: by the signal, or else with the code.
func (r *result) ended(reason receipt.Reason, code int, signal string) *result {
	r.h.t.Helper()
	got := r.receipt().Exit
	right := got.Signal == nil && got.Code != nil && *got.Code == code
	if signal != "" {
		right = got.Code == nil && got.Signal != nil && *got.Signal == signal
	}
	if !right || got.Reason != reason {
		r.fatalf("want exit %s, code %d or signal %q:\n%s", reason, code, signal, r.receiptJSON())
	}
	return r
}

// marker is a word for a command line, by which running finds it.
func (h *host) marker() string { return "marker-" + filepath.Base(suiteDir) + filepath.Base(h.Base) }

// running lists the command lines that contain this host's marker.
func (h *host) running() []string {
	var found []string
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, err := os.ReadFile(path); err == nil && strings.Contains(string(line), h.marker()) {
			found = append(found, path+": "+string(line))
		}
	}
	return found
}

func TestExitAndDeathBySignalDiffer(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.sh("exit 143").status(143).stamped(policy.Passed, policy.Clean).ended(receipt.Exited, 143, "")
		h.sh("kill -TERM $$").status(143).stamped(policy.Passed, policy.Clean).ended(receipt.Signalled, 0, "SIGTERM")
		h.sh("kill -KILL $$").status(137).stamped(policy.Passed, policy.Clean).ended(receipt.Signalled, 0, "SIGKILL")
		h.sh("kill -SEGV $$").status(139).stamped(policy.Passed, policy.Clean).ended(receipt.Signalled, 0, "SIGSEGV")
	})
}

func TestSignalsAreForwarded(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		p := h.start(h.caged("--", "python3", "-uc", `import signal
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready")
for _ in wanted:
    print(signal.Signals(signal.sigwait(wanted)).name)`))
		p.expect("ready")
		for _, signal := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTERM} {
			p.signal(signal)
			p.expect(unix.SignalName(signal))
		}
		p.wait().passed()

		p = h.start(h.caged("--", "sh", "-c", "echo ready; exec sleep 170"))
		p.expect("ready")
		p.signal(unix.SIGTERM)
		p.wait().status(143).ended(receipt.Signalled, 0, "SIGTERM")
	})
}

func TestCommandStartsWithTheCallersSignalsAndLimits(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.sameAsNative("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
		h.native("nohup", h.Binary, "--", "sh", "-c", "kill -HUP $$; echo alive").passed().prints("alive\n")
		h.native("sh", "-c", `ulimit -Sn 1000; exec "$0" -- sh -c 'ulimit -n'`, h.Binary).passed().prints("1000\n")
	})
}

func TestBackgroundChildNeitherSurvivesNorHoldsThePipe(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.sh(`setsid sh -c 'trap "" HUP TERM; : >/tmp/up; sleep 200; :' ` + h.marker() + ` & until test -e /tmp/up; do :; done; echo done`).passed().prints("done\n")
		if left := h.running(); len(left) > 0 {
			t.Errorf("still running: %q", left)
		}
	})
}

func TestOrphansAreReaped(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.sh(`pid=$(sh -c 'sleep 0.05 >/dev/null & echo $!'); while test -e /proc/$pid; do sleep 0.02; done`, "--timeout", stretched(time.Minute).String()).passed()
	})
}

func TestClosedPipeEndsTheCommand(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.native("bash", "-c", `"$0" -- yes | head -n1; exit ${PIPESTATUS[0]}`, h.Binary).status(141).prints("y\n").ended(receipt.Signalled, 0, "SIGPIPE")
		// The summary has nowhere to go either; the receipt is still written.
		r := h.native("bash", "-c", `"$0" -- yes again 2>&1 | head -n1`, h.Binary).prints("again\n")
		if got := r.receipt().Command; !slices.Equal(got, []string{"yes", "again"}) {
			r.fatalf("the newest receipt is of %q", got)
		}
	})
}

func TestPipedInputStaysBinaryClean(t *testing.T) {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		cmd := h.caged("--", "cat")
		cmd.Stdin = strings.NewReader(string(data))
		h.run(cmd).passed().prints(string(data))

		// Also when the other streams are a terminal.
		h.write("data", string(data))
		sum := strings.Fields(h.must("sha256sum", "data"))[0]
		h.startPTY(h.command("sh", "-c", `cat data | "$0" -- sha256sum`, h.Binary)).wait().passed().stdoutHas(sum)
		h.startPTY(h.command("sh", "-c", `"$0" -- cat data | sha256sum`, h.Binary)).wait().passed().stdoutHas(sum)
	})
}

func TestInputThatTheCommandLeavesIsStillThere(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		const loop = `while read word; do "$0" --quiet -- echo $word; done`
		h.write("words", "a\nb\nc\n")
		h.native("sh", "-c", "cat words | "+loop, h.Binary).prints("a\nb\nc\n")
		h.native("sh", "-c", loop+" <words", h.Binary).prints("a\nb\nc\n")
	})
}

func TestTerminalIsRealAndFollowsResizes(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		p := h.startPTY(h.caged("--", "sh", "-c", `test -t 0 && test -t 1 && test -t 2 && tty && echo direct >/dev/tty
trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.02; done`))
		p.expect("direct")
		p.expect("24 80")
		check(t, pty.Setsize(p.PTY, &pty.Winsize{Rows: 50, Cols: 132}))
		p.expect("50 132")
		p.wait().passed()
	})
}

func TestControlCReachesAREPLOnce(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.useEverydayDotfiles()
		p := h.startPTY(h.caged("--", "python3", "-q"))
		p.expect(">>> ")
		p.send("import time; print('sleep' + 'ing'); [time.sleep(0.05) for _ in range(9999)]\n")
		p.expect("sleeping")
		p.send("\x03")
		p.expect("KeyboardInterrupt")
		p.expect(">>> ")
		p.send("time.sleep(0.2); print(6 * 10)\n")
		p.expect("60\r\n")
		p.expect(">>> ") // Python 3.13 sets the terminal up before it
		p.send("exit()\n")
		if r := p.wait().passed(); strings.Count(r.Stdout, "KeyboardInterrupt") != 1 {
			r.fatalf("want one interrupt")
		}
	})
}

func TestControlZSuspendsAndFgResumes(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.setenv("PS1", "outer> ")
		p := h.startPTY(h.command("bash", "--norc", "-i"))
		p.expect("outer> ")
		p.send(h.Binary + ` -- python3 -c 'print("wait" + "ing"); print(input().upper())'` + "\n")
		p.expect("waiting")
		p.send("\x1a")
		p.expect("Stopped")
		p.expect("outer> ")
		p.send("echo $((6 * 10)); fg\n")
		p.expect("60\r\n")
		p.expect("upper")
		p.send("resumed\r")
		p.expect("RESUMED")
		p.expect("outer> ")
		p.send("exit\n")
		p.wait().passed()
	})
}

func TestJobControlWorksInsideTheCage(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		p := h.startPTY(h.caged("--env", "PS1=inner> ", "--", "bash", "--norc", "-i"))
		p.expect("inner> ")
		p.send("sh -c 'echo $((6 * 10)); exec sleep 170'\n")
		p.expect("60\r\n")
		p.send("\x1a")
		p.expect("Stopped")
		p.send("disown; exit 0\n")
		p.wait().passed().lacks("no job control")
	})
}

func TestTerminalModesAreRestored(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		for _, ending := range []string{"true", "kill -KILL $$", "sleep 170"} {
			const script = `before=$(stty -g); "$0" --timeout 1s -- sh -c "stty raw -echo && echo changed; $1"; test "$before" = "$(stty -g)"`
			h.startPTY(h.command("sh", "-c", script, h.Binary, ending)).wait().status(0).stdoutHas("changed")
		}
	})
}

func TestCageDiesWithItsSupervisorAndIsRecorded(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		p := h.start(h.caged("--", "sh", "-c", `echo text >half-done; (while :; do cat /missing$$ 2>/dev/null; done) & echo ready; sleep 200`, h.marker()))
		p.expect("ready")
		p.signal(unix.SIGKILL)
		p.wait()
		if !eventually(func() bool { return len(h.running()) == 0 }) {
			t.Fatalf("still running: %q", h.running())
		}
		h.cage("--", "true").passed()
		h.native("git", "status", "--short").prints("")
		h.wantNoActiveRun()

		r := h.cagerun("receipts", "--json").status(0)
		all := decode[[]receipt.Receipt](r, r.Stdout)
		i := slices.IndexFunc(all, func(r receipt.Receipt) bool { return slices.Contains(r.Command, h.marker()) })
		if len(all) != 2 || i < 0 || all[i].Stamp != policy.Held || all[i].Rule != policy.Incomplete || all[i].Exit.Reason != receipt.Interrupted {
			r.fatalf("want the killed run as HELD, incomplete, interrupted")
		}
	})
}

func TestSupervisorKilledAtAnyMomentLeavesNothing(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		began := time.Now()
		h.cage("--", "true").passed()
		span := time.Since(began)
		const steps = 20
		for step := range 2 * steps {
			// The first half is killed around start-up, the second also while it finishes.
			script := []string{"sleep 200; :", fmt.Sprintf("echo text >file%d", step)}[step/steps]
			p := h.start(h.caged("--", "sh", "-c", script, h.marker()))
			time.Sleep(span * time.Duration(step%steps) / steps)
			_ = p.Cmd.Process.Kill() // it may have finished
			p.wait()
		}
		if !eventually(func() bool { return len(h.running()) == 0 }) {
			t.Fatalf("still running: %q", h.running())
		}
		h.cage("--", "true").passed()
		h.wantNoActiveRun()
		h.cagerun("verify").status(0)
	})
}

func (h *host) wantNoActiveRun() {
	h.t.Helper()
	if left, _ := filepath.Glob(h.path("~/.local/state/cagerun/active/*")); len(left) > 0 {
		h.t.Errorf("left behind: %q", left)
	}
}

func TestOutputThatCannotBeWrittenIsAFailure(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.native("sh", "-c", `/bin/echo text >/dev/full`).status(1)
		if r := h.native("sh", "-c", `"$0" -- echo text >/dev/full`, h.Binary).stderrHas("o space left"); r.Status == 0 {
			r.fatalf("output was lost, and the status says success")
		}
	})
}

func TestCommandHasTheCallersTimerSlack(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		for _, slack := range []string{"50000", "7000"} {
			h.native("sh", "-c", `echo $1 >/proc/$$/timerslack_ns; exec "$0" -- cat /proc/self/timerslack_ns`, h.Binary, slack).passed().prints(slack + "\n")
		}
	})
}
