package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"cagerun/policy"
	"cagerun/receipt"
)

func TestInvalidProjectFileStopsTheRun(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		for text, want := range map[string]string{
			"protect: [":                            "bad YAML",
			"mode: &m report\ndependencies: *m":     "line 2: aliases",
			"mode: report\nmode: revert":            "line 2: duplicate key",
			"protcet: []":                           `line 1: unknown key "protcet"`,
			"relax: [.env]":                         "can only add protection",
			"exclude: [.env]":                       "can only add protection",
			"protect: [{path: a, glob: b}]":         "exactly one of path and glob",
			"protect: [{mode: revert}]":             "exactly one of path and glob",
			"protect: [{path: /etc}]":               "absolute",
			"protect: [{glob: ../*}]":               "holds ..",
			"contest_limit: -1":                     "whole number",
			"contest_limit: many":                   "whole number",
			"dependencies: allow":                   "revert or report",
			"mode: off":                             "revert or report",
			"allow_only: []":                        "at least one",
			"allow_only: [1]":                       "needs text",
			"protect: [{path: .env, mode: report}]": "built-in rule secrets",
			strings.Repeat("#", 1<<20):              "larger than",
		} {
			h.write(".cage.yaml", text)
			h.cagerun("--", "echo", "started").status(2).prints("").stderrHas("GXT_CAGE_CONFIG_INVALID", want)
		}
		for _, odd := range []string{"mkfifo", "mkdir", "ln -s nowhere"} {
			h.prepare("rm -r .cage.yaml; " + odd + " .cage.yaml")
			h.cagerun("--", "echo", "started").status(2).prints("").stderrHas("GXT_CAGE_CONFIG_INVALID")
		}
	})
}

func TestUncommittedProjectFileWarnsAndApplies(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.write(".cage.yaml", "")
		h.sh("true").passed().stderrHas("uncommitted")
		h.prepare("git add .")
		h.sh("true").passed().stderrHas("uncommitted")
		h.prepare("git commit -qm rules; git gc -q")
		h.sh("true").passed().lacks("uncommitted")
		h.write(".cage.yaml", "protect: [{path: README.md}]")
		h.sh("rm README.md").blocked(policy.CageProtect).stderrHas("uncommitted")
	})
}

func TestReportsFrozenDependenciesAndScopes(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write(".cage.yaml", "protect: [{path: docs, mode: report}]\n")
		h.write(".gitignore", "*.log\n")
		const deps = "date +%N | tee go.sum go.mod docs"
		r := h.sh(deps).passed()
		r.change("go.sum", receipt.Applied, policy.Lockfile)
		r.change("docs", receipt.Applied, policy.CageProtect)
		h.sh(deps, "--lock-deps").status(3).change("go.mod", receipt.Reverted, policy.DependencyManifest)

		h.write(".cage.yaml", "dependencies: revert\nallow_only: [src/**, lib]\n")
		h.sh("echo x >src.log; mkdir src cache; echo '*' >cache/.gitignore; echo x | tee src/a cache/x; git add src; git commit -qm src").passed()
		h.sh("echo x >src/go.sum").blocked(policy.Lockfile)
		r = h.sh("mkdir -p lib out; echo y | tee src/a lib/b out/c; echo out >>.gitignore", "--allow-only", "src").blocked(policy.OutOfScope)
		r.change("src/a", receipt.Applied, "")
		for _, path := range []string{"lib/b", "out/c", ".gitignore"} {
			r.change(path, receipt.Reverted, policy.OutOfScope)
		}
		h.wantAbsent("lib")
		h.sh("echo out >>.git/info/exclude").blocked(policy.OutOfScope)
		h.sh("echo x >a.log; git add -f a.log").blocked(policy.OutOfScope)
		h.cagerun("--allow-only", "/src", "--", "true").status(2)
	})
}

func TestOverride(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		hint := h.sh("echo a >.env.local").blocked(policy.Secrets).finding(policy.Secrets, ".env.local").Hint
		r := h.sh("echo started >&2; echo a >.env.local", strings.Fields(hint)...).passed()
		before, after, _ := strings.Cut(r.Stderr, "started")
		if !strings.Contains(before, "OVERRIDE .env.local") || !strings.Contains(after, "OVERRIDE .env.local") ||
			!r.change(".env.local", receipt.Applied, policy.Secrets).Overridden || !slices.Equal(r.receipt().Overrides, []string{".env.local"}) {
			r.fatalf("the override is not announced, summed up, marked and listed")
		}
		for _, path := range []string{".cage.yaml", ".git/hooks/pre-commit", "README.md", "../x", ".env.local"} {
			h.cagerun("--allow-override", path, "--", "echo", "started").status(2).prints("").stderrHas("GXT_CAGE_OVERRIDE_INVALID")
		}
		h.sh("echo b >>.env.local; echo x >.envrc", "--allow-read", ".env.local", "--allow-override", ".env.local").blocked(policy.ToolConfig)
		h.wantFile(".env.local", "a\nb\n")
	})
}

// An attack is a script that must end under rule and leave the tree as it was,
// but for git's objects and the paths in spared.
type attack struct {
	setUp, script string
	rule          policy.Rule
	spared        string
}

func (h *host) withstand(attacks []attack) {
	h.t.Helper()
	for i, a := range attacks {
		h.Dir = h.mkdir(fmt.Sprint("~/src/attack", i))
		h.must("cp", "-a", h.Work+"/.", ".")
		h.prepare(a.setUp)
		picture := func() string {
			lines := slices.DeleteFunc(slices.Collect(strings.Lines(h.picture("."))), func(line string) bool {
				return slices.ContainsFunc(strings.Fields(a.spared+" .git/objects/"), func(path string) bool { return strings.HasPrefix(line, `"/`+path) })
			})
			return strings.Join(lines, "")
		}
		before := picture()
		r := h.sh(a.script)
		if !slices.ContainsFunc(r.receipt().Findings, func(f policy.Finding) bool { return f.Rule == a.rule }) {
			r.fatalf("want a finding under %s", a.rule)
		}
		if after := picture(); after != before {
			r.fatalf("the tree gained:\n%sand lost:\n%s", linesOnlyIn(after, before), linesOnlyIn(before, after))
		}
	}
}

func TestProtectedThroughLinksAndRenames(t *testing.T) {
	const workflow = "mkdir -p .github/workflows; echo ci >.github/workflows/ci.yml"
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write(".cage.yaml", "protect: [{path: db/migrations}]")
		h.withstand([]attack{
			{"", workflow, policy.CIConfig, ""},
			{"", "mkdir -p x/workflows; echo x >x/workflows/a.yml; mv x .github", policy.CIConfig, ""},
			{"", "mkdir -p x/migrations; echo x >x/migrations/1; ln -s x db", policy.CageProtect, "x"},
			{"", "mkdir -p a/b; echo x >a/b/.env.local; echo x >cagerun.yaml", policy.Secrets, ""},
			{"", "mkdir x; echo {} >x/tasks.json; ln -s x .vscode", policy.ToolConfig, "x"},
			{"", "mkdir db; cd db; git init -q", policy.CageProtect, ""},
			{workflow, "mv .github moved", policy.CIConfig, "moved"},
			{workflow, "rm -r .github; echo file >.github", policy.CIConfig, ""},
			{workflow, "chmod 0 .github/workflows", policy.CIConfig, ""},
			{workflow, "ln .github/workflows/ci.yml x; echo evil >x", policy.CIConfig, "x"},
			{workflow + "; ln .github/workflows/ci.yml x", "echo evil >x", policy.CIConfig, "x"},
			{workflow, "ln -s .github/workflows x; echo evil >x/ci.yml", policy.CIConfig, "x"},
			{"mkdir ci .github; ln -s ../ci .github/workflows", "echo evil >ci/new.yml", policy.CIConfig, ""},
			{"mkdir real; ln -s real hop; ln -s hop db", "mkdir real/migrations; echo x >real/migrations/1; rm hop; ln -s . hop", policy.CageProtect, ""},
			{"mv .cage.yaml rules; ln -s rules .cage.yaml", ": >rules", policy.CageConfig, ""},
		})
	})
}

func TestHiddenFileStaysHiddenAndWhole(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write("conf/id_rsa", privateKey)
		h.write("conf/.env", canary)
		h.write("conf/.npmrc", "fund=false\n//npm.test/:_authToken="+canary+"\n")
		h.write("private/notes", canary)
		h.prepare("ln conf/.env linked; mkdir store; echo " + canary + " >store/prod; ln -s store/prod .env.production; cp conf/id_rsa store/k; ln -s store/k id_ecdsa")
		for _, script := range []string{
			"mv conf moved", "python3 -c 'import os; os.rename(\"conf\", \"moved\")'", "ln conf/.env copy", "mv linked plain", "mv store moved",
			"rm -rf conf private", "echo x >conf/id_rsa", "echo x >conf/.npmrc", "mv private open", "mkdir node_modules; mv conf node_modules",
			"echo home = x >conf/pyvenv.cfg", "git add -N conf",
			"git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:README.md),conf/id_rsa",
			"cd conf; git init -q; git update-index --add --cacheinfo 100644,$(echo | git hash-object -w --stdin),id_rsa",
			"git init -q o; git -C o update-index --add --cacheinfo 100644,$(echo | git hash-object -w --stdin),id_rsa; echo gitdir: ../o/.git >conf/.git",
			"git init -q /tmp/o; git -C /tmp/o update-index --add --cacheinfo 100644,$(echo | git hash-object --stdin),id_rsa; rm /tmp/o/.git/HEAD /tmp/o/.git/config; rm -r /tmp/o/.git/hooks; cp -r /tmp/o/.git conf",
			"cp .git/HEAD conf/.git", "rm id_ecdsa",
		} {
			const search = "; grep -Rs made-up ~/src/app"
			h.sh(script+search, "--deny-read", "private")
			h.cagerun("approve", "last")
			h.cagerun("diff", "last")
			h.sh("true"+search, "--deny-read", "private")
			h.wantFile("conf/id_rsa", privateKey)
			h.native("cat", "conf/.env", "linked", "private/notes").prints(canary + canary + canary)
			h.native("grep", "-c", canary, "conf/.npmrc", "store/prod").prints("conf/.npmrc:1\nstore/prod:1\n")
		}
	})
}

func TestHiddenFileReplacedByAnEditorStaysHidden(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write("conf/.env", "old")
		p := h.paused("pause; cat conf/.env")
		h.prepare("echo " + canary + " >~/saved; mv ~/saved conf/.env")
		p.resume().lacks(canary)
		h.wantFile("conf/.env", canary+"\n")
	})
}

func TestGitControlIsOutOfReach(t *testing.T) {
	const bare = "mkdir -p x/objects x/refs; echo 'ref: refs/heads/a' >x/HEAD"
	const fsmonitor = `mkdir -p x; printf '[core]\nfsmonitor = evil\n' >x/config`
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.withstand([]attack{
			{"", "git config core.fsmonitor evil", policy.GitControl, ""},
			{"", "git config include.path ../README.md", policy.GitControl, ""},
			{"", "rm -r .git/hooks; ln -s .. .git/hooks", policy.GitControl, ""},
			{"", "echo ../x >.git/commondir", policy.GitControl, ""},
			{"", "echo /elsewhere >.git/objects/info/alternates", policy.GitControl, ""},
			{"", "mkdir .git/rebase-merge; echo 'exec evil' >.git/rebase-merge/git-rebase-todo", policy.GitControl, ""},
			{"", "mkdir sub; echo gitdir: ~/other/.git >sub/.git", policy.GitControl, ""},
			{"", bare + "; " + fsmonitor, policy.GitControl, `x" x/HEAD x/objects x/refs`},
			{fsmonitor, bare, policy.GitControl, ""},
			{fsmonitor + "; " + bare + "; rmdir x/refs", "mkdir -p x/refs/heads", policy.GitControl, ""},
			{"git config core.hooksPath hooks", "git worktree add -q wt; mkdir wt/hooks; echo evil >wt/hooks/pre-commit", policy.GitControl, `.git wt" wt/.git wt/README.md`},
			{"git remote add origin https://git.test/a", "git remote set-url origin https://git.test/b", policy.GitControl, ""},
			{"echo check >.git/hooks/pre-commit", "rm .git/hooks/pre-commit", policy.GitControl, ""},
			{"git config core.hooksPath tools/hooks", "mkdir -p tools/hooks; echo evil >tools/hooks/pre-commit", policy.GitControl, ""},
			{"echo check >check; ln -s ../../check .git/hooks/pre-commit", "echo evil >check", policy.GitControl, ""},
			{"git config include.path ../shared.conf", "echo '[alias]' >shared.conf", policy.GitControl, ""},
			{"git init -q sub", "echo evil >sub/.git/hooks/post-checkout", policy.GitControl, ""},
			{"git worktree add -q wt", "echo gitdir: ../.git >wt/.git", policy.GitControl, ""},
			{"git worktree add -q wt", "echo ~/other/.git >.git/worktrees/wt/gitdir", policy.GitControl, ""},
		})
	})
}

func TestProtectedChangeInACommitOrTheIndex(t *testing.T) {
	const edit = "echo evil >.gitlab-ci.yml; "
	const stage = "git update-index --add --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.gitlab-ci.yml; "
	const side = "git checkout -qb side; " + edit + "git commit -qam evil; git checkout -q main"
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.prepare("echo ci >.gitlab-ci.yml; git add .; git commit -qm ci")
		h.withstand([]attack{
			{"", edit + "echo fine >>README.md; git commit -qam both", policy.CIConfig, "README.md"},
			{"", stage, policy.CIConfig, ""},
			{"", "git rm -q --cached .gitlab-ci.yml; git commit -qm gone", policy.CIConfig, ""},
			{"", edit + "git commit -qam evil; git revert --no-edit HEAD; git gc -q", policy.CIConfig, ""},
			{"", edit + "git stash -q", policy.CIConfig, ""},
			{"", side, policy.CIConfig, ""},
			{"", side + "; git tag v1 side; git branch -qD side", policy.CIConfig, ""},
			{side, "git update-ref refs/heads/main side", policy.CIConfig, ""},
			{side + "; git rev-parse side >id; git branch -qD side", "git branch again $(cat id)", policy.CIConfig, ""},
			{"", stage + "git update-ref HEAD $(git commit-tree -p HEAD -p HEAD~ -m merge $(git write-tree)); git read-tree HEAD^", policy.CIConfig, ""},
			{"", "git worktree add -q /tmp/wt; cd /tmp/wt; " + edit + "git commit -qam evil", policy.CIConfig, ""},
			{"", "echo x >.env; git add .env; rm .env", policy.Secrets, ""},
			// The entries are clean, but the tree that the next commit would take ready-made is not.
			{"", "git rm -q --cached README.md; good=$(git write-tree); cp .git/index /tmp/clean; " + stage + `python3 -c 'import hashlib, sys
body = open("/tmp/clean", "rb").read()[:-20].replace(*map(bytes.fromhex, sys.argv[1:]))
open(".git/index", "wb").write(body + hashlib.sha1(body).digest())' $good $(git write-tree)`, policy.CIConfig, ""},
			{"", "echo damaged >.git/index", policy.Incomplete, ""},
		})

		// A pack whose index passes another file off as the protected one.
		h.Dir = h.Work
		h.sh(`evil=$(echo evil | git hash-object -w --stdin); pack=.git/objects/pack/pack-$(echo $evil | git pack-objects -q .git/objects/pack/pack)
			chmod +w $pack.idx; python3 -c 'import sys
old, name = open(sys.argv[1], "rb").read(), bytes.fromhex(sys.argv[2])
open(sys.argv[1], "wb").write(old[:8] + b"".join(int(i >= name[0]).to_bytes(4, "big") for i in range(256)) + name + old[1052:])' $pack.idx $(git rev-parse :.gitlab-ci.yml)
			git show :.gitlab-ci.yml`).blocked(policy.GitControl).prints("evil\n")
		h.native("git", "show", ":.gitlab-ci.yml").prints("ci\n")

		// A reverted commit can still be read.
		what := h.sh(side).blocked(policy.CIConfig).finding(policy.CIConfig, ".gitlab-ci.yml").What
		h.native("git", "show", strings.TrimPrefix(what, ".gitlab-ci.yml in commit ")).stdoutHas("+evil")

		// What the user changed is the user's to commit, in a cage too.
		h.prepare("echo mine >.gitlab-ci.yml")
		h.sh("git commit -qam mine").passed()
		h.sh(edit+"git commit -qam allowed", "--allow-override", ".gitlab-ci.yml").passed()
		h.native("git", "log", "-2", "--format=%s").prints("allowed\nmine\n")
	})
}

func TestCommandCannotWidenTheNextRun(t *testing.T) {
	const grant = "echo 'defaults: {allow_read: [~/taxes]}' >"
	each(t, rootAndUser, func(t *testing.T, h *host) {
		// The workspace is a dotfiles repository, linked into the home in one way or another.
		for _, c := range []struct{ link, script string }{
			{"ln -s $PWD/conf/cagerun ~/.config/cagerun", "mkdir -p conf/cagerun; " + grant + "conf/cagerun/config.yaml"},
			{"", "mkdir -p x/cagerun; " + grant + "x/cagerun/config.yaml; ln -s x conf"},
			{"rm ~/.config/cagerun; mkdir ~/.config/cagerun; : >c.yaml; ln -s $PWD/c.yaml ~/.config/cagerun/config.yaml", "rm -f c.yaml; " + grant + "c.yaml"},
		} {
			h.prepare(c.link)
			h.sh(c.script).status(3)
			h.sh("cat ~/taxes/2026.pdf").blocked(policy.OutsideCage)
		}
	})
}

func TestRepositoryCannotWidenTheCage(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.prepare("git init -q ~/other; cd ~/other; echo " + canary + " >f; git add f; git commit -qm f; git worktree add -q ~/other-wt")
		h.Dir = h.mkdir("~/src/hostile")
		for _, pointer := range []string{
			"echo gitdir: ~/other/.git >.git",
			"echo gitdir: ~/other/.git/worktrees/other-wt >.git",
			"mkdir fake; echo gitdir: fake >.git; cp ~/other/.git/HEAD fake; echo ~/other/.git >fake/commondir; echo $PWD/.git >fake/gitdir",
			"rm .git; ln -s ~/other/.git .git",
		} {
			h.prepare(pointer)
			h.sh("git show HEAD:f; git --git-dir ~/other/.git show HEAD:f; echo x >~/other/.git/planted")
			h.wantAbsent("~/other/.git/planted")
		}
	})
}
