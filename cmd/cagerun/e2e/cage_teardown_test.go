package e2e

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// The kernel announces that a folder is deleted only once no mount holds it.
func TestMountsAreLetGoAfterTheRun(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		dir := h.mkdir("~/data")
		events, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(events)
		if _, err := unix.InotifyAddWatch(events, dir, unix.IN_DELETE_SELF); err != nil {
			t.Fatal(err)
		}
		letGo := func() bool {
			n, _ := unix.Read(events, make([]byte, 4096))
			return n > 0
		}

		p := h.startPiped(h.caged("--allow-read", dir, "--", "sh", "-c", "echo ready; cat"))
		p.expect("ready")
		if err := os.Remove(dir); err != nil || letGo() {
			t.Fatalf("the cage does not hold the folder, so this shows nothing: %v", err)
		}
		p.closeInput()
		p.wait().passed()
		if !eventually(letGo) {
			t.Error("the cage's mounts outlive the run")
		}
	})
}

func TestUserCanRemoveTheStateFolder(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.cage("--", "true").passed()
		h.cage("--", "true").passed()
		h.sh("echo text >held", "--hold").passed()
		h.native("rm", "-r", h.path("~/.local/state/cagerun")).status(0)
	})
}
