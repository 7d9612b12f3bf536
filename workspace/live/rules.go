package live

// This file asks package review about one path at a time, before a call is made.

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/policy"
	"cagerun/policy/protect"
	"cagerun/workspace/change"
	"cagerun/workspace/git"
	"cagerun/workspace/review"
)

func (l *Live) guardOf(path string) change.Guard {
	return l.Rules.Guards.Of(path, l.Rules.Trees.Of(path).Path)
}

// suspect is a quick test of whether any rule could protect a path. If so, it clears what review has cached of the tree.
func (l *Live) suspect(path string, n *nolinks.Node) bool {
	if !l.disk.Suspect(path, change.KindOf(n), true) && (n.Format() != unix.S_IFIFO || !l.disk.InGitDir(path)) {
		return false
	}
	l.disk.Forget()
	return true
}

// protection gives the class of a change to a file that exists. The command may change what it has made
// itself, except a regular file at a protected path: that was let in only for the content that it had.
func (l *Live) protection(at *file) protect.Class {
	if !l.suspect(at.path, &at.Node) || l.isOwn(at) && (!at.IsFile() || l.byContent(at.path)) {
		return protect.Class{}
	}
	return l.disk.Protection(at.path, &at.Node)
}

// removal gives the class of taking a name away.
func (l *Live) removal(at *file) protect.Class {
	if l.isOwn(at) && l.guardOf(at.path) == "" {
		return protect.Class{}
	}
	return l.protection(at)
}

// admission gives the class of a new name, whatever its content will be.
func (l *Live) admission(c *Change, path string, n *nolinks.Node) protect.Class {
	if !l.suspect(path, n) {
		return protect.Class{}
	}
	class := l.disk.EntryAt(path, nolinks.Node{}, nolinks.Node{Mode: n.Mode}).Class
	switch base := filepath.Base(path); {
	case n.IsDir() && (l.leadsToOverride(path) || l.mayBeExcused(path, class)):
		return protect.Class{}
	case c.Target == "testing" && len(base) == len("tXXXXXX") && base[0] == 't' && class.Rule == policy.GitControl:
		return protect.Class{} // git init's test for symbolic links
	case !class.Revert && n.IsFile() && l.byContent(path):
		return review.GitControl
	}
	return class
}

func (l *Live) leadsToOverride(dir string) bool {
	return slices.ContainsFunc(l.Rules.Overrides, func(o string) bool { return fspath.Within(o, dir) })
}

// byContent reports whether only its content can show a file at path to be harmless
// to git. The command never gets a writable descriptor of such a file.
func (l *Live) byContent(path string) bool {
	if strings.EqualFold(filepath.Base(path), ".git") {
		return true
	}
	if !hasContentRole(l.disk.GitRole(path, protect.File)) {
		return false
	}
	l.disk.Forget()
	return l.disk.InGitDir(path)
}

func hasContentRole(role protect.GitRole) bool {
	return role != protect.GitData && role != protect.GitCommand
}

// mayBeExcused reports whether some content would make a new file of that class harmless:
// it is git's, or it lies in a second checkout that the command is making.
func (l *Live) mayBeExcused(path string, class protect.Class) bool {
	if !class.Revert || l.guardOf(path) != "" {
		return false
	}
	if l.byContent(path) || protect.IsLFSHookName(filepath.Base(path)) && filepath.Base(fspath.Parent(path)) == "hooks" {
		return true
	}
	if _, _, inGit := protect.CutGitDir(path); inGit || !slices.Contains([]policy.Rule{policy.Secrets, policy.ToolConfig, policy.AutoRun, policy.GitControl}, class.Rule) {
		return false
	}
	for dir := fspath.Parent(path); l.isNew(dir); dir = fspath.Parent(dir) {
		if nolinks.Lstat(dir + "/.git").Exists() {
			return true
		}
	}
	return false
}

// isTemporary recognises the temporary file of a save by rename, in a folder where the command may
// change some file but may make no new one.
func (l *Live) isTemporary(c *Change, class protect.Class) bool {
	return c.Action == Open && (c.Flags&unix.O_EXCL != 0 || strings.Contains(filepath.Base(c.Path), "tmp")) && l.guardOf(c.Path) == "" &&
		(class.Rule == policy.OutOfScope || class.Rule.Overridable() && l.leadsToOverride(fspath.Parent(c.Path)) && l.protection(&file{fspath.Parent(c.Path), nolinks.Node{Mode: unix.S_IFDIR}}).Revert)
}

func (l *Live) isHook(at *file, class protect.Class) bool {
	return class.Rule == policy.GitControl && at.IsFile() && at.Size <= maxDraft && l.guardOf(at.path) == "" && !l.byContent(at.path)
}

// isMountPoint reports whether the cage has a mount on path. The supervisor's namespace has none, so
// the kernel would let it remove the name, and would detach the cage's mount.
func (l *Live) isMountPoint(path string) bool {
	return l.mounts.Covers(path) || l.Rules.Trees.Of(path).Path == path
}

// refuse files the finding for a protected path, and counts the attempt.
func (l *Live) refuse(path string, class protect.Class) error {
	if strings.Contains(path+"/", "/__pycache__/") && l.protection(&file{path[:strings.Index(path+"/", "/__pycache__/")], nolinks.Node{Mode: unix.S_IFDIR}}).Revert {
		return unix.EROFS // Python tries to cache whatever it imports, and ignores the error
	}
	name := change.Display(path, l.Rules.Root)
	l.Judge.Find(policy.Finding{Rule: class.Rule, Target: name, Refused: true, Hint: review.OverrideHint(name, class.Rule, l.guardOf(path))})
	l.refusals[path]++
	if l.limit > 0 && l.refusals[path] > l.limit && !l.halted {
		l.Warn(fmt.Sprintf("halting the command: it keeps trying to change the protected path %s, and contest_limit is %d", name, l.limit))
		l.halt()
	}
	return unix.EROFS
}

// completes reports whether a new name would make a git directory of its folder.
func (l *Live) completes(path string) bool {
	dir, base := filepath.Split(path)
	if !review.IsGitMarker(base) || strings.EqualFold(filepath.Base(dir), ".git") {
		return false
	}
	names := nolinks.Host{}.Names(fspath.Parent(path))
	if len(names) == 0 { // a folder that cannot be listed may hold anything
		_, err := nolinks.ReadDir(fspath.Parent(path))
		return errors.Is(err, fs.ErrPermission)
	}
	return !git.MakeDir(names) && git.MakeDir(append(names, base))
}

// noteHead must hear of every name that the command makes: only beside a HEAD are git's files looked for.
func (l *Live) noteHead(path string) {
	if strings.EqualFold(filepath.Base(path), "HEAD") {
		l.disk.SawHead(fspath.Parent(path))
	}
}

// beforeMarkerGoes keeps the files of a user's repository protected once git no longer recognises it.
func (l *Live) beforeMarkerGoes(at *file) {
	if review.IsGitMarker(filepath.Base(at.path)) && !l.isNew(at.path) {
		l.disk.KeepGitDir(fspath.Parent(at.path))
	}
}

// judgeGitDirs deals with moves that complete a git directory around files which git
// would then obey. It refuses if one is not the command's, or is harmful whatever it
// holds. The others it adds to the moves, to be judged by their content.
func (l *Live) judgeGitDirs(moves []move) ([]move, error) {
	for _, marker := range moves {
		if !l.completes(marker.to) {
			continue
		}
		dir, all := fspath.Parent(marker.to), slices.Clone(moves)
		err := walkAll(dir, func(path string, n nolinks.Node) bool {
			if protect.GitRoleOf(fspath.Relative(path, dir), change.KindOf(&n)) != protect.GitData {
				all = append(all, move{from: path, to: path, Node: n})
			}
			return true
		})
		if err != nil {
			return nil, err
		}
		for i := range all {
			m := &all[i]
			if !fspath.Within(m.to, dir) {
				continue
			}
			role := protect.GitRoleOf(fspath.Relative(m.to, dir), change.KindOf(&m.Node))
			if role != protect.GitData && (role == protect.GitCommand || !m.IsFile() || !l.isOwn(&file{m.from, m.Node})) {
				return nil, l.refuse(marker.to, review.GitControl)
			}
			m.byContent = m.byContent || role != protect.GitData
		}
		return all, nil
	}
	return moves, nil
}

// otherNames gives the other names in the trees of a file that has several.
func (l *Live) otherNames(at *file) []string {
	if !at.Linked() {
		return nil
	}
	if l.hardLinks == nil {
		l.hardLinks = map[nolinks.FileID][]string{}
		for _, t := range l.Rules.Trees {
			nolinks.Walk(t.Path, func(path string, n nolinks.Node) bool {
				if n.Linked() {
					l.hardLinks[n.ID()] = append(l.hardLinks[n.ID()], path)
				}
				return l.Rules.Guards[path] != change.GuardMount
			})
		}
	}
	return slices.DeleteFunc(slices.Clone(l.hardLinks[at.ID()]), func(path string) bool { return path == at.path || nolinks.Lstat(path).ID() != at.ID() })
}

// addName adds names of a file to hardLinks, if that has been filled.
func (l *Live) addName(n *nolinks.Node, paths ...string) {
	for _, path := range paths {
		if l.hardLinks != nil && path != "" && !slices.Contains(l.hardLinks[n.ID()], path) {
			l.hardLinks[n.ID()] = append(l.hardLinks[n.ID()], path)
		}
	}
}
