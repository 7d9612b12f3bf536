package scan

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/secret"
	"cagerun/workspace/change"
	"cagerun/workspace/git"
)

// SecretFiles lists the untracked secret files below a directory with the folders that cannot be searched
// for them, and the configuration files there that hold credentials. It leaves out those in granted.
func SecretFiles(dir, stateDir string, granted []string) (secrets, credentials []string, err error) {
	found, err := Tree(dir, stateDir, nil, nolinks.Owner{UID: os.Geteuid(), GID: os.Getegid()})
	guards := SecretsIn(dir, &found, granted)
	for _, path := range slices.Sorted(maps.Keys(guards)) {
		switch guards[path] {
		case change.GuardHidden:
			secrets = append(secrets, path)
		case change.GuardScrubbed:
			credentials = append(credentials, path)
		default:
		}
	}
	for _, repo := range Repositories(dir, found.Worktrees) {
		loose, _ := StoredCopies(repo, stateDir, secrets)
		secrets = append(secrets, loose...)
	}
	for _, folder := range found.Foreign {
		if unsearchable(folder) && !fspath.WithinAny(folder, ownGrants(dir, granted)) {
			secrets = append(secrets, folder)
		}
	}
	return secrets, credentials, err
}

// SecretsIn decides on the suspects of a scan, and on the files of its repositories.
func SecretsIn(root string, found *change.Survey, granted []string) map[string]change.Guard {
	secrecy, ledTo := judgeSuspects(root, found.Suspects, found.Worktrees, ownGrants(root, granted))
	for _, path := range found.Telling {
		if n := nolinks.Lstat(path); secrecy[path] != secret.SecretFile {
			secrecy[path] = judgeContent(fspath.Relative(path, root), path, &n)
		}
	}
	for _, dir := range Repositories(root, found.Worktrees) {
		repositoryFiles(root, dir, secrecy)
	}
	return guardsOf(root, secrecy, ledTo, ownGrants(root, granted))
}

// SecretsAt decides on one path of a tree, which has come or changed since the scan. The
// answer holds its other names too, and for a link the file that it leads to.
func SecretsAt(t *change.Tree, path string, granted []string) map[string]change.Guard {
	granted = ownGrants(t.Path, granted)
	secrecy, ledTo := judgeSuspects(t.Path, []string{path}, t.Worktrees, granted)
	return guardsOf(t.Path, secrecy, ledTo, granted)
}

// SecretsOfRepository decides on one git directory of a tree, which has changed since the scan.
func SecretsOfRepository(t *change.Tree, dir, stateDir string, granted []string) map[string]change.Guard {
	secrecy := map[string]secret.Secrecy{}
	repositoryFiles(t.Path, dir, secrecy)
	stashed, _ := StoredCopies(dir, stateDir, nil)
	for _, path := range stashed {
		secrecy[path] = secret.SecretFile
	}
	return guardsOf(t.Path, secrecy, nil, ownGrants(t.Path, granted))
}

// ownGrants leaves out a grant of the tree, or of a folder above it: that does not name its secrets.
func ownGrants(root string, granted []string) []string {
	return slices.DeleteFunc(slices.Clone(granted), func(path string) bool { return fspath.Within(root, path) })
}

// judgeSuspects gives the secrecy of files, and where the links among the paths lead.
func judgeSuspects(root string, paths, worktrees, granted []string) (secrecy map[string]secret.Secrecy, ledTo map[string]string) {
	secrecy, ledTo = map[string]secret.Secrecy{}, map[string]string{}
	var tree nolinks.Cursor
	defer tree.Close()
	for _, path := range paths {
		if fspath.WithinAny(path, granted) {
			continue
		}
		name, kind := fspath.Relative(path, root), SecrecyOf(path)
		n, _ := tree.Stat(path) // a file that cannot be reached is out of the cage's reach too
		if n.IsLink() {         // the secret is where it leads
			target, err := filepath.EvalSymlinks(path)
			if err != nil || !fspath.Within(target, root) {
				continue
			}
			ledTo[path], path, n = target, target, nolinks.Lstat(target)
		}
		if kind == secret.NotSecret {
			kind = judgeContent(name, path, &n)
		}
		if kind != secret.NotSecret {
			secrecy[path] = kind
		}
	}
	// The cage can read a tracked file from git's objects anyway.
	secrets := slices.DeleteFunc(slices.Collect(maps.Keys(secrecy)), func(path string) bool {
		return secrecy[path] == secret.Credentials && SecrecyOf(path) == secret.Credentials
	})
	for _, path := range git.Tracked(nolinks.Host{}, secrets, worktrees) {
		delete(secrecy, path)
	}
	return secrecy, ledTo
}

func guardsOf(root string, secrecy map[string]secret.Secrecy, ledTo map[string]string, granted []string) map[string]change.Guard {
	guards, linked := map[string]change.Guard{}, map[nolinks.FileID]change.Guard{}
	for path, kind := range secrecy {
		n := nolinks.Lstat(path)
		if g := GuardFor(path, &n, kind); g != "" && !fspath.WithinAny(path, granted) {
			guards[path] = g
			if n.Linked() {
				linked[n.ID()] = g
			}
		}
	}
	for link, target := range ledTo {
		if guards[target] != "" {
			guards[link] = change.GuardSignpost
		}
	}
	if len(linked) > 0 {
		nolinks.Walk(root, func(path string, n nolinks.Node) bool {
			if g, ok := linked[n.ID()]; ok && !fspath.WithinAny(path, granted) {
				guards[path] = g
			}
			return true
		})
	}
	return guards
}

// GuardFor gives the guard that a file of that secrecy needs, or "".
func GuardFor(path string, n *nolinks.Node, kind secret.Secrecy) change.Guard {
	if !n.IsFile() {
		return ""
	}
	switch kind {
	case secret.SecretFile:
		return change.GuardHidden
	case secret.MaybeKey:
		if data, _ := nolinks.ReadContent(path, n, secret.MaxKeyFile); secret.HoldsKey(filepath.Base(path), data) {
			return change.GuardHidden
		}
	case secret.Credentials:
		data, err := git.ReadText(nolinks.Host{}, path)
		if errors.Is(err, git.ErrTooLarge) {
			return change.GuardHidden
		} else if !bytes.Equal(secret.ScrubCredentials(data), data) {
			return change.GuardScrubbed
		}
	case secret.NotSecret:
	}
	return ""
}
