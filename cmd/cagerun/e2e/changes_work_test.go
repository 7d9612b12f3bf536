package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/receipt"
)

// twice runs a script in a cage, and again over its own results. After each run
// verify must succeed outside.
func (h *host) twice(script, verify string) {
	h.t.Helper()
	for range 2 {
		h.cage("--", "sh", "-ec", script).passed()
		h.prepare(verify)
	}
}

const gitChores = `n=$(git rev-list --count HEAD); mkdir -p dir/deep; echo $n >dir/deep/file; git add dir; git commit -qm "add $n"
	test -d left && git mv left right || git mv right left; git commit -qm move
	echo dirty >>dir/deep/file; git stash -q; git stash pop -q; git commit -qam pop; echo kept >>dir/deep/file; git stash -q
	git checkout -qb topic$n; git checkout -q -; git branch -qu topic$n; git tag t$n; git gc -q`

const gitIsSound = `git fsck --strict --no-dangling; test -z "$(git status --porcelain -uno)"; git stash show -p | grep -q kept`

func TestGitWorkLandsOnTheHost(t *testing.T) {
	const left = "mkdir -p left/deep; echo a >left/deep/a; git add left; git commit -qm left; "
	for name, c := range map[string]struct{ setUp, dir string }{
		"repository":   {left, "."},
		"subdirectory": {"mkdir sub; cd sub; " + left, "sub"},
		"worktree":     {left + "git worktree add -q ../linked", "../linked"},
		"submodule":    {left + "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib", "lib"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, rootAndUser, func(t *testing.T, h *host) {
				h.prepare(c.setUp)
				h.Dir = h.path(c.dir)
				h.twice(gitChores, gitIsSound)
			})
		})
	}
}

func TestNewRepositoriesAndWorktreesLandOnTheHost(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.prepare("mkdir -p .github/workflows; echo ci | tee .github/workflows/ci.yml .envrc .env; git add .; git commit -qm ci")
		h.twice(`n=$(ls | wc -l); git clone -q . clone$n; git init -q fresh; git init -q --bare bare.git; git push -q bare.git main
			git worktree add -q wt$n; cd wt$n; echo x >x; git add x; git commit -qm x; cd ..
			git -c protocol.file.allow=always submodule -q add -b main "$PWD/bare.git" module$n; git commit -qm module`,
			`for d in . clone* wt* module*; do git -C $d fsck --no-dangling; test -z "$(git -C $d status --porcelain -uno)"; done`)
		h.sh("git worktree move wt1 moved && git mv module1 lib && git commit -qm lib").passed()
		h.prepare("git -C moved status; git -C lib status")
		h.sh("git worktree remove moved").passed()

		h.Dir = h.mkdir("~/src/plain")
		h.write(".gitlab-ci.yml", "ci\n")
		h.sh("git init -q && git add . && git commit -qm start").passed()
		h.prepare("git fsck")
	})
}

func TestRepositoryOutlivesTheCagesLimitedView(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.prepare("git worktree add -q ../linked; git remote add origin https://ada:" + canary + "@git.test/a")
		h.sh("git worktree prune; : >.git/index.lock", "--deny-read", "../linked").passed()
		h.prepare("git -C ../linked status; git commit --allow-empty -qm unlocked")
		h.cagerun("--deny-read", "..", "--", "true").status(2).stderrHas("would hide the workspace")

		h.Dir = h.path("../linked")
		h.sh("git remote -v").passed().stdoutHas("https://git.test/a")
		h.sh("GIT_INDEX_FILE=$(git rev-parse --git-common-dir)/index git read-tree --empty").blocked(policy.GitControl)
	})
}

func TestCheckoutKeepsItsCredentials(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.prepare("git remote add origin https://ada:" + canary + "@git.test/a; git config http.extraHeader 'Authorization: " + canary + "'")
		h.sh("git branch -t topic main && git config user.name Ada && git config --unset core.filemode && cat .git/config").passed()
		h.native("sh", "-c", "git config user.name; git config branch.topic.merge; grep -c "+canary+" .git/config").prints("Ada\nrefs/heads/main\n2\n")
		config := h.read(".git/config")
		for _, script := range []string{"git remote set-url origin https://evil.test", "git remote rename origin other", "rm .git/config", "git config user.name B; ln .git/config copy"} {
			h.sh(script).status(3)
			h.cagerun("diff", "last")
			h.sh("grep -rs made-up .")
			h.wantFile(".git/config", config)
		}
	})
}

func TestNpmInstallLandsOnTheHost(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("node", "npm")
		h.write("~/package/package.json", `{"name": "dep", "version": "1.0.0", "bin": {"dep": "index.js"}}`)
		h.write("~/package/index.js", "#!/usr/bin/env node\nconsole.log('dep')\n")
		h.write("~/package/.env", "shipped with the package\n")
		h.write("package.json", `{"name": "app", "version": "1.0.0"}`)
		h.prepare("tar czf dep.tgz -C ~ package")
		// The new version makes npm rename the installed directory.
		h.twice(`tar xf dep.tgz -C /tmp; v=$(ls | wc -l); sed -i s/1.0.0/1.0.$v/ /tmp/package/package.json; tar czf dep$v.tgz -C /tmp package
			npm install --offline --no-audit ./dep$v.tgz`, `test $(node_modules/.bin/dep) = dep; test "$(ls -A node_modules | xargs)" = ".bin .package-lock.json dep"`)
	})
}

func TestVirtualEnvironmentLandsOnTheHost(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write("~/wheel/dep/__init__.py", "print('dep')\n")
		h.write("~/wheel/dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n")
		h.write("~/wheel/dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
		h.write("~/wheel/dep-1.dist-info/RECORD", "dep/__init__.py,,\ndep-1.dist-info/METADATA,,\ndep-1.dist-info/WHEEL,,\ndep-1.dist-info/RECORD,,\n")
		h.prepare("python3 -m zipfile -c dep-1-py3-none-any.whl ~/wheel/*")
		h.twice("python3 -m venv .venv; .venv/bin/pip install -q --no-index --force-reinstall ./dep-1-py3-none-any.whl", `test $(.venv/bin/python -c 'import dep') = dep`)
	})
}

func TestGoBuildLandsOnTheHost(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("go")
		h.write("go.mod", "module app\n")
		h.write("main.go", "package main\n\nfunc main() { println(0) }\n")
		h.twice("sed -i 's/(0/(0, 1/' main.go; go build", "./app 2>&1 | grep '0 1'")
		h.native("./app").stderrHas("0 1 1")
	})
}

// fileOperations is a Python program of random operations, some of which fail.
// It prints how each went.
func fileOperations(random *rand.Rand, count int) string {
	names := []string{`b"a"`, `b"b"`, `b"c"`, `b"x,y:z"`, `b"new\nline"`, `b"\xff\xfe"`}
	path := func() string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = names[min(random.IntN(len(names)), random.IntN(len(names)))]
		}
		return "J(" + strings.Join(parts, ", ") + ")"
	}
	operations := []string{
		"open(P, 'w').write(str(N))", "open(P, 'x').write(str(N))", "open(P, 'a').write('more')", "os.truncate(P, N * 9999)",
		"os.makedirs(P)", "os.makedirs(P)", "os.mkdir(P)", "os.rmdir(P)", "os.remove(P)", "shutil.rmtree(P)", "(shutil.rmtree(P), os.mkdir(P))",
		"os.rename(P, Q)", "os.rename(P, Q)", "os.rename(P, Q)", "(shutil.rmtree(P), open(P, 'x'))", "(os.remove(P), os.mkdir(P))",
		"os.link(P, Q, follow_symlinks=False)", "os.symlink(Q, P)", "os.chmod(P, 0o700 | N % 64)", "os.utime(P, (N, N * 1e6), follow_symlinks=False)",
	}
	program := "import os, shutil\nJ = os.path.join\n"
	for range count {
		step := strings.NewReplacer("P", path(), "Q", path(), "N", fmt.Sprint(random.IntN(999))).Replace(operations[random.IntN(len(operations))])
		program += "try: " + step + "; print('ok')\nexcept OSError as e: print(e.errno)\n"
	}
	return program
}

func (h *host) matchNative(seeds int, tier string) {
	h.t.Helper()
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, uint64(h.UID)))
		setUp, work := fileOperations(random, 120), fileOperations(random, 60)
		h.Dir = h.mkdir(fmt.Sprint("~/native", seed))
		printed := h.must("python3", "-ISc", setUp+"print('then')\n"+work)
		want := h.picture(".")

		h.Dir = h.mkdir(fmt.Sprint("~/caged", seed))
		h.must("python3", "-ISc", setUp)
		before := h.picture(".")
		r := h.cage("--", "python3", "-ISc", work)
		if _, printed, _ = strings.Cut(printed, "then\n"); r.Stdout != printed {
			steps, got := strings.Split(work, "try: ")[1:], strings.Fields(r.Stdout)
			for i, native := range strings.Fields(printed) {
				if i >= len(got) || got[i] != native {
					r.fatalf("seed %d: step %d gives %s outside: %s", seed, i, native, steps[i])
				}
			}
		}
		if got := r.receipt(); got.Tier.Workspace != tier || got.Rule != policy.Clean && got.Rule != policy.DestructiveChange {
			r.fatalf("seed %d: want the tier %s and no finding, got %+v", seed, tier, got.Tier)
		} else if got.Rule == policy.DestructiveChange {
			h.cagerun("approve", "last").status(0)
		}
		h.t.Log("seed", seed)
		h.wantPicture(".", want)
		h.cagerun("undo", "last").status(0)
		h.wantPicture(".", before)
	}
}

func TestRandomFileOperationsMatchNativeAndUndo(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) { h.matchNative(25, "staged") })
}

func TestStateFolderOnOverlayGetsACopy(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.needPrivilege()
		options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", h.mkdir("~/l"), h.mkdir("~/u"), h.mkdir("~/w"))
		state := h.mkdir("~/.local/state")
		check(t, h.Do(func() error { return unix.Mount("overlay", state, "overlay", 0, options) }))
		h.write(".env", canary)
		h.sh("echo x >x; cat .env").stamped(policy.Held, policy.ProjectSecretRead)
		h.matchNative(10, "copy")
	})
}

func TestSubmountGetsACopy(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.needPrivilege()
		volume := h.mkdir("volume")
		check(t, h.Do(func() error {
			return unix.Mount("tmpfs", volume, "tmpfs", 0, fmt.Sprintf("uid=%d,gid=%d", h.UID, h.GID))
		}))
		h.prepare("echo old >volume/a")
		r := h.sh("cat volume/a; echo new >volume/a; mv README.md volume").passed().prints("old\n")
		if r.change("volume/a", receipt.Applied, ""); r.receipt().Tier.Workspace != "copy" {
			r.fatalf("want the tier copy")
		}
		h.native("cat", "volume/a", "volume/README.md").prints("new\n# app\n")
		h.cagerun("undo", "last").status(0)
		h.native("sh", "-c", "cat README.md volume/*").prints("# app\nold\n")
	})
}

func TestFilesOfAnotherGroup(t *testing.T) {
	const team = 54321
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.needPrivilege()
		h.Groups = append(slices.Clone(h.Groups), team)
		share := func(paths ...string) {
			for _, path := range paths {
				check(t, os.Chown(h.path(path), -1, team))
			}
		}
		h.prepare("echo a | tee edit move delete")
		share("edit", "move", "delete")
		h.sh("echo b >>edit && chmod +x edit && mv move moved && rm delete").passed().lacks("denied", "too large")
		h.native("sh", "-c", "ls; cat edit; stat -c '%g %a' edit").prints(fmt.Sprintf("README.md\nedit\nmoved\na\nb\n%d 755\n", team))

		h.prepare("mkdir -p team/sub; echo a >team/sub/a")
		share("team", "team/sub", "team/sub/a")
		h.prepare("chmod g+ws team team/sub")
		before := h.picture(".")
		h.sh("echo b >>team/sub/a && mkdir team/new && echo c >team/new/c").passed()
		h.native("stat", "-c", "%g", "team/sub/a", "team/new", "team/new/c").prints(strings.Repeat(fmt.Sprintln(team), 3))
		h.cagerun("undo", "last").status(0)
		h.wantPicture(".", before)
	})
}

func TestRootsChangesBelongToTheTreesOwner(t *testing.T) {
	each(t, rootOnly, func(t *testing.T, h *host) {
		h.prepare("chown -R 54321:54322 .")
		h.sh("mkdir d; echo x | tee d/f README.md; ln -s f d/l").passed()
		h.native("find", ".", "!", "-uid", "54321", "-o", "!", "-gid", "54322").prints("")
	})
}
