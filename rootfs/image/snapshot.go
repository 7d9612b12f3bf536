package image

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/termtext"
	"cagerun/policy"
)

// snapshotName keeps tags apart from the names of registries and files, which hold no space.
func snapshotName(tag string) string { return "snapshot " + strings.TrimSuffix(tag, ":latest") }

// CheckTag refuses a snapshot's name that --image would take for something else.
func (s *Store) CheckTag(tag string) error {
	const letters, longest = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", 128
	_, local := policy.LocalImage(tag)
	if tag == "" || len(tag) > longest || local || strings.HasPrefix(tag, digestPrefix) ||
		!strings.Contains(letters, tag[:1]) || strings.Trim(tag, letters+"._:/-") != "" {
		return policy.Usagef("%s cannot name a snapshot; give up to %d letters, digits and ._:/- that do not look like a file, such as base-tools", termtext.Quote(tag), longest)
	}
	if img, _, err := s.byName(tag); err == nil {
		img.Close()
		return policy.Usagef("%s already names an image from a registry; choose another name for the snapshot", termtext.Quote(tag))
	}
	return nil
}

// Tag records a snapshot, in place of any that had the name. Prune leaves it alone.
// With durable, a power cut leaves the name to the old snapshot or the new one, whole.
func (s *Store) Tag(tag string, img *Image, durable bool) error {
	sync := func() error {
		if !durable {
			return nil
		}
		// One call, since the files that it shares with its image were never synced either.
		return os.NewSyscallError("sync the snapshot", unix.Syncfs(int(img.lock.Fd())))
	}
	was, replaces := s.snapshot(tag)
	if err := sync(); err != nil {
		return err
	}
	if err := s.name(alias{Name: snapshotName(tag), Tag: tag}, img, durable); err != nil {
		return err
	}
	if err := sync(); err != nil || !replaces {
		return err
	}
	s.release(was)
	return nil
}

func (s *Store) snapshot(tag string) (a alias, ok bool) {
	return a, readJSON(s.aliasPath(snapshotName(tag)), &a)
}

// RemoveSnapshot fails with fs.ErrNotExist if there is none of that name. Runs that use it go on.
func (s *Store) RemoveSnapshot(tag string) error {
	was, _ := s.snapshot(tag)
	err := os.Remove(s.aliasPath(snapshotName(tag)))
	if err == nil {
		s.release(was)
	}
	return err
}

// release frees the tree of a snapshot that has lost its name. One that a run holds is left to Prune.
func (s *Store) release(a alias) {
	var r record
	var pruned Pruned
	if readJSON(s.recordPath(a.Digest), &r) && s.remove(r.Tree, &pruned) == nil && pruned.Removed > 0 {
		_ = os.Remove(s.recordPath(a.Digest)) // it is a cache miss either way
		s.sweep()
	}
}

// openSnapshot never falls back on a registry, where anyone may own the name.
func (s *Store) openSnapshot(a alias) (*Image, error) {
	img, err := s.ByDigest(a.Digest)
	if errors.Is(err, fs.ErrNotExist) {
		err = policy.Usagef("the files of the snapshot %s are damaged or gone; make it again, or remove it with: cagerun images remove %[1]s", termtext.Quote(a.Tag))
	}
	return img, err
}

// snapshotTrees gives the keys of the trees that snapshots name.
func (s *Store) snapshotTrees() map[string]bool {
	keys := map[string]bool{}
	for _, path := range s.names(namesDir) {
		var r record
		if a := (alias{}); readJSON(path, &a) && a.Tag != "" && readJSON(s.recordPath(a.Digest), &r) {
			keys[r.Tree] = true
		}
	}
	return keys
}
