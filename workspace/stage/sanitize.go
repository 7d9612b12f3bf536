package stage

import (
	"cmp"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/parallel"
	"cagerun/internal/statedir"
	"cagerun/policy"
	"cagerun/workspace/change"
)

// Ready prepares the judged entries of these layers for the user's tree. It gives
// the files that no entry needs, as paths below the run's folder.
func (layers Layers) Ready(entries []change.Entry) (spare []string, err error) {
	gone := sync.OnceValue(func() departed { return departedIn(entries) })
	removes := slices.ContainsFunc(entries, func(e change.Entry) bool { return e.Old.IsDir() && !e.New.Exists() })
	for _, l := range layers {
		// New files with one name are the many, and what is done to one concerns no other.
		var added, others []*change.Entry
		for i := range entries {
			switch e := &entries[i]; {
			case e.Tree != l.Index || !e.New.Exists() || e.Rule == policy.SecretLeak:
			case e.New.Linked() || e.Old.Exists() || e.Merged != nil:
				others = append(others, e)
			default:
				added = append(added, e)
			}
		}
		var mu sync.Mutex
		ready := func(part []*change.Entry) {
			s := &sanitizer{Layer: l, groups: map[string]uint32{}, departed: gone, removes: removes}
			failed := s.ready(part)
			mu.Lock()
			defer mu.Unlock()
			err = cmp.Or(err, failed)
		}
		parallel.InParts(added, ready)
		ready(others)
		spare = append(spare, l.spare...)
	}
	return spare, err
}

type sanitizer struct {
	*Layer
	files    nolinks.Cursor
	groups   map[string]uint32
	departed func() departed
	// removes says that the run removes a directory, which it may have renamed.
	removes bool
}

func (s *sanitizer) ready(entries []*change.Entry) error {
	defer s.files.Close()
	for _, e := range entries {
		if e.InPlace {
			e.New.Mode &= unix.S_IFMT | nolinks.Permissions
			continue
		}
		if e.Merged != nil {
			if err := rewriteInLayer(e.NewAt, &e.New, e.Merged); err != nil {
				return err
			}
		}
		if err := s.sanitize(e); err != nil {
			return err
		}
		e.New.Ctime, e.New.Inode = 0, 0 // the move into the tree changes both
	}
	return nil
}

// sanitize readies the new file of an entry for the user's tree: no setuid or
// setgid bit and none of the command's extended attributes, but the attributes of
// the file that it replaces, or that it was before a rename. When root started the run it gets that file's owner,
// or else the tree's.
func (s *sanitizer) sanitize(e *change.Entry) error {
	if s.run.Owner != nil {
		was, like := nolinks.Owner{UID: int(e.New.UID), GID: int(e.New.GID)}, e.Old
		if !like.Exists() {
			like.UID, like.GID = s.Top.UID, s.groupIn(fspath.Parent(e.Name()))
		}
		e.New.UID, e.New.GID = like.UID, like.GID
		if owner := (nolinks.Owner{UID: int(like.UID), GID: int(like.GID)}); was != owner && !e.New.IsDir() {
			p, err := s.files.At(e.NewAt)
			if err == nil {
				err = p.Chown(&owner)
			}
			if err != nil {
				return err
			}
		}
	}
	privileged, shared := e.New.Mode&(unix.S_ISUID|unix.S_ISGID) != 0, e.New.Mode&unix.S_ISGID != 0
	e.New.Mode &= unix.S_IFMT | nolinks.Permissions
	if e.New.IsDir() && (e.Old.Exists() || !s.removes) { // the mover creates the directory itself, or strips its attributes
		return nil
	}
	p, err := s.files.At(e.NewAt)
	if err != nil {
		return err
	}
	kept, err := p.StripAttributes(func(a nolinks.Attribute) bool { return s.departed().attributes[a] })
	if e.New.IsDir() {
		e.Attributes = kept
		if shared && s.departed().setgid {
			e.New.Mode |= unix.S_ISGID
		}
		return err
	}
	has := false
	if err == nil && e.Old.IsFile() && e.New.IsFile() && len(e.Name()) < unix.PathMax {
		has, e.Rewrite = nolinks.CopyAttributes(p.ShortPath(), e.Name())
	}
	if err == nil && (has || privileged) { // an ACL sets the group's bits
		return p.Dress(&e.New, nil)
	}
	return err
}

// departed holds the extended attributes of the files and directories that a run removes or replaces. A renamed
// file may keep an attribute that is among them, since it came from the host and not from the command.
type departed struct {
	attributes map[nolinks.Attribute]bool
	// setgid says that one of the directories passes its group on.
	setgid bool
}

func departedIn(entries []change.Entry) departed {
	d := departed{attributes: map[nolinks.Attribute]bool{}}
	for i := range entries {
		if e := &entries[i]; e.Old.Exists() && !e.Revert && (!e.Old.IsDir() || !e.New.IsDir()) {
			d.setgid = d.setgid || e.Old.IsDir() && e.Old.Mode&unix.S_ISGID != 0
			for _, a := range nolinks.Attributes(e.Name()) {
				d.attributes[a] = true
			}
		}
	}
	return d
}

// groupIn gives the group of a new file in dir: the tree's, unless a setgid
// directory hands down its own.
func (s *sanitizer) groupIn(dir string) uint32 {
	gid, ok := s.groups[dir]
	if ok {
		return gid
	}
	switch n := nolinks.Lstat(dir); {
	case n.IsDir() && n.Mode&unix.S_ISGID != 0:
		gid = n.GID
	case n.IsDir() || len(dir) <= len(s.Base):
		gid = s.Top.GID
	default:
		gid = s.groupIn(fspath.Parent(dir))
	}
	s.groups[dir] = gid
	return gid
}

func rewriteInLayer(path string, n *nolinks.Node, data []byte) error {
	if err := statedir.WriteFile(path, data, false); err != nil {
		return err
	}
	var c nolinks.Cursor
	defer c.Close()
	if err := c.Dress(path, n, nil); err != nil {
		return err
	}
	*n = nolinks.Lstat(path)
	return n.FillHash(path)
}
