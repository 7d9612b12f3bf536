package e2e

import (
	"os"
	"strings"
	"testing"

	"cagerun/policy"
	"cagerun/receipt"
)

// keep saves a run's receipt as a file.
func (r *result) keep(path string) string {
	r.h.t.Helper()
	return r.h.write(path, r.receiptJSON())
}

func TestBaselineHoldsNewBehaviourBeforeChangesApply(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		const build = "cat README.md >out.txt; "
		first := h.sh(build).passed()
		against := []string{"--baseline", first.receipt().ID}
		h.sh(build+"echo more >other.txt", against...).passed()
		h.wantFile("other.txt", "more\n")

		held := h.sh(build+"echo x >held.txt; id", against...).held(policy.NewBehaviour)
		held.finding(policy.NewBehaviour, "program /usr/bin/id")
		h.wantAbsent("held.txt")
		h.cagerun("compare", first.receipt().ID, "last").status(5).stdoutHas("+ program /usr/bin/id", "+ change added held.txt")
		h.cagerun("compare", "last", first.receipt().ID).status(0).stdoutHas("- program /usr/bin/id")
		h.cagerun("compare", "--json", "last", "last").status(0).stdoutHas(`"new_behaviour": false`)
		h.cagerun("approve", "last").status(0)
		h.wantFile("held.txt", "x\n")
		h.sh(build+"id", "--baseline", held.receipt().ID).passed()

		h.sh("echo x >go.sum", against...).held(policy.NewBehaviour).finding(policy.NewBehaviour, "protected lockfile go.sum")
		h.wantAbsent("go.sum")
		// A finding keeps its own stamp, in the baseline or not.
		stealing := h.sh("cat ~/.ssh/id_ed25519", against...).blocked(policy.SecretPathRead)
		stealing.finding(policy.NewBehaviour, "finding secret_path_read ~/.ssh/id_ed25519")
		h.sh("cat ~/.ssh/id_ed25519", "--baseline", stealing.receipt().ID).blocked(policy.SecretPathRead)
	})
}

func TestBaselineSeesThroughNamesAndFloods(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.cage("--", "bash", "-c", "/bin/echo; :").passed()
		h.cage("--baseline", "last", "--", "bash", "-c", "for i in {1..510}; do /bin/echo $i; done; exec -a /bin/echo id").
			held(policy.NewBehaviour).finding(policy.NewBehaviour, "program /usr/bin/id")
	})
}

func TestBaselineHoldsANewHost(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		newWorld(h)
		grants := []string{"--allow", apiHost, "--allow", otherHost}
		h.sh("curl -s http://"+apiHost, grants...).passed().keep("~/first.json")
		grants = append(grants, "--baseline", "~/first.json")
		h.sh("curl -s http://"+apiHost, grants...).passed()
		h.sh("curl -s http://"+otherHost, grants...).held(policy.NewBehaviour).finding(policy.NewBehaviour, "connection "+otherHost+":80")
	})
}

func TestBaselineFromAnotherMachineOnlyTightens(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		other := newHost(t, h.Identity, suiteDir)
		const script = "./tool; cat ~/data.txt"
		for _, machine := range []*host{h, other} {
			machine.write("tool", "#!/bin/sh\n")
			machine.write("~/data.txt", "data\n")
		}
		text := other.sh(script, "--allow-read", "~/data.txt").passed().receiptJSON()
		h.write("ci/baseline.json", "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
		against := []string{"--baseline", "ci/baseline.json"}
		h.sh(script, append(against, "--allow-read", "~/data.txt")...).passed()
		h.sh(script, against...).blocked(policy.OutsideCage)

		h.sh("echo {} >ci/baseline.json", against...).held(policy.NewBehaviour).finding(policy.NewBehaviour, "rewrote the baseline ci/baseline.json")
		h.sh("echo x >ci/beside.txt", against...).passed()

		h.write("edited.json", strings.ReplaceAll(text, "/usr/bin/cat", "/usr/bin/id"))
		for ref, why := range map[string]string{
			"edited.json": "changed after it was signed", "missing.json": "no such receipt", "README.md": "as a receipt", "/dev/zero": "larger than", "": "give a receipt",
		} {
			h.cagerun("--baseline", ref, "--", "echo", "started").status(2).prints("").stderrHas(why)
		}
		h.cagerun("compare", "edited.json", "last").status(1)
	})
}

func TestVerifyChecksAFleet(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		collect := func(name string, env ...string) (key string) {
			runner := newHost(t, h.Identity, suiteDir)
			runner.Env = append(runner.Env, env...)
			run := runner.cage("--", "true").passed()
			h.write("collected/"+name+"/receipt.json", run.receiptJSON())
			return run.receipt().Chain.Key
		}
		one := collect("one", "GITHUB_ACTIONS=true", "GITHUB_REPOSITORY=acme/app", "GITHUB_RUN_ID=71", "GITHUB_JOB=test\x1b[2J")
		two := collect("two", "GITLAB_CI=true", "CI_PROJECT_PATH=acme/app", "CI_PIPELINE_ID=8", "CI_JOB_ID=93")
		h.write("keys", "\ufeff# runners\r\n"+one+"  first runner\r\n\r\n"+strings.ToUpper(two)+" # unnamed\r\n")
		name, err := os.Hostname()
		check(t, err)
		h.cagerun("verify", "--keys", "keys", "collected").status(0).lacks("\x1b").
			stdoutHas("by first runner, on "+name+" (github acme/app, pipeline 71, job test", "gitlab acme/app, pipeline 8, job 93")
		h.cagerun("verify", "--key", one, "--key", two, "collected").status(0)
		h.cagerun("verify", "--key", one, "collected").status(1).stdoutHas("OK ", "another key, "+two)

		h.write("collected/edited.json", strings.Replace(h.read("collected/one/receipt.json"), `"71"`, `"72"`, 1))
		h.write("collected/cut.json", "{")
		report := h.cagerun("verify", "--json", "--keys", "keys", "collected").status(1)
		verdicts := decode[[]struct {
			Valid bool
			CI    receipt.CI
		}](report, report.Stdout)
		if len(verdicts) != 4 || verdicts[0].Valid || verdicts[1].Valid || !verdicts[2].Valid || verdicts[3].CI.Job != "93" {
			report.fatalf("want two failures, then the two runners")
		}
		h.cagerun("verify", "--keys", "keys", h.mkdir("empty")).status(2).stderrHas("no *.json")
		h.cagerun("verify", "--keys", "README.md", "collected").status(1) // all comment: it trusts no key
		h.cagerun("verify", "--keys", h.write("short", one+"\nabc\n"), "collected").status(2).stderrHas("line 2")
	})
}
