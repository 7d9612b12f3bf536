// Package home keeps the folders of the lasting home, which cages change directly
// and which outlive them. It writes into one only through an os.Root, because a cage
// may have made any name there a link.
package home

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"cagerun/internal/osfile"
	"cagerun/internal/statedir"
	"cagerun/policy"
	"cagerun/rootfs/plan"
)

// Add adds the policy's folders to the plan, and gives their places on the host.
func Add(p *plan.Plan, pol *policy.Policy, stateDir string, warn func(string)) (dirs []string, err error) {
	for _, name := range pol.LastingHome {
		// A nested name gets a folder of its own. Below another, a cage could make it a link.
		dir := filepath.Join(stateDir, statedir.Homes, strings.ReplaceAll(name, "/", "%2F"))
		if dir, err = create(dir, policy.FirstFiles(name)); err == nil {
			err = furnish(dir, name, p, pol, warn)
		}
		if err != nil {
			return nil, fmt.Errorf("prepare the lasting home: %w", err)
		}
		p.Lasting(name, dir)
		dirs = append(dirs, dir)
	}
	return dirs, nil
}

// create makes dir with its first files, unless it exists, and gives its link-free path.
func create(dir string, files map[string]string) (string, error) {
	if _, err := os.Lstat(dir); err == nil {
		return filepath.EvalSymlinks(dir)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	fresh, err := os.MkdirTemp(filepath.Dir(dir), "new")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(fresh) //nolint:errcheck // it is gone unless a step failed
	for name, data := range files {
		path := filepath.Join(fresh, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(data), 0o600)); err != nil {
			return "", err
		}
	}
	if err := os.Rename(fresh, dir); err != nil && !errors.Is(err, fs.ErrExist) { // another run may have been first
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// furnish writes what depends on the run: the user's own files under --seed-home, and
// a login for an agent that takes no key from the environment.
func furnish(dir, name string, p *plan.Plan, pol *policy.Policy, warn func(string)) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	own := filepath.Join(p.Layout.Home, name)
	if pol.SeedHome {
		s := seeder{plan: p, folder: name, from: own, to: root, warn: warn}
		if err := s.copy(".", 0); err != nil {
			return err
		}
	}
	// A user who logs in outside the cage may not want to be billed by the key.
	file, login := pol.KeyLogin(name, p.Layout.Home)
	if _, err := os.Lstat(filepath.Join(own, file)); file == "" || err == nil {
		return nil
	}
	if err := osfile.WriteNew(root.OpenFile, file, []byte(login), 0o600); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
