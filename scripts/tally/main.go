// Command tally runs a command that prints `go test -json` events, shows the
// output of what failed, and ends with the counts. It fails on a skip that is
// not expected, because a test that silently stops running guards nothing.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	inVM := flag.Bool("vm", false, "the tests run in the VM")
	flag.Parse()
	if flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: tally [-vm] COMMAND...")
		os.Exit(2)
	}
	cmd := exec.Command(flag.Arg(0), flag.Args()[1:]...)
	events, sink := io.Pipe()
	cmd.Stdout, cmd.Stderr = sink, os.Stderr
	go func() { sink.CloseWithError(cmd.Run()) }()
	if !tally(events, os.Stdout, expectedSkips(os.Geteuid() == 0, *inVM)) {
		os.Exit(1)
	}
}

// An event is one line of `go doc test2json`.
type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

type counter struct {
	out      io.Writer
	expected []skip
	// running has the output so far of each package and test that has not ended.
	running map[string][]string

	passed, failed, skipped int
	unexpected              []string
	broken                  bool
}

// tally reports whether all went well.
func tally(events io.Reader, out io.Writer, expected []skip) bool {
	c := counter{out: out, expected: expected, running: map[string][]string{}}
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		var e event
		if json.Unmarshal(lines.Bytes(), &e) != nil {
			fmt.Fprintln(out, lines.Text())
			continue
		}
		c.count(&e)
	}
	for _, name := range slices.Sorted(maps.Keys(c.running)) {
		c.failed++
		fmt.Fprintf(out, "%s--- FAIL: %s never ended\n", strings.Join(c.running[name], ""), name)
	}
	if err := lines.Err(); err != nil && c.failed == 0 {
		c.broken = true
		fmt.Fprintln(out, "FAIL:", err)
	}
	for _, line := range c.unexpected {
		fmt.Fprintln(out, "UNEXPECTED SKIP", line)
	}
	fmt.Fprintf(out, "%d passed, %d failed, %d skipped\n", c.passed, c.failed, c.skipped)
	return c.passed > 0 && c.failed == 0 && len(c.unexpected) == 0 && !c.broken
}

func (c *counter) count(e *event) {
	name := strings.TrimSpace(e.Package + " " + e.Test)
	switch e.Action {
	case "build-output":
		fmt.Fprint(c.out, e.Output)
	case "run":
		c.running[name] = nil
	case "output":
		if !strings.HasPrefix(e.Output, "=== ") {
			c.running[name] = append(c.running[name], e.Output)
		}
	case "pass", "fail", "skip":
		output := strings.Join(c.running[name], "")
		delete(c.running, name)
		c.end(e, name, output)
	}
}

func (c *counter) end(e *event, name, output string) {
	switch {
	case e.Action == "fail":
		fmt.Fprint(c.out, output)
		if e.Test != "" {
			c.failed++
		} else {
			c.broken = true
			fmt.Fprintf(c.out, "FAIL %s (%.1fs)\n", name, e.Elapsed)
		}
	case e.Test == "" && e.Action == "pass":
		fmt.Fprintf(c.out, "ok   %s (%.1fs)\n", name, e.Elapsed)
	case e.Test == "": // a package without tests
	case e.Action == "pass":
		c.passed++
	default:
		c.skipped++
		if !slices.ContainsFunc(c.expected, func(s skip) bool { return strings.Contains(output, s.message) }) {
			c.unexpected = append(c.unexpected, name+"\n"+strings.TrimRight(output, "\n"))
		}
	}
}
