package live

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/nolinks"
	"cagerun/workspace/apply"
	"cagerun/workspace/change"
)

// A ledger lists what a live run has done to the trees. Each line is written to a file before
// the change that it announces is made, so that the next run can list the changes after a crash.
type ledger struct {
	// dir holds that file, and the slots: numbered files that keep old or refused content.
	stateDir, dir, id string
	// plan describes the run, and has no entries.
	plan  apply.Plan
	trees change.Trees
	file  *os.File // nil once the run has ended
	// fail hears why a line or a slot could not be written.
	fail func(error)
	// findSharers marks the notes of the files that other programs have written by now. It is nil once the run has ended.
	findSharers func()

	records map[string]*record
	// checkpoints divide the run into spans. Span 0 comes before the first checkpoint.
	checkpoints []checkpoint
	refused     []refusedFile
	slots       int
	// brokered is false in the ledger of a release whose command wrote to the trees itself.
	brokered bool
}

func newLedger(stateDir, dir, id string, plan apply.Plan, fail func(error)) *ledger {
	trees, _ := change.Restore(plan.Trees)
	return &ledger{stateDir: stateDir, dir: dir, id: id, plan: plan, trees: trees, fail: fail, records: map[string]*record{}}
}

// A record is all that the command has done at one path.
type record struct {
	// Notes has one for each span in which the command changed or opened the path.
	Notes []*note `json:"notes"`
	// left is the inode that the command left there, or 0 for none. known says that it is set.
	left  uint64
	known bool
	// end is what lay there when the run ended, once it has.
	end *nolinks.Node
	writers
}

func (r *record) last() *note { return r.Notes[len(r.Notes)-1] }

// A note is a path as it was before the command first changed it in a span.
type note struct {
	Path change.Exact `json:"path"`
	Old  nolinks.Node `json:"old,omitzero"`
	// Slot keeps the old content.
	Slot int `json:"slot,omitempty"`
	Span int `json:"span,omitempty"`
	// Opened says that the command is only known to have opened the file for writing.
	Opened bool `json:"opened,omitempty"`
	// Shared says that another program has written the file since.
	Shared bool `json:"shared,omitempty"`
	// Pinned is in ledgers that are not brokered, and marks a change that the guard made.
	Pinned bool `json:"pinned,omitempty"`
}

func (n *note) shared() bool { return n.Shared }

// A refusedFile is content that the command wrote for a protected path, and that lies in a slot.
type refusedFile struct {
	Entry change.Entry `json:"entry"`
	Slot  int          `json:"slot"`
}

type ledgerLine struct {
	Brokered   bool         `json:"brokered,omitempty"`
	Note       *note        `json:"note,omitempty"`
	Refused    *refusedFile `json:"taken,omitempty"`
	Checkpoint *checkpoint  `json:"checkpoint,omitempty"`
	// Written clears Opened in the last note of a path, Shared sets Shared there, and Released drops that note.
	Shared   change.Exact `json:"shared,omitempty"`
	Written  change.Exact `json:"written,omitempty"`
	Released change.Exact `json:"released,omitempty"`
}

func (g *ledger) keptAt(slot int) string { return g.dir + "/kept/" + strconv.Itoa(slot) }

func (g *ledger) newSlot() int {
	g.slots++
	return g.slots
}

func (g *ledger) openLedger() (err error) {
	if err := os.MkdirAll(g.dir+"/kept", 0o700); err != nil {
		return err
	}
	g.file, err = os.OpenFile(g.dir+"/ledger", os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	return err
}

func (g *ledger) log(line ledgerLine) {
	g.enter(line)
	g.store(line)
}

// store only adds a line to the file.
func (g *ledger) store(line ledgerLine) {
	if g.file == nil {
		return
	}
	if err := json.NewEncoder(g.file).Encode(line); err != nil {
		g.fail(err)
	}
}

func (g *ledger) enter(line ledgerLine) {
	switch {
	case line.Brokered:
		g.brokered = true
	case line.Note != nil:
		path := string(line.Note.Path)
		if g.records[path] == nil {
			g.records[path] = &record{}
		}
		g.records[path].Notes, g.slots = append(g.records[path].Notes, line.Note), max(g.slots, line.Note.Slot)
	case line.Refused != nil:
		g.refused = append(slices.DeleteFunc(g.refused, func(f refusedFile) bool { return f.Slot == line.Refused.Slot }), *line.Refused)
		g.slots = max(g.slots, line.Refused.Slot)
	case line.Checkpoint != nil:
		g.checkpoints = append(g.checkpoints, *line.Checkpoint)
	case g.records[string(line.Written)] != nil:
		g.records[string(line.Written)].last().Opened = false
	case g.records[string(line.Shared)] != nil:
		g.records[string(line.Shared)].last().Shared = true
	case g.records[string(line.Released)] != nil:
		r := g.records[string(line.Released)]
		r.Notes = r.Notes[:len(r.Notes)-1]
		if len(r.Notes) == 0 {
			delete(g.records, string(line.Released))
		}
	}
}

// isNew reports whether the command has made a path that was not there before.
func (g *ledger) isNew(path string) bool {
	r := g.records[path]
	return r != nil && !r.Notes[0].Old.Exists()
}

// isOwn reports whether a file is the very one that the command has made at a new path.
func (g *ledger) isOwn(at *file) bool {
	return at.Exists() && g.isNew(at.path) && g.records[at.path].left == at.Inode
}

// A step is what save has done for one call.
type step struct {
	// paths are those whose notes it has added.
	paths []string
	// leased says that a file was not copied, since a program holds a lease on it. Any owner
	// can take one, so the command could otherwise choose what undo lacks.
	leased bool
}

// save notes a path before a call changes it, and keeps its content. unlinks says
// that the file only loses its name, so that it may need no copy.
func (g *ledger) save(added *step, at *file, unlinks bool) {
	if r := g.records[at.path]; r != nil {
		if r.known && r.left != at.Inode {
			r.last().Shared, r.left, r.writers = true, at.Inode, writers{}
		}
		if n := r.last(); n.Opened && n.Shared && r.open == 0 {
			g.release(at.path) // the command has only opened it, so the old copy is of no use
		}
	}
	if r := g.records[at.path]; r != nil && r.last().Span == len(g.checkpoints) {
		return
	}
	n := &note{Path: change.Exact(at.path), Old: at.Node, Span: len(g.checkpoints), Opened: at.IsFile()}
	if at.Exists() && !at.IsDir() {
		n.Slot = g.newSlot()
	}
	g.log(ledgerLine{Note: n})
	added.paths = append(added.paths, at.path)
	if slot := g.keptAt(n.Slot); n.Slot != 0 && (!unlinks || at.Linked() || nolinks.Link(at.path, slot) != nil) {
		if err := g.copy(at.path, slot, &at.Node); errors.Is(err, unix.EWOULDBLOCK) {
			added.leased = true
		} else if err != nil {
			g.fail(fmt.Errorf("%w: %w", errUnsaved, err))
		}
	}
}

var errUnsaved = errors.New("undo will lack a file")

// copy fills a slot, whole or not at all, unless from has gone.
func (g *ledger) copy(from, slot string, n *nolinks.Node) error {
	err := nolinks.Copy(from, slot, n, n.Owner(g.plan.AsRoot))
	if err == nil {
		nolinks.CopyAttributes(slot, from)
		return nil
	}
	_ = unix.Unlink(slot) // it may never have been made
	if nolinks.Missing(err) {
		return nil
	}
	return err
}

// release drops the last note of a path.
func (g *ledger) release(path string) {
	slot := g.records[path].last().Slot
	g.log(ledgerLine{Released: change.Exact(path)})
	if slot != 0 {
		_ = unix.Unlink(g.keptAt(slot)) // it goes with the run
	}
}

// attempt makes the call that saved was for, and takes its notes back if it fails.
func (g *ledger) attempt(saved step, call func() error) error {
	err := error(unix.EWOULDBLOCK)
	if !saved.leased {
		err = call()
	}
	if err != nil {
		g.abandon(saved.paths)
	}
	return err
}

// abandon takes back the notes of a call that has failed.
func (g *ledger) abandon(paths []string) {
	for _, path := range paths {
		if g.records[path] != nil {
			g.release(path)
		}
	}
}

// made records what a call has left at a saved path. wrote is false if it has only opened it.
func (g *ledger) made(path string, inode uint64, wrote bool) {
	r := g.records[path]
	if r == nil {
		return
	}
	if r.left != inode && (r.known || inode == 0) {
		r.writers = writers{}
	}
	r.left, r.known = inode, true
	if n := r.last(); inode == 0 && !n.Old.Exists() {
		g.release(path) // a temporary file leaves no record, so that a long run's ledger stays small
	} else if wrote && n.Opened {
		g.log(ledgerLine{Written: n.Path})
	}
}

// keepRefused keeps a slot for diff. Of the versions of one path only the last is kept.
func (g *ledger) keepRefused(e *change.Entry, slot int) {
	if i := slices.IndexFunc(g.refused, func(f refusedFile) bool { return f.Entry.Path == e.Path && f.Entry.Revert }); i >= 0 {
		if err := os.Rename(g.keptAt(slot), g.keptAt(g.refused[i].Slot)); err != nil {
			g.fail(err)
		}
		slot = g.refused[i].Slot
	}
	g.log(ledgerLine{Refused: &refusedFile{*e, slot}})
}

// Grown is how much more of the drive the command's paths take than they did.
func (l *Live) Grown() (size int64) {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	before := make(map[string]int64, len(l.records))
	for path, r := range l.records {
		before[path] = 0
		if r.Notes[0].Old.Exists() {
			before[path] = r.Notes[0].Old.Footprint()
		}
		for _, n := range r.Notes[1:] {
			// The command can bring such checkpoints about, so it could fill the drive with their copies.
			if n.Slot != 0 && n.Span > 0 && strings.HasPrefix(l.checkpoints[n.Span-1].Label, editPrefix) {
				size += n.Old.Footprint()
			}
		}
	}
	refused := slices.Clone(l.refused)
	l.mu.Unlock()
	var tree nolinks.Cursor
	defer tree.Close()
	seen := map[nolinks.FileID]bool{}
	for _, path := range slices.Sorted(maps.Keys(before)) {
		// What it deletes is kept for undo, and so frees nothing.
		if now, _ := tree.Stat(path); now.Exists() && !seen[now.ID()] {
			size, seen[now.ID()] = size+max(now.Footprint()-before[path], 0), true
		}
	}
	for _, f := range refused {
		size += nolinks.Lstat(l.keptAt(f.Slot)).Footprint()
	}
	return size
}
