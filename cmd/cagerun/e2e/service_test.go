package e2e

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cagerun/policy"
)

// serveJobs starts the service that the host's --service reaches.
func (h *host) serveJobs(flags ...string) *service {
	h.t.Helper()
	socket := h.path("~/jobs.sock")
	p := h.start(h.command(append([]string{"cagerun", "serve", "--listen", socket}, flags...)...))
	p.expect(socket)
	h.setenv("CAGERUN_SOCKET", socket)
	return h.clientOf(p, "unix", socket)
}

func (h *host) awaitMetric(line string) {
	h.t.Helper()
	h.need("curl")
	if !eventually(func() bool {
		return strings.Contains(h.must("curl", "-sS", "--unix-socket", h.getenv("CAGERUN_SOCKET"), "http://localhost/metrics"), line+"\n")
	}) {
		h.t.Fatalf("the metrics never had %s", line)
	}
}

func TestServiceJobIsTheCallersOwnRun(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.serveJobs("--warm", "0")
		h.Dir = h.mkdir("sub")
		h.setenv("GREETING", "caf\xe9")
		p := h.startPiped(h.command("sh", "-c", `umask 027; exec "$0" "$@"`, h.Binary, "--service", "--env", "GREETING", "--",
			"sh", "-c", `cat; pwd; umask; echo "$GREETING [$1]"; ls /proc/self/fd | wc -l; echo warn >&2; echo new > made; exit 7`, "sh", ""))
		p.send("in\n")
		p.closeInput()
		p.wait().status(7).prints("in\n"+h.Dir+"\n0027\ncaf\xe9 []\n4\n").stderrHas("warn", "PASSED")
		h.wantFile("made", "new\n")
		h.sh("cat ~/.ssh/id_ed25519", "--service").blocked(policy.SecretPathRead)
		h.awaitMetric(`cagerun_receipts_total{kind="run",stamp="BLOCKED"} 1`)

		p = h.start(h.caged("--service", "--", "sh", "-c", `trap 'exit 9' TERM; echo up; while sleep 0.05; do :; done`))
		p.expect("up")
		p.signal(syscall.SIGTERM)
		p.wait().status(9)

		p = h.startPTY(h.caged("--service", "--", "sh", "-c", `stty size; read line; echo "got $line"; sleep 60`))
		p.expect("24 80")
		p.send("text\r")
		p.expect("got text")
		p.send("\x03")
		p.wait().status(130)
		h.cagerun("verify").status(0)
	})
}

func TestServiceJobObeysTheCallersJobControl(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.serveJobs("--warm", "1")
		h.setenv("PS1", "outer> ")
		p := h.startPTY(h.command("bash", "--norc", "-i"))
		for i, flags := range []string{"--hold", "--scratch", "--scratch"} {
			if p.expect("outer> "); i == 2 {
				h.awaitMetric("cagerun_warm_cages 2")
			}
			p.send(h.Binary + " --service " + flags + ` -- sh -c 'echo is $((6 * 7)); read line; echo "got $line" | tee made'` + "\n")
			p.expect("is 42")
			p.send("\x1a")
			p.expect("Stopped")
			p.send("bg; sleep 0.3; echo $((6 * 10))\n")
			p.expect("60\r\n")
			p.send("echo $((6 * 11)); fg\n") // in the background, the job leaves these keys to the shell
			p.expect("66\r\n")
			p.expect("tee made")
			p.send("resumed\r")
			p.expect("got resumed")
			p.expect("cagerun: ")
		}
		p.expect("outer> ")
		h.awaitMetric("cagerun_warm_runs_total 1")
		p.send(h.Binary + " --service -- sh -c 'rm -rf .git'\n")
		p.expect("Apply these changes?")
		p.send("n\r")
		p.expect("outer> ")
		p.send("exit\n")
		p.wait().status(5)
	})
}

func TestServiceAdmitsOnlyItsUser(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.serve("--warm", "0").call("/api/job", "{}").is(403, "Unix socket")
		h.setenv("CAGERUN_SOCKET", h.path("~/none.sock"))
		h.cagerun("--service", "--", "true").status(125).stderrHas("reach the service", "systemctl")

		h.needPrivilege()
		h.serveJobs("--warm", "0").call("/api/job", "{}").is(403, "only the user") // this process is root
		foreign, err := net.Listen("unix", h.path("~/foreign.sock"))
		check(t, err)
		defer foreign.Close()
		check(t, os.Chmod(foreign.Addr().String(), 0o666))
		h.setenv("CAGERUN_SOCKET", foreign.Addr().String())
		h.cagerun("--service", "--", "true").status(125).stderrHas("another user's socket")

		// Anyone can take an abstract name, and it has no owner to check.
		var abstract net.Listener
		check(t, h.Do(func() error { abstract, err = net.Listen("unix", "@jobs"); return err }))
		defer abstract.Close()
		h.setenv("CAGERUN_SOCKET", "@jobs")
		h.cagerun("--service", "--", "true").status(125).stderrHas("no such file")
	})
}

func TestServiceQueuesJobsAndDrainsThem(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		s := h.serveJobs("--jobs", "1", "--queue", "1")
		held := h.sh("echo new >made", "--hold").receipt().ID
		first := h.startPiped(h.caged("--service", "--", "sh", "-c", "echo up; cat"))
		first.expect("up")
		second := h.start(h.caged("--service", "--", "echo", "second"))
		h.awaitMetric("cagerun_jobs_waiting 1")
		h.cagerun("--service", "--", "true").status(125).stderrHas("busy")
		h.native("curl", "-sSi", "--unix-socket", h.getenv("CAGERUN_SOCKET"), "http://localhost/receipts/"+held).stdoutHas("Cagerun-Waiting: true")
		s.signal(syscall.SIGTERM)
		eventually(func() bool { return !h.exists("~/jobs.sock") })
		first.closeInput()
		first.wait().passed()
		second.wait().passed().prints("second\n")
		s.wait().status(0)
	})
}

func TestServiceJobDiesWithEitherEnd(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		s := h.serveJobs()
		// The cage holds the output, so wait returns only once the cage has gone.
		job := func() *process {
			p := h.start(h.caged("--service", "--", "sh", "-c", "echo new > made; echo up; sleep 600"))
			p.expect("up")
			return p
		}
		p := job()
		p.signal(syscall.SIGKILL)
		p.wait()
		p = job()
		h.awaitMetric("cagerun_warm_cages 2")
		cages, err := os.ReadDir(h.path("~/.local/state/cagerun/active"))
		check(t, err)
		s.signal(syscall.SIGKILL)
		p.wait().status(125).stderrHas("the service ended during the job")
		h.wantAbsent("made")
		// Idle warm cages leave no receipt.
		if !eventually(func() bool {
			h.sh("true").passed()
			left, err := os.ReadDir(h.path("~/.local/state/cagerun/active"))
			return err == nil && len(left) == 0
		}) || strings.Count(h.cagerun("receipts").Stdout, "incomplete") != 2 {
			t.Errorf("want two interrupted runs:\n%s", h.cagerun("receipts").Stdout)
		}
		for _, cage := range cages {
			h.native("find", "/sys/fs/cgroup", "-name", "cagerun-"+cage.Name()).prints("")
		}
		h.cagerun("verify").status(0)
	})
}

func TestServiceKeepsItsTokenOutOfTheJournal(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.native("sh", "-c", `export JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/1); exec "$0" serve --listen 0`, h.Binary).status(2).prints("").stderrHas("CAGERUN_TOKEN")
	})
}

func TestServiceNotifiesAndReloads(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		manager, err := net.ListenPacket("unixgram", h.path("~/notify"))
		check(t, err)
		defer manager.Close()
		check(t, h.Own(h.path("~/notify")))
		check(t, manager.SetDeadline(time.Now().Add(patience)))
		hear := func(states ...string) {
			for buf := make([]byte, 64); len(states) > 0; {
				n, _, err := manager.ReadFrom(buf)
				if check(t, err); string(buf[:n]) == states[0] {
					states = states[1:]
				}
			}
		}
		h.setenv("NOTIFY_SOCKET", h.path("~/notify"))
		h.setenv("WATCHDOG_USEC", "600000")
		s := h.serveJobs()
		hear("READY=1", "WATCHDOG=1")
		job := h.startPiped(h.caged("--service", "--", "sh", "-c", "echo up; cat"))
		job.expect("up")
		s.signal(syscall.SIGHUP)
		hear("RELOADING=1", "READY=1")
		job.closeInput()
		job.wait().passed()
		s.signal(syscall.SIGTERM)
		hear("STOPPING=1")
		s.wait().status(0)
	})
}

func TestServiceAndCeilingReachTheStepsOfABuild(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.write(h.replaceEtc()+"/cagerun/ceiling.yaml", "timeout: 1s\n")
		image := newWorld(h).serveImages().push("tiny:1", h.tinyImage(v1.Config{}))
		h.write("Dockerfile", "FROM "+image+"\nRUN while :; do :; done\nCMD true\n")
		h.serveJobs("--warm", "0")
		h.cagerun("run", "--service", "--trust").status(124)
		h.awaitMetric(`cagerun_receipts_total{kind="run",stamp="HELD"} 1`)
		if got := strings.Count(h.cagerun("receipts").Stdout, "time_limit"); got != 1 {
			t.Errorf("%d runs met the time limit", got)
		}
	})
}

func TestServiceClientOutlastsAStop(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		socket := h.path("~/jobs.sock")
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
		check(t, err)
		defer l.Close()
		check(t, h.Own(socket))
		h.setenv("CAGERUN_SOCKET", socket)
		job := h.start(h.caged("--service", "--", "echo", "served"))
		// So does a service that has accepted the client as it begins to stop.
		dropped, err := l.Accept()
		check(t, err)
		check(t, dropped.Close())

		file, err := l.File()
		check(t, err)
		defer file.Close()
		next := h.command("sh", "-c", `LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" serve`, h.Binary)
		next.ExtraFiles = []*os.File{file}
		h.start(next)
		job.wait().passed().prints("served\n")
	})
}
