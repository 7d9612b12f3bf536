// Package protect decides which paths of a project a run may not change, by the
// built-in rules and .cage.yaml. It goes by names and by the bytes that it is
// handed, and reads no file.
package protect

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"cagerun/internal/fspath"
	"cagerun/internal/termtext"
	"cagerun/policy"
)

// A Class says how the project rules treat a change to one path.
type Class struct {
	// Rule is empty when no rule covers the path.
	Rule policy.Rule `json:"rule,omitempty"`
	// Revert keeps the change out of the tree; otherwise it is only reported.
	Revert bool `json:"revert,omitempty"`
	// Wait keeps the change out of the tree until the user approves it.
	Wait bool `json:"wait,omitempty"`
	// Overridden marks a revert or a wait that --allow-override turned into a report.
	Overridden bool `json:"overridden,omitempty"`
}

// KeepsOut reports whether a run cannot make the change by itself.
func (c Class) KeepsOut() bool { return c.Revert || c.Wait }

// Outranks reports whether c is the stricter class.
func (c Class) Outranks(other Class) bool {
	rank := func(c Class) int {
		return slices.Index([]bool{c.Revert && !c.Rule.Overridable(), c.Revert && c.Rule != policy.AutoRun, c.KeepsOut(), c.Overridden, c.Rule != "", true}, true)
	}
	return rank(c) < rank(other)
}

// A Classifier applies the built-in rules, .cage.yaml and one run's flags to
// paths relative to the workspace root. The zero value has only the built-in rules.
type Classifier struct {
	protect   []Protection
	frozen    bool
	live      bool     // no change can wait
	scopes    [][]Glob // a path must lie in every one
	overrides []string
	trusted   []string // the run files of subfolders that the user has accepted
	// withoutSecrets leaves out the rule on the names of .env files.
	withoutSecrets bool
}

// NewClassifier joins a project's rules with --lock-deps and --allow-only.
func NewClassifier(project *Project, p *policy.Policy) (*Classifier, error) {
	c := &Classifier{protect: project.Protect, frozen: project.Frozen || p.LockDeps, live: p.Live}
	var flags []Glob
	for _, pattern := range p.AllowOnly {
		g, err := ParseGlob(pattern)
		if err != nil {
			return nil, policy.Usagef("--allow-only: %w", err)
		}
		flags = append(flags, g)
	}
	for _, scope := range [][]Glob{project.AllowOnly, flags} {
		if len(scope) > 0 {
			c.scopes = append(c.scopes, scope)
		}
	}
	return c, nil
}

// InvalidOverride refuses an --allow-override.
func InvalidOverride(name, format string, args ...any) error {
	return policy.Usagef("%s: --allow-override %s: %s", codeOverrideInvalid, termtext.Quote(name), fmt.Sprintf(format, args...))
}

// Override turns revert into report for a clean relative path and all below it.
func (c *Classifier) Override(name string) error {
	if name == "." {
		return InvalidOverride(name, "name one protected path, not the whole workspace")
	}
	class := c.classify(name, File, nil)
	switch {
	case !class.KeepsOut():
		return InvalidOverride(name, "no rule reverts this path, so there is nothing to override")
	case !class.Rule.Overridable():
		return InvalidOverride(name, "the rule %s has no override; change the file outside the cage", class.Rule)
	}
	c.overrides = append(c.overrides, name)
	return nil
}

// BuiltIn gives the rules of the same run outside its project.
func (c *Classifier) BuiltIn() *Classifier { return &Classifier{live: c.live} }

// WithoutSecrets gives the rules that would cover a .env file if it had no rule of its own.
func (c *Classifier) WithoutSecrets() *Classifier {
	rest := *c
	rest.withoutSecrets = true
	return &rest
}

// Trusting gives the same rules for a tree in which the user has accepted the run file of a subfolder.
// Without that file, or with another beside it, the folder's commands would lose what it denies them.
func (c *Classifier) Trusting(dir string) *Classifier {
	more := *c
	more.trusted = append(slices.Clip(c.trusted), path.Join(dir, RunFile), path.Join(dir, OtherRunFile))
	return &more
}

// Scoped reports whether changes are confined by allow_only or --allow-only.
func (c *Classifier) Scoped() bool { return len(c.scopes) > 0 }

// Classify judges a change to a clean relative path. ignored says whether git
// would leave that path untracked; it is asked only about paths out of scope,
// and nil means never. Inside .git the answer rests on the name alone: see
// GitRoleOf for the files whose content can make them harmless.
func (c *Classifier) Classify(name string, kind PathKind, ignored func() bool) Class {
	class := c.classify(name, kind, ignored)
	if class.KeepsOut() && class.Rule.Overridable() && slices.ContainsFunc(c.overrides, func(o string) bool { return fspath.Within(name, o) }) {
		class = Class{Rule: class.Rule, Overridden: true}
	}
	return class
}

func (c *Classifier) classify(name string, kind PathKind, ignored func() bool) Class {
	if touches(name, kind, c.trusted) {
		return Class{Rule: policy.CageConfig, Revert: true}
	}
	if rule := c.floorRule(name, kind); rule != "" {
		return Class{Rule: rule, Revert: true}
	}
	_, inside, inGit := CutGitDir(name)
	var report Class
	for _, p := range c.protect {
		// A wildcard means the project's files, not a branch that is named like one.
		if inGit && !strings.HasPrefix(p.Glob.pattern, ".git/") {
			continue
		}
		if p.Glob.protects(name, kind) {
			if p.Revert {
				return Class{Rule: policy.CageProtect, Revert: true}
			}
			report.Rule = policy.CageProtect
		}
	}
	if inGit {
		if c.Scoped() && name == ".git/"+inside && inside == "info/exclude" && (ignored == nil || !ignored()) {
			return Class{Rule: policy.OutOfScope, Revert: true} // it decides what is out of scope next time
		}
		return report
	}
	if kind != Directory && !Installed(name) {
		switch lockfile := slices.Contains(lockfiles, path.Base(name)); {
		case lockfile && c.frozen:
			return Class{Rule: policy.Lockfile, Revert: true}
		case lockfile && report.Rule == "":
			report.Rule = policy.Lockfile
		case c.frozen && isManifest(name):
			return Class{Rule: policy.DependencyManifest, Revert: true}
		}
	}
	if kind != Directory && !c.inScope(name) && (ignored == nil || !ignored()) {
		return Class{Rule: policy.OutOfScope, Revert: true}
	}
	if isAutoRun(name, kind) {
		return Class{Rule: policy.AutoRun, Revert: c.live, Wait: !c.live}
	}
	return report
}

func (c *Classifier) inScope(name string) bool {
	for _, scope := range c.scopes {
		if !slices.ContainsFunc(scope, func(g Glob) bool { return g.Covers(name) }) {
			return false
		}
	}
	return true
}

// Frozen reports whether lockfiles and manifests are reverted.
func (c *Classifier) Frozen() bool { return c.frozen }
