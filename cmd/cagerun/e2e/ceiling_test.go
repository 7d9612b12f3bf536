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
		h.sh("sleep 60").status(124).lacks("--timeout")
		h.sh("sleep 60", "--timeout", "600ms").status(124).stderrHas("allow with: --timeout 1s")
		s.call("/api/run", `{"command": "sleep 60"}`).is(200, `"time_limit"`, `"timeout_ns":1000000000`)
	})
}

func TestCeilingLowersASnippetsLimitsAndDoctorShowsIt(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		file := h.replaceEtc() + "/cagerun/ceiling.yaml"
		h.cagerun("doctor").status(0).stdoutHas("there is no " + policy.CeilingFile)
		h.write(file, "pids: 100\nmemory: 128m\nallow: []\n")
		h.cagerun("doctor").status(0).stdoutHas("bounds pids: 100; memory: 128m; allow: none")
		h.cagerun("vet", "--json", h.write("a.sh", "true")).status(0).stdoutHas(`"pids": 100`)

		h.write(file, "memroy: 1g\n")
		h.cagerun("doctor").status(125).stdoutHas("failed", "memroy")
		s := h.serve("--warm", "0")
		s.call("/api/run", `{"command": "true"}`).is(400, "memroy")
		h.write(file, "")
		s.call("/api/run", `{"command": "true"}`).is(200)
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
