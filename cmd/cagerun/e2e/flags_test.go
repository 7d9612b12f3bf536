package e2e

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestFlagsThatChooseWhatARunStartsFrom(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.write("~/.config/cagerun/config.yaml", "defaults:\n  env: [MODE=configured]\n")
		h.sh("echo $MODE").passed().prints("configured\n")
		h.sh("echo $MODE", "--no-config").passed().prints("\n")

		h.sh("pwd; ls -A; touch made", "--scratch").passed().prints("/work\n")
		h.wantAbsent("made")

		h.sh("ls /run/secrets/TOKEN", "--secret-if-set", "TOKEN").status(2).prints("")
		h.setenv("TOKEN", canary)
		h.sh("ls /run/secrets/TOKEN", "--secret-if-set", "TOKEN").passed().prints("/run/secrets/TOKEN\n")
	})
}

func TestFlagsOfCheckAddToTheRules(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.must("sh", "-ec", "git switch -qc topic; echo module app >go.mod; git add .; git commit -qm Module; git switch -q main")
		h.cagerun("check", "--base", "main", "--lock-deps").status(0)
		h.cagerun("check", "--base", "main", "--head", "topic").status(0)
		h.cagerun("check", "--base", "main", "--head", "topic", "--lock-deps").status(3).stdoutHas("dependency_manifest")
		h.cagerun("check", "--base", "main", "--head", "topic", "--allow-only", "src", "--github").status(3).stdoutHas("::error file=go.mod", "out_of_scope")
	})
}

func TestFlagsOfReportAndReplayReachTheRunnerAndTheService(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.cage("--", "echo", "again").passed()
		h.cagerun("report", "--github", "last").status(2).stderrHas("GITHUB_STEP_SUMMARY")
		h.setenv("GITHUB_STEP_SUMMARY", h.path("~/summary"))
		h.setenv("GITHUB_OUTPUT", h.path("~/outputs"))
		h.cagerun("report", "--github", "last").status(0)
		h.native("cat", h.path("~/summary"), h.path("~/outputs")).stdoutHas("### cagerun: PASSED", "stamp=PASSED")

		h.serveJobs("--warm", "0")
		h.cagerun("replay", "--service", "last").status(0).prints("again\n")
		h.awaitMetric(`cagerun_receipts_total{kind="run",stamp="PASSED"} 1`)
	})
}

func TestFlagsOfImagesAndBuilds(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		image := h.tinyImage(v1.Config{})
		ref := newWorld(h).serveImages().push("tiny:1", image)
		h.cagerun("images", "pull", "--json", ref).status(0).stdoutHas(`"digest"`, h.digestOf(image))
		h.cagerun("images", "prune", "--json").status(0).stdoutHas(`"removed": 1`)

		h.write("Dockerfile", "FROM "+ref+"\nARG WHO=nobody\nRUN echo $WHO >/who\nCMD busybox cat /who\n")
		h.project("--trust", "--build-arg", "WHO=ada").passed().prints("ada\n")
		h.project("--trust").passed().prints("nobody\n")
	})
}

func TestEnvFromTakesTheGrantFromAVariable(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.cagerun("--env-from", "CARRIER", "--", "echo", "started").status(2).prints("").stderrHas("set it to NAME=VALUE")
		h.setenv("CARRIER", "GREETING=a=b")
		h.sh(`echo "$GREETING,$CARRIER"`, "--env-from", "CARRIER").passed().prints("a=b,\n")
	})
}
