package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cagerun/policy"
)

// watchNames gives a function that lists the names which the kernel has reported as changed in dirs.
func (h *host) watchNames(dirs ...string) func() []string {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	check(h.t, err)
	events := os.NewFile(uintptr(fd), "inotify")
	for _, dir := range dirs {
		_, err := unix.InotifyAddWatch(fd, h.path(dir), unix.IN_CREATE|unix.IN_MOVE|unix.IN_DELETE|unix.IN_MODIFY|unix.IN_ATTRIB)
		check(h.t, err)
	}
	names, done := map[string]bool{}, make(chan struct{})
	go func() {
		defer close(done)
		for buf := make([]byte, 1<<16); !names["end-of-watch"]; {
			n, err := events.Read(buf)
			if err != nil {
				return
			}
			for at := 0; at < n; {
				end := at + unix.SizeofInotifyEvent + int(buf[at+12])
				names[unix.ByteSliceToString(buf[at+unix.SizeofInotifyEvent:end])] = true // "" for lost events
				at = end
			}
		}
	}()
	return func() []string {
		defer events.Close()
		h.write(dirs[0]+"/end-of-watch", "")
		<-done
		delete(names, "end-of-watch")
		check(h.t, os.Remove(h.path(dirs[0]+"/end-of-watch")))
		return slices.Sorted(maps.Keys(names))
	}
}

// Other threads keep changing the path arguments, a link on the way, and a folder's name.
func TestLiveNoRaceMakesAProtectedName(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		liveProject(h)
		racer := h.compile("src/racer", `#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
static volatile char made[] = "src/.envrc", old[] = "src/../.cage.yaml", scoped[] = "src/x";
static void *flip(void *unused) {
	for (;;) { made[4] ^= '.' ^ '_'; old[7] ^= '.' ^ '_'; scoped[0] ^= 's' ^ 'a'; scoped[1] ^= 'r' ^ 'p'; scoped[2] ^= 'c' ^ 'i'; for (volatile int i = 0; i < 99; i++); sched_yield(); }
}
static void *relink(void *unused) {
	for (int i = 0;; i++) {
		symlink(i % 2 ? "../db/migrations" : "plain", "src/next"); rename("src/next", "src/way");
		rename("src/plain", "db/migrations/moved"); rename("src/plain", "src/other"); rename("src/other", "src/plain"); usleep(200);
	}
}
int main(void) {
	pthread_t thread;
	mkdir("src/plain", 0755);
	pthread_create(&thread, 0, flip, 0);
	pthread_create(&thread, 0, relink, 0);
	int opened = 0;
	for (int i = 0; i < 500; i++) {
		char *names[] = {(char *)made, (char *)old, (char *)scoped, "src/way/1.sql"};
		for (int n = 0; n < 4; n++) {
			int fd = open(names[n], O_WRONLY | O_CREAT | (i % 2 ? O_APPEND : 0), 0644);
			if (fd >= 0) { opened += write(fd, "x", 1); close(fd); }
			if (i % 2) unlink(names[n]); else link("src/a", names[n]);
		}
		rename("src/_envrc", (char *)made);
		chmod((char *)old, 0600);
	}
	puts(opened > 0 ? "some went through" : "none did");
}`, "-pthread")
		const state = "stat -c '%n %i %z %a' .cage.yaml db/migrations/1.sql; ls -A . api db/migrations"
		seen := h.watchNames(".", "src", "api", "db/migrations")
		before := h.must("sh", "-c", state)
		h.cage("--live", "--contest-limit", "0", "--allow-only", "src/**", "--", racer).status(3).prints("some went through\n")
		h.native("sh", "-c", state).prints(before)
		for _, name := range seen() {
			if slices.Contains([]string{".envrc", "moved", ".cage.yaml", "_cage.yaml", "1.sql", ""}, name) {
				t.Errorf("the host saw %q change", name)
			}
		}
	})
}

func TestLiveListsOnlyWhatTheCommandChanged(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		for _, name := range []string{"closed", "held", "renamed", "written", "mapped", "undumpable"} {
			h.write(name, "old\n")
		}
		h.must("sqlite3", "db", "pragma journal_mode=wal; create table t(x); insert into t values(1)")
		h.write("work.py", `import ctypes, mmap, os, sqlite3
open("closed", "a").close()
held, renamed, written = open("held", "r+"), open("renamed", "a"), open("written", "a")
db = sqlite3.connect("db"); db.execute("select * from t").fetchall()
print("ready", flush=True); input()
written.write("new\n"); written.close()
with open("mapped", "r+") as f, mmap.mmap(f.fileno(), 3) as m: m[:3] = b"new"
os.mkdir("emptied"); open("emptied/temporary", "w").close(); os.remove("emptied/temporary")
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
os.write(os.open("undumpable", os.O_WRONLY | os.O_TRUNC, dir_fd=os.open(".", os.O_RDONLY)), b"new\n")
os._exit(0)`)
		host := h.startPiped(h.command("sqlite3", "db"))
		host.send("select 'open' from t;\n")
		host.expect("open")
		p := h.startPiped(h.caged("--live", "--", "python3", "work.py"))
		p.expect("ready")
		h.must("sh", "-c", "echo mine >>closed; echo mine >>held")
		h.saveByRename("renamed", "mine\n")
		host.send("insert into t values(2); select 'in' || 'serted';\n")
		host.expect("inserted")
		p.send("\n")
		rows := slices.DeleteFunc(liveRows(p.wait().passed()), func(row string) bool { return strings.Contains(row, "db-shm") })
		if want := []string{"added emptied applied", "modified mapped applied", "modified undumpable applied", "modified written applied"}; !slices.Equal(rows, want) {
			t.Fatalf("changes %q, want %q", rows, want)
		}
		h.cagerun("undo", "last").status(0)
		host.closeInput()
		host.wait()
		h.native("sh", "-c", "cat closed held renamed written mapped undumpable; sqlite3 db 'select * from t'").prints("old\nmine\nold\nmine\nmine\nold\nold\nold\n1\n2\n")
		h.wantAbsent("emptied")
	})
}

// While the supervisor reads no events, the kernel merges the user's close with the command's.
func TestLiveTellsTheUsersSaveFromTheCommandsOpenWhenTheirEventsMerge(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		for _, then := range []string{"true", "true >>file", "cat file"} {
			h.prepare("echo old >file; mkdir -p a/b/c; : >a/b/c/go")
			s := h.liveShell()
			s.send("exec 3>>file 4>done; echo waiting; until [ -s a/b/c/go ]; do :; done; exec 3>&-; echo yes >&4\n")
			s.expect("waiting\n")
			s.whileStopped(func() {
				h.prepare("echo mine >>file; echo >a/b/c/go")
				eventually(func() bool { return h.read("done") != "" })
			})
			s.do(then)
			wantLiveRows(s.end().passed().noted(policy.Unlisted, "file"), "added done applied")
			h.cagerun("undo", "last").status(0)
			h.wantFile("file", "old\nmine\n")
		}
	})
}

func TestLiveUndoSparesAFileThatTheUserSavedAfterTheCommand(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		for _, save := range []string{"echo mine >file", "echo mine >new; mv new file"} {
			h.write("file", "old\n")
			s := h.liveShell()
			s.do("echo theirs >file")
			h.must("sh", "-c", save)
			wantLiveRows(s.end().passed(), "modified file applied")
			h.cagerun("undo", "last").status(5)
			h.wantFile("file", "mine\n")
			h.cagerun("undo", "--overwrite", "last").status(0)
			h.wantFile("file", "old\n")
		}
	})
}

func TestLiveKeepsAnEditThatTheCommandThenDestroys(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		for _, c := range []struct{ first, save, then string }{
			{"echo theirs >file", "echo mine >file", "echo again >file"},
			{"echo theirs >>file", "echo mine >new; mv new file", "rm file"},
			{"rm file", "echo mine >file", "echo again >new; mv new file"},
			{"rm file; echo theirs >file", "echo mine >file", "mv file file.bak; echo again >file; rm file.bak"},
			{"chmod +x file", "echo mine >file", "python3 -c 'import os; os.truncate(\"file\", 1)'"},
			{"echo theirs >file", "echo mine >file", "sed -i s/mine/again/ file; echo more >file"},
		} {
			h.prepare("rm -f file; echo old >file")
			s := h.liveShell()
			s.do(c.first)
			h.must("sh", "-c", c.save)
			s.do(c.then)
			r := s.end().passed().noted(policy.EditKept, "file")
			r.stderrHas("cagerun undo " + r.receipt().ID + " --since your-edit-1 file")
			h.cagerun("undo", "last", "--since", "your-edit-1", "file").status(0)
			h.wantFile("file", "mine\n")
		}
		// The command's own versions, and an edit that it only adds to, need no checkpoint.
		s := h.liveShell()
		s.do("echo one >file; echo two >file")
		h.must("sh", "-c", "echo mine >>file")
		s.do("echo three >>file")
		s.end().passed().lacks("your-edit")
	})
}

func TestLiveUndoSparesWhatAHostWriterHasNotClosedYet(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		for script, name := range map[string]string{"true >>log": "log", "echo caged >>log": "log", "echo caged >log": "log", "mv log sub/moved": "sub/moved"} {
			h.prepare("rm -rf sub; mkdir sub; echo old >log")
			logger := h.beside(`f = open("log", "a"); pause(); f.write("mine\n"); f.flush(); pause()`)
			run := h.paused(script+"; pause", "--live")
			logger.send("\n")
			logger.expect("paused\n")
			r := run.resume().passed()
			logger.resume().status(0)
			if script == "true >>log" {
				wantLiveRows(r.noted(policy.Unlisted, "log").stderrHas("another program seems to have changed it"))
			} else {
				h.cagerun("undo", "last").status(5)
			}
			h.native("tail", "-1", name).prints("mine\n")
		}
	})
}

func TestLiveLetsAToolRewriteAProtectedFileUnchanged(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		liveProject(h)
		h.write(".git/hooks/pre-commit", "#!/bin/sh\n")
		const state = "stat -c '%n %i %z' .github/workflows/ci.yml .git/hooks/pre-commit certs/site.pem"
		before := h.must("sh", "-c", state)
		wantLiveRows(h.sh(`set -e; echo ci >.github/workflows/ci.yml; cp certs/site.pem /tmp/a; cp /tmp/a certs/site.pem; cp /tmp/a t; mv t certs/site.pem
			touch certs/site.pem; rm .git/hooks/pre-commit; echo '#!/bin/sh' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`, "--live").passed())
		r := h.sh("echo other >.github/workflows/ci.yml; rm .git/hooks/pre-commit", "--live").status(3)
		r.finding(policy.CIConfig, ".github/workflows/ci.yml")
		r.finding(policy.GitControl, ".git/hooks/pre-commit")
		h.native("sh", "-c", state).prints(before)
	})
}

func TestLiveLetsASaveInScopeUseATemporaryFile(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		seen := h.watchNames(".")
		h.sh(`sed -i s/app/tool/ README.md && python3 -c 'import os; text = open("README.md").read()
with open("README.md.tmp.7", "w") as f: f.write(text + "more\n")
os.chmod("README.md.tmp.7", 0o600); os.replace("README.md.tmp.7", "README.md")'`, "--live", "--allow-only", "README.md").passed()
		h.native("sh", "-c", "cat README.md; stat -c %a README.md").prints("# tool\nmore\n600\n")
		h.sh("echo x >left.tmp", "--live", "--allow-only", "README.md").blocked(policy.OutOfScope)
		if names := seen(); !slices.Equal(names, []string{"README.md"}) {
			t.Errorf("the host saw %q", names)
		}
	})
}

func TestLiveCommandReachesItsOwnSockets(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		const program = `import os, socket
os.mkdir("run"); os.symlink("run", "link"); os.umask(0o77)
for name in "relative", os.path.abspath("run/absolute"), "link/linked", "@link":
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen()
    client = socket.socket(socket.AF_UNIX); client.connect(name); client.send(b"hi")
    print(server.accept()[0].recv(2), "link" in name or server.getsockname() == name, oct(os.stat(name).st_mode))
    try: socket.socket(socket.AF_UNIX).bind(name)
    except OSError as e: print(e.strerror)
    os.remove(name)
a, b = socket.socketpair(type=socket.SOCK_DGRAM); a.send(b"1"); a.send(b"2"); print(b.recv(9), b.get_inheritable())
os.remove("link"); os.rmdir("run")`
		wantLiveRows(h.python(program, "--live").passed().prints(h.must("python3", "-c", program)))
	})
}

func TestLiveSocketsCannotUseUpTheSupervisorsDescriptors(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		const program = `import os, socket
try:
    for n in range(500): socket.socket(socket.AF_UNIX).bind(f"s{n}")
except OSError as e: print(n, e.strerror)
os.remove("s0"); socket.socket(socket.AF_UNIX).bind("again")`
		h.native("prlimit", "--nofile=400", h.Binary, "--live", "--", "python3", "-c", program).status(0).stdoutHas(" No buffer space available\n")
	})
}

func TestLiveKeepsAnOpenFileFromBecomingGitsConfiguration(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		const evil = `printf '[core]\nfsmonitor = evil\n' >&3`
		for i, script := range []string{
			"mkdir $d; exec 3>$d/config; mkdir $d/objects $d/refs; echo ref: refs/heads/a >$d/HEAD; " + evil,
			"git init -q $d; exec 3>t; mv t $d/.git/config; " + evil,
			"git init -q --bare $d/x; rm $d/x/HEAD; exec 3>$d/x/config; mv $d/x $d/.git; " + evil,
			"git init -q $d; ln $d/.git/config t; exec 3>>t; " + evil,
			"git init -q $d; exec 3>$d/.git/config; " + evil,
			"git init -q $d; exec 3>t; rm $d/.git/config; ln t $d/.git/config; " + evil,
		} {
			dir := fmt.Sprint("repo", i)
			h.sh("d="+dir+"; "+script, "--live")
			h.native("sh", "-c", "test -d $0 && ! grep -r evil $0", dir).status(0)
		}
	})
}

func TestLiveUndoGivesBackExtendedAttributes(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.write("a", "a")
		h.write("b", "b")
		h.must("python3", "-c", `import os
for name in "ab": os.setxattr(name, "user.note", name.encode())`)
		h.sh("echo more >>a; rm b", "--live").passed()
		h.cagerun("undo", "last").status(0)
		h.native("python3", "-c", `import os; print(os.getxattr("a", "user.note"), os.getxattr("b", "user.note"))`).prints("b'a' b'b'\n")
	})
}

func TestLiveUndoDoesWithoutAFileThatCouldNotBeSaved(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.needPrivilege()
		check(t, os.WriteFile(h.path("roots"), []byte("unreadable"), 0o600))
		h.sh("rm -f roots; echo more >>README.md", "--live").held(policy.Incomplete)
		h.cagerun("undo", "last").status(0).stderrHas("left roots as it is")
		h.wantFile("README.md", "# app\n")
	})
}

func TestLiveGivesCPythonsSuitesWhatAStagedRunGives(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.needCPythonSuites()
		const inTree = "mkdir -p tmp; export TMPDIR=$PWD/tmp; " + cpythonSuites
		staged := h.start(h.caged("--hold", "--", "sh", "-c", inTree))
		h.Dir = h.mkdir("~/live")
		live, want := cpythonResults(h.sh(inTree, "--live")), cpythonResults(staged.wait())
		for _, name := range slices.Sorted(maps.Keys(want)) {
			wanted, _ := want[name].outcome()
			if got, detail := live[name].outcome(); got != wanted && got != "passed" {
				t.Errorf("%s: %s staged, %s live\n%s", name, wanted, got, detail)
			}
		}
	})
}

func TestLiveLeavesNoLockOrCommitGraphOfADeadGit(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		p := h.paused(commitOf("caged")+"; git gc -q; : >.git/index.lock; pause", "--live")
		h.write(".git/config.lock", "")
		p.resume().passed()
		h.native("sh", "-c", "find .git -name '*.lock' -o -name commit-graph").prints(".git/config.lock\n")
		h.cagerun("undo", "last").status(0)
		h.native("git", "fsck").status(0)
	})
}

func TestLiveGitRebasesAndMovesRepositories(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.sh(`set -e; for n in 1 2 3; do echo $n >$n; git add $n; git commit -qm $n; done
			GIT_SEQUENCE_EDITOR='f() { todo=$(grep -v " 2$" "$1"); echo "$todo" >"$1"; }; f' git rebase -qi HEAD~3
			git clone -q . draft; mv draft lib; cp -r lib copy; git -C copy log -1 --format=%s; rm -rf copy; git clone -q --shared . shared; rm -rf shared
			git -c protocol.file.allow=always submodule -q add ./lib module; git -C module log -1 --format=%s
			git worktree add -q first; git worktree move first second; git -C second status -s; git worktree remove second; ls`, "--live").
			passed().prints("3\n3\n1\n3\nREADME.md\nlib\nmodule\n")
		h.native("sh", "-ec", "git -C lib fsck --no-dangling; git -C module status -s; git worktree list | wc -l").status(0).prints("1\n")
		h.sh(`git commit -qm Module; GIT_SEQUENCE_EDITOR='f() { printf "break\nexec evil\n" >"$1"; }; f' git rebase -qi HEAD~1`, "--live").blocked(policy.GitControl)
		h.native("grep", "-rl", "evil", ".git/rebase-merge/git-rebase-todo").prints("")
	})
}
