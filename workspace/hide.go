package workspace

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/workspace/git"
)

// A guard says why the cage does not see a path as it is. Whatever the command
// does there, the real content is neither given out nor lost.
type guard string

const (
	guardHidden   guard = "hidden"   // a secret file, shown empty
	guardScrubbed guard = "scrubbed" // shown without its credentials
	guardSignpost guard = "signpost" // the link by whose name a secret file is known
	guardDenied   guard = "denied"   // --deny-read
	guardPrivate  guard = "private"  // cagerun's own, or a credential store
	guardMount    guard = "mount"    // another tree lies here
)

// guardOf gives the guard on a path or on a directory above it, up to top.
func (s *Stage) guardOf(path, top string) guard {
	for ; len(s.guards) > 0 && len(path) > len(top); path = path[:strings.LastIndexByte(path, '/')] {
		if g, ok := s.guards[path]; ok {
			return g
		}
	}
	return ""
}

// survey finds what the cage must not see of a tree, and whether an overlay can hold it.
func (s *Stage) survey(t *tree) error {
	var covered []string
	cover := func(g guard, paths ...string) {
		for _, path := range paths {
			if path != t.path && policy.Within(path, t.path) && s.guards[path] == "" {
				s.guards[path], covered = g, append(covered, path)
			}
		}
	}
	if t.role == roleGrant && policy.Within(t.path, s.StateDir) {
		return policy.Usagef("--allow-write %s: a cage never gets cagerun's own state", policy.Quote(t.path))
	}
	cover(guardPrivate, s.Private...)
	cover(guardDenied, s.Policy.DenyRead...)
	for _, inner := range s.trees {
		cover(guardMount, inner.path)
	}
	if t.role == roleCache || t.base != t.path {
		return nil
	}
	owner := s.self
	if o := s.layerOwner(t); o != nil {
		owner = *o
	}
	if t.role != roleGit {
		var err error
		if t.findings, err = scan(t.path, s.StateDir, covered, owner); err != nil {
			return err
		}
	}
	// An idmapped mount maps one owner, and what belongs to others cannot be changed through it.
	t.copied = t.submount || s.Owner != nil && len(t.foreign) > 0
	secrets := secretsIn(t.path, &t.findings, s.Policy.AllowRead)
	if len(t.suspects) > 0 {
		for _, path := range hiddenBefore(s.StateDir, t) {
			if !slices.ContainsFunc(s.Policy.AllowRead, func(grant string) bool { return policy.Within(path, grant) && !policy.Within(t.path, grant) }) {
				secrets[path] = guardHidden
			}
		}
	}
	for path, g := range secrets {
		if s.guardOf(path, t.path) == "" && !slices.Contains(s.Policy.AllowWrite, path) {
			s.guards[path] = g
			if g == guardHidden {
				t.hidden = append(t.hidden, path)
			}
		}
	}
	slices.Sort(t.hidden)
	return nil
}

// SecretFiles lists the untracked secret files below a directory, and the
// configuration files there that hold credentials. It leaves out those in granted.
func SecretFiles(dir, stateDir string, granted []string) (secrets, credentials []string, err error) {
	found, err := scan(dir, stateDir, nil, Owner{})
	guards := secretsIn(dir, &found, granted)
	for _, path := range slices.Sorted(maps.Keys(guards)) {
		switch guards[path] {
		case guardHidden:
			secrets = append(secrets, path)
		case guardScrubbed:
			credentials = append(credentials, path)
		default:
		}
	}
	return secrets, credentials, err
}

// secretsIn decides on the suspects of a scan, and on the configuration of its repositories.
func secretsIn(root string, found *findings, granted []string) map[string]guard {
	// A grant of the tree, or of a folder above it, does not name its secrets.
	granted = slices.DeleteFunc(slices.Clone(granted), func(path string) bool { return policy.Within(root, path) })
	secrecy, ledTo := map[string]policy.Secrecy{}, map[string]string{}
	for _, path := range found.suspects {
		kind := policy.SecrecyOf(filepath.Base(filepath.Dir(path)), filepath.Base(path))
		if policy.WithinAny(path, granted) {
			continue
		}
		if _, isLink := slices.BinarySearch(found.links, path); isLink { // the secret is where it leads
			target, err := filepath.EvalSymlinks(path)
			if err != nil || !policy.Within(target, root) {
				continue
			}
			ledTo[path], path = target, target
		}
		secrecy[path] = kind
	}
	// The cage can read a tracked file from git's objects anyway.
	secrets := slices.DeleteFunc(slices.Collect(maps.Keys(secrecy)), func(path string) bool { return secrecy[path] == policy.Credentials })
	for _, path := range tracked(hostFiles{}, secrets, found.worktrees) {
		delete(secrecy, path)
	}
	var repos []string
	if len(found.worktrees) == 0 && git.IsDir(hostFiles{}, root) {
		repos = []string{root}
	}
	for _, worktree := range found.worktrees {
		if dir := worktree + "/.git"; lstat(dir).isDir() {
			repos = append(repos, dir)
		} else if dir = gitDirOf(worktree); policy.Within(dir, root) {
			repos = append(repos, dir)
		}
	}
	for _, dir := range repos {
		for _, path := range gitConfigs(dir) {
			secrecy[path] = policy.Credentials
		}
	}
	guards, linked := map[string]guard{}, map[fileID]guard{}
	for path, kind := range secrecy {
		n := lstat(path)
		if g := guardFor(path, &n, kind); g != "" && !policy.WithinAny(path, granted) {
			guards[path] = g
			if n.linked() {
				linked[n.id()] = g
			}
		}
	}
	for link, target := range ledTo {
		if guards[target] != "" {
			guards[link] = guardSignpost
		}
	}
	if len(linked) > 0 {
		walk(root, func(path string, n node) bool {
			if g, ok := linked[n.id()]; ok && !policy.WithinAny(path, granted) {
				guards[path] = g
			}
			return true
		})
	}
	return guards
}

func guardFor(path string, n *node, kind policy.Secrecy) guard {
	if !n.isFile() {
		return ""
	}
	switch kind {
	case policy.SecretFile:
		return guardHidden
	case policy.MaybeKey:
		if data, _ := readContent(path, n, policy.MaxKeyFile); policy.HoldsKey(filepath.Base(path), data) {
			return guardHidden
		}
	case policy.Credentials:
		data, err := git.ReadText(hostFiles{}, path)
		if errors.Is(err, git.ErrTooLarge) {
			return guardHidden
		} else if !bytes.Equal(policy.ScrubCredentials(data), data) {
			return guardScrubbed
		}
	case policy.NotSecret:
	}
	return ""
}

// tracked gives those of paths that the nearest of the work trees tracks.
func tracked(files git.Files, paths, worktrees []string) []string {
	asked := map[string]map[string]bool{}
	for _, path := range paths {
		if dir := enclosing(path, worktrees); dir != "" {
			if asked[dir] == nil {
				asked[dir] = map[string]bool{}
			}
			asked[dir][relative(path, dir)] = true
		}
	}
	var found []string
	for worktree, names := range asked {
		if dir, ok := git.Locate(files, worktree); ok {
			for name, isTracked := range git.Open(files, dir).Tracked(names) {
				if isTracked {
					found = append(found, filepath.Join(worktree, name))
				}
			}
		}
	}
	slices.Sort(found)
	return found
}

// enclosing gives the nearest of the sorted dirs above a path, or "".
func enclosing(path string, dirs []string) string {
	for path != "/" {
		path = filepath.Dir(path)
		if _, ok := slices.BinarySearch(dirs, path); ok {
			return path
		}
	}
	return ""
}

// gitDirs lists a git directory and those of its worktrees and submodules.
func gitDirs(dir string) []string {
	names := hostFiles{}.Names(dir)
	var dirs, below []string
	if slices.Contains(names, "HEAD") {
		dirs = []string{dir}
		below = slices.DeleteFunc(names, func(name string) bool { return name != "modules" && name != "worktrees" })
	} else {
		below = names // a submodule's name may hold slashes
	}
	for _, name := range below {
		dirs = append(dirs, gitDirs(dir+"/"+name)...)
	}
	return dirs
}

func gitConfigs(dir string) []string {
	var configs []string
	for _, dir := range gitDirs(dir) {
		configs = append(configs, dir+"/config", dir+"/config.worktree")
	}
	return configs
}

// standIn gives what the cage sees in place of a guarded file.
func standIn(path string, g guard) ([]byte, error) {
	if g != guardScrubbed {
		return nil, nil
	}
	data, err := git.ReadText(hostFiles{}, path)
	return policy.ScrubCredentials(data), err
}

func (s *Stage) writeStandIn(to, path string, like *node, owner *Owner) error {
	data, err := standIn(path, s.guards[path])
	if err != nil {
		return err
	}
	var c cursor
	defer c.close()
	p, err := c.at(to)
	if err != nil {
		return err
	}
	f, err := p.create()
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close(), p.dress(like, owner))
}

// makeMask builds the layer that lies over the real tree. A mount over a file
// falls off when the host replaces the file, as editors do; a layer does not.
// Directories of other groups are in it too, since the overlay can copy up only
// what belongs to ids that it maps.
func (s *Stage) makeMask(t *tree) error {
	mask, owner := part(s.dir, "mask", t.index), s.layerOwner(t)
	made := map[string]node{}
	var c cursor
	defer c.close()
	var makeDir func(dir string) error
	makeDir = func(dir string) error {
		if _, ok := made[dir]; ok {
			return nil
		}
		if dir != t.path {
			if err := makeDir(filepath.Dir(dir)); err != nil {
				return err
			}
		}
		made[dir] = lstat(dir)
		return c.mkdir(t.inLayer(mask, dir))
	}
	for _, dir := range t.foreign {
		if unix.Access(dir, unix.R_OK|unix.W_OK|unix.X_OK) == nil {
			if err := makeDir(dir); err != nil {
				return err
			}
		}
	}
	for path, g := range s.guards {
		if s.treeOf(path) != t || g == guardMount {
			continue
		}
		if n := lstat(path); n.isFile() {
			if err := makeDir(filepath.Dir(path)); err != nil {
				return err
			}
			if err := s.writeStandIn(t.inLayer(mask, path), path, &n, owner); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	for _, dir := range slices.Backward(slices.Sorted(maps.Keys(made))) {
		like := made[dir]
		if err := c.dress(t.inLayer(mask, dir), &like, owner); err != nil {
			return err
		}
	}
	if len(made) > 0 {
		t.lower = []string{mask, t.path}
	}
	return nil
}
