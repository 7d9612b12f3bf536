package git

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Ignore answers as git check-ignore does, for paths relative to a work tree.
type Ignore struct {
	read     func(dir string) []byte
	excludes []ignoreRule
	rules    map[string][]ignoreRule
	dirs     map[string]bool
}

type ignoreRule struct {
	pattern                    string
	negated, dirOnly, anchored bool
}

// NewIgnore takes the repository-wide patterns, weakest first, and a function
// that gives the .gitignore of a directory; the root is ".".
func NewIgnore(excludes []byte, read func(dir string) []byte) *Ignore {
	return &Ignore{read: read, excludes: parseIgnore(excludes), rules: map[string][]ignoreRule{}, dirs: map[string]bool{}}
}

func parseIgnore(data []byte) []ignoreRule {
	const maxRules, maxLength = 10_000, 1024
	var rules []ignoreRule
	literalBraces := strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\uFEFF")) {
		line = strings.TrimRight(line, "\r\n")
		if trimmed := strings.TrimRight(line, " "); strings.HasSuffix(trimmed, `\`) && trimmed != line {
			line = trimmed + " "
		} else {
			line = trimmed
		}
		if line == "" || line[0] == '#' || len(line) > maxLength || len(rules) == maxRules {
			continue
		}
		var rule ignoreRule
		line, rule.negated = strings.CutPrefix(line, "!")
		line, rule.dirOnly = strings.CutSuffix(line, "/")
		rule.anchored = strings.Contains(line, "/")
		if strings.HasSuffix(line, "/**") { // all inside, but not the directory itself
			line += "/*"
		}
		rule.pattern = literalBraces.Replace(strings.TrimPrefix(line, "/"))
		rules = append(rules, rule)
	}
	return rules
}

// Ignored reports whether git would leave a new file or directory untracked.
func (g *Ignore) Ignored(name string, isDir bool) bool {
	parent := path.Dir(name)
	if parent != "." {
		ignored, ok := g.dirs[parent]
		if !ok {
			ignored = g.Ignored(parent, true)
			g.dirs[parent] = ignored
		}
		if ignored {
			return true
		}
	}
	for dir := parent; ; dir = path.Dir(dir) {
		rules, ok := g.rules[dir]
		if !ok {
			rules = parseIgnore(g.read(dir))
			g.rules[dir] = rules
		}
		if ignored, decided := decide(rules, strings.TrimPrefix(name, dir+"/"), isDir); decided {
			return ignored
		}
		if dir == "." {
			ignored, _ := decide(g.excludes, name, isDir)
			return ignored
		}
	}
}

func decide(rules []ignoreRule, name string, isDir bool) (ignored, decided bool) {
	base := path.Base(name)
	for _, rule := range slices.Backward(rules) {
		subject := base
		if rule.anchored {
			subject = name
		}
		if (isDir || !rule.dirOnly) && doublestar.MatchUnvalidated(rule.pattern, subject) {
			return !rule.negated, true
		}
	}
	return false, false
}
