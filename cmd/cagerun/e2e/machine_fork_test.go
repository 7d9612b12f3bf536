package e2e

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestAHundredForksOfASnapshotAreIndependent(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		w, debian := newWorld(h), h.sharedDebian()
		w.serveApt()
		w.serveFiles("localhost", "~/apt")
		w.serveWeb(w.listenOn(h.Machine, "127.0.0.1:3142"))
		outsideState := func() string {
			return h.must("find", h.Home, "-path", h.path("~/.local/state/cagerun"), "-prune", "-o", "-printf", "%p %s %m %T@\n")
		}
		before := outsideState()

		base := h.startCage("base", "--machine", "--image", debian, "--allow", "localhost:3142")
		base.sh("echo 'deb [trusted=yes] http://localhost:3142/ ./' >/etc/apt/sources.list && apt-get -qq update && apt-get -qq install greeter && echo base >/etc/who").status(0)
		h.cagerun("diff", "--stat", "base").status(0).stdoutHas("/usr/bin/greet", "/etc/who")
		h.cagerun("snapshot", "base", "forked").status(0)
		base.sh("echo later >>/etc/who").status(0)

		var forks []*lastingCage
		for i := range 100 {
			forks = append(forks, h.startCage("fork"+strconv.Itoa(i), "--machine", "--image", "forked"))
			forks[i].sh(fmt.Sprintf("greet && echo %d >>/etc/who && rm /usr/bin/greet && touch /made%[1]d", i)).status(0).prints("greetings\n")
		}
		for i, fork := range forks {
			fork.sh("cat /etc/who; echo /made*").prints(fmt.Sprintf("base\n%d\n/made%[1]d\n", i))
		}
		kib, err := strconv.Atoi(strings.Fields(h.must("du", "-sk", h.path("~/.local/state/cagerun/active")))[0])
		if t.Logf("100 forks and their base take %d KiB", kib); err != nil || kib > 30<<10 {
			t.Errorf("they take %d KiB, %v; want far less than one copy of the image", kib, err)
		}
		for _, fork := range forks {
			fork.stop().passed()
		}
		base.sh("greet; cat /etc/who").prints("greetings\nbase\nlater\n")
		base.stop().passed()
		h.machine("forked", "greet; cat /etc/who").passed().prints("greetings\nbase\n")
		h.machine(debian, "test ! -e /etc/who").passed()
		if after := outsideState(); after != before || h.exists("/usr/bin/greet") || h.exists("/etc/who") {
			t.Errorf("the host changed from\n%s\nto\n%s", before, after)
		}
		h.native("sh", "-c", "ls ~/.local/state/cagerun/machines | wc -l").prints("8\n")
	})
}

func TestSnapshotOfARunningMachineTakesNoSecret(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.setenv("TOKEN", canary)
		m := h.startCage("m", "--machine", "--image", h.layoutOf(h.tinyImage(v1.Config{}, "etc/settings = plain")), "--secret", "TOKEN")
		m.sh(`s=/run/secrets/TOKEN; cat $s >>/etc/settings; ln /etc/settings /second; mkdir -p /in/$(cat $s)/below; echo fine >/fine
ln -s ~/.ssh /keys; ln -s ~/taxes/2026.pdf /taxes; mkfifo /fifo; truncate -s 1000G /holes`).status(0)
		h.cagerun("diff", "m").status(0).stdoutHas("+fine").stderrHas("for holding a granted secret")
		h.cagerun("snapshot", "m", "clean").status(0).stderrHas("/etc/settings", "/second", "/in/…", "/holes")
		h.native("sh", "-c", `grep -rlF -e "$0" "$1"; find "$1" -name "*$0*"`, canary, h.path("~/.local/state/cagerun/images")).prints("")
		m.sh("test -e /second").status(0)
		m.stop().passed()
		h.machine("clean", "cat /fine; readlink /keys; cat /etc/settings").passed().prints("fine\n" + h.path("~/.ssh") + "\nplain")

		h.cagerun("snapshot", "m", "again").status(2).stderrHas("give its id")
		h.startCage("plain")
		h.cagerun("snapshot", "plain", "again").status(2).stderrHas("no machine")
	})
}

func TestSnapshotIsOnTheDriveBeforeItReplacesAnother(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("strace")
		h.machine(h.layoutOf(h.tinyImage(v1.Config{})), "echo made >/made").passed()
		h.cagerun("snapshot", "last", "tools").status(0)
		h.must("strace", "-f", "-o", h.path("~/calls"), "-e", "trace=syncfs,/^(rename|unlink)", h.Binary, "snapshot", "last", "tools")
		calls := h.read("~/calls")
		for _, next := range []string{"/images/trees/", "syncfs(", "/images/names/", "syncfs(", "/images/trees/"} {
			var found bool
			if _, calls, found = strings.Cut(calls, next); !found {
				t.Fatalf("want the tree, a sync, the name, a sync, and the old tree's removal; %s is missing:\n%s", next, h.read("~/calls"))
			}
		}
	})
}

func TestLimitsHoldDuringASnapshot(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		m := h.startCage("m", "--machine", "--image", h.layoutOf(h.tinyImage(v1.Config{})), "--disk", "8m")
		m.sh("echo small >/grows").status(0)
		h.cagerun("snapshot", "m", "slow").status(0)
		// The next snapshot reads this record, and so waits for the test.
		record := strings.TrimSpace(h.must("sh", "-c", `grep -l '"slow"' ~/.local/state/cagerun/images/names/*`))
		h.must("sh", "-ec", `rm "$0"; mkfifo "$0"`, record)
		command := h.start(h.command(m.argv("echo began; read line </dev/ptmx")...))
		command.expect("began")
		snapshot := h.start(h.command("cagerun", "snapshot", "m", "slow"))
		var held *os.File
		if !eventually(func() bool {
			held, _ = os.OpenFile(record, os.O_WRONLY|syscall.O_NONBLOCK, 0)
			return held != nil
		}) {
			t.Fatal("the snapshot never read its name's record")
		}
		defer held.Close()
		h.must("sh", "-ec", `head -c 16M /dev/urandom >>"$(find ~/.local/state/cagerun/active -name grows 2>/dev/null)"`)
		if !eventually(command.ended) {
			t.Error("the command outlived its disk limit")
		}
		check(t, errors.Join(os.Remove(record), held.Close()))
		snapshot.wait().lacks("panic")
		eventually(func() bool { return !strings.Contains(h.must("cagerun", "ps"), "CR-") })
		h.cagerun("show", "last").stdoutHas("disk_limit")
	})
}
