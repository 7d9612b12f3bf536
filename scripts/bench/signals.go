package main

import (
	"fmt"
	"runtime"
	"strconv"
)

func init() { topics["signals"] = signals }

// Python's handlers do not restart a call, and its mkdir does not try again. Each child ends at about the time of a call.
const mkdirAmongChildren = `import os, signal, sys, tempfile
signal.signal(signal.SIGCHLD, lambda *_: None)
failed = 0
with tempfile.TemporaryDirectory(dir=".") as top:
    for i in range(int(sys.argv[1])):
        child = os.posix_spawn("/bin/true", ["true"], {})
        try: os.mkdir(f"{top}/{i}")
        except InterruptedError: failed += 1
        os.waitpid(child, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
print(failed)`

// signals counts the trapped calls that a signal fails with EINTR, while other programs keep every processor busy.
func signals(b *bench) {
	s, calls := b.user(), b.scale(2000)
	for range runtime.NumCPU() {
		s.start(s.command("timeout", "300", "sh", "-c", "while :; do :; done"))
	}
	argv := []string{"python3", "-Ic", mkdirAmongChildren, strconv.Itoa(calls)}
	native := s.run(argv...)
	job := fmt.Sprintf("of %d `mkdir` calls under a SIGCHLD handler on a busy host, those that fail with EINTR", calls)
	staged := s.run(append([]string{"cagerun", "--"}, argv...)...)
	b.row(job+", staged", staged, "native", native, "", "none", staged == "0")
	b.row("the same, live", s.run(append([]string{"cagerun", "--live", "--"}, argv...)...), "native", native, "", "", true)
}
