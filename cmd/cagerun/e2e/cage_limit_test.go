package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/scripts/testenv"
)

// Each flood here stops by itself, far below what would harm a machine, if its limit fails.

// limitsTier is the mechanism that this host's receipts name.
func (h *host) limitsTier() string {
	h.t.Helper()
	return h.cage("--", "true").passed().receipt().Tier.Limits
}

func (r *result) endedBy(reason receipt.Reason) *result {
	r.h.t.Helper()
	if got := r.receipt().Exit.Reason; got != reason {
		r.fatalf("exit.reason is %s, want %s", got, reason)
	}
	return r
}

func TestLimitMechanismIsNamed(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		want := os.Getenv("CAGERUN_TEST_LIMITS")
		if testenv.Privileged() && !h.Root() {
			want = "watchdog" // the made-up user has no systemd to delegate a cgroup
		}
		allowed := []string{want}
		if want == "" {
			allowed = []string{"cgroup1", "cgroup2", "watchdog"}
		}
		if got := h.limitsTier(); !slices.Contains(allowed, got) {
			t.Errorf("cage_tier.limits is %q, want one of %q", got, allowed)
		}
	})
}

func TestLimitEndsAnEndlessLoop(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		r := h.cage("--timeout", "1s", "--", "sh", "-c", `trap '' TERM INT HUP; (while :; do sleep 1; done) & while :; do :; done`, h.marker())
		r.status(124).stamped(policy.Held, policy.TimeLimit).endedBy(receipt.TimedOut).stderrHas("HELD", "--timeout")
		if usage := r.receipt().Usage; usage.WallMS < 1000 || usage.CPUMS <= 0 {
			t.Errorf("usage is %+v", usage)
		}
		if left := h.running(); len(left) > 0 {
			t.Errorf("still running: %q", left)
		}
		h.sh("sleep 0.1", "--timeout", "2m").passed()
	})
}

func TestLimitEndsAMemoryHog(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		for name, program := range map[string]string{
			"one process":    `data = b"x" * (200 << 20); time.sleep(100)`,
			"many processes": `os.fork(); os.fork(); os.fork(); data = b"x" * (25 << 20); time.sleep(100)`,
			"in a child":     `os.fork() and time.sleep(100); data = b"x" * (200 << 20); time.sleep(100)`,
			"first thread gone": `import ctypes, threading; threading.Thread(target=lambda: (time.sleep(0.3), b"x" * (200 << 20), time.sleep(100))).start(); ` +
				`ctypes.CDLL(None).pthread_exit(0)`,
			"shared mapping": `m = mmap.mmap(-1, 200 << 20); [m.write(b"x" * (1 << 20)) for _ in range(200)]; time.sleep(100)`,
			"unmapped memfd": `fd = os.memfd_create("hog"); [os.write(fd, b"x" * (1 << 20)) for _ in range(200)]; time.sleep(100)`,
		} {
			h.subtest(t, name, func(h *host) {
				r := h.python("import mmap, os, time; "+program, "--memory", "64m", "--timeout", stretched(40*time.Second).String())
				r.status(137).stamped(policy.Held, policy.MemoryLimit).endedBy(receipt.OutOfMemory).stderrHas("--memory")
			})
		}
	})
}

func TestLimitLeavesModestMemoryAloneAndMeasuresIt(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		// Forked children share the 60 MiB, and the reservation is never touched.
		r := h.python(`import mmap, os, time
reserved = mmap.mmap(-1, 8 << 30, flags=mmap.MAP_PRIVATE, prot=0)
data = b"x" * (60 << 20)
children = [os.fork() or (time.sleep(0.5), os._exit(0)) for _ in range(6)]
[os.wait() for _ in children]`, "--memory", "200m").passed()
		if peak := h.cage("--", "true").passed().receipt().Usage.MemoryPeak; peak > 6<<20 {
			t.Errorf("true is said to have used %d bytes", peak)
		}
		if peak := r.receipt().Usage.MemoryPeak; peak < 60<<20 || peak > 200<<20 {
			t.Errorf("60 MiB was measured as %d bytes", peak)
		}
	})
}

func TestLimitIsSeenByRuntimes(t *testing.T) {
	const report = `java -XX:+PrintFlagsFinal -version 2>/dev/null | awk '$2 == "MaxHeapSize" { print $4 }'
node -p 'v8.getHeapStatistics().heap_size_limit'; echo "${GOMEMLIMIT:-9999999999}"`
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.need("java", "node")
		for _, c := range []struct {
			flags []string
			fits  bool
		}{
			{nil, false},
			{[]string{"--memory", "400m"}, true},
			{[]string{"--memory", "400m", "--env", "GOMEMLIMIT=999999999", "--env", "NODE_OPTIONS=--max-old-space-size=900", "--env", "JAVA_TOOL_OPTIONS=-Xmx900m"}, false},
		} {
			r := h.sh(report, c.flags...).passed()
			for _, size := range decode[[3]int64](r, "["+strings.Join(strings.Fields(r.Stdout), ",")+"]") {
				if size == 0 || size <= 400<<20 != c.fits {
					r.fatalf("want each heap within the limit: %t", c.fits)
				}
			}
		}
		if h.limitsTier() == "watchdog" {
			h.cage("--cpus", "1", "--", "node", "-p", "os.availableParallelism()").prints("1\n")
		}
	})
}

func TestLimitCountsSharedMemoryFiles(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.sh("head -c 200M /dev/zero >/dev/shm/hog && sleep 20 && echo kept", "--memory", "64m").prints("")
		h.sh("head -c 8M /dev/zero >/dev/shm/hog", "--memory", "64m").passed()
	})
}

func TestLimitEndsAForkBomb(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		for name, command := range map[string][]string{
			"shell":   {"bash", "-c", `bomb() { if (($1)); then bomb $(($1 - 1)) | bomb $(($1 - 1)); else sleep 100; fi; }; bomb 7`},
			"threads": {"python3", "-c", "import threading, time\nfor _ in range(200): threading.Thread(target=time.sleep, args=[100]).start()"},
			// dash gives up at its first failed fork, before a slow watcher would look.
			"brief": {"sh", "-c", `for i in $(seq 200); do sleep 100 & done`},
		} {
			h.subtest(t, name, func(h *host) {
				h.cage(append(append([]string{"--pids", "32", "--timeout", stretched(time.Minute).String(), "--"}, command...), h.marker())...).held(policy.ProcessLimit).stderrHas("--pids")
				if left := h.running(); len(left) > 0 {
					h.t.Errorf("still running: %q", left)
				}
			})
		}
	})
}

func TestLimitOnProcessesCountsOnlyTheCommand(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.cage("--pids", "1", "--", "sleep", "0.3").passed()
		h.sh("for i in 1 2 3 4 5 6 7; do sleep 0.5 & done; wait", "--pids", "8").passed()
		h.sh("for i in 1 2 3 4 5 6 7 8; do sleep 50 & done; wait", "--pids", "8").held(policy.ProcessLimit)
	})
}

func TestLimitOnProcessorsIsEnforcedOrRefused(t *testing.T) {
	const spin = `import os, time
try: os.sched_setaffinity(0, range(os.cpu_count()))
except OSError: pass
child = os.fork()
while time.process_time() < 0.4: pass
child and os.wait()`
	each(t, rootAndUser, func(t *testing.T, h *host) {
		watchdog := h.limitsTier() == "watchdog"
		for _, cores := range []float64{1, 0.5} {
			r := h.python(spin, "--cpus", strconv.FormatFloat(cores, 'g', -1, 64))
			if watchdog && cores < 1 {
				r.status(125).stderrHas("--cpus")
				continue
			}
			// A busy machine can only lower the share. The slack is two scheduling periods.
			if usage := r.passed().receipt().Usage; usage.CPUMS < 750 || float64(usage.CPUMS) > cores*float64(usage.WallMS+200) {
				t.Errorf("under --cpus %g usage is %+v", cores, usage)
			}
		}
	})
}

func TestLimitCannotBeRaisedFromInside(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.cage("--pids", "16", "--", "bash", "-c", `ulimit -u 500
for f in /sys/fs/cgroup/{,pids/}pids.max; do test -w $f && echo writable; done
for i in {1..60}; do sleep 50 & done; echo started`).prints("").finding(policy.ProcessLimit, "16")
	})
}

func TestFloodOfLookupsNeverHidesAFinding(t *testing.T) {
	each(t, bothWitnesses, func(_ *testing.T, h *host) {
		r := h.python(`import os
home = os.environ["HOME"]
os.makedirs(home + "/.cache/flood")
for i in range(3000):
    os.path.exists(f"{home}/missing{i}"), os.path.exists(f"/missing{i}/x"), open(f"{home}/.cache/flood/{i}", "w").close()
    open(f"{home}/note{i}", "w").close()
open(home + "/.ssh/id_ed25519")`).status(3)
		r.finding(policy.SecretPathRead, h.path("~/.ssh/id_ed25519"))
		if got := r.receipt(); got.Dropped.Findings == 0 || len(r.receiptJSON()) > 256<<10 || strings.Count(r.Stderr, "\n") > 60 {
			r.fatalf("want a capped receipt and a short summary; got %d bytes, dropped %+v", len(r.receiptJSON()), got.Dropped)
		}
	})
}

func TestFloodOfCommandLinesIsCapped(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		r := h.sh(`long=$(seq 10000); for i in $(seq 600); do /bin/true $i "$long"; done`).passed()
		if size := len(r.receiptJSON()); r.receipt().Dropped.Processes == 0 || size > 2<<20 {
			r.fatalf("want a capped receipt; got %d bytes", size)
		}
	})
}

func TestFloodOfOutputStreamsThrough(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.native("sh", "-c", `"$0" --memory 32m -- head -c 300M /dev/zero | wc -c`, h.Binary).passed().prints("314572800\n")
		// A reader that never reads must not outlast the time limit.
		h.native("sh", "-c", `exec 3<>"$1"; "$0" --timeout 300ms -- yes >"$1"`, h.Binary, h.fifo("~/stuck")).status(124)
	})
}

func (h *host) fifo(path string) string {
	h.t.Helper()
	h.must("mkfifo", h.path(path))
	return h.path(path)
}

func TestLimitLeavesNoCgroupOfAForgottenRun(t *testing.T) {
	each(t, rootOnly, func(t *testing.T, h *host) {
		start := func() (*process, string) {
			p := h.startPiped(h.caged("--", "python3", "-c", "import sys; print('ready', flush=True); sys.stdin.read()", h.marker()))
			p.expect("ready")
			for line := range strings.Lines(h.read("/proc/" + strconv.Itoa(h.commandPID("python3")) + "/cgroup")) {
				if at := strings.Split(strings.TrimSpace(line), ":"); strings.Contains(at[2], "/cagerun-CR-") {
					return p, filepath.Join("/sys/fs/cgroup", at[1], at[2])
				}
			}
			t.Skip("needs cgroups")
			return nil, ""
		}
		killed, leaf := start()
		killed.signal(syscall.SIGKILL)
		killed.wait()
		eventually(func() bool { return len(h.running()) == 0 })
		h.setenv("XDG_STATE_HOME", h.mkdir("~/other-state"))
		next, own := start()
		if !eventually(func() bool { return !h.exists(leaf) }) || !h.exists(own) {
			t.Errorf("want %s removed, and %s kept", leaf, own)
		}
		next.closeInput()
		next.wait().passed()
	})
}

func TestLimitFindsABurstOfThreadsThatEndsAtOnce(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.write("burst.c", `#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
static void *idle(void *unused) { pause(); return unused; }
int main(int argc, char **argv) {
	pthread_t thread;
	for (int i = atoi(argv[1]); i > 0 && pthread_create(&thread, NULL, idle, NULL) == 0; i--) {}
}`)
		h.must("cc", "-pthread", "-o", "burst", "burst.c")
		h.cage("--pids", "8", "--", "./burst", "7").passed()
		for range 5 {
			h.cage("--pids", "8", "--", "./burst", "50").held(policy.ProcessLimit)
		}
	})
}
