package e2e

import (
	"fmt"
	"testing"

	"cagerun/policy"
)

// bothModes runs test with the flags of a staged run and with those of a live one.
func bothModes(t *testing.T, chosen cast, test func(t *testing.T, h *host, flags ...string)) {
	t.Helper()
	t.Parallel()
	t.Run("staged", func(t *testing.T) { each(t, chosen, func(t *testing.T, h *host) { test(t, h) }) })
	t.Run("live", func(t *testing.T) { each(t, chosen, func(t *testing.T, h *host) { test(t, h, "--live") }) })
}

// beside starts a Python program on the host, and returns when it has reached its pause().
func (h *host) beside(program string) *process {
	h.t.Helper()
	p := h.startPiped(h.command("python3", "-c", "import fcntl, mmap, os, sqlite3, sys\ndef pause(): print('paused', flush=True); sys.stdin.readline()\n"+program))
	p.expect("paused\n")
	return p
}

func (h *host) inode(path string) string { return h.must("stat", "-c", "%i", path) }

func TestDatabaseThatTheHostHasOpenLosesNoRow(t *testing.T) {
	const server = `db = sqlite3.connect("dev.db", isolation_level=None)
db.executescript("pragma journal_mode=wal; create table t(x); insert into t values(0)")
pause()
for i in range(100): db.execute("insert into t values(1)")`
	const query = `import sqlite3; c = sqlite3.connect("dev.db"); print(c.execute("select count(*) from t").fetchone()[0]); c.close()`
	bothModes(t, rootAndUser, func(t *testing.T, h *host, flags ...string) {
		p := h.beside(server)
		h.native("python3", "-c", query).prints("1\n")
		r := h.python(query, flags...).prints("1\n")
		if len(flags) == 0 {
			if f := r.held(policy.WriteConflict).stderrHas(fmt.Sprintf("python3 (pid %d)", p.Cmd.Process.Pid)).finding(policy.WriteConflict, "dev.db"); f.Hint != "--live" {
				t.Errorf("got the hint %q", f.Hint)
			}
			h.cagerun("approve", "--overwrite", "last").status(5).stderrHas("dev.db", "open for writing", "--live")
		} else {
			r.passed()
			h.cagerun("undo", "--overwrite", "last") // it has nothing to take, or refuses
		}
		p.resume().status(0)
		h.native("python3", "-c", query).prints("101\n")
	})
}

func TestFileInUseIsNeverDisplaced(t *testing.T) {
	uses := map[string]string{
		"appended": `f = open("d/f", "a")`,
		"updated":  `f = open("d/f", "r+")`,
		"mapped": `import ctypes; f = os.open("d/f", os.O_RDWR)
ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4), 3, 1, f, ctypes.c_long(0)); os.close(f)`,
		"flocked": `f = open("d/f"); fcntl.flock(f, fcntl.LOCK_SH)`,
		"locked":  `f = open("d/f"); fcntl.lockf(f, fcntl.LOCK_SH, 1, 2)`,
	}
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.write("d/f", "old\n")
		inode := h.inode("d/f")
		for _, use := range uses {
			p := h.beside(use + "\npause()")
			for _, script := range []string{"echo more >>d/f", "sed -i s/old/new/ d/f", "rm d/f", "mv d e"} {
				h.sh(script+"; echo other >other").held(policy.WriteConflict).finding(policy.WriteConflict, "d/f")
			}
			h.cagerun("approve", "--overwrite", "last").status(5).stderrHas("d/f")
			h.wantAbsent("other")
			h.native("stat", "-c", "%i", "d/f").prints(inode)
			p.resume()
		}
		h.cagerun("approve", "last").status(0)

		// A reader loses nothing, and nor does a program that is running.
		h.prepare("cp /bin/sleep tool")
		h.start(h.command("./tool", "600"))
		h.beside(`f = open("e/f"); pause()`)
		h.sh("echo more >>e/f; rm tool; cp /bin/true tool").passed()
	})
}

func TestUndoLeavesAFileThatIsInUse(t *testing.T) {
	bothModes(t, oneUser, func(_ *testing.T, h *host, flags ...string) {
		h.write("old.log", "")
		for _, name := range []string{"old.log", "new.log"} {
			h.sh("echo caged >>"+name, flags...).passed()
			p := h.beside(fmt.Sprintf(`f = open(%q, "a"); pause(); f.write("host\n"); f.close()`, name))
			h.cagerun("undo", "--overwrite", "last").status(5).stderrHas(name, "open for writing")
			p.resume().status(0)
			h.wantFile(name, "caged\nhost\n")
		}
	})
}

// While its editor is open, git has closed the lock that will become the index.
func TestIndexThatGitHasLockedIsNeverDisplaced(t *testing.T) {
	const commit = `echo mine >>README.md; GIT_EDITOR='f() { echo paused; read _; echo Mine >"$1"; }; f' git commit -qa`
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.prepare("echo old >README.md; git init -q; git add .; git commit -qm Start")
		editing := func() *process {
			p := h.startPiped(h.command("sh", "-c", commit))
			p.expect("paused\n")
			return p
		}
		for _, mode := range []string{"--live=false", "--live"} {
			h.sh("date +%N >>made; git add made", mode).passed()
			git := editing()
			h.cagerun("undo", "last").status(5).stderrHas(".git/index.lock")
			git.resume().status(0)
		}

		run := h.paused("echo new >new; git add new; pause")
		git := editing()
		run.resume().held(policy.WriteConflict).stderrHas(".git/index.lock")
		h.wantAbsent("new")
		h.sh("touch made; git status >/dev/null; echo other >other").passed()
		git.resume().status(0)

		h.sh("git add other").passed()
		h.prepare("touch .git/index.lock")
		h.sh("rm .git/index.lock; git rm -q --cached other").passed()
		h.native("git", "status", "--short", "other").prints("?? other\n")
	})
}

func TestUnchangedFileIsNeverSwapped(t *testing.T) {
	bothModes(t, rootAndUser, func(_ *testing.T, h *host, flags ...string) {
		h.prepare("echo one >app.log; echo pair >a; ln a b")
		inodes := h.must("stat", "-c", "%i", "app.log", "a", "b")
		p := h.beside(`f = open("app.log", "a"); g = open("a", "a"); pause(); f.write("two\n"); f.close()`)
		for _, script := range []string{
			"touch app.log a", ": >>app.log", "ln app.log also.log", "touch -d 2001-02-03 app.log", "chmod 700 app.log a",
		} {
			h.sh(script, flags...).passed()
			h.native("stat", "-c", "%i", "app.log", "a", "b").prints(inodes)
		}
		h.native("stat", "-c", "%a %y", "also.log").stdoutHas("700 2001-02-03")
		h.cagerun("diff", "last").stdoutHas("old mode 100644\nnew mode 100755\n")
		p.resume().status(0)
		h.cagerun("undo", "last").status(0)
		h.native("stat", "-c", "%a %h", "app.log", "b").prints("644 2\n644 2\n")
		h.wantFile("also.log", "one\ntwo\n")
	})
}
