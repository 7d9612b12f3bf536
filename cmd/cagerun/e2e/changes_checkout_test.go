package e2e

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"cagerun/policy"
)

// twoBranches leaves main checked out, and a side branch that adds, edits and removes protected files.
const twoBranches = `export GIT_COMMITTER_DATE=@$(($(date +%s) - 60)); mkdir .circleci; echo ci | tee .gitlab-ci.yml >.circleci/config.yml; git add .; git commit -qm ci
	git checkout -qb side; mkdir -p .github/workflows; echo side | tee .gitlab-ci.yml mise.toml .envrc >.github/workflows/a.yml
	git rm -qr .circleci; git add .; git commit -qm side; git checkout -q main; `

func TestCheckoutOfAnOldCommitIsNotTheCommandsChange(t *testing.T) {
	const diverge = "echo a >a; git add a; git commit -qm a; "
	inBothModes(t, oneUser, func(_ *testing.T, h *host, mode ...string) {
		for i, script := range []string{
			"git switch -q side", "git checkout -q --detach side", "git merge -q side", diverge + "git merge -q --no-edit side",
			diverge + "git rebase -q side", "git switch -q side; " + diverge, diverge + "git rebase -q main side", "git cherry-pick side",
			diverge + "git switch -q side; git rebase -q main", "git merge -q --squash side; git commit -qm squashed", "git switch -q side; git commit -q --amend -m again",
		} {
			h.Dir = h.mkdir(fmt.Sprint("~/src/checkout", i))
			h.prepare("cp -a " + h.Work + "/. .; " + twoBranches)
			h.sh(script, mode...).passed()
			h.native("sh", "-c", "git status -s; cat .github/workflows/a.yml mise.toml").prints("side\nside\n")
			h.wantAbsent(".circleci")
		}
		h.sh("git switch -q main", mode...).passed()
		h.wantAbsent(".github")
	})
}

func TestMergeOfAnOldCommitMayStopAtAConflict(t *testing.T) {
	inBothModes(t, oneUser, func(_ *testing.T, h *host, mode ...string) {
		h.prepare(twoBranches + "for b in side main; do git switch -q $b; echo $b >README.md; git commit -qam $b; done")
		for _, end := range []string{"git merge --abort", "git commit -qam merged"} {
			h.sh("! git merge side && sleep 1.1", mode...).passed() // git compares times in whole seconds
			h.wantFile(".gitlab-ci.yml", "side\n")
			h.sh(end, mode...).passed()
			h.native("git", "status", "-s").prints("")
		}
	})
}

func TestWorktreeOfAnotherBranchBringsItsProtectedFiles(t *testing.T) {
	inBothModes(t, oneUser, func(_ *testing.T, h *host, mode ...string) {
		h.prepare(twoBranches)
		h.sh("git worktree add -q trees/side side", mode...).passed()
		h.wantFile("trees/side/.envrc", "side\n")
		h.sh("git worktree add -q --detach trees/other side; echo evil >trees/other/.envrc", mode...).blocked(policy.ToolConfig)
	})
}

func TestGitLFSMayWriteItsOwnHooks(t *testing.T) {
	inBothModes(t, oneUser, func(_ *testing.T, h *host, mode ...string) {
		h.need("git-lfs")
		h.prepare("git lfs install --skip-repo")
		h.sh(`git lfs track '*.bin'; echo large >a.bin; git add .; git commit -qm large`, mode...).passed()
		h.native("git", "cat-file", "-p", "HEAD:a.bin").stdoutHas("oid sha256:")
		h.prepare("mv .git/hooks/pre-push stock")
		for _, edit := range []string{"s/This/$(id)/", "s/This/`id`/", `s/This/";id;"/`, "$a id", "s/lfs pre-push/lfs env/"} {
			h.sh("sed '"+edit+"' stock >.git/hooks/pre-push", mode...).blocked(policy.GitControl)
			h.wantAbsent(".git/hooks/pre-push")
		}
		h.sh("cat stock >.git/hooks/pre-push", mode...).passed()
	})
}

func TestLivePutsBackWhatNoCheckoutExplains(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.prepare(twoBranches)
		const lock, state = ": >.git/index.lock; ", "find . -name .git -prune -o -printf '%p %m\\n' -type f -exec cat {} \\; | sort"
		before := h.must("sh", "-c", state)
		for _, script := range []string{
			"git checkout -q side -- .gitlab-ci.yml .github", lock + "rm -r .circleci", lock + "rm .gitlab-ci.yml; echo evil >.gitlab-ci.yml; ! grep evil .gitlab-ci.yml",
			lock + "rm .gitlab-ci.yml; mkdir .gitlab-ci.yml", lock + "rm -r .circleci; echo x >.circleci",
			lock + "mkdir -p .github/workflows; echo evil >.github/workflows/a.yml; ! cat .github/workflows/a.yml",
		} {
			h.sh(script, "--live").blocked(policy.CIConfig).prints("")
			h.prepare("rm -f .git/index.lock; git reset -q; [ ! -d .github ] || rmdir .github")
			h.native("sh", "-c", state).prints(before)
		}

		h.write(".gitlab-ci.yml", "mine\n")
		h.sh("git checkout -qf side", "--live").blocked(policy.CIConfig)
		h.wantFile(".gitlab-ci.yml", "mine\n")

		h.prepare("git checkout -qf main; git clean -fdq")
		p := h.paused(lock+"rm -r .circleci; pause", "--live")
		p.signal(unix.SIGKILL)
		p.wait()
		h.sh("true").passed()
		h.wantFile(".circleci/config.yml", "ci\n")
	})
}

func TestCheckoutExcusesNothingElse(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.prepare(twoBranches)
		const others = "mise.toml .envrc .github .circleci .gitlab-ci.yml .git"
		h.withstand([]attack{
			{"", "git checkout -q side -- .gitlab-ci.yml", policy.CIConfig, ""},
			{"", "git switch -q side; echo evil >.github/workflows/a.yml", policy.CIConfig, `mise.toml .envrc .github" .circleci .gitlab-ci.yml .git" .git/`},
			{"git merge -q side", "git reset -q --hard HEAD~", policy.CIConfig, others},
			{"git merge -q side", "git checkout -q HEAD~ -- .gitlab-ci.yml; git commit -qm back", policy.CIConfig, others},
			{"", "git rev-parse side >.git/MERGE_HEAD; echo evil >.gitlab-ci.yml; git add .", policy.CIConfig, others},
			{"git switch -q side; echo 'mode: revert' >.cage.yaml; git add .; git commit -qm rules", "git switch -q main", policy.CageConfig, others},
		})

		// A run with network access may write a remote-tracking branch, and no later one may launder it.
		h.Dir = h.Work
		h.sh(`export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD
			git update-index --add --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.gitlab-ci.yml
			git update-ref refs/remotes/origin/made $(git commit-tree -p HEAD -m made $(git write-tree))`, "--allow", "git.example.test").passed()
		h.sh("git branch top $(git commit-tree -p origin/made -m top origin/made^{tree})").passed()
		for _, script := range []string{"git merge -q origin/made", "git switch -q top"} {
			h.sh(script).blocked(policy.CIConfig)
			h.wantFile(".gitlab-ci.yml", "ci\n")
		}
	})
}
