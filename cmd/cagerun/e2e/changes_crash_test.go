package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/receipt"
)

// Each identity takes 100 kills: in a run at any moment, and in a run's apply, an
// approve and an undo just after the first file has moved.
func TestKillsLoseNothing(t *testing.T) {
	const work = `mkdir -p new/deep; for i in $(seq 60); do echo $i >new/deep/$i; echo more >>edit/$i; done; rm -r gone swap; echo file >swap; : ` // and the marker
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.Dir = h.mkdir("~/src/plain")
		h.prepare("mkdir edit gone swap; for i in $(seq 60); do echo $i >edit/$i; done; for i in 1 2 3; do echo $i | tee gone/$i swap/$i; done")
		before, began := h.picture("."), time.Now()
		h.sh(work).passed()
		after, runTime := h.picture("."), time.Since(began)
		h.cagerun("undo", "last").status(0)

		random, halfWay := rand.New(rand.NewPCG(1, uint64(h.UID))), 0
		kill := func(atMove bool, args ...string) {
			events, err := unix.InotifyInit1(unix.IN_CLOEXEC)
			check(t, err)
			defer unix.Close(events)
			for _, dir := range []string{".", "edit"} {
				_, err = unix.InotifyAddWatch(events, h.path(dir), unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE)
				check(t, err)
			}
			p := h.start(h.command(append([]string{"cagerun"}, args...)...))
			delay, signal := runTime, syscall.SIGKILL
			if atMove && random.IntN(3) == 0 { // before that, an interrupt is the command's own
				signal = syscall.SIGINT
			}
			for atMove && !p.ended() {
				if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLIN}}, 100); n > 0 {
					atMove, delay = false, time.Millisecond
				}
			}
			time.Sleep(time.Duration(random.Int64N(int64(delay))))
			_ = p.Cmd.Process.Signal(signal) // it may have won the race
			p.wait()
			// Whatever is there is whole, and belongs there before or afterwards.
			now := h.picture(".")
			if strays := linesOnlyIn(now, before+after); strays != "" {
				t.Fatalf("%q left:\n%s", args, strays)
			}
			if now != before && now != after {
				halfWay++
			}
		}
		for round := range 4 * (63 / slowdown) {
			switch round % 4 {
			case 0, 1:
				kill(round%4 == 1, "--", "sh", "-c", work+h.marker())
				h.sh("true").passed() // recovers
				if h.picture(".") != before {
					h.wantPicture(".", after)
					h.cagerun("undo", h.receipts()[1].ID).status(0)
				}
			case 2:
				h.sh(work, "--hold").passed()
				if kill(true, "approve", "last"); round%8 == 2 { // call it off, and start again
					h.cagerun("undo", "last").status(0)
					h.wantPicture(".", before)
				}
				h.cagerun("approve", "last").status(0)
				h.wantPicture(".", after)
			case 3:
				kill(true, "undo", "last")
				h.cagerun("undo", "last").status(0)
			}
			if round%4 != 2 {
				h.wantPicture(".", before)
			}
		}
		if halfWay < 5 {
			t.Errorf("only %d kills came half-way through a move", halfWay)
		}
		if !eventually(func() bool { return len(h.running()) == 0 }) {
			t.Errorf("still running: %q", h.running())
		}
		h.sh("true").passed()
		h.wantNoActiveRun()
		h.cagerun("verify").status(0)
	})
}

func TestLongApplyShowsProgressOnATerminal(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.sh("seq 3000 | xargs touch", "--hold").passed()
		// Stopping it makes the apply long on any machine, provided that the stop comes in time.
		for range 20 {
			events := h.watchEvents(".")
			p := h.startPTY(h.command("cagerun", "approve", "last"))
			for events() == "" && !p.ended() {
				time.Sleep(100 * time.Microsecond)
			}
			_ = p.Cmd.Process.Signal(syscall.SIGSTOP)
			time.Sleep(400 * time.Millisecond)
			_ = p.Cmd.Process.Signal(syscall.SIGCONT)
			if strings.Contains(p.wait().status(0).stdoutHas("applied 3000 changes").Stdout, "moving changes: ") {
				return
			}
			h.cagerun("undo", "last").status(0).lacks("moving")
		}
		t.Error("no progress was shown")
	})
}

// receipts lists the newest receipts.
func (h *host) receipts() []receipt.Receipt {
	h.t.Helper()
	r := h.cagerun("receipts", "--json").status(0)
	return decode[[]receipt.Receipt](r, r.Stdout)
}

func TestKilledRunsWorkWaitsAndLeavesNoPlaceholder(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write("conf/.env", canary)
		before, events := h.picture("."), h.watchEvents(".", "conf", ".git", "..")
		p := h.paused("echo work >>README.md; pause", "--deny-read", "absent", "--allow-write", "../absent.txt")
		p.signal(syscall.SIGKILL)
		p.wait()
		h.sh("true").passed()
		if h.wantPicture(".", before); events() != "" {
			t.Error("something was made in the tree, if only for a moment")
		}
		killed := h.receipts()[1]
		if killed.Rule != policy.Incomplete || len(killed.Changes) != 1 || killed.Changes[0].Outcome != receipt.Held {
			t.Fatalf("got %+v", killed)
		}
		h.cagerun("approve", killed.ID).status(0)
		h.wantFile("README.md", "# app\nwork\n")
	})
}

func TestRunsInOneWorkspaceTakeTurns(t *testing.T) {
	const runs = 4
	each(t, rootAndUser, func(t *testing.T, h *host) {
		together := func(script string) (passed int) {
			var all []*process
			for i := range runs {
				all = append(all, h.paused(fmt.Sprintf("n=%d; %s; pause", i, script)))
			}
			time.Sleep(15 * time.Millisecond) // a tick of the filesystem's clock
			for _, p := range all {
				p.send("\n")
			}
			for _, p := range all {
				if r := p.wait(); r.Status == 0 {
					passed++
				} else {
					r.held(policy.WriteConflict)
				}
			}
			return passed
		}
		if passed := together("mkdir -p out; for i in $(seq 50); do echo $n >out/$n.$i; done"); passed != runs {
			t.Errorf("%d runs on separate files passed", passed)
		}
		if files, err := os.ReadDir(h.path("out")); err != nil || len(files) != runs*50 {
			t.Errorf("got %d files, %v", len(files), err)
		}
		if passed := together("for f in out/*; do echo run$n >$f; done; git add out; git commit -qm $n"); passed != 1 {
			t.Errorf("%d runs on the same files passed", passed)
		}
		if contents := slices.Compact(strings.Fields(h.prepare("git fsck; git diff --exit-code HEAD; cat out/*"))); len(contents) != 1 {
			t.Errorf("the tree mixes %q", contents)
		}
	})
}
