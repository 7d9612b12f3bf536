package home

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"cagerun/internal/fspath"
	"cagerun/internal/osfile"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/rootfs/plan"
	"cagerun/secret"
)

// The bounds of what is seeded. Links are followed, so the depth also ends a loop.
const maxFile, maxFiles, maxDepth = 1 << 20, 5000, 8

// A seeder copies the user's instructions and settings into one lasting folder.
type seeder struct {
	plan *plan.Plan
	// folder is the name in the home, and from the user's own folder of that name.
	folder, from string
	to           *os.Root
	warn         func(string)
	seen         int
}

// copy copies a file or folder, by its name within s.from.
func (s *seeder) copy(name string, depth int) error {
	path, steered := s.plan.Destination(filepath.Join(s.from, name))
	info, err := os.Stat(path)
	s.seen++
	if s.seen > maxFiles {
		return policy.Usagef("--seed-home: %s has more than %d files of instructions and settings; run without it", termtext.Quote(s.from), maxFiles)
	}
	// A project must not choose what is copied, and a link must not lead to a login.
	if err != nil || steered || depth > maxDepth || s.plan.Layout.InStore(path) || fspath.WithinAny(path, s.plan.Layout.Denied) {
		return nil //nolint:nilerr // the user has nothing there
	}
	if !info.IsDir() {
		return s.copyFile(name, path, info)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if err == nil && entry.Name() != ".git" && entry.Name() != "node_modules" && (depth > 0 || policy.Seeds(entry.Name())) {
			err = s.copy(filepath.Join(name, entry.Name()), depth+1)
		}
	}
	return err
}

func (s *seeder) copyFile(name, path string, info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return nil
	}
	leaveOut := func(why string) error {
		s.warn(fmt.Sprintf("--seed-home leaves out %s: %s", termtext.Quote(filepath.Join(s.from, name)), why))
		return nil
	}
	if info.Size() > maxFile {
		return leaveOut("it is over " + termtext.Size(maxFile))
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	switch {
	case filepath.Dir(name) == "." && filepath.Ext(name) != ".md":
		if data, err = policy.SeedSettings(s.folder, name, secret.ScrubCredentials(data)); err != nil {
			return leaveOut(err.Error())
		}
	case secret.JudgeFile(filepath.Base(path), data) != secret.NotSecret, secret.HoldsToken(data):
		return leaveOut("it holds a credential")
	}
	if err := errors.Join(s.to.MkdirAll(filepath.Dir(name), 0o700), s.to.RemoveAll(name)); err != nil {
		return err
	}
	return osfile.WriteNew(s.to.OpenFile, name, data, info.Mode()&0o100|0o600)
}
