package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cagerun/policy"
)

// runsFromFolderAndURL checks a project in ~/src/job that prints and outputs "42".
func (w *world) runsFromFolderAndURL(choice string) {
	h := w.h
	h.t.Helper()
	w.serveGit()
	url, _ := h.commit("~/src/job")
	for i, target := range []string{"../job", url} {
		out := []string{"from-folder", "from-url"}[i]
		r := h.project("--output", out, target).passed().prints("42\n").stderrHas(choice, "installing").outputs(out, "answer", "42")
		if connections := r.receipt().Connections; len(connections) > 0 {
			r.fatalf("the command reached %v", connections)
		}
	}
	w.hearsNothing(func() { h.project("--output", "again", "../job").passed().prints("42\n").lacks("installing") })
	h.cagerun("replay", "last").status(0).prints("42\n")
	if changes := h.must("git", "-C", "../job", "status", "--porcelain", "--ignored"); changes != "" {
		h.t.Errorf("the project changed:\n%s", changes)
	}
	w.neverSaw(canary)
}

func TestProjectPython(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("pip")
		w := newWorld(h)
		w.servePip("answer = '42'\n")
		h.files("~/src/job", "requirements.txt", "-r base.txt\n", "base.txt", "tiny==1.0\n",
			"main.py", "import os, tiny\nprint(tiny.answer)\nopen(os.environ['CAGERUN_OUTPUT'] + '/answer', 'w').write(tiny.answer)\n")
		w.runsFromFolderAndURL("python (requirements.txt) on the host's toolchain: python3 main.py")

		h.project("--output", "big", "--disk", "2m", "../job", "--", "python", "-c", "open('/work/output/big', 'wb').write(bytes(50 << 20))").held(policy.DiskLimit)
		h.write("../job/base.txt", "# nothing\n")
		h.project("../job").status(1).stderrHas("installing", "No module named 'tiny'")
	})
}

func TestProjectNode(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("node", "npm")
		w := newWorld(h)
		w.serveNpm("module.exports = '42'")
		h.files("~/src/job", "package.json", `{"name": "job", "main": "start.mjs", "dependencies": {"left-pad": "1.0.0"}}`,
			"start.mjs", "import answer from 'left-pad'; import fs from 'fs'\nconsole.log(answer); fs.writeFileSync(process.env.CAGERUN_OUTPUT + '/answer', answer)\n")
		w.runsFromFolderAndURL("node (package.json) on the host's toolchain: node start.mjs")
	})
}

func TestProjectGetsTheVersionsThatItsLockfilePins(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("pip", "node", "npm")
		w := newWorld(h)
		w.servePip("print(1)", "print(2)", "print(3)")
		locked := func(version, marker string) string {
			return "[[package]]\nname = 'tiny'\nversion = '" + version + "'\nsource = {registry = 'x'}\nresolution-markers = [\"" + marker + "\"]\n"
		}
		h.project(h.files("~/src/python", "main.py", "import tiny", "pyproject.toml", "[project]\nname = 'app'\ndependencies = ['tiny']\n", "uv.lock",
			"[[package]]\nname = 'app'\nversion = '0'\nsource = {virtual = '.'}\n"+locked("1.0", "python_full_version < '3'")+locked("2.0", "python_full_version >= '3'"),
		)).passed().prints("2\n")

		w.serveNpm("")
		w.serveNpmVersions("tiny", "1.0.0", "1.1.0")
		w.serveNpmVersions("pnpm", "8.0.0", "10.0.0")
		h.files(".", "package.json", `{"dependencies": {"tiny": "^1.0.0"}}`, "index.js", "console.log(require('tiny'))",
			"yarn.lock", "# yarn lockfile v1\n\ntiny@^1.0.0:\n  version \"1.0.0\"\n  resolved \"https://npm.example.test/tiny1.0.0.tgz\"\n")
		h.project().passed().prints("1.0.0\n")
		h.wantAbsent("package-lock.json")
		h.write("yarn.lock", "__metadata:\n  version: 8\n")
		h.project().status(125).stderrHas("cannot follow").prints("")
		h.write("pnpm-lock.yaml", "lockfileVersion: '6.0'\n")
		h.project("--", "cat", "/node_modules/arguments").passed().stdoutHas("8.0.0 install --frozen-lockfile")
	})
}

// warmGoCache compiles what the Go project needs of the standard library, once for all identities.
var warmGoCache = sync.OnceValues(func() (string, error) {
	cache := filepath.Join(suiteDir, "go-build")
	cmd := exec.Command("go", "build", "runtime", "syscall")
	cmd.Dir, cmd.Env = suiteDir, []string{"GOCACHE=" + cache, "HOME=" + suiteDir, "PATH=" + os.Getenv("PATH")}
	return cache, cmd.Run()
})

func TestProjectGo(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("go")
		w := newWorld(h)
		w.serveGoProxy("package tiny\n\nconst Answer = \"42\"\n")
		h.files("~/src/job", "go.mod", "module job\n\ngo 1.21\n\nrequire example.test/tiny v1.0.0\n", "cmd/job/main.go", `package main

import ("syscall"; "example.test/tiny")

func main() {
	fd, _ := syscall.Creat("/work/output/answer", 0o644)
	syscall.Write(fd, []byte(tiny.Answer))
	syscall.Write(1, []byte(tiny.Answer+"\n"))
}`)
		cache, err := warmGoCache()
		check(t, err)
		h.must("cp", "-r", cache, h.mkdir("~/.cache"))
		// This writes go.sum.
		h.must("sh", "-c", "cd ../job && GOMODCACHE=~/elsewhere GOFLAGS='-mod=mod -modcacherw' go build -o /dev/null ./...")
		w.runsFromFolderAndURL("go (go.mod) on the host's toolchain: go run ./cmd/job")
	})
}

func TestProjectGetsNothingUntilTrusted(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		w := newWorld(h)
		w.serveGit()
		h.setenv("TOKEN", canary)
		const file = "cmd: curl -sS http://api.example.test/; wc -c </run/secrets/TOKEN\nallow: [api.example.test]\nsecrets: [TOKEN]\ntimeout: 1m\n"
		const granted = "hello from api.example.test\n19\n"
		refused := func(args ...string) {
			t.Helper()
			before := strings.Count(w.arrivals.String(), "api.example.test")
			h.project(args...).status(2).prints("").stderrHas("--allow api.example.test", "--secret TOKEN", "cagerun trust").lacks("--timeout")
			if strings.Count(w.arrivals.String(), "api.example.test") != before {
				t.Fatal("the host was reached")
			}
		}
		h.write("cagerun.yaml", file)
		refused()
		h.project("--trust").passed().prints(granted)
		refused()
		h.cagerun("trust").status(0).stdoutHas("--allow api.example.test", "accepted")
		h.project().passed().prints(granted)
		h.sh("echo '# edit' >>cagerun.yaml").blocked(policy.CageConfig)
		h.project("--", "cat", "cagerun.yaml").passed().prints(file)

		// The same file elsewhere would run other code.
		refused(h.files("~/src/copy", "enclv.yaml", file))
		url, _ := h.commit(h.Work)
		refused(url)
		h.cagerun("trust", url+"/").status(0)
		h.project(url + "#main").passed().prints(granted)

		h.write("cagerun.yaml", file+"# edit\n")
		h.commit(h.Work)
		refused()
		refused(url)

		for answer, status := range map[string]int{"\n": 2, "y\n": 0} {
			h.cagerun("trust", "--revoke").status(0)
			terminal := h.startPTY(h.command("cagerun", "run"))
			terminal.expect("[y/N]")
			terminal.send(answer)
			terminal.wait().status(status)
			h.project().status(status)
		}
	})
}

func TestProjectFileCanOnlyTightenUnasked(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.write("~/.config/cagerun/config.yaml", "defaults: {timeout: 5m}\nprofiles: {wide: {allow-read: ~/taxes}}\n")
		h.write("cagerun.yaml", "cmd: echo x >made\ntimeout: 30\nmemory: 256M\nhold: yes\n")
		if got := h.project("--memory", "128m").status(0).receipt().Policy.Settings; got.Timeout.Seconds() != 30 || got.Memory != 128<<20 || !got.Hold {
			t.Errorf("the settings were %+v", got)
		}
		for _, line := range []string{
			"timeout: 6m", "disk: 900g", "deny-read: ~/.ssh", "deny: '*.example.test'", "env: PATH=/home", "profile: wide", "output: ~/.config", "live: true",
			"image: registry.example.test/x", "allow-command: ~/taxes/tool", "workdir: ~/taxes", "allow-override: .envrc", "publish: 8000",
		} {
			h.write("cagerun.yaml", "cmd: echo ran\n"+line)
			h.project().status(2).prints("").stderrHas("asks for", "--"+strings.Split(line, ":")[0])
		}

		h.write("cagerun.yaml", "cmd: ls data/\nallow-read: data\n")
		h.cagerun("trust").status(0)
		h.symlink(h.path("~/taxes"), "data")
		h.project().status(2).stderrHas("a link in the project")
		h.write(".env", canary)
		h.must("ln", "-sfn", ".env", "data")
		h.project("--", "cat", "data").status(2).stderrHas("a link in the project")
		h.must("ln", "-sf", h.path("~/.netrc"), "cagerun.yaml")
		h.project().status(2).stderrHas("cagerun.yaml")
		h.must("sh", "-c", "rm cagerun.yaml; mkfifo cagerun.yaml")
		h.project().status(2).stderrHas("not a regular file")
	})
}

func TestProjectDetectionAndInit(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("node", "npm")
		h.project().status(2).stderrHas("Dockerfile, requirements.txt, pyproject.toml, package.json, go.mod, Cargo.toml, Gemfile")
		h.project("--", "cat", "README.md").passed().prints("# app\n")
		h.project("~").status(2).stderrHas("your home")
		h.project("missing").status(2).stderrHas("no such file")
		h.project("git@git.example.test:team/app.git").status(2).stderrHas("https://")

		h.files(".", "pyproject.toml", "[project]\nname = 'app'\n", "package.json", "{}", "index.js", "console.log('node')")
		h.project().status(2).stderrHas("python (pyproject.toml) or node (package.json)", "--runtime")
		h.project("--runtime", "go").status(2).stderrHas("not a go project")
		h.project("--runtime", "python").status(2).stderrHas("main.py")
		h.project("--runtime", "python", "-q", "--", "python", "-c", "print('python')").passed().prints("python\n").lacks("cagerun:")

		h.cagerun("init", "--runtime", "node").status(0).stdoutHas("cagerun.yaml")
		h.project().passed().prints("node\n").lacks("installing")
		written := h.read("cagerun.yaml")
		h.cagerun("init").status(2).stderrHas("exists already")
		h.wantFile("cagerun.yaml", written)
		h.write("cagerun.yaml", "cmd: true\nalow: [x]\n")
		h.project().status(2).stderrHas(`cagerun.yaml: line 2: unknown key "alow"`, "cmd, runtime")
	})
}

func TestProjectCloneReachesOnlyItsHost(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		w := newWorld(h)
		w.serveGit()
		h.files("~/src/job", "cagerun.yaml", "cmd: cat version; echo x >version", "version", "1")
		url, first := h.commit("~/src/job")
		h.must("git", "-C", "../job", "tag", "v1")
		h.write("../job/version", "2")
		h.commit("~/src/job")
		for ref, want := range map[string]string{"": "2", "#main": "2", "#v1": "1", "#" + first: "1", "#" + first[:9]: "1"} {
			h.project(url + ref).passed().prints(want).stderrHas("1 withheld")
		}
		h.project(strings.Replace(url, "//", "//ada:"+canary+"@", 1)).passed()
		h.must("sh", "-c", `! grep -r "$0" ~/.local/state/cagerun ~/.cache/cagerun`, canary)
		h.project(url + "#gone").status(125).stderrHas("no branch, tag or commit gone").prints("")
		h.project(url + "#--upload-pack=x").status(2)

		w.web.HandleFunc("moved.example.test/", func(out http.ResponseWriter, r *http.Request) {
			http.Redirect(out, r, "https://other.example.test"+r.URL.RequestURI(), http.StatusFound)
		})
		h.project("--allow", "other.example.test", "https://moved.example.test/job").blocked(policy.NetworkEgress).prints("")
		w.neverSaw("other.example.test", canary)
	})
}

// The image's "npm" is a script, so that the test decides what an install does.
func TestProjectInstallCageHasOnlyTheRegistry(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		w := newWorld(h)
		ref := h.layoutOf(h.tinyImage(v1.Config{WorkingDir: "/srv"}, "srv/",
			"bin/npm = #!/bin/sh\nif [ $1 = config ]; then echo http://npm.example.test/; else . ./install.sh; fi\n"))
		h.setenv("PATH", h.mkdir("~/no-tools"))
		h.setenv("TOKEN", canary)
		h.files(".", "package.json", `{"dependencies": {"left-pad": "1"}}`, "token.txt", canary,
			"cagerun.yaml", "cmd: cat /node_modules/fetched; ! touch /node_modules/new\nallow: api.example.test\nsecrets: [TOKEN, FILE=@token.txt]\n")
		install := func(script string, flags ...string) *result {
			t.Helper()
			h.write("install.sh", script)
			return h.project(slices.Concat(flags, []string{"--trust", "--image", ref})...)
		}
		install("wget -q http://api.example.test/").blocked(policy.NetworkEgress).prints("").stderrHas("install the dependencies")
		install("cat ~/.ssh/id_ed25519 || true").blocked(policy.SecretPathRead)
		install("exit 7").status(125).stderrHas("status 7")
		install("dd bs=1M count=30 </dev/zero >/run/cagerun/deps/big && sleep 9", "--disk", "10m").held(policy.DiskLimit)
		w.neverSaw("api.example.test")
		install("env; cat /run/secrets/* token.txt || true; echo x >README.md; mkdir node_modules; wget -qO node_modules/fetched http://npm.example.test/").
			passed().prints("hello from npm.example.test\n")
		h.wantFile("README.md", "# app\n")
		h.wantAbsent("node_modules")

		// What one project installed never serves another, whatever their lockfiles.
		h.project("--image", ref, h.files("~/src/other", "package.json", h.read("package.json"), "install.sh", "true"), "--", "sh", "-c", "test ! -e /node_modules/fetched").passed()
	})
}
