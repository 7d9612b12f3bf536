package image

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/osfile"
)

// A Listing is one named image of the cache.
type Listing struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
	// Size counts files that it shares with other images too.
	Size     int64     `json:"size"`
	LastUsed time.Time `json:"last_used"`
	Snapshot bool      `json:"snapshot"`
}

func (s *Store) names(dir string) []string {
	entries, _ := os.ReadDir(filepath.Join(s.Dir, dir)) // a new store has none
	var paths []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			paths = append(paths, filepath.Join(s.Dir, dir, entry.Name()))
		}
	}
	return paths
}

// listing fails if the name no longer leads to a tree.
func (s *Store) listing(aliasPath string) (Listing, bool) {
	var a alias
	var r record
	var sealed seal
	if !readJSON(aliasPath, &a) || !readJSON(s.recordPath(a.Digest), &r) {
		return Listing{}, false
	}
	dir := filepath.Join(s.Dir, treesDir, r.Tree)
	info, err := os.Stat(dir)
	if err != nil || !readJSON(sealPath(filepath.Join(dir, "root")), &sealed) {
		return Listing{}, false
	}
	return Listing{cmp.Or(a.Tag, a.Name), a.Digest, sealed.Bytes, info.ModTime().UTC().Truncate(time.Second), a.Tag != ""}, true
}

// List gives the named images, the last used first.
func (s *Store) List() []Listing {
	all := []Listing{}
	for _, path := range s.names(namesDir) {
		if l, ok := s.listing(path); ok {
			all = append(all, l)
		}
	}
	slices.SortFunc(all, func(a, b Listing) int { return cmp.Or(b.LastUsed.Compare(a.LastUsed), cmp.Compare(a.Name, b.Name)) })
	return all
}

// Pruned counts trees: images, build steps and sets of dependencies.
type Pruned struct {
	Removed int `json:"removed"`
	InUse   int `json:"in_use"`
	// Snapshots are kept: nothing could fetch them again.
	Snapshots int `json:"snapshots"`
}

// Prune removes the trees last used before the given time, unless a run holds them or a snapshot names them.
func (s *Store) Prune(before time.Time) (Pruned, error) {
	snapshots := s.snapshotTrees()
	pruned := Pruned{Snapshots: len(snapshots)}
	var err error
	for _, dir := range s.names(treesDir) {
		if info, statErr := os.Stat(dir); statErr == nil && info.ModTime().Before(before) && !snapshots[filepath.Base(dir)] {
			err = errors.Join(err, s.remove(filepath.Base(dir), &pruned))
		}
	}
	s.pruneCaches(before, &pruned)
	s.sweep()
	for _, path := range s.names(namesDir) {
		if _, ok := s.listing(path); !ok {
			_ = os.Remove(path) // it is a cache miss either way
		}
	}
	for _, path := range s.names(recordsDir) {
		if r := (record{}); !readJSON(path, &r) || !osfile.Exists(filepath.Join(s.Dir, treesDir, r.Tree)) {
			_ = os.Remove(path) // so is this
		}
	}
	return pruned, err
}

// remove takes a tree out of use in one step, and leaves it to sweep.
func (s *Store) remove(key string, pruned *Pruned) error {
	for _, role := range []int64{making, using} {
		lock, err := s.lock(key, role, unix.F_WRLCK, unix.F_OFD_SETLK)
		if errors.Is(err, unix.EAGAIN) {
			pruned.InUse++
			return nil
		} else if err != nil {
			return err
		}
		defer lock.Close()
	}
	if s.snapshotTrees()[key] { // it got its name since Prune looked
		return nil
	}
	pruned.Removed++
	draft := filepath.Join(s.Dir, draftsDir, key)
	return errors.Join(os.RemoveAll(draft), os.Rename(filepath.Join(s.Dir, treesDir, key), draft))
}
