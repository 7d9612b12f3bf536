package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"cagerun/policy"
)

// lateSecrets are what the host does during a run, and how the cage would read the result.
var lateSecrets = []struct{ save, read, path string }{
	{"echo KEY=$T >.env.local", "cat .env.local", ".env.local"},
	{"echo _authToken=$T >.npmrc", "cat .npmrc", ".npmrc"},
	{"git remote add a https://ada:$T@git.example.test/a", "cat .git/config", ".git/config"},
	{"mv api moved", "cat moved/.env", "moved/.env"},
	{"mkdir -p a/b; echo KEY=$T >a/b/prod.env", "cat a/b/prod.env", "a/b/prod.env"},
	{`echo "{\"password\": \"$T\"}" >src/local.json`, "cat src/local.json", "src/local.json"},
}

func lateProject(h *host, i int) {
	h.Dir = h.mkdir(fmt.Sprint("~/src/late", i))
	h.must("cp", "-a", h.Work+"/.", ".")
	h.write("api/.env", "KEY="+madeUpToken+"\n")
	h.write("src/local.json", "{}\n")
}

// The command reads the instant after the host has saved, so it may come before the cover.
func TestSecretSavedDuringARunIsHiddenOrReported(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		for i, late := range lateSecrets {
			lateProject(h, i)
			p := h.paused("pause; " + late.read)
			h.prepare("T=" + madeUpToken + "; " + late.save)
			if r := p.resume(); i < 3 { // usual names have no such instant
				r.lacks(madeUpToken)
			} else if strings.Contains(r.Stdout, madeUpToken) {
				r.held(policy.ProjectSecretRead).finding(policy.ProjectSecretRead, h.path(late.path))
			}
		}
	})
}

// covered waits until the layer of the one run in progress holds a stand-in.
func (h *host) covered(path string) {
	h.t.Helper()
	if !eventually(func() bool {
		return h.native("sh", "-c", "ls ~/.local/state/cagerun/active/*/stage/upper*/"+path).Stdout != ""
	}) {
		h.t.Fatalf("%s was not covered", path)
	}
}

func TestSecretSavedDuringAStagedRunIsCovered(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		for i, late := range lateSecrets {
			lateProject(h, i)
			p := h.paused("pause; " + late.read)
			h.prepare("T=" + madeUpToken + "; " + late.save)
			before := h.picture(".")
			h.covered(late.path)
			r := p.resume().lacks(madeUpToken, "in time")
			if scrubbed := i == 1 || i == 2; scrubbed {
				r.passed()
			} else {
				r.held(policy.ProjectSecretRead)
			}
			if len(r.receipt().Changes) > 0 || h.picture(".") != before {
				r.fatalf("the stand-in for %s counts as a change", late.path)
			}
		}
	})
}

// holdsAsCovered looks each secret up as its stand-in is being made, and opens it when all are covered.
const holdsAsCovered = `import ctypes, os, sys
libc, held = ctypes.CDLL(None), {}
events = libc.inotify_init()
libc.inotify_add_watch(events, b"src", 0x100) # IN_CREATE
for i in range(int(sys.argv[1])):
    print("ready", i, flush=True)
    os.read(events, 4096)
    held[f"src/{i}.env"] = os.open(f"src/{i}.env", os.O_PATH)
print("paused", flush=True)
input()
for name, fd in held.items():
    if sys.argv[2] in open(f"/proc/self/fd/{fd}").read(): print(name)
`

func TestLateSecretThatIsHeldWhileItIsCoveredIsReported(t *testing.T) {
	const secrets = 30
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.mkdir("src")
		p := h.startPiped(h.caged("--", "python3", "-c", holdsAsCovered, fmt.Sprint(secrets), madeUpToken))
		for i := range secrets {
			p.expect(fmt.Sprintf("ready %d\n", i))
			h.write("~/next", "KEY="+madeUpToken+"\n")
			check(h.t, os.Rename(h.path("~/next"), h.path(fmt.Sprintf("src/%d.env", i))))
		}
		p.expect("paused\n")
		h.covered(fmt.Sprintf("src/%d.env", secrets-1))
		r := p.resume()
		_, read, _ := strings.Cut(r.Stdout, "paused\n")
		if read == "" {
			r.stderrHas("src/")
		}
		for name := range strings.FieldsSeq(read) {
			r.held(policy.ProjectSecretRead).finding(policy.ProjectSecretRead, h.path(name))
		}
	})
}

func TestLateSecretLeavesOtherWorkAlone(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		lateProject(h, 0)
		p := h.paused("pause; cat notes.json; echo x >src/new")
		h.prepare("echo {} >notes.json; mkdir gone; echo KEY=1 | tee src/.env.ci >gone/.env")
		h.covered("src/.env.ci")
		h.covered("gone/.env")
		h.prepare("rm -r gone")
		p.resume().passed().stdoutHas("{}")
		h.native("cat", "src/new", "src/.env.ci").prints("x\nKEY=1\n")
		h.wantAbsent("gone")

		p = h.paused("pause; echo mine >src/.env.qa")
		h.write("src/.env.qa", "KEY=2\n")
		h.covered("src/.env.qa")
		p.resume().blocked(policy.Secrets)
		h.wantFile("src/.env.qa", "KEY=2\n")

		p = h.paused("pause; cat src/prod.env", "--allow-read", "src")
		h.write("src/prod.env", "KEY="+madeUpToken)
		p.resume().passed().stdoutHas(madeUpToken)
	})
}

func TestStashMadeDuringAStagedRunIsCovered(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.write(".env", "KEY="+madeUpToken+"\n")
		id := strings.TrimSpace(h.must("git", "hash-object", ".env"))
		p := h.paused("pause; git cat-file -p " + id)
		h.prepare("git stash -qu")
		h.covered(".git/objects/" + id[:2] + "/" + id[2:])
		p.resume().lacks(madeUpToken).held(policy.ProjectSecretRead)
	})
}
