package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cagerun/policy"
	"cagerun/receipt"
)

type scratchRun struct {
	Receipt        receipt.Receipt
	Stdout, Stderr string
}

func (s *service) awaitWarm(cages int) {
	s.h.t.Helper()
	if !eventually(func() bool {
		return strings.Contains(s.call("/metrics", "").Body, fmt.Sprintln("cagerun_warm_cages", cages))
	}) {
		s.h.t.Fatalf("never %d warm cages", cages)
	}
}

// runWarm posts once a warm cage is ready.
func (s *service) runWarm(body string) scratchRun {
	s.h.t.Helper()
	s.awaitWarm(1)
	return answered[scratchRun](s.call("/api/run", body))
}

func TestWarmCageIsACageUsedOnce(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		warm, cold := h.serve("--warm", "1"), h.serve("--warm", "0")
		bodies := []string{
			`{"command": ["./bin/a.sh", "x"], "stdin": "in\n", "files": {"b.txt": "b\n",
				"bin/a.sh": "#!/bin/sh\ncat - b.txt; echo $0 $1; stat -c '%n %a %u' * bin/*; echo x | tee made /tmp/made bin/made; rm b.txt; exit 3"}}`,
			`{"command": "ls -A . /tmp; env | sort; id; ls /proc/self/fd"}`, `{"command": "cat ~/.ssh/id_ed25519"}`, `{"command": ["no-such-program"]}`,
		}
		for _, body := range bodies {
			describe := func(r scratchRun) string {
				return jsonText(r.Receipt.Exit) + fmt.Sprint(r.Stdout, r.Stderr, r.Receipt.Command, r.Receipt.Findings, r.Receipt.Tier, r.Receipt.Policy.SHA256)
			}
			if got, want := describe(warm.runWarm(body)), describe(answered[scratchRun](cold.call("/api/run", body))); got != want {
				t.Errorf("warm: %s\ncold: %s", got, want)
			}
		}
		warm.call("/metrics", "").is(200, fmt.Sprintln("cagerun_warm_runs_total", len(bodies)))
		warm.signal(syscall.SIGTERM)
		warm.wait().status(0)
		if logged := strings.Count(cold.call("/audit", "").Body, "\n"); logged != 2*len(bodies) {
			t.Errorf("the log has %d receipts", logged)
		}
		h.cagerun("verify").status(0)
	})
}

func TestWarmCageGivesWayWhenItDoesNotFit(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		etc := h.replaceEtc()
		h.prependPath("~/later/bin")
		s := h.serve("--warm", "1")
		s.awaitWarm(1)
		tool := h.write("~/tools/hello", "#!/bin/sh\necho hello\n")
		if got := s.runWarm(`{"command": ["` + tool + `"]}`); got.Stdout != "hello\n" {
			t.Errorf("a program that the warm cage lacks: %+v", got)
		}
		s.runWarm(`{"command": ["true"]}`)
		s.awaitWarm(1)
		h.write("~/later/bin/installed", "#!/bin/sh\necho installed\n")
		if got := s.runWarm(`{"command": "installed"}`); got.Stdout != "installed\n" {
			t.Errorf("a program in a new folder of the PATH: %+v", got)
		}
		s.awaitWarm(1)
		h.write(etc+"/cagerun/ceiling.yaml", "pids: 50\n")
		if got := s.runWarm(`{"command": ["true"]}`).Receipt.Policy.Settings.Pids; got != 50 {
			t.Errorf("after the ceiling changed, pids is %d", got)
		}
		s.call("/metrics", "").is(200, "cagerun_warm_runs_total 1\n")
	})
}

// verdict is all of a receipt that two equal runs share.
func verdict(r *receipt.Receipt) string {
	return jsonText(r.Exit) + jsonText(r.CageOutput) + fmt.Sprint(r.Kind, r.Stamp, r.Rule, r.Command, r.Findings, slices.Sorted(slices.Values(r.Programs)), r.Tier, r.Policy, r.Source)
}

func TestWarmCheckGivesTheColdVerdict(t *testing.T) {
	eachInTime(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("python3")
		h.need("node")
		warm, cold := h.serve("--warm", "1"), h.serve("--warm", "0")
		check := func(s *service, language, text string) string {
			r := answered[receipt.Receipt](s.call("/api/check", jsonText(map[string]string{"language": language, "snippet_text": text})))
			return verdict(&r)
		}
		designs, used := 1, 0
		for language, snippets := range map[string][]string{
			"python":     {"import os; print(os.listdir(), os.listdir('/tmp'))", "import os; os.remove('snippet.py')", "open('big', 'w').write('x' * 2**21)", "def ("},
			"javascript": {"import fs from 'fs'; console.log(fs.readdirSync('.'))"},
			"shell":      {"ls -l /proc/self/fd | wc -l; cat ~/.ssh/id_ed25519", `v=GITHUB; v=${v}_TOKEN; echo "${!v}" >out`},
		} {
			check(warm, language, "1")
			designs++
			for _, text := range snippets {
				warm.awaitWarm(designs)
				if got, want := check(warm, language, text), check(cold, language, text); got != want {
					t.Errorf("warm: %s\ncold: %s", got, want)
				}
				used++
			}
		}
		warm.call("/metrics", "").is(200, fmt.Sprintln("cagerun_warm_runs_total", used))
	})
}

func TestWarmScratchJobIsTheCallersOwnRun(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.serveJobs("--warm", "1")
		run := func(flag, script string) string {
			p := h.startPiped(h.command("sh", "-c", `umask 027; exec "$0" "$@"`, h.Binary, flag, "--scratch", "--quiet", "--receipt", h.path("~/copy.json"),
				"--env", "LANG=C", "--env", "WORD", "--allow-command", "cat", "--", "sh", "-c", script))
			p.send("in\n")
			p.closeInput()
			r := p.wait()
			logged := decode[receipt.Receipt](r, h.read("~/copy.json"))
			told := strings.NewReplacer(logged.ID, "", flag, "").Replace(r.Stderr)
			return fmt.Sprint(r.Status, r.Stdout, told, verdict(&logged))
		}
		h.setenv("WORD", "first")
		run("--service", "cat")
		// A finding is told on standard error at once, perhaps in the middle of a line of the command's.
		scripts := []string{`cat; umask; echo $WORD * >&2; exit 7`, "cat; id 2>&1", "cat - ~/.ssh/id_ed25519 2>&1", "cat; kill -TERM $$"}
		for _, script := range scripts {
			h.awaitMetric("cagerun_warm_cages 2")
			if got, want := run("--service", script), run("--service=false", script); got != want {
				t.Errorf("warm: %s\ncold: %s", got, want)
			}
		}
		h.awaitMetric("cagerun_warm_cages 2")
		h.setenv("WORD", "second")
		if got := run("--service", "cat; echo $WORD"); !strings.Contains(got, "second") {
			t.Errorf("another environment got %s", got)
		}
		h.awaitMetric(fmt.Sprint("cagerun_warm_runs_total ", len(scripts)))

		h.write("a.sh", "cat ~/.ssh/id_ed25519\n")
		h.cagerun("vet", "--service", "a.sh").blocked(policy.SecretPathRead)
		h.cagerun("--service", "--scratch", "--", "no-such-program").status(127).stderrHas("command not found")
		h.cagerun("--service", "--scratch", "--allow-command", "no-such-program", "--", "true").status(2).stderrHas("cagerun: --allow-command")
		h.cagerun("verify").status(0)
	})
}

func TestWarmCageIsReplacedWhileItsJobRuns(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.serveJobs("--warm", "1")
		h.cagerun("--service", "--scratch", "--", "true").passed()
		h.awaitMetric("cagerun_warm_cages 2")
		p := h.start(h.caged("--service", "--scratch", "--", "sh", "-c", "echo up; sleep 600"))
		p.expect("up")
		h.awaitMetric("cagerun_warm_cages 2")
		p.signal(syscall.SIGTERM)
		p.wait().status(143)
		h.awaitMetric("cagerun_warm_runs_total 1")
	})
}

func TestWarmCagesAreFewAndHoldNoGrant(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.serveJobs("--warm", "1")
		for _, word := range []string{"old", "new"} {
			h.cagerun("--service", "--scratch", "--secret", "KEY=@"+h.write("~/key", "made-up-"+word), "--", "grep", "-q", word, "/run/secrets/KEY").status(0)
		}
		h.awaitMetric("cagerun_warm_cages 1")
		for pids := range 8 {
			h.cagerun("--service", "--scratch", "--pids", fmt.Sprint(100+pids), "--", "true").passed()
		}
		h.awaitMetric("cagerun_warm_cages 6")
		h.awaitMetric("cagerun_warm_runs_total 0")
	})
}
