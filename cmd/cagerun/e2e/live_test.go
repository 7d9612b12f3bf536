package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"cagerun/policy"
	"cagerun/receipt"
)

const liveRules = "protect:\n  - path: db/migrations\n  - glob: \"**/*.pem\"\n"

// liveProject commits a project with something under each kind of rule, and adds a secret.
func liveProject(h *host) {
	h.t.Helper()
	for path, content := range map[string]string{
		".cage.yaml": liveRules, ".gitignore": ".env\n*.log\n", "src/a": "a\n", "db/migrations/1.sql": "one\n", "db/seed": "seed\n",
		".github/workflows/ci.yml": "ci\n", "certs/site.pem": "certificate\n", "api/main": "main\n",
	} {
		h.write(path, content)
	}
	h.must("sh", "-ec", "git add .; git commit -qm 'Add the project'")
	h.write("api/.env", "KEY="+canary+"\n")
}

// A liveShell is a shell in a live cage that takes one line at a time.
type liveShell struct{ *process }

func (h *host) liveShell(flags ...string) liveShell {
	h.t.Helper()
	s := liveShell{h.startPiped(h.caged(slices.Concat([]string{"--live"}, flags, []string{"--", "sh"})...))}
	s.do("true")
	return s
}

// do runs a line, and gives its output and errors.
func (s liveShell) do(line string) string {
	s.h.t.Helper()
	s.send("(" + line + ") 2>&1; echo END-OF-LINE\n")
	return s.expect("END-OF-LINE\n")
}

func (s liveShell) want(line, output string) {
	s.h.t.Helper()
	if got := s.do(line); got != output {
		s.result().fatalf("%s printed %q, want %q", line, got, output)
	}
}

func (s liveShell) end() *result {
	s.h.t.Helper()
	s.closeInput()
	return s.wait().lacks(canary)
}

// saveByRename saves a file as editors do.
func (h *host) saveByRename(path, content string) {
	h.t.Helper()
	check(h.t, os.Rename(h.write("~/saving", content), h.path(path)))
}

// liveRows gives the changes outside .git as "kind path outcome".
func liveRows(r *result) []string {
	var rows []string
	for _, c := range r.receipt().Changes {
		if !strings.HasPrefix(c.Path, ".git/") {
			rows = append(rows, fmt.Sprint(c.Kind, " ", c.Path, " ", c.Outcome))
		}
	}
	slices.Sort(rows)
	return rows
}

func wantLiveRows(r *result, want ...string) {
	r.h.t.Helper()
	if got := liveRows(r); !slices.Equal(got, want) {
		r.fatalf("changes %q, want %q", got, want)
	}
}

func TestLiveEditsShowBothWaysAndCanBeUndone(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		liveProject(h)
		s := h.liveShell()
		s.want("echo b >>src/a; mkdir -p new/dir; echo c >new/dir/c; rm db/seed; mv api/main src/main; echo t >temp; rm temp", "")
		h.wantFile("src/a", "a\nb\n")
		h.must("test", "-O", "new/dir/c")
		h.saveByRename("README.md", "the user's\n")
		h.write("notes", "also\n")
		s.want("cat README.md notes", "the user's\nalso\n")
		r := s.end().passed().stderrHas("only protected changes were kept out")
		wantLiveRows(r, "added new/dir/c applied", "added src/main applied", "deleted api/main applied", "deleted db/seed applied", "modified src/a applied")
		if tier := r.receipt().Tier.Workspace; tier != "live" {
			t.Errorf("the tier is %s", tier)
		}
		h.cagerun("diff", "last").status(0).stdoutHas("+b\n", "-seed\n")
		h.cagerun("undo", "last").status(0)
		h.native("git", "status", "--short").prints(" M README.md\n?? notes\n")
	})
}

func TestLiveRandomFileOperationsMatchNativeAndUndo(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		// Undo gives back content, kinds and modes, but not a time alone, nor which names were one file.
		inexact := regexp.MustCompile(`(?m) at -?\d+| is ".*"$`)
		for seed := range uint64(12) {
			random := rand.New(rand.NewPCG(seed, uint64(h.UID)))
			setUp, work := fileOperations(random, 120), fileOperations(random, 60)
			h.Dir = h.mkdir(fmt.Sprint("~/native", seed))
			h.must("python3", "-ISc", setUp)
			printed, want := h.must("python3", "-ISc", work), h.picture(".")
			h.Dir = h.mkdir(fmt.Sprint("~/live", seed))
			h.must("python3", "-ISc", setUp)
			before := inexact.ReplaceAllString(h.picture("."), "")
			h.python(work, "--live").prints(printed)
			h.wantPicture(".", want)
			h.cagerun("undo", "last").status(0)
			if after := inexact.ReplaceAllString(h.picture("."), ""); after != before {
				t.Fatalf("seed %d: undo left\n%s\nwant\n%s", seed, after, before)
			}
		}
	})
}

func TestLiveProtectsAFolderThatWasPlainLastTime(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		for i := range 120 {
			h.write(fmt.Sprintf("src/%d/file", i), "old")
		}
		time.Sleep(2100 * time.Millisecond) // a folder that has just changed is not remembered
		// Only a mount makes access say no.
		const writable = "import os, sys\nfor f in sys.argv[1:]: print(os.access(f, os.W_OK))"
		h.cage("--live", "--", "python3", "-c", writable, "src/1/file").passed().prints("True\n")
		h.native("sh", "-c", "grep -al src/119 ~/.local/state/cagerun/scans/* | wc -l").prints("2\n") // the scan's, and the guard's
		h.write("src/2/.envrc", "")
		h.cage("--live", "--", "python3", "-c", writable, "src/1/file", "src/2/.envrc").passed().prints("True\nFalse\n")
		h.write(".cage.yaml", "protect: [{glob: src/1/*}]")
		h.cage("--live", "--", "python3", "-c", writable, "src/1/file").passed().prints("False\n")
	})
}

func TestLiveProtectedFilesNeverChange(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		liveProject(h)
		check(t, os.Link(h.path("certs/site.pem"), h.path("src/alias")))
		before := h.must("sh", "-c", "stat -c '%n %i %z' .cage.yaml db/migrations/1.sql certs/site.pem .git/config api/.env")
		r := h.sh(`for f in .cage.yaml db/migrations/1.sql certs/site.pem .git/config api/.env; do
				echo x >>$f; rm -f $f; mv $f moved; ln $f linked; echo x >other; mv other $f; chmod 777 $f
				python3 -c 'import os, sys; os.fchmod(os.open(sys.argv[1], os.O_PATH if "env" in sys.argv[1] else 0), 0o777)' $f
			done 2>/dev/null
			echo x >>src/alias; echo x >db/migrations/2.sql; echo x >.git/hooks/pre-commit
			for dir in db api certs .git .github; do mv $dir away; done; rm -f moved other; echo b >src/a`, "--live", "--deny-read", "api/.env", "--contest-limit", "0")
		r.status(3)
		h.native("sh", "-c", "stat -c '%n %i %z' .cage.yaml db/migrations/1.sql certs/site.pem .git/config api/.env").prints(before)
		h.native("git", "status", "--short").prints(" M src/a\n?? src/alias\n")
		h.wantAbsent(".git/hooks/pre-commit")
		r.finding(policy.CageConfig, ".cage.yaml")
		r.finding(policy.CageProtect, "db/migrations/2.sql")
		r.finding(policy.CageProtect, "db")
		r.finding(policy.GitControl, ".git/hooks/pre-commit")
	})
}

func TestLiveRefusesNewProtectedFiles(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		liveProject(h)
		h.write("old/config", "[core]\nfsmonitor = evil\n")
		s := h.liveShell()
		for path, line := range map[string]string{
			".env": "echo NEW=1 >.env", "src/new.pem": "echo x >t; mv t src/new.pem", ".vscode": "ln -s src .vscode",
			".circleci/config.yml": "mkdir t; echo x >t/config.yml; mv t .circleci", ".git/commondir": "echo ../src >.git/commondir",
			"enclv.yaml": `python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("enclv.yaml")'`,
			"old/HEAD":   "mkdir old/objects old/refs; echo ref: refs/heads/a >old/HEAD",
		} {
			if out := s.do("rm -rf t; " + line); !strings.Contains(out, "Read-only file system") {
				t.Errorf("%s printed %q", line, out)
			}
			h.wantAbsent(path)
		}
		s.do("git init -q --bare bare; git -C bare config core.fsmonitor evil")
		h.native("git", "-C", "bare", "config", "core.fsmonitor").status(1)
		r := s.end().status(3)
		r.finding(policy.Secrets, ".env")
		r.finding(policy.CIConfig, ".circleci")
		r.finding(policy.GitControl, "bare/config")
		h.wantAbsent(".circleci")
	})
}

func TestLiveHaltsACommandThatInsists(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		const insist = `for i in 1 2 3 4 5 6; do echo $i >.env; while [ -e .env ]; do sleep 0.01; done; done; echo finished`
		r := h.sh(insist+"; sleep 100", "--live").status(4).stamped(policy.Blocked, policy.Secrets).stderrHas("contest_limit is 3")
		if exit := r.receipt().Exit; exit.Reason != receipt.Halted || exit.Signal == nil || *exit.Signal != "SIGTERM" {
			t.Errorf("it ended with %+v", exit)
		}
		if signal := h.sh("trap '' TERM; while :; do echo x >.env; sleep 0.02; done", "--live", "--contest-limit", "1").status(4).receipt().Exit.Signal; *signal != "SIGKILL" {
			t.Errorf("it ended by %s", *signal)
		}
		h.wantAbsent(".env")
		h.write(".cage.yaml", "contest_limit: 0\n")
		h.sh(insist, "--live").blocked(policy.Secrets).prints("finished\n")
	})
}

func TestLiveOverrideKeepsTheChange(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		liveProject(h)
		r := h.sh("echo A=1 >.env.local; echo two >db/migrations/2.sql; sleep 0.1; cat .env.local", "--live",
			"--allow-override", ".env.local", "--allow-override", "db/migrations/2.sql").passed().prints("A=1\n").stderrHas("OVERRIDE .env.local")
		h.wantFile(".env.local", "A=1\n")
		if changes := r.receipt().Changes; len(changes) != 2 || !changes[0].Overridden || !changes[1].Overridden {
			t.Errorf("changes %+v", changes)
		}
		h.sh("echo x >db/migrations/1.sql", "--live", "--allow-override", "db/migrations/2.sql").blocked(policy.CageProtect)
	})
}

func TestLiveScope(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		liveProject(h)
		s := h.liveShell("--allow-only", "src/**")
		s.do("echo b >src/a; echo x >build.log; echo x >README.md; rm db/seed; echo '*' >db/.gitignore; echo x >db/new")
		h.wantAbsent("db/new")
		h.write("api/users", "mine\n")
		s.end().blocked(policy.OutOfScope).finding(policy.OutOfScope, "README.md")
		h.native("git", "status", "--short", "--ignored").prints(" M src/a\n?? api/users\n!! api/.env\n!! build.log\n")
	})
}

func TestLiveKeepsAndGuardsWhatTheUserSaves(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		liveProject(h)
		s := h.liveShell()
		h.saveByRename("api/.env", "KEY=2"+canary)
		h.saveByRename("certs/site.pem", "renewed\n")
		h.write("db/migrations/2.sql", "two\n")
		h.write("web/.env.local", "KEY=3"+canary)
		h.write(".envrc", "mine\n")
		// Any call that the witness hears of waits until the guard has caught up.
		s.want("touch src/a; cat certs/site.pem db/migrations/2.sql .envrc", "renewed\ntwo\nmine\n")
		s.do("cat api/.env web/.env.local; for f in certs/site.pem .envrc; do echo x >$f; done; mv web node_modules")
		r := s.end().status(3)
		r.finding(policy.CageProtect, "certs/site.pem")
		r.finding(policy.ToolConfig, ".envrc")
		r.finding(policy.ProjectSecretRead, h.path("web/.env.local"))
		wantLiveRows(r)
		h.native("cat", "api/.env", "web/.env.local", "certs/site.pem", ".envrc").prints("KEY=2" + canary + "KEY=3" + canary + "renewed\nmine\n")
	})
}

func TestLiveKeepsWhatTheUserSavesWhileTheCommandIsBusy(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		s := h.liveShell()
		s.send("(until [ -e stop ]; do echo x >busy 2>/dev/null; echo x >>/tmp/log; done) &\n")
		eventually(func() bool { return h.exists("busy") })
		for i := range 30 {
			h.write(fmt.Sprintf("%d/.envrc", i), "mine")
		}
		h.write("stop", "")
		s.do("true")
		s.end().passed()
		h.native("sh", "-c", "ls */.envrc | wc -l").prints("30\n")
	})
}

// A second thread keeps swapping a path between a harmless name and a protected one.
func TestLiveACallThatMisleadsTheBrokerMakesNothing(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write("swap.c", `#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>
static volatile char name[] = ".envrc";
static void *swap(void *unused) { for (;;) name[0] ^= '.' ^ '_'; }
int main(void) {
	pthread_t thread;
	pthread_create(&thread, 0, swap, 0);
	for (int i = 0; i < 100; i++) {
		close(open((char *)name, O_WRONLY | O_CREAT | (i % 2 ? O_ASYNC : 0), 0644));
		link("README.md", (char *)name);
		unlink("_envrc");
		usleep(2000);
	}
}`)
		h.must("cc", "-pthread", "-o", "swap", "swap.c")
		if r := h.cage("--live", "--contest-limit", "0", "--", "./swap"); r.receipt().Stamp == policy.Passed {
			r.fatalf("want a finding")
		}
		h.wantAbsent(".envrc")
	})
}

func TestLiveOpensAreTheCommandsOwn(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		const program = `import ctypes, fcntl, os, struct
def tried(name, flags=0):
    try: fd = os.open(name, os.O_CREAT | os.O_WRONLY | flags, 0o666)
    except OSError as e: return os.strerror(e.errno)
    return oct(os.fstat(fd).st_mode), os.fstat(fd).st_uid == os.getuid(), oct(fcntl.fcntl(fd, fcntl.F_GETFL) & 0o7777), os.get_inheritable(fd)
print(tried("a"), tried("a", os.O_EXCL), tried("a", os.O_APPEND | os.O_NONBLOCK), tried("no/a"), tried("a/"), tried("no/../a"), tried("/dev/null")[0])
os.chmod("a", 0o444); print(os.getuid() == 0 or tried("a")); os.remove("a")
os.umask(0); print(tried("a")); os.umask(0o22)
libc = ctypes.CDLL(None); libc.prctl(38, 1, 0, 0, 0)
ruleset = libc.syscall(444, struct.pack("Q", 1 << 8), 8, 0)
print(libc.syscall(446, ruleset, 0), tried("b")); os.remove("a")`
		h.python(program, "--live").passed().prints(h.must("python3", "-c", program))
		h.sh("for i in $(seq 50); do cp /bin/true t; ./t || exit; done; echo x >/usr/probe", "--live").blocked(policy.OutsideCage).stderrHas("Read-only").lacks("busy")
	})
}

func TestLiveFollowsTheUsersRenamesAndCheckouts(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		liveProject(h)
		h.setenv("XDG_STATE_HOME", h.mkdir("~/other-drive"))
		h.needPrivilege()
		check(t, h.Do(func() error {
			return syscall.Mount("state", h.path("~/other-drive"), "tmpfs", 0, fmt.Sprintf("uid=%d,mode=700", h.UID))
		}))
		s := h.liveShell()
		h.must("sh", "-ec", "mv api web; rm -r .github db; git checkout -q .github db; git remote add origin https://ada:"+canary+"@git.example.test/")
		s.want("touch src/a; git remote get-url origin", "https://git.example.test/\n")
		s.do("cat web/.env; mv web node_modules; echo x >.github/workflows/ci.yml; rm -r db/migrations; echo NEW=1 >.env; echo b >src/a; rm db/seed")
		h.wantAbsent(".env")
		s.end().status(3).finding(policy.CIConfig, ".github/workflows/ci.yml")
		h.cagerun("diff", "last").status(0).stdoutHas("-a\n")
		h.cagerun("undo", "last").status(0)
		h.native("git", "status", "--short").prints(" D api/main\n?? web/\n")
	})
}

func TestLiveSurvivesAFloodOfEvents(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.write(".cage.yaml", "")
		s := h.liveShell()
		s.signal(syscall.SIGSTOP)
		h.must("python3", "-c", `for i in range(int(open("/proc/sys/fs/inotify/max_queued_events").read()) + 9): open("ab"[i % 2], "w").close()`)
		h.write("new/.env", canary)
		h.saveByRename(".cage.yaml", "# mine\n")
		s.signal(syscall.SIGCONT)
		s.do("touch a; cat new/.env; echo x >.cage.yaml")
		s.end().blocked(policy.CageConfig)
		h.wantFile(".cage.yaml", "# mine\n")
	})
}

func TestLiveSaysWhenTheWatchLimitIsTooLow(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		// The limit is that of a user namespace of the test's own.
		h.native("unshare", "--map-current-user", "--keep-caps", "sh", "-c", `echo 3 >/proc/sys/user/max_inotify_watches && exec "$0" --live -- touch ran`, h.Binary).
			status(125).stderrHas("sudo sysctl fs.inotify.max_user_watches=")
		h.wantAbsent("ran")
	})
}

func TestLiveLetsTheUserEditASecretWhileSuspended(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.write(".env", "old")
		shell := h.startPTY(h.command("bash", "--norc"))
		shell.send(h.Binary + " --live -- sh -c 'echo is $((6 * 7)); read line'\n")
		shell.expect("is 42")
		shell.send("\x1a")
		shell.expect("Stopped")
		h.saveByRename(".env", "new")
		h.wantFile(".env", "new")
		shell.send("fg\n")
		shell.expect("read line")
		shell.send("\n")
		shell.expect("cagerun: ")
		if stamp := shell.expect(" "); stamp != "PASSED" {
			shell.result().fatalf("stamped %s", stamp)
		}
	})
}

func TestLiveSecretStaysHiddenInTheNextRun(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		liveProject(h)
		h.sh("git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:src/a),api/.env", "--live").blocked(policy.Secrets)
		h.sh("cat api/.env").held(policy.ProjectSecretRead)
		h.sh("cat api/.env", "--live").held(policy.ProjectSecretRead)
		h.granted("--live", "--allow-read", "api/.env", "--", "cat", "api/.env").passed().stdoutHas(canary)
	})
}

func TestLiveGitWorks(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		liveProject(h)
		url := "https://ada:" + canary + "@git.example.test/app"
		h.must("sh", "-ec", "git remote add origin "+url+"; git update-ref refs/remotes/origin/topic HEAD")
		h.sh(`set -e; git status --short; git checkout -q topic; git config branch.topic.remote; git remote get-url origin
			git mv api/main src/main; git mv src lib; git commit -qm Move; echo b >lib/a; git stash -q; git stash pop -q
			git init -q sub; git -C sub config user.name Someone; git gc -q; sleep 0.05; git -C sub config user.name; rm -rf sub`, "--live").
			passed().prints("origin\nhttps://git.example.test/app\nSomeone\n")
		h.native("sh", "-ec", "git fsck --no-dangling; git status -sb; git remote get-url origin").status(0).prints("## topic...origin/topic [ahead 1]\n M lib/a\n" + url + "\n")
		h.sh("git config core.fsmonitor evil", "--live").blocked(policy.GitControl)
		h.native("git", "config", "core.fsmonitor").status(1)

		h.must("sh", "-ec", "git rm -rq .cage.yaml .github; echo 'use flake' >.envrc; git add .envrc; git commit -qm Plain")
		h.sh("set -e; git worktree add -q linked; git clone -q . cloned; sleep 0.05; git -C linked status -s; git -C cloned status -s", "--live").passed().prints("")
		h.Dir = h.path("linked")
		h.sh("echo c >lib/a; git commit -qam Linked; echo x >../.git/hooks/pre-push", "--live").blocked(policy.GitControl)
		h.native("git", "log", "-1", "--format=%s").prints("Linked\n")
	})
}

func TestLiveOrdinaryWork(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("npm")
		h.write("dep/package.json", `{"name": "dep", "version": "1.0.0"}`)
		h.write("dep/.env.test", "")
		h.must("sh", "-ec", `tar czf dep.tgz dep; rm -r dep; echo '{}' >package.json; git checkout -qb topic; echo mine >README.md; git commit -qam Mine
			git checkout -q main; echo theirs >README.md; git commit -qam Theirs; git checkout -q topic; ! git rebase -q main`)
		h.sh(`set -e; echo both >README.md; git add README.md; GIT_EDITOR=true git rebase --continue >/dev/null
			npm install --offline --silent ./dep.tgz; python3 -m venv --without-pip venv; venv/bin/python -c 'import sqlite3; sqlite3.connect("db").execute("create table t(a)")'`, "--live").passed()
		h.native("sh", "-ec", "git log --format=%s; ls -A node_modules/dep").prints("Mine\nTheirs\nStart the app\n.env.test\npackage.json\n")
	})
}

func TestLiveLeavesNoPrivilegeOnTheHost(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.writeMode("old", "x", os.ModeSetuid|0o755)
		h.python(`import ctypes, os, stat
def tried(f, *args):
    try: f(*args); return "ok"
    except OSError as e: return os.strerror(e.errno)
fd = os.open("f", os.O_CREAT | os.O_WRONLY, 0o755)
print({tried(*call) for bit in (0o4755, 0o2755) for call in [(os.chmod, "f", bit), (os.fchmod, fd, bit), (os.open, "g", os.O_CREAT, bit),
    (os.open, ".", os.O_TMPFILE | os.O_WRONLY, bit), (os.mknod, "g", bit), (os.mknod, "g", stat.S_IFCHR, 0), (os.open, "old", os.O_RDWR)]})
os.mkdir("shared"); print(tried(os.chmod, "f", 0o700), tried(os.chmod, "shared", 0o2775))`, "--live").passed().prints("{'Operation not permitted'}\nok ok\n")
		h.native("sh", "-c", "find . -perm /6000 -o -type c | sort").prints("./old\n./shared\n")
	})
}

func TestLiveCutsOffTheHostsSocketsAndFIFOs(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.must("mkfifo", "fifo")
		fifo, err := os.OpenFile(h.path("fifo"), os.O_RDWR, 0)
		check(t, err)
		defer fifo.Close()
		_, err = fifo.WriteString(canary)
		check(t, err)
		s := h.liveShell()
		stream, err := net.Listen("unix", h.path("stream"))
		check(t, err)
		defer stream.Close()
		datagram, err := net.ListenPacket("unixgram", h.path("datagram"))
		check(t, err)
		defer datagram.Close()
		check(t, errors.Join(h.Own(h.path("stream")), h.Own(h.path("datagram"))))
		h.write("try.py", `import os, select, socket
def tried(f):
    try: f(); return "ok"
    except (PermissionError, BrokenPipeError): return "refused"
def from_pair():
    near, far = socket.socketpair(type=socket.SOCK_DGRAM)
    near.sendto(b"x", "datagram")
    if select.select([far], [], [], 0)[0]: raise PermissionError # before Landlock 9 the address is ignored
def own(family, address):
    server = socket.socket(family); server.bind(address); server.listen()
    socket.socket(family).connect(server.getsockname())
print(tried(lambda: socket.socket(socket.AF_UNIX).connect("stream")), tried(lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", "datagram")),
    tried(from_pair), os.read(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK), 4) or "empty")
os.makedirs(os.path.expanduser("~/.cache"), exist_ok=True)
print(*[tried(lambda: own(socket.AF_UNIX, name % os.getpid())) for name in (os.getenv("TMPDIR", "/tmp") + "/%d", os.path.expanduser("~/.cache/%d"), "\0%d")], tried(lambda: own(socket.AF_INET, ("127.0.0.1", 0))))`)
		s.want("python3 try.py", "refused refused refused empty\nok ok ok ok\n")
		s.end().blocked(policy.NetworkConnect).finding(policy.NetworkConnect, h.path("stream"))
		h.setenv("TMPDIR", h.Base)
		h.native("python3", "try.py").prints("ok ok ok b'made'\nok ok ok ok\n")
	})
}

func TestLiveShieldsCagerunsOwnFiles(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.setenv("XDG_STATE_HOME", h.path("var/state"))
		h.setenv("XDG_CONFIG_HOME", h.path("etc"))
		h.must("install", "-D", h.Binary, "bin/cagerun")
		original := h.Binary
		h.Binary = h.path("bin/cagerun")
		h.cage("--", "true").passed()
		h.sh(`cat var/state/cagerun/receipts/key && echo read; mv var gone; mv bin gone; echo x >t; mv t bin/cagerun
			mkdir -p etc/cagerun; echo 'defaults: {allow-read: ~}' >etc/cagerun/config.yaml`, "--live").status(3).prints("").
			finding(policy.CageConfig, "etc/cagerun/config.yaml")
		h.must("cmp", original, h.Binary)
		h.wantAbsent("gone")
		h.wantAbsent("etc/cagerun")
		h.cagerun("verify").status(0)
	})
}

func TestLiveIsFinishedByTheNextRunAfterAKill(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		s := h.liveShell()
		s.want("echo more >>README.md; echo new >new", "")
		s.signal(syscall.SIGKILL)
		s.wait()
		h.cage("--live", "--", "true").passed().stderrHas("recorded the interrupted run")
		for _, r := range decode[[]receipt.Receipt](s.result(), h.cagerun("receipts", "--json").Stdout) {
			if r.Exit.Reason == receipt.Interrupted {
				h.cagerun("undo", r.ID).status(0)
			}
		}
		h.wantFile("README.md", "# app\n")
		h.wantAbsent("new")
	})
}

func TestLiveLimitsAndDestruction(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.sh("head -c 20m /dev/zero >big; sleep 100", "--live", "--disk", "8m").stamped(policy.Held, policy.DiskLimit)
		h.cagerun("undo", "last").status(0)
		for i := range 30 {
			h.write(fmt.Sprint("work/", i), fmt.Sprint("untracked ", i))
		}
		h.sh("mv work moved", "--live").passed()
		h.sh("rm -r moved", "--live").held(policy.DestructiveChange)
		h.cagerun("undo", "last").status(0)
		h.wantFile("moved/7", "untracked 7")
		h.cagerun("--live", "--hold", "--", "true").status(2)
		h.sh("echo x >>README.md", "--live").passed()
		h.cagerun("replay", "last").status(0)
		h.wantFile("README.md", "# app\nx\n")
	})
}
