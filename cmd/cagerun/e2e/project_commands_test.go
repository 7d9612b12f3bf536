package e2e

import (
	"testing"

	"cagerun/policy"
)

func TestACageCannotShedTheSettingsOfATrustedCommand(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		private := h.write("customers.csv", canary)
		h.mkdir("web")
		h.write("cagerun.yaml", "commands:\n  - match: cat\n    deny-read: [customers.csv]\n  - match: make\n    allow-read: [data]\n")
		h.cagerun("trust").status(0)
		h.cage("--", "cat", "README.md").passed().stderrHas("has settings")

		h.sh("touch web/cagerun.yaml").passed()
		h.Dir = h.path("web")
		h.cage("--", "cat", "../customers.csv").status(1).lacks(canary)

		h.sh("ln -s web ../data").passed()
		h.cage("--", "cat", private).status(2).stderrHas("reached through a link").lacks(canary)
		h.sh("rm ../data").passed()
		h.cage("--", "cat", "../README.md").passed()
	})
}

func TestACageCannotRemoveTheTrustedFileOfASubfolder(t *testing.T) {
	bothModes(t, oneUser, func(_ *testing.T, h *host, flags ...string) {
		const settings = "commands:\n  - match: cat\n    deny-read: [customers.csv]\n"
		for _, dir := range []string{"apps/web", "~/other/api", "untrusted", "gone"} {
			h.write(dir+"/enclv.yaml", settings)
			if dir != "untrusted" {
				h.cagerun("trust", h.path(dir)).status(0)
			}
		}
		h.must("rm", "gone/enclv.yaml")
		h.sh("rm -r untrusted; touch gone/cagerun.yaml apps/cagerun.yaml apps/web/page", flags...).passed()
		for _, script := range []string{
			"rm apps/web/enclv.yaml", "echo >>apps/web/enclv.yaml", "touch apps/web/cagerun.yaml", "rm -r apps; ln -s gone apps", "rm ~/other/api/enclv.yaml", "mv apps moved",
		} {
			h.sh(script, append(flags, "--allow-write", h.path("~/other"))...).blocked(policy.CageConfig)
			h.wantFile("apps/web/enclv.yaml", settings)
			h.wantFile("~/other/api/enclv.yaml", settings)
			h.wantAbsent("apps/web/cagerun.yaml")
		}
		h.cagerun("trust", "--revoke", "apps/web").status(0)
		h.sh("rm apps/web/enclv.yaml", flags...).passed()
	})
}

func TestLearnWritesThroughNoLink(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.sh("true", "--timeout", "1m").passed()
		h.symlink(".envrc", "cagerun.yaml")
		h.cagerun("learn", "--write", "last").status(2).stderrHas("is a link")
		h.wantAbsent(".envrc")
	})
}
