package e2e

import (
	"os"
	"testing"

	"cagerun/policy"
)

func TestCeilingHoldsWhateverAsks(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		file := h.replaceEtc() + "/cagerun/ceiling.yaml"
		earlier := h.sh("true", "--memory", "1g").passed().receipt().ID
		h.write(file, "memory: 512m\nallow: [a.example.test]\nallow-read: ["+h.mkdir("~/sdk")+"]\n")
		h.write("~/.config/cagerun/config.yaml", "profiles:\n  big: {memory: 1g}\n")
		h.write("cagerun.yaml", "cmd: echo started\nmemory: 1g\n")
		h.setenv("TOKEN", "made-up-token")
		for setting, asks := range map[string][][]string{
			"--memory 1GiB": {{"--memory", "1g", "--", "echo", "started"}, {"--profile", "big", "--", "echo", "started"}, {"run", "--trust"}, {"replay", earlier}},
			"--allow ":      {{"--allow", "github", "--", "echo", "started"}, {"--secret", "TOKEN@b.example.test", "--", "echo", "started"}},
			"--allow-read ": {{"--allow-read", h.symlink(h.path("~/taxes"), "~/sdk/link"), "--", "echo", "started"}},
		} {
			for _, args := range asks {
				h.cagerun(args...).status(2).prints("").stderrHas(setting, "past this host's ceiling", policy.CeilingFile)
			}
		}
		if got := h.sh("true", "--allow", "a.example.test:443", "--allow-read", "~/sdk").passed().receipt().Policy.Settings; got.Memory != 512<<20 {
			t.Errorf("an unset limit became %d", got.Memory)
		}

		s := h.serve()
		h.write(file, "timeout: 1s\n")
		h.sh("sleep 60").status(124)
		s.call("/api/run", `{"command": "sleep 60"}`).is(200, `"time_limit"`, `"timeout_ns":1000000000`)
	})
}

func TestCeilingThatCannotBeReadStopsTheRun(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		file := h.replaceEtc() + "/cagerun/ceiling.yaml"
		stopped := func(why string) {
			h.cagerun("--", "echo", "started").status(2).prints("").stderrHas(policy.CeilingFile, why)
			check(t, os.Remove(file))
		}
		h.write(file, "memroy: 1g\n")
		stopped(`line 1: unknown key "memroy"`)
		check(t, os.WriteFile(file, nil, 0o600)) // root's
		stopped("permission denied")
		h.symlink("gone", file)
		stopped("no such file")
		h.cagerun("--", "echo", "started").status(0).prints("started\n")
	})
}
