package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"cagerun/policy"
)

const (
	checkout  = "../../.."
	actionDir = ".github/actions/cagerun"
)

// source reads a file of this project.
func source(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(checkout, name))
	check(t, err)
	return string(data)
}

func (h *host) vendorAction() {
	h.t.Helper()
	for _, name := range []string{"action.yml", "scripts/ci/github-step"} {
		h.write(filepath.Join(actionDir, name), source(h.t, name))
	}
	h.prependPath(filepath.Dir(h.Binary))
}

// needUnpackaged copies a program that Debian does not package to where the identity can run it.
func (h *host) needUnpackaged(name string) {
	h.t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		h.t.Skipf("needs %s on the PATH, from conda-forge or its makers", name)
	}
	check(h.t, exec.Command("install", path, h.mkdir("~/tools")).Run())
	h.prependPath("~/tools")
}

func TestActionPassesActionlint(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.needUnpackaged("actionlint")
		h.vendorAction()
		workflow := source(t, "examples/ci/github.yml")
		h.write(".github/workflows/test.yml", workflow)
		h.must("actionlint")
		// The control: it did read the action.
		h.write(".github/workflows/test.yml", strings.Replace(workflow, "flags:", "flag:", 1))
		h.native("actionlint").status(1).stdoutHas(`"flag" is not defined`)
	})
}

func TestActionRunsUnderAct(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.needUnpackaged("act")
		h.needPrivilege() // for a machine with no route out
		h.setenv("ACT_DISABLE_VERSION_CHECK", "1")
		h.vendorAction()
		h.write(".github/workflows/test.yml", `on: push
jobs:
  test:
    runs-on: host
    env:
      STAGE: two
      STAGE_TOKEN: `+canary+`
      DEPLOY: h7Kq2Zp9Lm4Xw8Rt3Vb6
      SETTINGS: /srv/settings
      DB: ${{ secrets.DB }}
      LOGIN: ${{ secrets.DB }}
      URL: postgres://db/?p=${{ secrets.DB }}
      NAMED: ${{ github.event_name }}
      QUOTED: "a b" # why
      PORT: '5432'
    steps:
      - uses: actions/checkout@v4 # act copies the folder instead
      - run: |
          echo PIN=0042 >>"$GITHUB_ENV"
        env:
          PIN: 42
      - id: good
        uses: ./.github/actions/cagerun
        with:
          run: |
            echo "$WORDS" >made; echo '::set-output name=stamp::FORGED'
            echo "got=$STAGE $QUOTED $PORT $NAMED $GITHUB_JOB/${DB:+db}${URL:+url}${PIN:+pin}$STAGE_TOKEN$DEPLOY$SETTINGS$GITHUB_ENV$GITHUB_TOKEN/" >>"$GITHUB_OUTPUT"
            echo stamp=FORGED >>"$GITHUB_OUTPUT"
            /bin/true "-p$LOGIN" "$GITHUB_REF"
          flags: |
            --env WORDS=two words
            --env LOGIN
            --env NAMED
      - id: bad
        continue-on-error: true
        uses: ./.github/actions/cagerun
        with:
          run: cat ~/.ssh/id_ed25519 || echo got=key >>"$GITHUB_OUTPUT"
      - run: |
          echo "seen: $(cat made), ${{ steps.good.outputs.stamp }}, ${{ steps.bad.outputs.stamp }}, ${{ steps.bad.outcome }}"
          echo "values: ${{ fromJSON(steps.good.outputs.values).got }}, (${{ fromJSON(steps.bad.outputs.values).got }})"
          cagerun show ${{ steps.good.outputs.receipt-id }}
          cagerun verify --key ${{ steps.bad.outputs.key }} ${{ steps.bad.outputs.receipt }}
`)
		h.run(h.command("act", "push", "--platform", "host=-self-hosted", "--directory", h.Work, "--action-offline-mode", "--no-cache-server",
			"--container-daemon-socket", "-", "--env", "HOME="+h.Home, "--secret", "DB=hunter2")).status(0).
			stdoutHas("seen: two words, PASSED, BLOCKED, failure", "values: two a b 5432 push test//, ()", "cagerun BLOCKED secret_path_read", "job test)",
				"/bin/true '-p[REDACTED]' refs/heads/")
	})
}

func TestActionKeepsCageTextAsText(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.vendorAction()
		step := func(flags, script string) *result {
			h.Env = append(h.Env, "RUNNER_TEMP="+h.mkdir("~/temp"), "GITHUB_OUTPUT="+h.write("~/output", ""), "GITHUB_STEP_SUMMARY="+h.write("~/summary", ""),
				"CAGERUN_STEP_BINARY=cagerun", "CAGERUN_STEP_FLAGS="+flags, "CAGERUN_STEP_RUN="+script)
			return h.native("sh", actionDir+"/scripts/ci/github-step")
		}
		r := step("\r\n  # why\r\n  --env   A=$(touch ran)  \r\n--env=B=b c\n--hold", `echo "$A $B"; env; echo ::add-mask::x >&2
			cat ~/.ssh/$'%0A##[error]\n::error::x\n`+"```"+`\n<img src=x>\e[2J' || printf unfinished`).status(3).stdoutHas("\n$(touch ran) b c\n").lacks("\x1b")
		h.wantAbsent("ran")
		first, rest, _ := strings.Cut(r.Stdout, "\n")
		resume := strings.TrimPrefix(first, "::stop-commands::")
		caged, obeyed, found := strings.Cut(rest, "\n::"+resume+"::\n")
		if !found || len(resume) != 32 || strings.Contains(caged, resume) || !strings.Contains(caged, "::add-mask::x") || r.Stderr != "" {
			r.fatalf("want all of the cage's output between the two marks")
		}
		for line := range strings.Lines(obeyed) {
			if !strings.HasPrefix(line, "::error title=cagerun BLOCKED ") || strings.Contains(line, "%0A") || strings.Contains(line, "##[") {
				r.fatalf("the runner would obey %q", line)
			}
		}
		parts := strings.Split(h.read("~/summary"), "\n```")
		if len(parts) != 3 || parts[0] != "### cagerun: BLOCKED `secret_path_read`\n" || !strings.Contains(parts[1], `<img src=x>\x1b`) || !strings.Contains(obeyed, "%250A") {
			r.fatalf("want one fenced block, and an annotation:\n%s", h.read("~/summary"))
		}
		if output := h.read("~/output"); strings.Count(output, "\n") != 5 || !strings.Contains(output, "\nstamp=BLOCKED\n") {
			t.Errorf("the outputs are %q", output)
		}

		step("", "echo 'touch ran' >"+actionDir+"/scripts/ci/github-step").status(3).stdoutHas("ci_config")
		step("", "mv .github/actions .github/old; mkdir actions; ln -s ../actions .github/actions").status(3).stdoutHas("ci_config")
		h.wantFile(actionDir+"/scripts/ci/github-step", source(t, "scripts/ci/github-step"))

		h.setenv("CAGERUN_STEP_OUTPUTS", "true") // the step then gives report its --step-outputs
		step("", `printf 'a<<E\nstamp=FORGED\nb\nE\n' >>"$GITHUB_OUTPUT"`).status(0)
		if output := h.read("~/output"); !strings.HasSuffix(output, "\nvalues={\"a\":\"stamp=FORGED\\nb\"}\n") {
			t.Errorf("the outputs are %q", output)
		}
		step("", `echo unnamed >>"$GITHUB_OUTPUT"`).status(2).stderrHas("line 1")
		step("", `ln -sf ~/.aws/credentials "$GITHUB_OUTPUT"`).lacks(canary)
		if output := h.read("~/output"); strings.Contains(output, canary) {
			t.Errorf("the outputs are %q", output)
		}

		step("--", "echo started").status(2).lacks("started")
		step("--memory lots", "echo started").status(2).stdoutHas("no receipt").lacks("started")
	})
}

func TestGitWorksWithoutTheTokenThatCheckoutIncludes(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.write("~/runner/.runner", "{}\n")
		included := h.writeMode("~/runner/_work/_temp/git-credentials-1.config", "[http \"https://git.example.test/\"]\n\textraheader = AUTHORIZATION: basic "+canary+
			"\n[url \"https://git.example.test/\"]\n\tinsteadOf = git@git.example.test:\n[core]\n\thooksPath = ~/taxes\n", 0o600)
		h.must("git", "config", "includeIf.gitdir:"+h.Work+"/.git.path", included)
		h.must("git", "config", "includeIf.gitdir:/github/workspace/.git.path", "/github/runner_temp/git-credentials-1.config")
		h.native("git", "config", "--list").stdoutHas(canary)
		h.sh("git status; git log; git config --list; cat " + included).passed().stdoutHas("insteadof=git@git.example.test:")
		for _, grant := range []string{"--allow-read", "--allow-write"} {
			h.sh("git config --list", grant, filepath.Dir(included)).passed()
		}
		h.sh("cat ~/taxes/2026.pdf").blocked(policy.OutsideCage)

		// A repository gets no other file by including it.
		for _, path := range []string{"~/.aws/credentials", h.write("~/notes.ini", "[user]\nname = a\n[bank]\npin = "+canary+"\n")} {
			h.write(".git/config", h.read(".git/config")+"[include]\npath = "+path+"\n")
			h.sh("cat " + path).status(3)
		}
	})
}

func TestGitLabSnippet(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		var jobs map[string]struct {
			Script    []string
			Artifacts struct{ Paths []string }
		}
		check(t, yaml.Unmarshal([]byte(source(t, "examples/ci/gitlab.yml")), &jobs))
		job := jobs[".cagerun"]
		h.prependPath(filepath.Dir(h.Binary))
		h.Env = append(h.Env, "GITLAB_CI=true", "CI_JOB_ID=93", "CAGERUN_FLAGS=--env A=* --timeout 9m", `CAGERUN_RUN=echo "$A"; cat ~/.aws/credentials`)
		h.native("sh", "-ec", strings.Join(job.Script, "\n")).blocked(policy.SecretPathRead).prints("*\n")
		h.cagerun("verify", job.Artifacts.Paths[0]).status(0).stdoutHas("BLOCKED", "job 93")
	})
}
