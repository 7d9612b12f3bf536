package live

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/parallel"
	"cagerun/workspace/change"
)

// An outcome is a record, with what lies at its path now.
type outcome struct {
	Notes []*note      `json:"notes"`
	Now   nolinks.Node `json:"now,omitzero"`
	// edited says that the path has changed since the run ended, and Now is what it was then.
	edited bool
	// rank is the path with a separator that sorts before every name.
	rank string
}

// outcomes looks at every path in the ledger, each folder before what it holds.
func (g *ledger) outcomes() []outcome {
	all := make([]outcome, 0, len(g.records))
	for path, r := range g.records {
		all = append(all, outcome{Notes: r.Notes, rank: strings.ReplaceAll(path, "/", "\x00")})
	}
	slices.SortFunc(all, func(a, b outcome) int { return strings.Compare(a.rank, b.rank) })
	parallel.InParts(all, func(part []outcome) {
		var tree nolinks.Cursor
		defer tree.Close()
		for i := range part {
			path := string(part[i].Notes[0].Path)
			now, _ := tree.Stat(path) // what cannot be reached is gone
			part[i].Now, part[i].edited = g.records[path].outcome(path, now)
		}
	})
	return all
}

// outcome gives what the command has left at a path, which holds now.
func (r *record) outcome(path string, now nolinks.Node) (left nolinks.Node, edited bool) {
	switch {
	case r.end != nil:
		edited = !change.Matches(path, &now, r.end) || now.IsFile() && now.Ctime != r.end.Ctime && r.end.Staged == ""
		return *r.end, edited && !r.end.IsDir()
	case r.known && r.left == 0, now.Format() == unix.S_IFSOCK:
		return nolinks.Node{}, false // a file that has been made there since is not the command's, and a socket is no change
	case r.known && r.left != now.Inode && !now.IsDir():
		r.last().Shared = true
	}
	return now, false
}

// exactSince is entriesSince for an undo, which must know of every write of the host's that an entry includes.
func (g *ledger) exactSince(span int) []change.Entry {
	if g.findSharers == nil {
		return g.entriesSince(span)
	}
	g.findSharers()
	entries := g.entriesSince(span)
	g.findSharers() // for the writes that came while the files were looked at
	for i := range entries {
		if e, r := &entries[i], g.records[entries[i].Name()]; r != nil && r.last().Shared && !isIndex(e.Name()) {
			e.Shared = true
		}
	}
	return entries
}

// entriesSince lists the changes from the start of a span on.
func (g *ledger) entriesSince(span int) []change.Entry {
	entries := make([]change.Entry, 0, len(g.records))
	for _, o := range g.outcomes() {
		notes := o.Notes
		// A file that the command only opened, and that another program wrote, starts anew after that.
		for len(notes) > 0 && (notes[0].Span < span || notes[0].Opened && notes[0].Shared) {
			notes = notes[1:]
		}
		if len(notes) == 0 {
			continue
		}
		first, path := notes[0], string(notes[0].Path)
		sides := [][2]nolinks.Node{{first.Old, o.Now}}
		if first.Old.Exists() && o.Now.Exists() && first.Old.IsDir() != o.Now.IsDir() {
			sides = [][2]nolinks.Node{{first.Old, {}}, {{}, o.Now}}
		}
		for _, side := range sides {
			e := change.Entry{
				Path: first.Path, Tree: g.trees.Of(path).Index, Old: side[0], New: side[1], NewAt: path, OldAt: g.keptAt(first.Slot), InTree: true,
				// Any git status rewrites the index, and undo compares what that stages.
				Shared: o.edited || slices.ContainsFunc(notes, (*note).shared) && !isIndex(path),
			}
			if (e.Old.Exists() && e.Old.Format() != unix.S_IFSOCK || e.New.Exists()) && changed(&e) {
				entries = append(entries, e)
			}
		}
	}
	for i := 0; i+1 < len(entries); i++ {
		e := &entries[i]
		e.Quiet = e.IsDir() && e.Old.Exists() != e.New.Exists() && fspath.Within(entries[i+1].Name(), e.Name())
	}
	return entries
}

// changed reports whether the two sides of an entry differ.
func changed(e *change.Entry) bool {
	if !e.Old.Exists() || !e.Old.SameMode(&e.New) {
		return true
	}
	whole := nolinks.Lstat(e.OldAt).Size == e.Old.Size
	return e.Old.HasContent() && (whole || e.Old.Ctime != e.New.Ctime) &&
		(e.Old.Size != e.New.Size || e.Old.FillHash(e.OldAt) != nil || !change.SameContent(e.NewAt, &e.New, &e.Old))
}
