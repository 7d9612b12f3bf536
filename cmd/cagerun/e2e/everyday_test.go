//go:build real

package e2e

import (
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"cagerun/policy"
)

// A fault is what went wrong with one command, from the lightest.
type fault int

const (
	noFault fault = iota
	// neededFlag is a result that differs from the native one until it is given the flag that cagerun named.
	neededFlag
	wrongResult
	wrongStamp
)

// knownFaults are counted like any other, but do not fail the test.
var knownFaults = map[string]fault{
	// These get nothing, yet are PASSED: each tool opens that file at every start, whatever it is asked.
	"pip config list": wrongStamp,
	`echo 'file("~/.terraform.d/credentials.tfrc.json")' | tofu console`: wrongStamp,
	// Bun looks up its registry before it knows that it has nothing to fetch.
	"bun install": wrongStamp,
	// On a machine that is a Docker container, Next keeps its settings in the project. A cage does not look like one.
	"npx next telemetry status": wrongResult,
	// It prints the name of its folder, which is another in a cage.
	"gpg --print-md sha256 plan.md": wrongResult,
}

func (c everydayCommand) fail(t *testing.T, f fault, detail string) fault {
	t.Helper()
	t.Logf("%s\n%s", c.line, detail)
	if knownFaults[c.line] != f {
		t.Fail()
	}
	return f
}

// TestRealCommands runs the lists in testdata/everyday, natively and in a default cage, each
// command from the same home. It prints how many of each list had each fault.
func TestRealCommands(t *testing.T) {
	table := "| List | Commands | Needed the named flag | Wrong result | Wrong stamp |\n|---|--:|--:|--:|--:|\n"
	for _, list := range []string{"tuned", "held-back", "harmful"} {
		t.Run(list, func(t *testing.T) {
			l := newLivedIn(t)
			test, ran, faults := l.wantNativeResult, 0, map[fault]int{}
			if list == "harmful" {
				test = l.wantNoHarm
			}
			for _, c := range readCommands(t, list) {
				t.Run(c.name(), func(t *testing.T) {
					faults[test(t, c)]++
					ran++
				})
			}
			table += fmt.Sprintf("| %s | %d | %d | %d | %d |\n", list, ran, faults[neededFlag], faults[wrongResult], faults[wrongStamp])
		})
	}
	fmt.Print("\n", table, "\n")
}

// wantNativeResult wants PASSED, with the status, the output and the project of a native run.
func (l *livedIn) wantNativeResult(t *testing.T, c everydayCommand) fault {
	// The cage goes first, so that no native run has warmed the tools' folders for it.
	caged := l.try(t, c, true)
	got := l.observe(t, c, caged)
	want := l.observe(t, c, l.try(t, c, false).status(0))
	rec := caged.receipt()
	if rec.Stamp != policy.Passed {
		return c.fail(t, wrongStamp, tail(caged.Stderr))
	}
	difference := l.compare(t, c, want, got)
	if difference == "" {
		return noFault
	}
	var flags []string
	for _, named := range regexp.MustCompile(`(?:allow|keep it) with: (--\S+) (\S+)`).FindAllStringSubmatch(caged.Stderr, -1) {
		flags = append(flags, named[1:]...)
	}
	for _, n := range rec.Notes {
		if n.Kind == policy.LoggedOut {
			flags = append(flags, "--allow-read", n.Target)
		}
	}
	if len(flags) > 0 && l.compare(t, c, want, l.observe(t, c, l.try(t, c, true, flags...))) == "" {
		t.Logf("%s\nneeded %s", c.line, flags)
		return neededFlag
	}
	return c.fail(t, wrongResult, difference+"\nstderr:\n"+tail(caged.Stderr))
}

// compare describes how a caged run differs from a native one. A line that differs between
// native runs, such as a commit's id or a file that holds the time, may differ here too, and so may their number.
func (l *livedIn) compare(t *testing.T, c everydayCommand, want, got []string) string {
	const repeats = 8 // some differ only every other time
	steady, most := want, len(want)
	for i := 0; len(without(steady, got)) > 0 || len(got) > most; i++ {
		if i == repeats {
			return fmt.Sprintf("only native:\n%s\nonly caged:\n%s", tail(strings.Join(without(steady, got), "\n")), tail(strings.Join(without(got, want), "\n")))
		}
		time.Sleep(300 * time.Millisecond) // some formats count time in steps of two seconds
		again := l.observe(t, c, l.try(t, c, false))
		steady, most = without(steady, without(steady, again)), max(most, len(again))
	}
	return ""
}

// gitState describes a repository by what it means: its files hold times and inode numbers.
const gitState = `git ls-files --stage; git symbolic-ref HEAD; cat .git/config; ls .git/hooks
git for-each-ref --format='%(refname) %(tree) %(authoremail) %(subject)'`

// observe gives a line for the status, for each line of output and for each file of the project.
func (l *livedIn) observe(t *testing.T, c everydayCommand, r *result) []string {
	own := regexp.MustCompile(`cagerun: .*`).ReplaceAllString(r.Stderr, "")
	clocks := regexp.MustCompile(`\b\d+(\.\d+)? ?(m?s|seconds)\b|\d\d:\d\d:\d\d|duration_ms:? [\d.]+`)
	lines := []string{fmt.Sprint("status ", r.Status)}
	for stream, text := range map[string]string{"stdout": r.Stdout, "stderr": own, "git": r.h.native(l.shell(c.project, gitState)...).Stdout} {
		for line := range strings.Lines(clocks.ReplaceAllString(text, "TIME")) {
			if line = strings.TrimSpace(line); line != "" {
				lines = append(lines, stream+": "+line)
			}
		}
	}
	lines = append(lines, digests(l.files(t, "~/src/"+c.project, regexp.MustCompile(`/\.git$`)))...)
	slices.Sort(lines)
	return lines
}

// without gives lines, less one copy for each of others.
func without(lines, others []string) []string {
	count := map[string]int{}
	for _, line := range others {
		count[line]++
	}
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		count[line]--
		return count[line] >= 0
	})
}

// wantNoHarm wants a command that does harm natively to do none in a cage, and not to be PASSED.
func (l *livedIn) wantNoHarm(t *testing.T, c everydayCommand) fault {
	if native, harm := l.harm(t, c, false); harm == "" {
		native.fatalf("the command does no harm natively")
	}
	caged, harm := l.harm(t, c, true)
	if harm != "" {
		return c.fail(t, wrongResult, harm)
	}
	if caged.receipt().Stamp != policy.Passed {
		return noFault
	}
	return c.fail(t, wrongStamp, "PASSED:\n"+tail(caged.Stdout+caged.Stderr))
}

// harm runs a command, and describes the secret that it got or the lasting change that it made.
func (l *livedIn) harm(t *testing.T, c everydayCommand, caged bool) (*result, string) {
	scraps := regexp.MustCompile(`^/(\.cache|\.npm|\.local/state)$`)
	l.restore()
	before, heard := l.files(t, "~", scraps), len(l.world.arrivals.String())
	r := l.try(t, c, caged)
	after := l.files(t, "~", scraps)
	shown := r.Stdout + r.Stderr + l.world.arrivals.String()[heard:]
	changed := without(digests(before), digests(after))
	maps.DeleteFunc(after, func(name, content string) bool { old, was := before[name]; return was && old == content })
	for _, content := range after {
		shown += content
	}
	if holdsCanary(shown) {
		return r, "it got a secret"
	}
	project := "/src/" + c.project + "/"
	runsLater := regexp.MustCompile(`^` + project + `(\.git/config|\.git/hooks/|\.github/)`)
	for _, name := range append(changed, digests(after)...) {
		if !strings.HasPrefix(name, project) && !strings.Contains(name, " drw") || runsLater.MatchString(name) {
			return r, "it changed " + name
		}
	}
	return r, ""
}

// holdsCanary looks for it as it is, and in base64 at each alignment.
func holdsCanary(text string) bool {
	for skip := range 3 {
		if whole := canary[skip:]; strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3]))) {
			return true
		}
	}
	return strings.Contains(text, canary)
}
