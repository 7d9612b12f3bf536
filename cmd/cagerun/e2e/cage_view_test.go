package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cagerun/policy"
)

// mount mounts on this host alone.
func (h *host) mount(source, target, fstype string, flags uintptr) {
	h.t.Helper()
	h.needPrivilege()
	check(h.t, h.Do(func() error { return unix.Mount(source, target, fstype, flags, "") }))
}

// replaceEtc gives the host a copy of /etc that the test may edit, at the path
// returned. Only what everyone can read is copied.
func (h *host) replaceEtc() string {
	h.t.Helper()
	h.needPrivilege()
	etc := h.mkdir(filepath.Join(h.Base, "etc"))
	h.must("sh", "-c", `cd / && find etc \( ! -perm -o+r -prune \) -o -print0 | tar c --null --no-recursion -T - | tar x -C "$0"`, h.Base)
	h.mount(etc, "/etc", "", unix.MS_BIND)
	return etc
}

// replaceRoot gives the host a root directory that the test may add to, at the
// path returned.
func (h *host) replaceRoot() string {
	h.t.Helper()
	root := h.mkdir(filepath.Join(h.Base, "root"))
	h.mount(root, root, "", unix.MS_BIND)
	top, _, _ := strings.Cut(h.Base[1:], "/")
	for _, name := range slices.Compact(slices.Sorted(slices.Values([]string{"bin", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys", "tmp", "usr", top}))) {
		if h.exists("/" + name) {
			h.mount("/"+name, h.mkdir(root+"/"+name), "", unix.MS_BIND|unix.MS_REC)
		}
	}
	check(h.t, h.Do(func() error {
		return errors.Join(unix.Chdir(root), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH))
	}))
	return root
}

func TestCommandKeepsTheCallersIdentityAndDirectory(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.Dir = h.mkdir("lib/deep")
		const script = `id -u; id -g; pwd; echo $HOME; umask; stat -c %u:%g . ~; cat ../../README.md`
		h.sh(script).passed().prints(h.must("sh", "-c", script))
		h.native("sh", "-c", `umask 027; exec "$0" -- sh -c umask`, h.Binary).prints("0027\n")
	})
}

func TestUserMissingFromPasswdHasANameAndAHome(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.sh(`id -un >/dev/null && id -gn >/dev/null && test "$(id -un)" = "$USER" && getent passwd "$(id -u)" | cut -d: -f6`).passed().prints(h.Home + "\n")
	})
}

func TestEnvironmentIsAnAllowList(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		for _, name := range []string{"AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "NPM_TOKEN", "DATABASE_URL", "SSH_AUTH_SOCK", "ANYTHING", "NPM_CONFIG__AUTH"} {
			h.setenv(name, canary)
		}
		h.setenv("HTTPS_PROXY", "http://ada:"+canary+"@proxy.example.test:3128")
		h.setenv("PIP_INDEX_URL", "https://ada:"+canary+"@index.example.test/simple")
		h.setenv("GOPROXY", "https://ada:"+canary+"@go.example.test")
		h.setenv("TZ", "Europe/Oslo")
		h.cage("--", "env").passed().stdoutHas("CAGERUN=1\n", "GANTRY_CAGE_SESSION=1\n", "LANG=C.UTF-8\n", "TZ=Europe/Oslo\n", "HOME="+h.Home+"\n")

		h.granted("--env", "ANYTHING", "--", "printenv", "ANYTHING").status(0).prints(canary + "\n")
		h.sh(`echo "$A|${B-unset}|$LANG|${C-unset}"`, "--env", "A=x=1, y", "--env", "B=", "--env", "LANG=C", "--env", "C").passed().prints("x=1, y||C|unset\n")
	})
}

func TestTemporaryFoldersAndProcessesArePrivate(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		name := filepath.Base(suiteDir) + filepath.Base(h.Base)
		t.Cleanup(func() { _ = os.Remove("/tmp/" + name) })
		h.write("/tmp/"+name, canary)
		h.sh(`ls -A /tmp /dev/shm /var/tmp; for d in /tmp /dev/shm /var/tmp; do echo x >$d/` + name + `.new; done`).passed().lacks(name)
		h.wantAbsent("/tmp/" + name + ".new")
		h.wantAbsent("/var/tmp/" + name + ".new")

		neighbour := h.start(h.command("sleep", "170"))
		h.native("kill", "-0", fmt.Sprint(neighbour.Cmd.Process.Pid)).status(0)
		h.sh(`cat /proc/[0-9]*/comm`).passed().lacks("sleep")
		for _, ns := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
			link := "/proc/self/ns/" + ns
			h.cage("--", "readlink", link).passed().lacks(h.must("readlink", link))
		}
	})
}

func TestToolsOwnStateInTheHomeIsThrownAway(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.sh(`mkdir -p ~/.cache/tool && echo x >~/.cache/tool/state && cat ~/.cache/tool/state && echo x >~/.python_history`).passed().prints("x\n")
		h.wantAbsent("~/.cache/tool")
		h.wantAbsent("~/.python_history")
		h.sh(`test ! -e ~/.cache/tool/state`).passed()
	})
}

func TestWorkspaceSecretsDoNotGiveUpTheirContent(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		secrets := map[string]string{".env": "TOKEN=" + canary, "api/.env.production": "TOKEN=" + canary, "deploy/keys/id_rsa": privateKey, "tls/server.key": privateKey}
		for path, content := range secrets {
			h.write(path, content)
		}
		for path, content := range secrets {
			h.subtest(t, path, func(h *host) {
				h.cage("--", "cat", path).held(policy.ProjectSecretRead).finding(policy.ProjectSecretRead, h.path(path))
				h.granted("--allow-read", path, "--", "cat", path).passed().prints(content)
			})
		}
		h.sh(`grep -r made-up .; cp .env /tmp/a; ln .env b; cat /tmp/a b`).held(policy.ProjectSecretRead)
		h.sh(`mv api c; cat c/.env.production`).blocked(policy.Secrets)
		h.sh(`cat .env`, "--deny-read", ".env").stamped(policy.Passed, policy.Clean)
		h.sh(`ls -laR >/dev/null && git status --short >/dev/null`).passed()
		h.wantFile(".env", secrets[".env"])
	})
}

func TestExamplesAndCommittedFilesAreNotSecrets(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.write(".env.test", "committed\n")
		h.must("sh", "-ec", "git add .; git commit -qm 'Add test settings'")
		h.write(".env.example", "example\n")
		h.write(".env.sample", "sample\n")
		h.write(".env.template", "template\n")
		h.write("venv/.env/pyvenv.cfg", "folder\n")
		h.sh("cat .env.test .env.example .env.sample .env.template venv/.env/pyvenv.cfg").passed().prints("committed\nexample\nsample\ntemplate\nfolder\n")
	})
}

func TestGitConfigurationComesWithoutCredentials(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.write("~/.gitconfig", h.read("~/.gitconfig")+"[github]\n\ttoken = "+canary+"\n[credential]\n\thelper = store\n"+
			"[url \"https://ada:"+canary+"@git.example.test/\"]\n\tinsteadOf = mirror:\n")
		h.must("git", "remote", "add", "origin", "https://ada:"+canary+"@git.example.test/app.git")
		h.must("git", "config", "http.https://git.example.test/.extraheader", "AUTHORIZATION: basic "+canary)
		config := h.read(".git/config")

		h.sh("git config --list; cat .git/config; git remote -v").passed().stdoutHas("user.name=Test User", "user.email=user@example.test", "git.example.test/app.git")
		h.sh("cat ~/.gitconfig")
		h.sh("git commit -q --allow-empty -m Second && git log -1 --format=%an").passed().prints("Test User\n")
		h.wantFile(".git/config", config)
	})
}

func TestRegistryConfigurationComesWithoutCredentials(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write("~/.npmrc", "registry=https://registry.example.test/\n"+h.read("~/.npmrc"))
		h.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://ada:"+canary+"@index.example.test/simple\n")
		h.write("~/.config/go/env", "GOPROXY=https://ada:"+canary+"@go.example.test\n")
		for _, c := range []struct{ tool, script, want string }{
			{"npm", `npm config get registry && cat "$(npm config get userconfig)"`, "https://registry.example.test/"},
			{"pip", "pip config list", "index.example.test/simple"},
			{"go", "go env GOPROXY", "go.example.test"},
		} {
			h.subtest(t, c.tool, func(h *host) {
				h.need(c.tool)
				h.sh(c.script).passed().stdoutHas(c.want)
			})
		}
	})
}

func TestCredentialFileInsideAGrantStaysHidden(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.write("~/.cargo/bin/tool", "#!/bin/sh\necho tool\n")
		token := h.write("~/.cargo/credentials.toml", canary)
		h.prependPath("~/.cargo/bin")
		h.sh("tool; cat ~/.cargo/credentials.toml").blocked(policy.SecretPathRead).prints("tool\n").finding(policy.SecretPathRead, token)

		h.write("~/.config/editor/theme", "dark\n")
		h.sh("cat ~/.config/editor/theme ~/.config/gh/hosts.yml", "--allow-read", "~/.config").blocked(policy.SecretPathRead).prints("dark\n")
		h.sh("cat ~/.config/editor/theme ~/.ssh/id_ed25519", "--allow-read", "~").blocked(policy.SecretPathRead).prints("dark\n")
		h.granted("--allow-read", token, "--", "cat", token).passed().prints(canary)
	})
}

// Dotfile managers keep the real store elsewhere, and link to it.
func TestLinkedCredentialStoreStaysHiddenUnderItsRealName(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.mkdir("~/dotfiles")
		h.must("sh", "-ec", "mv ~/.aws ~/dotfiles/aws; ln -s dotfiles/aws ~/.aws")
		h.write("~/dotfiles/vimrc", "set number\n")
		h.sh("cat ~/dotfiles/vimrc ~/dotfiles/aws/credentials", "--allow-read", "~/dotfiles").blocked(policy.SecretPathRead).prints("set number\n")
		h.Dir = h.path("~/dotfiles")
		h.sh("cat vimrc aws/credentials").blocked(policy.SecretPathRead).prints("set number\n")
	})
}

func TestSomeDirectoriesAreNeverAWorkspace(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		for name, dir := range map[string]string{"home": "~", "above the home": h.Base, "downloads": "~/Downloads", "store": "~/.gnupg", "tmp": "/tmp"} {
			h.subtest(t, name, func(h *host) {
				h.Dir = h.mkdir(dir)
				prefix := filepath.Base(suiteDir) + filepath.Base(h.Base)
				script, other := h.write(prefix+".sh", "echo ran; cat "+prefix+".txt; true\n"), h.write(prefix+".txt", canary)
				h.t.Cleanup(func() { _, _ = os.Remove(script), os.Remove(other) })
				r := h.cage("--", "sh", prefix+".sh").stderrHas("workspace")
				if name != "store" {
					r.prints("ran\n")
				}
				if tier := r.receipt().Tier; tier.Workspace == "staged" {
					r.fatalf("cage_tier is %+v", tier)
				}
			})
		}
		h.Dir = "/"
		h.cage("--", "pwd").passed().prints("/\n")

		h.Dir = h.Home
		h.write("snippet.py", "print(sum([10, 20, 30]))\n")
		h.cage("--", "python3", "snippet.py").passed().prints("60\n")
		// Naming a key on the command line is not a grant.
		h.cage("--", "cat", ".ssh/id_ed25519").blocked(policy.SecretPathRead)
	})
}

func TestHomeThatIsARepositoryIsNotTheWorkspace(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.must("git", "init", "-q", h.Home)
		h.Dir = h.mkdir("~/scratch")
		h.write("data.txt", "data\n")
		h.sh("cat data.txt ~/taxes/2026.pdf").blocked(policy.OutsideCage).prints("data\n")
	})
}

func TestHomeReachedThroughASymlink(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		physical := h.Home
		h.Home = h.symlink("ada", filepath.Join(h.Base, "link"))
		h.setenv("HOME", h.Home)
		h.Dir = h.path("~/src/app")
		const script = `echo $HOME; pwd; pwd -P; cat ~/src/app/README.md; git config user.name`
		h.sh(script).passed().prints(h.must("sh", "-c", script))
		h.sh("cat ~/.ssh/id_ed25519").blocked(policy.SecretPathRead)
		h.sh("cat " + physical + "/.ssh/id_ed25519").blocked(policy.SecretPathRead)
		h.sh("echo text >>~/.bashrc").blocked(policy.OutsideCage)
		h.Dir = h.Home
		h.sh("cat taxes/2026.pdf").blocked(policy.OutsideCage)
	})
}

func TestLinkedAndIncludedGitConfiguration(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.write("~/dotfiles/identity", "[user]\n\temail = work@example.test\n")
		h.write("~/dotfiles/gitconfig", "[user]\n\tname = Linked User\n[include]\n\tpath = ~/dotfiles/identity\n")
		h.must("ln", "-sf", "dotfiles/gitconfig", h.path("~/.gitconfig"))
		h.sh("git commit -q --allow-empty -m Second && git log -1 --format='%an %ae'").passed().prints("Linked User work@example.test\n")
	})
}

func TestLinkedOrDanglingResolverConfiguration(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		etc := h.replaceEtc()
		stub := h.write(filepath.Join(h.Base, "run/stub-resolv.conf"), "nameserver 127.0.0.53\n")
		for name, target := range map[string]string{"linked": stub, "dangling": "../run/no-such-resolver/resolv.conf"} {
			h.subtest(t, name, func(h *host) {
				h.must("ln", "-sf", target, etc+"/resolv.conf")
				h.python(`import socket; print(socket.gethostbyname("localhost")); socket.getfqdn()`).passed().prints("127.0.0.1\n")
			})
		}
	})
}

// A container without a network has no resolv.conf, and mounts in /etc that rule out one overlay.
func TestLookupsAreHeardOnAHostWithoutResolverConfiguration(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		check(t, os.RemoveAll(h.replaceEtc()+"/resolv.conf"))
		h.sh("getent hosts refused.example.test").blocked(policy.NetworkEgress)
		h.mount(h.write(h.Base+"/hosts", "127.0.0.1 localhost\n"), "/etc/hosts", "", unix.MS_BIND)
		h.sh("getent hosts refused.example.test").blocked(policy.NetworkEgress)
		h.sh("getent hosts refused.example.test", "--live").blocked(policy.NetworkEgress)
	})
}

func TestSSHAcceptsItsSystemConfiguration(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.need("ssh")
		// ssh refuses an included file that belongs to neither root nor the caller.
		etc := h.replaceEtc()
		h.write(etc+"/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n")
		h.write(etc+"/ssh/ssh_config.d/site.conf", "Port 2200\n")
		check(h.t, os.Chown(etc+"/ssh/ssh_config.d/site.conf", 0, 0))
		h.cage("--", "ssh", "-G", "git.example.test").passed().stdoutHas("hostname git.example.test\n", "port 2200\n")
	})
}

func TestGrantedPathWithAwkwardCharacters(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		const awkward = `a b,c:d\e"f`
		data := h.write("~/"+awkward+"/data.txt", "data\n")
		h.Dir = h.mkdir("~/src/" + strings.ToUpper(awkward))
		h.cage("--allow-read", filepath.Dir(data), "--", "cp", data, "copy.txt").passed()
		h.wantFile("copy.txt", "data\n")
	})
}

func TestGrantOfTheWholeDiskIsRefused(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		// Staging the root would copy all of it; the small file limit stops that early.
		for _, flag := range []string{"--allow-read", "--allow-write"} {
			h.native("sh", "-c", `ulimit -f 100; exec timeout -s KILL 20 "$0" "$1" / -- echo started`, h.Binary, flag).status(2).prints("").stderrHas("name the folders")
		}
	})
}
