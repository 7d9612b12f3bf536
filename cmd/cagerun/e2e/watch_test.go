package e2e

import (
	"strings"
	"testing"
)

func TestWatchAsksOnATerminal(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		liveProject(h)
		h.cagerun("watch").status(2).stderrHas("needs a terminal")
		w := h.startPTY(h.command("cagerun", "watch"))
		w.expect("Ctrl-C ends it")
		answer := func(question, reply, outcome string) string {
			t.Helper()
			w.expect(question + ". Accept it?")
			w.send(reply + "\n")
			w.expect(outcome + ": " + question)
			return w.expect("\r\n")
		}

		h.write("src/a", "free\n")
		h.must("git", "config", "user.name", "Harmless")
		h.write("certs/site.pem", "renewed\n")
		answer("certs/site.pem was modified (cage_protect)", "y", "accepted")
		h.saveByRename("certs/site.pem", "forged\n")
		_, kept, _ := strings.Cut(answer("certs/site.pem was modified (cage_protect)", "n", "rejected"), "that version is in ")
		h.wantFile("certs/site.pem", "renewed\n")

		h.must("rm", "-r", "db")
		answer("db/migrations/1.sql was deleted (cage_protect)", "", "rejected")
		h.wantFile("db/migrations/1.sql", "one\n")
		h.must("git", "config", "core.fsmonitor", "evil")
		answer(".git/config was modified (git_control)", "n", "rejected")
		h.native("git", "config", "--get-regexp", "user.name|fsmonitor").prints("user.name Test User\nuser.name Harmless\n")

		for range 3 {
			h.write("new/dir/.env", "A=1\n")
			answer("new/dir/.env was added (secrets)", "n", "rejected")
		}
		h.write("new/dir/.env", "A=1\n")
		w.expect("restored: new/dir/.env was added")
		h.wantAbsent("new/dir/.env")
		h.write("go.sum", "x\n")
		w.expect("reported: go.sum")
		w.send("\x03")
		if r := w.wait().status(0); strings.Count(r.Stdout, "Accept it?") != 7 {
			r.fatalf("want 7 questions")
		}
		h.wantFile(kept, "forged\n")
		h.native("grep", "-rl", canary, h.path("~/.local/state")).prints("")
	})
}

func TestWatchTakesSilenceForNo(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write(".cage.yaml", "allow_only: [src/**]\n")
		w := h.startPTY(h.command("cagerun", "watch", "--decision-timeout", "200ms", "--json"))
		w.expect("Ctrl-C ends it")
		w.send("y\n") // before any question
		h.write("README.md", "out of scope\n")
		w.expect(`{"path":"README.md","kind":"modified","rule":"out_of_scope","outcome":"rejected"`)
		h.wantFile("README.md", "# app\n")
	})
}
