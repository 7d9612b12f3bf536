package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cagerun/policy"
)

const whichPython = "import sys; print(sys.executable, sys.prefix, sys.base_prefix, sum([10, 20, 30]))"

// installPython installs a copy of the system's interpreter at prefix.
func (h *host) installPython(prefix string) {
	h.t.Helper()
	h.must("sh", "-ec", `mkdir -p "$0/bin" "$0/lib"; cp -L /usr/bin/python3 "$0/bin/python3"; ln -s python3 "$0/bin/python"
ln -s "$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')" "$0/lib"`, h.path(prefix))
}

// borrow shows the host a read-only view of a directory that a tool of this machine names.
func (h *host) borrow(target, subdir string, ask ...string) {
	h.t.Helper()
	h.needPrivilege()
	out, err := exec.Command(ask[0], ask[1:]...).Output()
	if err != nil {
		h.t.Skipf("needs %s: %v", ask[0], err)
	}
	target = h.mkdir(target)
	h.mount(filepath.Join(strings.TrimSpace(string(out)), subdir), target, "", unix.MS_BIND)
	h.mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY)
}

// sameAsNative runs a command with and without a cage.
func (h *host) sameAsNative(argv ...string) *result {
	h.t.Helper()
	return h.cage(append([]string{"--"}, argv...)...).passed().prints(h.must(argv...))
}

func TestPyenvShimGivesTheSameInterpreter(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.borrow("~/pyenv-source", "libexec", "pyenv", "root")
		h.installPython("~/.pyenv/versions/3.1.0")
		h.installPython("~/.pyenv/versions/3.2.0")
		h.must("sh", "-ec", "cp -r ~/pyenv-source ~/.pyenv/libexec; ~/.pyenv/libexec/pyenv rehash; ~/.pyenv/libexec/pyenv global 3.1.0")
		h.prependPath("~/.pyenv/shims")
		h.sameAsNative("python", "-c", whichPython).stdoutHas("3.1.0", " 60\n")

		h.write("~/src/.python-version", "3.2.0\n")
		h.sameAsNative("python", "-c", whichPython).stdoutHas("3.2.0")
		h.setenv("PYENV_VERSION", "3.1.0")
		h.sameAsNative("python", "-c", whichPython).stdoutHas("3.1.0")

		h.sh("echo text >~/.pyenv/shims/python").blocked(policy.OutsideCage)
		h.native("python", "-c", whichPython).status(0)
	})
}

func TestVirtualEnvironmentWithItsBaseUnderTheHome(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.installPython("~/opt/python")
		for name, venv := range map[string]string{"in the workspace": ".venv", "in the home": "~/.virtualenvs/app"} {
			h.subtest(t, name, func(h *host) {
				venv := h.path(venv)
				h.must(h.path("~/opt/python/bin/python3"), "-m", "venv", "--without-pip", venv)
				h.sameAsNative(venv+"/bin/python", "-c", whichPython).stdoutHas(h.path("~/opt/python"))
				h.setenv("VIRTUAL_ENV", venv)
				h.prependPath(venv + "/bin")
				h.sameAsNative("sh", "-c", `python -c "$0"`, whichPython).stdoutHas(venv)
			})
		}
	})
}

func TestNvmGivesTheSameNode(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.need("node")
		prefix := h.mkdir("~/.nvm/versions/node/v1.0.0")
		h.write(prefix+"/lib/node_modules/tool/cli.js", "#!/usr/bin/env node\nconsole.log(process.execPath, __filename)\n")
		h.symlink("../lib/node_modules/tool/cli.js", prefix+"/bin/tool")
		h.must("sh", "-c", `cp "$(command -v node)" "$0/bin"`, prefix)
		h.prependPath(prefix + "/bin")
		h.sameAsNative("sh", "-c", "tool").stdoutHas(prefix + "/bin/node")
	})
}

func TestRustupGivesTheSameCompiler(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.borrow("~/.rustup", ".", "rustup", "show", "home")
		rustup, err := exec.LookPath("rustup")
		check(h.t, err)
		program, err := os.ReadFile(rustup)
		check(h.t, err)
		h.writeMode("~/.cargo/bin/rustup", string(program), 0o755)
		h.symlink("rustup", "~/.cargo/bin/cargo")
		h.symlink("rustup", "~/.cargo/bin/rustc")
		h.write("~/.cargo/credentials.toml", "[registry]\ntoken = \""+canary+"\"\n")
		h.write("~/.cargo/config.toml", "[build]\njobs = 2\n")
		h.prependPath("~/.cargo/bin")
		h.write("Cargo.toml", "[package]\nname = \"app\"\nversion = \"1.0.0\"\nedition = \"2021\"\n")
		h.write("src/main.rs", `fn main() { println!("60"); }`)
		h.sameAsNative("rustc", "--print", "sysroot").stdoutHas(h.path("~/.rustup"))
		h.cage("--", "cargo", "run", "--quiet").passed().prints("60\n")
	})
}

func TestProgramOnlyInANixStyleStore(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		store := h.replaceRoot() + "/nix/store"
		h.write(store+"/a1b2-greet-1.0/share/greeting", "hello\n")
		h.write(store+"/a1b2-greet-1.0/bin/greet", "#!/nix/store/c3d4-dash-0.5/bin/sh\ncat /nix/store/a1b2-greet-1.0/share/greeting\n")
		h.must("install", "-D", "/bin/sh", store+"/c3d4-dash-0.5/bin/sh")
		h.symlink("/nix/store/a1b2-greet-1.0/bin/greet", store+"/e5f6-profile/bin/greet")
		h.symlink("/nix/store/e5f6-profile", "~/.local/state/nix/profiles/profile")
		h.symlink(".local/state/nix/profiles/profile", "~/.nix-profile")
		h.prependPath("~/.nix-profile/bin")
		// The store exists only in the host's own mount namespace, so env does the search.
		h.sameAsNative("env", "greet").prints("hello\n")
	})
}

func TestPathEntryDoesNotOpenTheHome(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.write("~/bin/mine", "#!/bin/sh\necho mine\n")
		h.write("~/.local/bin/tool", "#!/bin/sh\necho tool\n")
		h.write("~/.local/share/diary/today.txt", canary)
		h.write("~/src/other/bin/other", "#!/bin/sh\necho other\n")
		h.write("~/src/other/.env", "TOKEN="+canary)
		for _, dir := range []string{"~", "~/bin", "~/.local/bin", "~/src/other/bin", "~/missing/bin"} {
			h.prependPath(dir)
		}
		h.sh("mine && tool && other").passed().prints("mine\ntool\nother\n")
		for _, path := range []string{"~/taxes/2026.pdf", "~/.local/share/diary/today.txt"} {
			h.sh("cat " + path).blocked(policy.OutsideCage)
		}
		h.sh("cat ~/src/other/.env").lacks("PASSED")
	})
}

func TestSecondGoBuildFindsAWarmCache(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.need("go")
		h.useEverydayDotfiles()
		h.write("go.mod", "module app\n\ngo 1.21\n")
		h.write("main.go", "package main\n\nfunc main() { println(60) }\n")
		h.sh("go build -v -o /tmp/app . 2>&1 && /tmp/app 2>&1").passed().stdoutHas("runtime\n", "60\n")
		h.sh("go build -v -o /tmp/app . 2>&1 && /tmp/app 2>&1").passed().prints("60\n")
		h.wantAbsent("~/.cache/go-build")
	})
}

func TestCacheAdditionsAreKeptOnlyWhenPassed(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		const list = "cd ~/.npm/_cacache && cat *"
		h.write("package.json", "{}\n")
		h.write("~/.npm/_cacache/a", "from the host\n")
		h.sh("cd ~/.npm/_cacache && cat a && echo changed >a && echo passed >b").passed().prints("from the host\n")
		h.sh("echo blocked >~/.npm/_cacache/c; cat ~/.ssh/id_ed25519").blocked(policy.SecretPathRead)
		h.write(".env", "TOKEN="+canary)
		h.sh("echo held >~/.npm/_cacache/d; cat .env").held(policy.ProjectSecretRead)
		h.sh(list).passed().prints("changed\npassed\n")
		h.native("sh", "-c", list).prints("from the host\n")

		h.Dir = h.mkdir("~/src/second")
		h.write("package.json", "{}\n")
		h.sh(list).passed().prints("from the host\n")
	})
}

func TestConcurrentRunsShareAWorkspaceAndItsCache(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.write("package.json", "{}\n")
		h.mkdir("~/.npm/_cacache")
		var runs []*process
		for _, name := range []string{"a", "b", "c"} {
			p := h.startPiped(h.caged("--", "sh", "-ec", `echo $0 | tee $0 ~/.npm/_cacache/$0; cat; cat ~/.npm/_cacache/$0`, name))
			p.expect(name)
			runs = append(runs, p)
		}
		for _, p := range runs {
			p.closeInput()
			p.wait().passed()
		}
		h.sh("cat a b c").passed().prints("a\nb\nc\n")
		h.cagerun("verify").status(0)
	})
}

func TestScriptWhoseInterpreterIsUnderTheHome(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.installPython("~/opt/python")
		h.write("~/.local/bin/tool", "#!"+h.path("~/opt/python/bin/python3")+"\n"+whichPython)
		h.prependPath("~/.local/bin")
		h.sameAsNative("tool")
	})
}
