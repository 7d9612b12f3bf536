package e2e

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cagerun/policy"
)

// packager runs a program as whoever runs the tests, who has Go and the checkout.
func packager(t testing.TB, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func needSource(t testing.TB) {
	t.Helper()
	if _, err := os.Stat(checkout + "/go.mod"); err != nil {
		t.Skip("needs the source and its modules, installed where the tests run")
	}
}

// cloned gives a git clone of the project's files as they are now, with nothing that git ignores.
func cloned(t testing.TB) string {
	t.Helper()
	needSource(t)
	dir := t.TempDir()
	packager(t, checkout, "sh", "-ec", `export GIT_DIR="$1/origin" GIT_WORK_TREE=.; git init -q; git add -A
		git -c user.name=test -c user.email=test@example.test -c commit.gpgsign=false commit -qnm test
		unset GIT_DIR GIT_WORK_TREE; git clone -q "$1/origin" "$1/clone"`, "-", dir)
	return dir + "/clone"
}

// packed gives the binary under test in a package of that format.
func (h *host) packed(t *testing.T, format string) string {
	t.Helper()
	clone, dist := cloned(t), h.mkdir("~/dist-"+format)
	packager(t, clone, "install", "-D", h.Binary, "bin/cagerun")
	packager(t, clone, "env", "DIST="+dist, "scripts/package/dist", format)
	files, err := filepath.Glob(dist + "/*")
	if check(t, err); len(files) != 1 {
		t.Fatalf("want one package, got %q", files)
	}
	check(t, h.Own(dist))
	return files[0]
}

// firstExample runs the README's first example with the cagerun in dir.
func (h *host) firstExample(dir string) {
	h.t.Helper()
	h.prependPath(dir)
	var ran []*result
	for line := range strings.Lines(source(h.t, "README.md")) {
		if words := strings.Fields(strings.TrimPrefix(line, "$ bin/")); len(ran) < 2 && len(words) >= 4 && words[0] == "cagerun" && strings.HasPrefix(words[3], "examples/") {
			h.write(words[3], source(h.t, words[3]))
			ran = append(ran, h.run(h.command(append([]string{"env"}, words[:4]...)...)).prints("60\n"))
		}
	}
	if len(ran) != 2 {
		h.t.Fatal("the README no longer starts with two examples")
	}
	ran[0].status(0).stderrHas("PASSED")
	ran[1].blocked(policy.SecretPathRead)
}

func TestInstallFromTheTarball(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.must("tar", "-C", h.mkdir("~/.local"), "--strip-components=1", "-xf", h.packed(t, "tar"))
		h.firstExample("~/.local/bin")

		built, err := buildinfo.ReadFile(h.Binary)
		check(t, err)
		notices := h.read("~/.local/share/doc/cagerun/NOTICES")
		wanted := []string{"==== Go go1.", "==== GNU C library", "==== libseccomp", "GNU LESSER GENERAL PUBLIC LICENSE", "src/unicode/LICENSE"}
		for _, module := range built.Deps {
			wanted = append(wanted, "==== "+module.Path+" "+module.Version+": ")
		}
		for _, text := range wanted {
			if !strings.Contains(notices, text) {
				t.Errorf("the notices lack %q", text)
			}
		}
	})
}

func TestInstallFromTheNpmTarball(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("npm")
		tarball := h.packed(t, "npm")
		h.native("tar", "-tf", tarball).prints("package/\npackage/NOTICES\npackage/README.md\npackage/bin/\npackage/bin/cagerun\npackage/package.json\n")
		h.native("tar", "-xOf", tarball, "package/package.json").status(0).lacks("scripts", "ependencies")
		h.must("npm", "install", "--global", "--offline", "--ignore-scripts", "--no-audit", "--no-update-notifier", "--prefix", h.path("~/npm"), tarball)
		h.firstExample("~/npm/bin")
	})
}

func TestInstallFromAClone(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		clone, prefix := cloned(t), h.mkdir("~/prefix")
		packager(t, clone, "make", "install", "PREFIX="+prefix)
		check(t, os.RemoveAll(clone))
		h.firstExample("~/prefix/bin")
		h.wantFile("~/prefix/share/cagerun/apparmor", "abi <abi/4.0>,\nprofile cagerun \""+prefix+"/bin/cagerun\" flags=(unconfined) {\n  userns,\n}\n")
		h.native("cat", prefix+"/share/man/man1/cagerun.1").stdoutHas(`\-\-allow\-read PATH`, "cagerun compare").lacks("serve\\-job")
		h.native("cat", prefix+"/lib/systemd/system/cagerun@.service").stdoutHas("\nExecStart=" + prefix + "/bin/cagerun serve")
		h.must("bash", "-ec", ". ~/prefix/share/bash-completion/completions/cagerun; complete -p cagerun")
	})
}
