package e2e

import "testing"

const (
	halfOfARepository = "mkdir -p docs/objects docs/refs; touch docs/objects/a docs/refs/a; printf '[core]\\n\\tpager = id\\n' >docs/config"
	itsHead           = "mkdir -p docs; echo 'ref: refs/heads/main' >docs/HEAD"
)

func TestApprovalCompletesNoRepository(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		for _, c := range []struct{ waits, lands, kept string }{
			{halfOfARepository, itsHead, "docs/config"},
			{itsHead, halfOfARepository, "docs/HEAD"},
			{"mkdir -p docs/hooks; echo id >docs/hooks/update", "git init -q --bare docs", "docs/hooks/update"},
		} {
			held := h.sh(c.waits+"; echo x >>work", "--hold").passed().receipt().ID
			h.sh(c.lands).passed()
			h.cagerun("approve", "--overwrite", held).status(3).stderrHas(c.kept + " (git_control)")
			h.wantAbsent(c.kept)
			h.cagerun("approve", held, "work").status(0)
			h.prepare("rm -r docs work")
		}
		h.sh("git init -q --bare docs; git clone -q . clone; git worktree add -q tree; git config user.name Ada", "--hold").passed()
		for _, verb := range []string{"approve", "undo", "approve"} {
			h.cagerun(verb, "last").status(0)
		}
	})
}

func TestUndoCompletesNoRepository(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.sh(itsHead).passed()
		removal := h.sh("rm docs/HEAD").passed().receipt().ID
		h.sh(halfOfARepository).passed()
		h.cagerun("undo", removal).status(3).stderrHas("docs/HEAD (git_control)")
		h.wantAbsent("docs/HEAD")

		// The user's own comes back.
		h.prepare("git init -q --bare own; sleep 0.02")
		h.sh("rm own/HEAD")
		h.cagerun("approve", "last").status(0)
		h.cagerun("undo", "last").status(0)
	})
}

func TestApprovalObeysTodaysRules(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.write(".cage.yaml", "protect: [{path: schema}]\n")
		held := h.sh("mkdir db ci; echo x | tee db/a ci/pre-commit package.json schema work", "--hold", "--allow-override", "schema").passed().receipt().ID
		for rules, want := range map[string]string{
			"protect: [{path: db}]": "db/a (cage_protect)", "dependencies: revert": "package.json (dependency_manifest)", "allow_only: [db]": "work (out_of_scope)",
		} {
			h.write(".cage.yaml", rules+"\n")
			h.cagerun("approve", held).status(3).stderrHas(want)
		}
		h.write(".cage.yaml", "protcet: []\n")
		h.cagerun("approve", held).status(2).stderrHas("GXT_CAGE_CONFIG_INVALID")
		h.write(".cage.yaml", "protect: [{path: schema}, {path: db, mode: report}]\n")
		h.prepare("git config core.hooksPath ci")
		h.cagerun("approve", held).status(3).stderrHas("ci/pre-commit (git_control)")
		h.wantAbsent("work")
		h.prepare("git config --unset core.hooksPath")
		h.cagerun("approve", held).status(0)
		h.wantFile("schema", "x\n")
	})
}
