package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A docCommand is one command line of the manual, and the output shown for it.
type docCommand struct {
	line  string
	shown []string
}

// A cue says what a command needs beyond the sample project, and what comes of it
// beyond the output that its page shows. Without one, it must exit 0.
type cue struct {
	before func(s *sample)
	// typed puts it on a terminal, and plays the user there.
	typed  func(s *sample, p *process)
	status int
	prints string
	after  func(s *sample)
	// instead runs the line some other way.
	instead func(s *sample, line string)
	// ranBy names the test or the make target that runs it, where this test cannot.
	ranBy string
}

// commandBlocks gives a page's blocks of commands. An sh block has one on each
// line; a console block has them after "$ ", with their output between.
func commandBlocks(t *testing.T, page, text string) (blocks [][]docCommand) {
	t.Helper()
	for _, fence := range regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```").FindAllStringSubmatch(text, -1) {
		language, body := fence[1], strings.ReplaceAll(fence[2], "\\\n", "")
		if language != "sh" && language != "console" {
			if regexp.MustCompile(`(?m)^\$ |^(cagerun|make|sudo) [-a-z]`).MatchString(body) || strings.HasSuffix(language, "sh") || language == "shell" {
				t.Errorf("%s: mark this block sh or console, so that it is run:\n%s", page, body)
			}
			continue
		}
		var block []docCommand
		for line := range strings.SplitSeq(strings.TrimSpace(body), "\n") {
			if command, prompted := strings.CutPrefix(line, "$ "); prompted || language == "sh" || block == nil {
				block = append(block, docCommand{line: strings.TrimSpace(regexp.MustCompile(`(^| )# .*`).ReplaceAllString(command, ""))})
			} else {
				block[len(block)-1].shown = append(block[len(block)-1].shown, line)
			}
		}
		blocks = append(blocks, slices.DeleteFunc(block, func(c docCommand) bool { return c.line == "" }))
	}
	return blocks
}

// cueFor gives the longest key of cues that the line starts with.
func cueFor(line string) (key string) {
	for prefix := range cues {
		if strings.HasPrefix(line, prefix) && len(prefix) > len(key) {
			key = prefix
		}
	}
	return key
}

// TestEveryCommandInTheManualRuns runs each block, in order, in a fresh sample project.
func TestEveryCommandInTheManualRuns(t *testing.T) {
	t.Parallel()
	unused, tests := maps.Clone(cues), strings.Join(testSources(t), "")
	for path, text := range manual(t) {
		page := strings.TrimPrefix(path, checkout+"/")
		for i, block := range commandBlocks(t, page, text) {
			block = slices.DeleteFunc(block, func(c docCommand) bool {
				key := cueFor(c.line)
				delete(unused, key)
				if cues[key].ranBy != "" {
					wantRunner(t, tests, c.line, cues[key].ranBy)
				}
				return cues[key].ranBy != ""
			})
			if len(block) == 0 {
				continue
			}
			t.Run(fmt.Sprintf("%s#%d", strings.TrimPrefix(page, "docs/"), i+1), func(t *testing.T) {
				each(t, oneUser, func(_ *testing.T, h *host) {
					s := newSample(h)
					for _, command := range block {
						s.follow(command, cues[cueFor(command.line)])
					}
				})
			})
		}
	}
	for key := range unused {
		t.Errorf("no command of the manual starts with the cue %q", key)
	}
}

// wantRunner checks that what runs a line exists, and so do the tests that the line names.
func wantRunner(t *testing.T, tests, line, runner string) {
	t.Helper()
	for _, name := range regexp.MustCompile(`\b(Test|Fuzz)\w+`).FindAllString(line+" "+runner, -1) {
		if !strings.Contains(tests, "\nfunc "+name) {
			t.Errorf("%s: there is no %s", line, name)
		}
	}
	for _, command := range []string{line, runner} {
		if words := strings.Fields(command); words[0] == "make" && !strings.Contains(source(t, "Makefile"), "\n"+words[1]+":") && words[1] != "&&" {
			t.Errorf("%s: the Makefile has no target %s", line, words[1])
		}
	}
}

func (s *sample) follow(command docCommand, c cue) {
	s.t.Helper()
	line := testNames.Replace(command.line)
	if c.before != nil {
		c.before(s)
	}
	if c.instead != nil {
		c.instead(s, line)
		return
	}
	// Unlike dash, bash becomes a lone command, and so leaves Ctrl-C to it.
	var p *process
	if c.typed == nil {
		p = s.start(s.command("bash", "-o", "pipefail", "-c", "exec 2>&1; "+line))
	} else {
		p = s.startPTY(s.command("bash", "-c", line))
		c.typed(s, p)
	}
	r := p.wait().status(c.status).lacks(canary).stdoutHas(c.prints)
	rest := strings.ReplaceAll(r.Stdout, "\r", "")
	// A finding is told at once, perhaps in the middle of a line of the command's.
	if told := regexp.MustCompile("cagerun: this run will be .*\n?"); !slices.ContainsFunc(command.shown, told.MatchString) {
		rest = told.ReplaceAllString(rest, "")
	}
	for _, shown := range command.shown {
		found := s.shownPattern(shown).FindStringIndex(rest)
		if found == nil {
			r.fatalf("the manual shows %q", shown)
		}
		rest = rest[found[1]:]
	}
	if c.after != nil {
		c.after(s)
	}
}

// shownPattern matches a whole line, but for what differs between runs and machines.
func (s *sample) shownPattern(line string) *regexp.Regexp {
	pattern := regexp.QuoteMeta(testNames.Replace(line))
	for _, varies := range [][2]string{
		{`CR-\d{8}-\d{6}-[0-9A-F]{8}`, `CR-\S+`},
		{`\b[0-9a-f]{12}\b`, `[0-9a-f]{12}`},
		{`/home/(ada|you)\b`, regexp.QuoteMeta(s.Home)},
		{`\bci1\b`, `\S+`}, // a host name
		{`python3\\\.\d+`, `python3\.\d+`},
		{`[0-9a-f]*…([0-9a-f]+\b)?`, `.*`},
	} {
		pattern = regexp.MustCompile(varies[0]).ReplaceAllLiteralString(pattern, varies[1])
	}
	return regexp.MustCompile("(?m)^" + pattern + "$")
}
