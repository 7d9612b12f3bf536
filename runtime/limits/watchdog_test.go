package limits

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"cagerun/policy"
)

// No test can hold a real command between its clone and its execve, so files stand in for /proc.
func TestWatchdogLeavesInitsMemoryOutOfThePeakButNotOutOfTheLimit(t *testing.T) {
	proc := t.TempDir()
	process := func(pid string, mapped, code, private int) {
		status := fmt.Appendf(nil, "Name:\tx\nVmSize:\t%d kB\nRssAnon:\t%d kB\nVmExe:\t%d kB\nThreads:\t1\n", mapped, private, code)
		if err := os.MkdirAll(filepath.Join(proc, pid), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(proc, pid, "status"), status, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	process("1", 900_000, 12_000, 7000)
	var w watchdog
	for _, step := range []struct {
		mapped, code, private int
		peak                  int64
		over                  bool
	}{
		{900_000, 12_000, 7000, 0, false},
		{890_000, 12_000, 7000, 0, false}, // init mapped more between the two readings
		{2500, 20, 100, 100 << 10, false},
		{900_000, 12_000, 70_000, 100 << 10, true},
	} {
		process("2", step.mapped, step.code, step.private)
		r, err := w.read(Limits{Memory: 64 << 20, Pids: 8, chosen: &policy.Policy{}}, proc, 0)
		if err != nil || r.MemoryPeak != step.peak || r.OutOfMemory != step.over {
			t.Errorf("%+v reads as %+v, %v", step, r, err)
		}
	}
}
