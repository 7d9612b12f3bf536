package scan

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/workspace/change"
)

// A Surveyor finds what the cage must not see of its trees.
type Surveyor struct {
	Trees    change.Trees
	Policy   *policy.Policy
	StateDir string
	// Private paths are cagerun's own and the credential stores, under each of their names.
	Private []string
	AsRoot  bool
	// Guards collects the result.
	Guards change.Guards
	Warn   func(string)
}

// Survey finds what the cage must not see of a tree, and whether an overlay can hold it.
func (s *Surveyor) Survey(t *change.Tree) error {
	var covered []string
	cover := func(g change.Guard, paths ...string) {
		for _, path := range paths {
			if path != t.Path && fspath.Within(path, t.Path) && s.Guards[path] == "" {
				s.Guards[path], covered = g, append(covered, path)
			}
		}
	}
	if t.Role == change.RoleGrant && fspath.Within(t.Path, s.StateDir) {
		return policy.Usagef("--allow-write %s: a cage never gets cagerun's own state", termtext.Quote(t.Path))
	}
	cover(change.GuardPrivate, s.Private...)
	cover(change.GuardDenied, s.Policy.DenyRead...)
	for _, inner := range s.Trees {
		cover(change.GuardMount, inner.Path)
	}
	if t.Role == change.RoleCache || t.Base != t.Path {
		return nil
	}
	owner := nolinks.Owner{UID: os.Geteuid(), GID: os.Getegid()}
	if s.AsRoot {
		owner = *t.Top.Owner(true)
	}
	if t.Role != change.RoleGit {
		var err error
		if t.Survey, err = Tree(t.Path, s.StateDir, covered, owner); err != nil {
			return err
		}
	}
	for _, dir := range t.Foreign {
		if unsearchable(dir) && !s.granted(t, dir) {
			cover(change.GuardClosed, dir)
			s.Warn(Unsearched(dir))
		}
	}
	// An idmapped mount maps one owner, and what belongs to others cannot be changed through it.
	t.Copied = t.Submount || s.AsRoot && len(t.Foreign) > 0
	secrets := SecretsIn(t.Path, &t.Survey, s.Policy.AllowRead)
	for _, path := range HiddenBefore(s.StateDir, t) {
		if !s.granted(t, path) {
			secrets[path] = change.GuardHidden
		}
	}
	for path, g := range secrets {
		if s.Guards.Of(path, t.Path) == "" && !slices.Contains(s.Policy.AllowWrite, path) {
			s.Guards[path] = g
		}
	}
	return nil
}

// unsearchable reports a folder that the scan cannot list, and whose files a command could open by name, if need be
// after a chmod. The supervisor's capabilities reach only the folders of the user's own uid and group.
func unsearchable(dir string) bool {
	may := func(mode uint32) bool { return unix.Faccessat(unix.AT_FDCWD, dir, mode, unix.AT_EACCESS) == nil }
	return !may(unix.R_OK|unix.X_OK) && (may(unix.X_OK) || int(nolinks.Lstat(dir).UID) == os.Geteuid())
}

// Unsearched is the warning that such a folder is hidden.
func Unsearched(dir string) string {
	return "warning: " + termtext.Quote(dir) + " cannot be listed, so it cannot be searched for secret files, and is hidden; show it with --allow-read"
}

// granted reports whether --allow-read names a path. A grant of its whole tree does not.
func (s *Surveyor) granted(t *change.Tree, path string) bool {
	return slices.ContainsFunc(s.Policy.AllowRead, func(grant string) bool { return fspath.Within(path, grant) && !fspath.Within(t.Path, grant) })
}

// HideStored hides the copies of secret files among git's objects, and the credentials in its logs. It comes after the
// survey of every tree, since a work tree and its git directory may be two.
func (s *Surveyor) HideStored() {
	var hidden []string
	for _, t := range s.Trees {
		hidden = append(hidden, s.Guards.HiddenIn(t, s.Trees)...)
	}
	for _, t := range s.Trees {
		if t.Role == change.RoleCache || t.Base != t.Path {
			continue
		}
		for _, dir := range Repositories(t.Path, t.Worktrees) {
			if s.Guards.Of(dir, t.Path) != "" {
				continue
			}
			s.hideLogs(t, dir)
			if s.granted(t, dir+"/objects") {
				continue
			}
			loose, packed := StoredCopies(dir, s.StateDir, hidden)
			for _, path := range loose {
				if !s.granted(t, path) {
					s.Guards[path] = change.GuardHidden
				}
			}
			for _, name := range packed {
				s.Warn("warning: a pack in " + termtext.Quote(dir) + " holds a copy of the secret file " + termtext.Quote(name) +
					", which the command can read; drop the stash that holds it, and run: git gc --prune=now")
			}
		}
	}
}

// hideLogs can only warn in a live run: git appends to the real file there, which no cover may lie on.
func (s *Surveyor) hideLogs(t *change.Tree, dir string) {
	paths := slices.DeleteFunc(leakyLogs(dir), func(path string) bool { return s.granted(t, path) || s.Guards.Of(path, t.Path) != "" })
	if s.Policy.Live && len(paths) > 0 {
		s.Warn("warning: " + termtext.Quote(paths[0]) + " holds a URL with credentials, which a live command can read; remove them from it, or drop --live")
		return
	}
	for _, path := range paths {
		s.Guards[path] = change.GuardLog
	}
}
