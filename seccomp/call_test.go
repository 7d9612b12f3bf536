package seccomp

import (
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAThreadThatIsSlowToFallAsleepIsWaitedFor(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := unix.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	// The first loop brings the second's code into memory, so that no page fault puts the shell to sleep.
	shell := exec.Command("sh", "-c", `spin() { i=0; while [ $i -lt $1 ]; do i=$((i+1)); done; }; spin 2; echo; spin 200000; : <"$0"`, fifo)
	out, err := shell.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = shell.Process.Kill(), shell.Wait() })
	if _, err := out.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	call, ok := Waiting(shell.Process.Pid)
	if !ok {
		t.Fatal("found no call")
	}
	if paths := call.Paths(); len(paths) != 1 || paths[0].Name != fifo {
		t.Errorf("found a call on %+v, want the open of %s", paths, fifo)
	}
}

func FuzzParseWaiting(f *testing.F) {
	f.Add("257 0xffffff9c 0x7ffc 0x0 0x0 0x0 0x0 0x7ffc 0x7f00\n")
	f.Add("-1 0x7ffc 0x7f00\n")
	f.Fuzz(func(t *testing.T, line string) {
		if call, ok := parseWaiting(1, line); ok != (call != nil) || ok && call.spec == nil {
			t.Errorf("%q gives %+v, %v", line, call, ok)
		}
	})
}
