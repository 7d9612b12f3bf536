package e2e

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// helpFlags gives the flags that --help lists for each command, such as "images prune".
// A plain run is "".
func (h *host) helpFlags(command string) map[string][]string {
	help := h.cagerun(append(strings.Fields(command), "--help")...).status(0).Stdout
	flags := map[string][]string{command: nil}
	for _, flag := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]+)`).FindAllStringSubmatch(help, -1) {
		if flag[1] != "--help" {
			flags[command] = append(flags[command], flag[1])
		}
	}
	_, listed, _ := strings.Cut(help, "Available Commands:\n")
	listed, _, _ = strings.Cut(listed, "\n\n")
	for line := range strings.Lines(listed) {
		// What lies below help and completion is cobra's.
		if name := strings.Fields(line)[0]; name != "help" && command != "completion" {
			maps.Copy(flags, h.helpFlags(strings.TrimSpace(command+" "+name)))
		}
	}
	return flags
}

func hasWord(text, word string) bool {
	for before, after, found := strings.Cut(text, word); found; before, after, found = strings.Cut(after, word) {
		if !strings.HasSuffix(before, "-") && (after == "" || after[0] != '-' && (after[0] < 'a' || after[0] > 'z')) {
			return true
		}
	}
	return false
}

// TestEveryCommandAndFlagIsDocumentedAndTested wants a page that names each command
// with its flag, and a line of a test that does. A flag of a plain run counts
// for every command that takes them all.
func TestEveryCommandAndFlagIsDocumentedAndTested(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		pages := slices.Collect(maps.Values(manual(t)))
		// A helper is named after its command, but for those of run and mcp.
		tests := strings.NewReplacer(".project(", ".cagerun(run ", "newAgent(", "(mcp ", ".run(", "(").Replace(strings.Join(testSources(t), ""))
		lines := slices.DeleteFunc(strings.Split(tests, "\n"), func(line string) bool {
			return strings.HasPrefix(strings.TrimSpace(line), "//") || strings.HasPrefix(line, "#")
		})
		flags := h.helpFlags("")
		for command, own := range flags {
			for _, flag := range append(own, "") {
				if command != "" && slices.Contains(own, "--profile") && slices.Contains(flags[""], flag) {
					continue
				}
				words := strings.Fields(command + " " + flag)
				names := func(text string) bool {
					return !slices.ContainsFunc(words, func(word string) bool { return !hasWord(text, word) })
				}
				// The manual says once that every command which reports takes --json.
				if flag != "--json" && !slices.ContainsFunc(pages, func(page string) bool {
					return names(page) && (command == "" || hasWord(page, "cagerun "+command) || hasWord(page, "`"+command))
				}) {
					t.Errorf("no page documents cagerun %s %s", command, flag)
				}
				if !slices.ContainsFunc(lines, names) {
					t.Errorf("no line of a test names cagerun %s %s", command, flag)
				}
			}
		}
	})
}

func TestEveryCommandAndFlagInTheManualsTextExists(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		flags := h.helpFlags("")
		for path, text := range manual(t) {
			for _, quoted := range regexp.MustCompile("`cagerun((?: [a-z]+)*)([^`\n]*)`").FindAllStringSubmatch(text, -1) {
				words := strings.Fields(quoted[1])
				if _, ok := flags[strings.Join(words, " ")]; !ok {
					words = words[:1] // the rest are arguments
				}
				own, ok := flags[strings.Join(words, " ")]
				if !ok {
					t.Errorf("%s: %s: no such command", path, quoted[0])
				}
				given, _, _ := strings.Cut(quoted[2], " -- ")
				for _, flag := range regexp.MustCompile(`--[\w-]+`).FindAllString(given, -1) {
					if flag != "--help" && !slices.Contains(own, flag) {
						t.Errorf("%s: %s: no such flag", path, quoted[0])
					}
				}
			}
		}
	})
}
