package live

import (
	"bufio"
	"encoding/json"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/workspace/change"
	"cagerun/workspace/git"
	"cagerun/workspace/review"
)

// Recall reads the ledger of a run whose supervisor has died.
func (l *Live) Recall() error {
	if err := l.openLedger(); err != nil {
		return err
	}
	lines := json.NewDecoder(bufio.NewReader(l.file))
	for line := (ledgerLine{}); lines.Decode(&line) == nil; line = (ledgerLine{}) { // the last may be torn
		l.enter(line)
	}
	l.checkedOut = l.brokered
	for path, r := range l.records {
		if n := r.last(); n.Opened && !n.Shared { // nobody has seen who wrote it
			n.Opened, n.Shared = false, true
		}
		if !l.brokered {
			l.must(l.takeOut(path, r.Notes[0]))
		}
	}
	return nil
}

// takeOut removes a protected file that was left by a killed run of a release without the broker.
func (l *Live) takeOut(path string, was *note) error {
	for dir := fspath.Parent(path); l.Rules.Trees.Of(dir) != nil && !was.Pinned; dir = fspath.Parent(dir) {
		if nolinks.Lstat(dir + "/HEAD").Exists() {
			l.disk.SawHead(dir)
		}
	}
	at := file{path, nolinks.Lstat(path)}
	if was.Pinned || !at.Exists() || at.IsDir() || at.Inode == was.Old.Inode && at.Ctime == was.Old.Ctime || !l.suspect(path, &at.Node) {
		return nil
	}
	e := l.disk.EntryAt(path, nolinks.Node{}, at.Node)
	if !e.Revert || l.disk.InSecondCheckout(&e, l.isNew) {
		return nil
	}
	_ = l.refuse(path, e.Class) // nobody waits for the error
	slot := l.newSlot()
	l.keepRefused(&e, slot)
	if err := nolinks.Move(path, l.keptAt(l.refused[len(l.refused)-1].Slot), &at.Node, at.Owner(l.AsRoot)); err != nil || !was.Old.HasContent() {
		return err
	}
	return nolinks.Copy(l.keptAt(was.Slot), path, &was.Old, was.Old.Owner(l.AsRoot))
}

// Running gives the real trees, and what the running command has changed in them so far.
func (l *Live) Running() (now git.Files, made []change.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drain()
	return nolinks.Host{}, l.entriesSince(0)
}

// Untouched is always false, because Entries must settle the drafts and save the list of hidden files.
func (*Live) Untouched() bool { return false }

// Entries lists the changes of the dead command.
func (l *Live) Entries(func(policy.Finding)) ([]change.Entry, error) {
	defer l.Stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.halted, l.ended = true, true
	l.drain()
	l.settleAll(true)
	l.drain()
	l.putBack()
	l.forgetUntracked()
	entries := l.exactSince(0)
	for _, path := range slices.Sorted(maps.Keys(l.unlisted)) {
		l.Judge.Record(policy.Ruling{Note: policy.Unlisted}, change.Display(path, l.Rules.Root), "")
	}
	for _, path := range slices.Sorted(maps.Keys(l.editsKept)) {
		l.Judge.Record(policy.Ruling{Note: policy.EditKept, Hint: "--since " + termtext.Quote(l.editsKept[path])}, change.Display(path, l.Rules.Root), "")
	}
	l.reportExposed()
	return entries, nil
}

// Remove deletes files that the dead command has left, unless another program has replaced them.
func (l *Live) Remove(paths []string) {
	for _, path := range paths {
		if r := l.records[path]; r != nil && r.left == nolinks.Lstat(path).Inode {
			l.must(unlink(path))
			l.made(path, 0, true)
		}
	}
}

// TakenOut lists what the command wrote for protected paths. It deletes
// those of the command's that hold a granted secret, or with mayLeak could hold one.
func (l *Live) TakenOut(leaks review.LeakCheck, mayLeak bool) (entries []change.Entry) {
	for path := range l.unlisted {
		if n := nolinks.Lstat(path); leaks != nil && n.Exists() {
			if f, _ := leaks.Judge(&change.Entry{Path: change.Exact(path), New: n, NewAt: path}, l.Rules.Root); f != nil {
				l.Judge.Find(*f)
			}
		}
	}
	l.dropLeakedVersions(leaks, mayLeak)
	if err := l.keepHistory(); err != nil {
		l.Warn(err.Error())
	}
	for _, t := range l.refused {
		e := t.Entry
		e.NewAt, e.TakenOut = l.keptAt(t.Slot), true
		e.New = nolinks.Lstat(e.NewAt)
		leaked := mayLeak && e.Revert && !e.Conflict
		if leaks != nil && e.Revert {
			f, _ := leaks.Judge(&e, l.Rules.Root) // what cannot be read, diff cannot print
			leaked = f != nil
			if leaked {
				l.Judge.Find(*f)
			}
		}
		if !e.New.Exists() || leaked && nolinks.RemoveAll(e.NewAt) == nil {
			continue
		}
		if e.Conflict {
			l.find(policy.WriteConflict, change.Display(e.Name(), l.Rules.Root))
		}
		e.Conflict = false
		entries = append(entries, e)
	}
	return entries
}

// Ready clears Revert on the changes that are in the tree. Their findings came at the end, so only undo can take them back.
func (*Live) Ready(entries []change.Entry) (spare []string, err error) {
	for i := range entries {
		if e := &entries[i]; e.InTree && e.Revert {
			e.Revert = false
			if e.Rule != policy.SecretLeak {
				e.Rule = ""
			}
		}
	}
	return nil, nil
}

// dropLeakedVersions deletes the command's own versions of a file, kept at a checkpoint, that hold a granted secret or could.
func (l *Live) dropLeakedVersions(leaks review.LeakCheck, mayLeak bool) {
	for path, r := range l.records {
		for _, n := range r.Notes[1:] {
			leaked := mayLeak
			if leaks != nil && n.Slot != 0 {
				var name string
				name, leaked, _ = leaks.InFile(l.keptAt(n.Slot), &n.Old)
				if leaked {
					l.find(policy.SecretLeak, name+" in "+change.Display(path, l.Rules.Root))
				}
			}
			if leaked {
				_ = unix.Unlink(l.keptAt(n.Slot)) // a folder has none
			}
		}
	}
}
