package workspace

import (
	"os"
	"path/filepath"
	"strings"

	"cagerun/policy"
)

// An alias is a second way to a protected path: changing the target changes what
// the link at name gives.
type alias struct {
	target string
	tree   *tree
	name   string
}

func always() bool { return true }

// classify gives every entry its class.
func (r *review) classify() error {
	r.aliases, r.controls = r.findAliases(), r.findGitControls()
	for i := range r.entries {
		e := &r.entries[i]
		t, path := r.trees[e.Tree], e.path()
		if e.dropped || e.explained || !policy.Within(path, t.path) { // the last: a folder above a new grant
			continue
		}
		name := t.ruleName(path)
		if holder, _, inGit := policy.CutGitDir(name); !inGit && name != "." {
			e.raise(t.rules.Classify(name, e.pathKind(), func() bool { return r.ignored(t, path, e.isDir()) }))
		} else if inGit {
			e.raise(r.classifyInGit(e, t, name, holder))
		}
		if err := r.checkGitControl(e); err != nil {
			return err
		}
		r.classifyByWay(e, path, e.pathKind())
		e.raise(e.Guard.class())
		e.dropped = e.Quiet && e.Revert && e.Old.exists() && e.New.exists()
		// What made way for a reverted link or file stays too. Its entries come just before.
		for j := i - 1; e.Revert && !e.isDir() && j >= 0 && policy.Within(r.entries[j].path(), path); j-- {
			if gone := &r.entries[j]; !gone.Revert {
				gone.Class, gone.explained = e.Class, true
			}
		}
	}
	return nil
}

// classifyByWay raises e by the protected paths that lead to path, and by its
// part in git's configuration.
func (r *review) classifyByWay(e *entry, path string, kind policy.PathKind) {
	for _, a := range r.aliases {
		if policy.Within(path, a.target) {
			e.raise(a.tree.rules.Classify(a.name+path[len(a.target):], kind, always))
		} else if kind == policy.Link && policy.Within(a.target, path) {
			e.raise(a.tree.rules.Classify(a.name, policy.Link, always))
		}
	}
	for _, control := range r.controls {
		if kind != policy.Directory && policy.Within(path, control) || kind == policy.Link && policy.Within(control, path) {
			e.raise(gitControl)
		}
	}
}

// classifyInGit applies the rules other than git_control, which needs content, to
// a path in the .git at holder.
func (r *review) classifyInGit(e *entry, t *tree, name, holder string) policy.Class {
	class := t.rules.Classify(name, e.pathKind(), func() bool { return !e.Old.exists() && !lstat(t.path+"/"+holder).exists() })
	if class.Rule == policy.GitControl {
		class = policy.Class{}
	}
	// A repository made here would be the workspace of later runs started here,
	// and the rules on what it holds would not reach them.
	if dir := filepath.Dir(holder); dir != "." && class.Rule == "" && t.role == roleProject {
		if outer := t.rules.Classify(dir, policy.Link, always); outer.Rule == policy.CageProtect || outer.Rule == policy.CIConfig {
			return outer
		}
	}
	return class
}

// class keeps out every change to a path whose real content the cage never saw.
func (g guard) class() policy.Class {
	switch g {
	case guardHidden, guardScrubbed:
		return policy.Class{Rule: policy.Secrets, Revert: true}
	case guardDenied, guardMount:
		return policy.Class{Rule: policy.CageProtect, Revert: true}
	case guardPrivate:
		return policy.Class{Rule: policy.CageConfig, Revert: true}
	}
	return policy.Class{}
}

// findAliases follows the host's links that lie on or above a protected path.
func (r *review) findAliases() []alias {
	var aliases []alias
	for _, t := range r.trees {
		for _, link := range t.links {
			name := t.ruleName(link)
			if t.rules.Classify(name, policy.Link, always).Rule == "" {
				continue
			}
			for _, target := range routes(link)[1:] {
				aliases = append(aliases, alias{target, t, name})
			}
		}
	}
	return aliases
}

// routes gives a path, then what it becomes as each link in it is followed. The
// last need not exist.
func routes(path string) []string {
	const maxLinks = 40 // the kernel's limit
	all := []string{path}
	for end := 1; end <= len(path) && len(all) <= maxLinks; end++ {
		if end < len(path) && path[end] != '/' {
			continue
		}
		if target, err := os.Readlink(path[:end]); err == nil {
			if !strings.HasPrefix(target, "/") {
				target = filepath.Dir(path[:end]) + "/" + target
			}
			path, end = filepath.Clean(target+path[end:]), 0
			all = append(all, path)
		}
	}
	return all
}
