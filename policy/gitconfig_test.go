package policy

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
)

// What we accept, git must read the same way: else a command could hide in the difference.
func FuzzParseGitConfig(f *testing.F) {
	if _, err := exec.LookPath("git"); err != nil {
		f.Skip("needs git")
	}
	for _, text := range []string{
		"[core]\n\tBare = false ; c\n[Remote \"O\\\"x\"] url = \"a # b\" c\\\n d\\t\r\n",
		"\uFEFF[a.B]\nflag\n#\\\nk=\n[user]\nname = a\\\n[core]\nfsmonitor = x",
		"[a]k=v\n[b \"\"]\nk = \"\" x\n", "[a]\nk = a;\\\nj = b\n", "[a]\n\rk=v\rj=w\n", "[a \"b\nc\"]", "[a]\nk = \"", "[a]\nk=\\",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		settings, err := ParseGitConfig(data)
		if err != nil {
			return
		}
		cmd := exec.Command("git", "config", "--file", "-", "--list", "--null")
		cmd.Stdin, cmd.Dir = bytes.NewReader(data), "/"
		out, err := cmd.Output()
		if err != nil {
			return // git obeys none of it
		}
		listed := strings.Split(string(out), "\x00")
		if len(listed)-1 != len(settings) {
			t.Fatalf("git reads %q, we %q", listed, settings)
		}
		// Releases of git differ on which space they keep inside a value.
		plain := strings.NewReplacer("\t", " ", "\r", " ", "..", ".").Replace
		for i, s := range settings {
			name, value, ok := strings.Cut(listed[i], "\n")
			if !ok {
				value = "true"
			}
			trim := func(s string) string {
				return strings.Join(strings.FieldsFunc(s, func(r rune) bool { return r == '.' }), ".")
			}
			if trim(name) != trim(s.Section+"."+s.Subsection+"."+s.Key) || plain(value) != plain(s.Value) {
				t.Fatalf("git reads %q, we %q", listed[i], s)
			}
		}
	})
}

func TestHarmlessGitConfig(t *testing.T) {
	const base = "[core]\nbare = false\npager = less\n[remote \"origin\"]\nurl = https://git.test/a\n[branch \"main\"]\nremote = origin\n"
	judge := func(text string) bool {
		before, _ := ParseGitConfig([]byte(base))
		after, err := ParseGitConfig([]byte(text))
		return err == nil && HarmlessGitConfig(before, after, func(worktree string) bool { return worktree == "../../../sub" })
	}
	for want, additions := range map[bool][]string{
		true: {
			"", "[branch \"main\"]\nremote = .", "[user]\nname = Ada", "[branch \"x\"]\nremote = origin\nmerge = refs/heads/x", "[core]\nworktree = ../../../sub",
			"[remote \"fork\"]\nurl = git@git.test:b\nfetch = +refs/heads/*:refs/remotes/fork/*",
		},
		false: {
			"[core]\nfsmonitor = x", "[core]\nhooksPath = x", "[core]\npager = x", "[core]\nworktree = /", "[alias]\nst = !x", "[include]\npath = x",
			"[filter \"a\"]\nclean = x", "[url \"x\"]\ninsteadOf = https://", "[remote \"origin\"]\npushurl = x", "[remote \"origin\"]\nurl = x",
			"[remote.origin]\nurl = x", "[remote \"a\"]\nurl = ext::sh", "[remote \"a\"]\nuploadpack = x", "[branch \"main\"]\nremote = fork",
			"[branch \"x\"]\nremote = https://git.test/b", "[submodule \"a\"]\nupdate = !x", "[some]\nfuture = x", "[broken",
		},
	} {
		for _, addition := range additions {
			if judge(base+addition) != want {
				t.Errorf("%q: want harmless = %t", addition, want)
			}
		}
	}
	if judge(strings.Replace(base, "url = https://git.test/a\n", "", 1)) {
		t.Error("removing a remote's URL lets the next run set another")
	}
}
