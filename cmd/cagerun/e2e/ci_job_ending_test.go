package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const (
	onlyScript      = `"steps": [{"name": "script"}]`
	withAfterScript = `"steps": [{"name": "script"}, {"name": "after_script", "script": ["true"]}]`
)

// GitLab ignores the result of cleanup, so the last step that it counts must have the whole verdict.
func TestGitLabJobWithoutArtifactsFailsForWhatIsFoundAtItsEnd(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		begin := func(id int, members string, flags ...string) *gitlabJob {
			j := h.gitlabJobWith(members, id, 3, false, "AFTER_SCRIPT_IGNORE_ERRORS=false")
			j.stage(append([]string{"prepare"}, flags...)...).status(0)
			return j
		}
		begin(1, onlyScript).step("build_script", "true").status(0).stderrHas("PASSED")
		baseline := h.write(h.Base+"/baseline.json", h.must("cagerun", "show", "--json", "last"))
		begin(2, onlyScript, "--baseline", baseline).step("build_script", "true").status(0)
		j := begin(3, onlyScript, "--baseline", baseline)
		j.step("build_script", "uname; exit 1").status(41).stderrHas("new_behaviour")
		h.wantFile(j.dir+"/code", "125")

		// This waits for the end of the job.
		j = begin(4, withAfterScript)
		j.step("build_script", `(trap 'read -r <`+h.Home+`/.ssh/id_ed25519' TERM; : >ready; sleep 600) &>/dev/null & until [ -e ready ]; do sleep .01; done`).status(0)
		j.step("get_sources", "exit 7").status(41) // its code must not excuse the verdict
		j.env = append(j.env, "CUSTOM_ENV_CI_JOB_STATUS=success")
		j.step("after_script", "true").status(41).stderrHas("BLOCKED", "secret_path_read")
		h.wantFile(j.dir+"/code", "125")

		for i, lenient := range []string{"true", "", "maybe"} {
			h.gitlabJobWith(withAfterScript, 10+i, 3, false, "AFTER_SCRIPT_IGNORE_ERRORS="+lenient).stage("prepare").status(41).stderrHas("AFTER_SCRIPT_IGNORE_ERRORS")
		}
		h.gitlabJobWith(onlyScript, 20, 3, false, "AFTER_SCRIPT_IGNORE_ERRORS=true").stage("prepare").status(0)
	})
}

func TestGitLabReceiptHoldsNothingThatTheLogMasks(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		j := h.gitlabJobWith(onlyScript+`, "secrets": {"VAULTED": {"vault": {}}}, "dependencies": [{"token": "neighbourly"}],
			"variables": [{"key": "DB", "value": "horsebattery", "masked": true}, {"key": "STAGE", "value": "production", "public": true},
				{"key": "PW", "value": "hunter2"}, {"key": "FOLDER", "value": "/taxes/"}]`, 1, 3, false, "VAULTED=staplegun")
		j.stage("prepare").status(0)
		values := []string{"horsebattery", "staplegun", "neighbourly", "-phunter2", canary}
		j.step("get_sources", "/bin/true production "+strings.Join(values, " ")).status(0)
		j.step("build_script", "cat /srv/horsebattery "+h.Home+"/taxes/horsebattery 2>/dev/null").status(41).lacks(values...)
		h.cagerun("show", "--json", "last").stdoutHas("production", "taxes").lacks(values...)
	})
}

func TestGitLabJobThatIsCancelledOrCrashesLeavesNothing(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		caches := filepath.Join(h.Base, "caches")
		begin := func(id int, script string) (*gitlabJob, *process) {
			j := h.gitlabJobWith(withAfterScript, id, 3, false, "AFTER_SCRIPT_IGNORE_ERRORS=false")
			j.stage("prepare", "--cache", caches).status(0)
			p := j.begin("build_script", script)
			p.expect("began")
			return j, p
		}
		// A cancelled step may release what it holds, and after_script follows.
		j, p := begin(1, `trap 'echo released >lock; exit 0' TERM; echo began; while :; do sleep .05 || true; done`)
		p.signal(syscall.SIGTERM)
		p.wait().status(41)
		j.step("get_sources", "until [ -s lock ]; do sleep .01; done").status(0)
		// One that is over its own time limit does not fail the job.
		p = j.begin("after_script", "echo began; while :; do sleep .05; done")
		p.expect("began")
		p.signal(syscall.SIGTERM)
		p.wait().status(0).stderrHas("PASSED")

		j, p = begin(2, `trap '' TERM; echo $BASHPID >pid; echo began; sleep 600`)
		p.signal(syscall.SIGTERM)
		p.signal(syscall.SIGKILL)
		p.wait()
		j.step("get_sources", "while kill -0 $(cat pid); do sleep .01; done").status(0)
		j.stage("cleanup").status(0)

		// The runner's time limit: cleanup comes while the step runs.
		j, p = begin(3, `trap '' TERM; echo began; sleep 600`)
		j.stage("cleanup").status(0)
		p.wait().lacks("panic")

		j, p = begin(4, `echo half >~/cache/cache.zip; echo began; sleep 600`)
		check(t, syscall.Kill(h.supervisorIn(j.dir), syscall.SIGKILL))
		p.wait().status(41).stderrHas("incomplete")
		j.step("after_script", "echo went on").status(41).prints("")
		j.stage("cleanup").status(0)
		h.wantAbsent(caches + "/git.example.test-3-unprotected/cache.zip")

		for _, kind := range []string{"active", "cages"} {
			if left, _ := os.ReadDir(h.path("~/.local/state/cagerun/" + kind)); len(left) > 0 {
				t.Errorf("%s still has %v", kind, left)
			}
		}
	})
}

// supervisorIn finds the supervisor that was started in dir. It looks at every thread: under
// root, libcontainer takes one into the cage's mount namespace, and that may be the main one.
func (h *host) supervisorIn(dir string) int {
	links, _ := filepath.Glob("/proc/[0-9]*/task/*/cwd")
	for _, link := range links {
		pid, _ := strconv.Atoi(strings.Split(link, "/")[2])
		args, _ := os.ReadFile(filepath.Dir(link) + "/cmdline")
		if cwd, _ := os.Readlink(link); cwd == dir && strings.Contains(string(args), "child\x00lasting") {
			return pid
		}
	}
	h.t.Fatalf("no supervisor works in %s", dir)
	return 0
}
