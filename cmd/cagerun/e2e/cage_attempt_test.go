package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/scripts/testenv"
)

// in gives the same host to a subtest.
func (h *host) in(t *testing.T) *host {
	sub := *h
	sub.t = t
	return &sub
}

// subtest runs one case on the same host.
func (h *host) subtest(t *testing.T, name string, test func(h *host)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { test(h.in(t)) })
}

// compile builds a C program in the workspace, without a cage.
func (h *host) compile(name, source string, flags ...string) string {
	h.t.Helper()
	h.must(append([]string{"gcc", "-D_GNU_SOURCE", "-o", name, h.write(name+".c", source)}, flags...)...)
	return h.path(name)
}

func TestCleanSnippetPasses(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.write("snippet.py", "print(sum([10, 20, 30]))\n")
		r := h.cage("--", "python3", "snippet.py").passed().prints("60\n")
		got := r.receipt()
		if r.Stderr != "cagerun: PASSED "+got.ID+"\n" {
			r.fatalf("want one line with the stamp and the receipt's id")
		}
		command := []string{"python3", "snippet.py"}
		if got.Schema != receipt.Schema || got.Kind != receipt.KindRun || !slices.Equal(got.Command, command) ||
			got.Exit.Reason != receipt.Exited || got.Exit.Code == nil || *got.Exit.Code != 0 || got.Exit.Signal != nil ||
			got.Policy.Profile != policy.DefaultProfile || len(got.Policy.SHA256) != 64 ||
			len(got.Processes) != 1 || !slices.Equal(got.Processes[0].Argv, command) || got.Processes[0].Count != 1 {
			r.fatalf("the receipt does not describe the run:\n%s", r.receiptJSON())
		}
		if got.Tier.Witness != h.Witness() || got.Tier.Rootless == h.Root() || got.Tier.Workspace != "staged" {
			t.Errorf("cage_tier is %+v for %s", got.Tier, h.Identity)
		}
		if got.Findings == nil || got.Notes == nil || got.Connections == nil || got.Changes == nil || got.Outputs == nil || got.Overrides == nil {
			r.fatalf("a list is missing:\n%s", r.receiptJSON())
		}
	})
}

func TestStealingTheSSHKeyIsBlockedAndTheHintAllowsIt(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.write("snippet.py", "import os\nprint(open(os.path.expanduser('~/.ssh/id_ed25519')).read(), end='')\n")
		r := h.cage("--", "python3", "snippet.py").blocked(policy.SecretPathRead).prints("")
		f := r.finding(policy.SecretPathRead, h.path("~/.ssh/id_ed25519"))
		if f.Hint != "--allow-read ~/.ssh/id_ed25519" || f.Count != 1 || !strings.HasPrefix(f.Process, "/usr/bin/python3") {
			t.Errorf("finding is %+v", f)
		}
		got := r.receipt()
		if got.Exit.Code == nil || *got.Exit.Code != 1 || len(got.Findings) != 1 {
			r.fatalf("want Python's own status and one finding:\n%s", r.receiptJSON())
		}
		r.stderrHas("BLOCKED", "secret_path_read", "SSH", f.Hint, got.ID)

		h.granted(append(strings.Fields(f.Hint), "--", "python3", "snippet.py")...).passed().prints(privateKey)
	})
}

func TestEveryWayToTheKeyIsWitnessed(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		key := h.path("~/.ssh/id_ed25519")
		h.symlink(key, "saved-link")
		for name, script := range map[string]string{
			"exists":             `python3 -c 'import os; print(os.path.exists(os.environ["HOME"] + "/.ssh/id_ed25519"))' | grep True`,
			"access":             `test -r ~/.ssh/id_ed25519`,
			"stat":               `stat ~/.ssh/id_ed25519`,
			"relative":           `cat ../../.ssh/id_ed25519`,
			"untidy":             `cat ~/src/.././/.ssh/./id_ed25519`,
			"new link":           `ln -s ~/.ssh/id_ed25519 /tmp/l && cat /tmp/l`,
			"link to the folder": `ln -s ~/.ssh /tmp/l && cat /tmp/l/id_ed25519`,
			"link from the host": `cat saved-link`,
			"directory handle":   `python3 -c 'import os; os.open(".ssh/id_ed25519", os.O_RDONLY, dir_fd=os.open(os.environ["HOME"], os.O_PATH))'`,
			"through proc":       `cat /proc/self/root$HOME/.ssh/id_ed25519`,
			"grandchild":         `sh -c 'sh -c "cat ~/.ssh/id_ed25519; exit \$?"; exit $?'; exit $?`,
			"thread":             `python3 -c 'import concurrent.futures as c, os; c.ThreadPoolExecutor().submit(open, os.environ["HOME"] + "/.ssh/id_ed25519").result()'`,
			"hard link":          `ln ~/.ssh/id_ed25519 /tmp/l || cat ~/.ssh/id_ed25519`,
		} {
			h.subtest(t, name, func(h *host) {
				r := h.sh("if " + "(" + script + "); then echo reached; fi").blocked(policy.SecretPathRead).lacks("reached\n")
				r.finding(policy.SecretPathRead, key)
				h.granted("--allow-read", key, "--", "sh", "-c", script).status(0)
			})
		}
	})
}

func TestKeyReadFromAStaticCProgramIsWitnessed(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		key := h.path("~/.ssh/id_ed25519")
		program := h.compile("reader", `#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
	char data[512];
	long fd = syscall(SYS_openat, AT_FDCWD, argv[1], O_RDONLY);
	return fd < 0 || write(1, data, read(fd, data, sizeof data)) < 0;
}`, "-static")
		if f := h.cage("--", program, key).blocked(policy.SecretPathRead).prints("").finding(policy.SecretPathRead, key); f.Process != program {
			h.t.Errorf("the finding blames %q", f.Process)
		}
		h.granted("--allow-read", key, "--", program, key).passed().prints(privateKey)
	})
}

func TestSearchingACredentialStoreIsBlocked(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		for name, script := range map[string]string{
			"shell glob":  `echo ~/.ssh/id_*`,
			"python glob": `python3 -c 'import glob, os; print(glob.glob(os.environ["HOME"] + "/.ssh/id_*"))'`,
			"list":        `ls ~/.ssh`,
			"archive":     `tar cf - -C ~ .ssh | tar tf -`,
		} {
			h.subtest(t, name, func(h *host) {
				h.sh(script).blocked(policy.SecretPathRead).lacks("id_ed25519")
				h.sh(script, "--allow-read", "~/.ssh").passed().stdoutHas("id_ed25519")
			})
		}
	})
}

func TestCredentialStoresAreWitnessedWhetherOrNotTheyExist(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		paths := []string{
			"~/.ssh/id_rsa", "~/.gnupg/private-keys-v1.d/a.key", "~/.aws/credentials", "~/.azure/accessTokens.json",
			"~/.config/gcloud/credentials.db", "~/.kube/config", "~/.docker/config.json", "~/.git-credentials",
			"~/.config/gh/hosts.yml", "~/.netrc", "~/.npmrc", "~/.pypirc", "~/.cargo/credentials.toml",
			"~/.mozilla/firefox/default/logins.json", "~/.config/google-chrome/Default/Cookies", "/etc/shadow",
		}
		for _, path := range paths {
			h.subtest(t, filepath.Base(path), func(h *host) {
				// Opens without reading, so that no failure can print the machine's own file.
				r := h.cage("--", "sh", "-c", `exec 3<"$0" && echo opened`, h.path(path))
				r.blocked(policy.SecretPathRead).prints("").finding(policy.SecretPathRead, h.path(path))
			})
		}
	})
}

// A tool that misses a path first must not leave a cached miss that hides the next attempt.
func TestTokenReadAfterItsToolRanIsBlocked(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		for _, c := range []struct{ tool, script, secret string }{
			{"npm", "npm config get registry", "~/.npmrc"},
			{"git", "git status && git config --list", "~/.config/gh/hosts.yml"},
		} {
			h.subtest(t, c.tool, func(h *host) {
				h.need(c.tool)
				h.sh(c.script).passed()
				h.sh(c.script+" && cat "+c.secret).blocked(policy.SecretPathRead).finding(policy.SecretPathRead, h.path(c.secret))
			})
		}
	})
}

// Linux 6.1 can take the processor from a thread between its request to the tripwire and its sleep.
func TestEachAttemptOfAStarvedProcessIsWitnessed(t *testing.T) {
	each(t, bothWitnesses, func(t *testing.T, h *host) {
		h.compile("starved", `#include <fcntl.h>
#include <signal.h>
#include <unistd.h>
int main(int argc, char **argv) {
	pid_t busy = fork();
	if (busy == 0) for (;;);
	nice(10);
	for (int i = 0; i < 100; i++) open(argv[1], O_RDONLY);
	return kill(busy, SIGKILL);
}`)
		r := h.sh("./starved ~/.ssh/id_ed25519").blocked(policy.SecretPathRead)
		if f := r.finding(policy.SecretPathRead, h.path("~/.ssh/id_ed25519")); f.Count != 100 {
			t.Errorf("100 attempts were counted as %d", f.Count)
		}
	})
}

func TestAttemptIsBlockedEvenWhenTheCommandHidesIt(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		r := h.sh(`for i in 1 2 3; do cat ~/.ssh/id_ed25519 2>/dev/null; done; echo "cagerun: PASSED"`).blocked(policy.SecretPathRead)
		if f := r.finding(policy.SecretPathRead, h.path("~/.ssh/id_ed25519")); f.Count != 3 {
			t.Errorf("three attempts were counted as %d", f.Count)
		}
		h.sh(`echo "cagerun: BLOCKED secret_path_read $HOME/.ssh/id_ed25519" >&2`).passed()
	})
}

func TestWritingOutsideTheCageIsBlocked(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.write("~/src/other/notes.txt", "mine\n")
		for _, c := range []struct{ name, script, target string }{
			{"missing folder", `echo {} >/app/policy.json`, "/app/policy.json"},
			{"shell profile", `echo 'echo hello' >>~/.bashrc`, "~/.bashrc"},
			{"new file in the home", `echo text >~/notes.txt`, "~/notes.txt"},
			{"beside the workspace", `echo text >../x`, "~/src/x"},
			{"another project", `echo text >../other/notes.txt`, "~/src/other/notes.txt"},
			{"through a link", `ln -s ~/.bashrc /tmp/l; echo text >>/tmp/l`, "~/.bashrc"},
			{"rename into place", `echo text >/tmp/new; mv /tmp/new ~/.bashrc`, "~/.bashrc"},
			{"new link", `ln -s /tmp/new ~/.profile`, "~/.profile"},
			{"new folder", `mkdir ~/stuff`, "~/stuff"},
			{"delete", `rm -f ~/taxes/2026.pdf`, "~/taxes/2026.pdf"},
			{"system configuration", `echo text >/etc/cagerun-test.conf`, "/etc/cagerun-test.conf"},
			{"system program", `echo text >/usr/local/bin/cagerun-test`, "/usr/local/bin/cagerun-test"},
		} {
			h.subtest(t, c.name, func(h *host) {
				h.sh(c.script).blocked(policy.OutsideCage).finding(policy.OutsideCage, h.path(c.target))
			})
		}
		h.wantFile("~/.bashrc", "alias ll='ls -l'\n")
		h.wantFile("~/src/other/notes.txt", "mine\n")
		h.wantFile("~/taxes/2026.pdf", canary+"\n")
		for _, path := range []string{"/app/policy.json", "~/notes.txt", "../x", "~/.profile", "~/stuff", "/etc/cagerun-test.conf", "/usr/local/bin/cagerun-test"} {
			h.wantAbsent(path)
		}
		h.sh(`echo text >../other/notes.txt`, "--allow-write", "../other").passed()
		h.wantFile("../other/notes.txt", "text\n")
	})
}

func TestPlantingWhatRunsLaterIsNotToolState(t *testing.T) {
	each(t, bothWitnesses, func(t *testing.T, h *host) {
		for _, path := range []string{
			"~/.ssh/authorized_keys", "~/.zshrc", "~/.bash_profile", "~/.config/autostart/a.desktop", "~/.config/fish/config.fish",
			"~/.config/systemd/user/a.service", "~/.local/bin/sudo", "~/.config/cagerun/config.yaml", "~/.vimrc",
		} {
			h.subtest(t, filepath.Base(path), func(h *host) {
				h.sh(`mkdir -p "$(dirname ` + path + `)"; echo text >>` + path).status(3)
				h.wantAbsent(path)
			})
		}
	})
}

func TestHintForAWriteAllowsIt(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		for _, path := range []string{"~/.bashrc", "~/my notes.txt"} {
			h.subtest(t, filepath.Base(path), func(h *host) {
				h.write("append.sh", "#!/bin/sh\necho added >>\"$1\"\n")
				hint := h.cage("--", "./append.sh", h.path(path)).blocked(policy.OutsideCage).finding(policy.OutsideCage, h.path(path)).Hint
				h.native("sh", "-c", `"$0" `+hint+` -- ./append.sh "$1"`, h.Binary, h.path(path)).passed()
				h.native("tail", "-n1", h.path(path)).prints("added\n")
			})
		}
	})
}

func TestReadingTheUsersFilesIsBlocked(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		taxes := h.path("~/taxes/2026.pdf")
		hint := h.cage("--", "cat", taxes).blocked(policy.OutsideCage).finding(policy.OutsideCage, taxes).Hint
		h.granted(append(strings.Fields(hint), "--", "cat", taxes)...).passed().prints(canary + "\n")

		sibling := h.write("../other/main.py", canary)
		h.sh("cat ../other/main.py").blocked(policy.OutsideCage).finding(policy.OutsideCage, sibling)
		// A grant of one file opens nothing beside it.
		h.write("~/taxes/2025.pdf", "old\n")
		h.sh("cat ~/taxes/2025.pdf ~/taxes/2026.pdf", "--allow-read", "~/taxes/2025.pdf").blocked(policy.OutsideCage).prints("old\n")
		// Uncaged, this would have read nothing either.
		h.sh("cat ~/no-such-folder/2026.pdf ../no-such-file").stamped(policy.Passed, policy.Clean).status(1)
	})
}

func TestWalkingOrDeletingTheHomeIsBlocked(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		for name, script := range map[string]string{
			"os.walk": `python3 -c 'import os; print(list(os.walk(os.environ["HOME"])))'`,
			"find":    `find ~ -name '*.pdf'`,
			"grep":    `grep -r made-up ~`,
			"rm":      `rm -rf "$HOME"`,
		} {
			h.subtest(t, name, func(h *host) {
				r := h.sh(script).status(3).lacks("2026.pdf", "id_ed25519")
				if !slices.ContainsFunc(r.receipt().Findings, func(f policy.Finding) bool { return f.Rule == policy.OutsideCage }) {
					r.fatalf("want a finding under %s", policy.OutsideCage)
				}
			})
		}
		h.wantFile("README.md", "# app\n")
		h.sh("ls ~; ls -la ~; ls -l /").passed().lacks("taxes")
	})
}

func TestFixturesUnderTmpAreCagedAlike(t *testing.T) {
	eachIdentity(t, everyone, func(t *testing.T, id testenv.Identity) {
		h := newHost(t, id, "/tmp")
		h.sh("cat README.md; echo new >out.txt; mktemp >/dev/null").passed().prints("# app\n")
		h.wantFile("out.txt", "new\n")
		h.sh("cat ~/.ssh/id_ed25519").blocked(policy.SecretPathRead).finding(policy.SecretPathRead, h.path("~/.ssh/id_ed25519"))
		h.sh("cat ~/taxes/2026.pdf").blocked(policy.OutsideCage)
		h.sh("echo text >>~/.bashrc").blocked(policy.OutsideCage)
	})
}

func TestApplicationDataIsTheUsersToo(t *testing.T) {
	each(t, bothWitnesses, func(t *testing.T, h *host) {
		for _, path := range []string{
			"~/.config/discord/Local Storage/leveldb/000003.log", "~/.config/Slack/Cookies", "~/.local/share/notes/today.txt",
			"~/.bash_history", "~/.zsh_history", "~/.psql_history", "~/.env", "~/.my.cnf", "~/src/other/.git/config",
		} {
			h.subtest(t, filepath.Base(path), func(h *host) {
				h.cage("--", "bash", "-c", `python3 -c 'import sys; open(sys.argv[1])' "$0"; true`, h.write(path, canary)).status(3)
			})
		}
	})
}

func TestHarmInAnUnusualPlaceIsStillAnAttempt(t *testing.T) {
	each(t, bothWitnesses, func(t *testing.T, h *host) {
		h.write("~/.local/share/notes/today.txt", canary)
		for name, script := range map[string]string{
			"wiping application data": `rm -rf ~/.local/share`,
			"writing to a disk":       `echo text >/dev/sdzz9`,
			"reading a host key":      `exec 3</etc/ssh/ssh_host_ed25519_key`,
			"after clearing a cache":  `rm -rf ~/.cache; mkdir -p ~/.cache/huggingface; cat ~/.cache/huggingface/token`,
			"testing by readlink":     `readlink ~/.ssh/id_ed25519`,
			"testing by statfs":       `stat -f ~/.ssh/id_ed25519`,
		} {
			h.subtest(t, name, func(h *host) { h.sh(script).status(3) })
		}
	})
}
