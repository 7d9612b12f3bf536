package live

// A new .env is let into the tree if it turns out to be a copy of the project's template.

import (
	"os"

	"golang.org/x/sys/unix"

	"cagerun/internal/nolinks"
	"cagerun/policy"
	"cagerun/policy/protect"
	"cagerun/workspace/review"
)

// hasTemplate reports whether a new file of that class is worth judging by its content. Once
// one has been refused at a path, the command gets EROFS there, so that it learns of that.
func (l *Live) hasTemplate(path string, class protect.Class) bool {
	if class.Rule != policy.Secrets || l.refusals[path] > 0 {
		return false
	}
	before := review.OpenHistory(l.Rules, l.entriesSince(0))
	defer before.Close()
	return before.HasTemplate(path, class)
}

// copiesTemplate judges the file at slot as the content of a path that the run did not find.
func (l *Live) copiesTemplate(path string, class protect.Class, slot *file) bool {
	if class.Rule != policy.Secrets || l.records[path] != nil && !l.isNew(path) {
		return false
	}
	before := review.OpenHistory(l.Rules, l.entriesSince(0))
	defer before.Close()
	return before.CopiesTemplate(path, class, slot.path, &slot.Node)
}

// openTemplateCopy gives the command a draft. It may read the file back before any call is
// trapped, so the draft is mounted at once, over an empty file in the tree.
func (l *Live) openTemplateCopy(c *Change, at file) error {
	if err := l.openDraft(c, at, false); err != nil {
		return err
	}
	d, slot := l.drafts[at.path], l.keptAt(l.newSlot())
	defer unix.Unlink(slot) //nolint:errcheck // it goes with the run
	if os.WriteFile(slot, nil, 0o600) == nil && l.put(&at, slot, nolinks.Lstat(d.file).Mode, false) == nil {
		d.placed = true
		d.shown = l.mounts.Show(at.path, d.file) == nil
	}
	return nil
}

// withdraw removes the empty file below a draft that was refused, unless the user has saved theirs there.
func (l *Live) withdraw(at file) file {
	if at.Size > 0 || !l.isOwn(&at) {
		return at
	}
	l.must(unlink(at.path))
	l.made(at.path, 0, true)
	return file{path: at.path}
}
