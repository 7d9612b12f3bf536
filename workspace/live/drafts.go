package live

// A draft is a file in the cage's memory that the command writes in place of a path
// that it may not write. When it is closed, a copy is judged: one with the bytes that
// are there already is no change, and a harmless one is put in the tree.

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/policy/protect"
	"cagerun/workspace/apply"
	"cagerun/workspace/change"
	"cagerun/workspace/review"
)

// maxDraft bounds the files that are copied into a draft, or judged by their content.
const maxDraft = 4 << 20

type draft struct {
	path, file string
	// open counts the command's opens of it that are not closed yet.
	open int
	// lazy drafts are judged only when they are renamed, or at the end.
	lazy bool
	// shown says that it is mounted over the real file.
	shown bool
	// placed says that the real file is an empty one, which was made for that.
	placed bool
}

func (l *Live) newDraft(path string, lazy bool) *draft {
	l.discard(path)
	d := &draft{path: path, file: l.draftDir + "/" + strconv.Itoa(l.newSlot()), lazy: lazy}
	l.drafts[path], l.draftFiles[d.file] = d, d
	return d
}

func (l *Live) discard(path string) {
	if d := l.drafts[path]; d != nil {
		_ = unix.Unlink(d.file) // it may never have been made
		delete(l.drafts, path)
		delete(l.draftFiles, d.file)
	}
}

// mayReplace checks that the command could itself have written a file, or a new one in its folder.
// A supervisor that is root could write any, but its command has only the rights of the tree's owner.
func (l *Live) mayReplace(at *file) error {
	n := at.Node
	if !n.Exists() {
		n = nolinks.Lstat(fspath.Parent(at.path))
		if !n.IsDir() {
			return missing(at.path)
		}
	}
	if l.AsRoot && n.UID != l.ownerOf(at.path).UID {
		return unix.EACCES
	}
	return nil
}

func (l *Live) ownerOf(path string) nolinks.Node { return nolinks.Lstat(l.Rules.Trees.Of(path).Path) }

func (l *Live) openDraft(c *Change, at file, lazy bool) error {
	if err := l.mayReplace(&at); err != nil {
		return err
	}
	d := l.newDraft(at.path, lazy)
	var err error
	if at.Exists() {
		d.open++ // making this copy gives an IN_CLOSE_WRITE too
		dir := nolinks.Lstat(l.draftDir)
		err = nolinks.Copy(at.path, d.file, &at.Node, dir.Owner(l.AsRoot))
	}
	if err == nil {
		err = l.changeDraft(c, d, at)
	}
	if err != nil {
		l.discard(at.path)
		return err
	}
	// git rebase reads its todo file as soon as the editor has ended. No call is trapped in between, in
	// which the draft could be judged, so git is shown the draft itself.
	if at.Exists() && l.disk.GitRole(at.path, protect.File) == protect.GitTodo {
		d.shown = l.mounts.Show(at.path, d.file) == nil
	}
	return nil
}

// changeDraft makes a call on the draft of its path.
func (l *Live) changeDraft(c *Change, d *draft, at file) error {
	n := nolinks.Lstat(d.file)
	switch {
	case c.Action == Create || c.Action == Link || c.Action == Nameless:
		return l.refuse(at.path, cmp.Or(l.admission(c, at.path, &nolinks.Node{Mode: unix.S_IFREG}), review.GitControl))
	case !n.Exists() && (c.Action != Open || c.Flags&unix.O_CREAT == 0):
		return unix.ENOENT
	case c.Action == Open && n.Exists() && c.Flags&unix.O_EXCL != 0:
		return unix.EEXIST
	case c.Action == Remove && at.Exists():
		d.lazy = true
		return unix.Unlink(d.file)
	case c.Action == Remove:
		l.discard(at.path)
		return nil
	}
	_, err := c.Make(Target{Inode: n.Inode, Draft: d.file})
	if err == nil && c.Action == Open && c.Flags&unix.O_ACCMODE != unix.O_RDONLY {
		d.open++
	}
	return err
}

// openCommondir serves git worktree add, which reads its commondir file back before any call is trapped.
// Only "../.." is harmless in that file, so the tree gets that at once, and the command writes a draft.
func (l *Live) openCommondir(c *Change, at file) error {
	moves, err := l.judgeGitDirs([]move{{to: at.path, Node: nolinks.Node{Mode: unix.S_IFDIR}}})
	if err != nil {
		return err
	}
	slot := l.keptAt(l.newSlot())
	defer unix.Unlink(slot) //nolint:errcheck // it goes with the run
	if err := os.WriteFile(slot, []byte("../..\n"), 0o644); err != nil {
		return err
	}
	err = l.withGitFilesOut(moves, func() error {
		if class, err := l.offer(&at, slot, false); !class.Revert {
			return err
		}
		return l.refuse(at.path, review.GitControl)
	})
	if err != nil {
		return err
	}
	l.afterGitMarker(at.path)
	return l.openDraft(c, file{at.path, nolinks.Lstat(at.path)}, false)
}

// renameDraft ends a save by rename whose temporary file is a draft.
func (l *Live) renameDraft(c *Change, to file) error {
	d := l.drafts[c.From]
	switch {
	case d.open > 0:
		return unix.EBUSY // its later writes would be lost
	case to.IsDir():
		return unix.EISDIR
	case to.Exists() && c.Flags&unix.RENAME_NOREPLACE != 0:
		return unix.EEXIST
	}
	defer l.discard(c.From)
	return l.offerCopy(&file{d.file, nolinks.Lstat(d.file)}, &to)
}

// renameContent stands in for a rename onto a protected file, as git saves its
// configuration. The command may still hold the source open, so a copy takes its place.
func (l *Live) renameContent(from, to *file) error {
	if err := errors.Join(l.mayReplace(from), l.mayReplace(&file{path: from.path})); err != nil {
		return err
	}
	moves, err := l.judgeGitDirs([]move{{from: from.path, to: to.path, Node: from.Node}})
	if err == nil {
		moves[0].byContent = false
		err = l.withGitFilesOut(moves, func() error { return l.offerCopy(from, to) })
	}
	if err != nil {
		return err
	}
	var saved step
	l.save(&saved, from, true)
	if err := l.attempt(saved, func() error { return unlink(from.path) }); err != nil {
		return err
	}
	l.made(from.path, 0, true)
	l.afterGitMarker(to.path)
	l.drain() // the events renew the cover of a file that the cage sees without credentials
	return nil
}

func unlink(path string) error {
	var tree nolinks.Cursor
	defer tree.Close()
	p, err := tree.At(path)
	if err != nil {
		return err
	}
	return unix.Unlinkat(p.Dir, p.Name, 0)
}

// offerCopy puts a copy of from at to, or refuses it.
func (l *Live) offerCopy(from, to *file) error {
	slot := l.keptAt(l.newSlot())
	defer unix.Unlink(slot) //nolint:errcheck // it goes with the run
	if from.Size > maxDraft && l.byContent(to.path) {
		return l.refuse(to.path, review.GitControl)
	}
	if err := nolinks.Copy(from.path, slot, &from.Node, nil); err != nil {
		return err
	}
	if class, err := l.offer(to, slot, false); !class.Revert {
		return err
	} else { //nolint:revive // class is in scope only here
		return l.refuse(to.path, class)
	}
}

// offer judges the file at slot, which the command cannot reach, as the new content of a path. It writes
// that to the tree, unless it is what the path holds already, or the class that it returns has Revert set.
func (l *Live) offer(at *file, slot string, shown bool) (protect.Class, error) {
	e := change.Entry{
		Path: change.Exact(at.path), Tree: l.Rules.Trees.Of(at.path).Index, Guard: l.guardOf(at.path),
		Old: at.Node, OldAt: at.path, New: nolinks.Lstat(slot), NewAt: slot,
	}
	if e.Guard == "" && at.IsFile() && !shown && !changed(&e) {
		return protect.Class{}, nil
	}
	if l.isOwn(at) {
		e.Old = nolinks.Node{}
	}
	if e.Guard != "" && (e.Guard != change.GuardScrubbed || !l.disk.IsGitConfig(at.path)) {
		return e.Guard.Class(), nil
	}
	l.disk.Propose(&e)
	content := &file{slot, e.New}
	if e.Revert && !l.disk.InSecondCheckout(&e, l.isNew) && (at.Exists() || !l.checksOut(at.path, content, e.Class)) &&
		(e.Old.Exists() || !l.copiesTemplate(at.path, e.Class, content)) {
		return e.Class, nil
	}
	err := l.mayReplace(at)
	if err == nil && e.Merged != nil {
		err = os.WriteFile(slot, e.Merged, 0o600)
	}
	if err == nil {
		err = l.put(at, slot, e.New.Mode, shown)
	}
	if err == nil && !at.Exists() { // git has noted the draft's time in its index
		err = nolinks.Between(slot, at.path, func(_, to nolinks.Place) error { return to.SetMtime(e.New.Mtime) })
	}
	return protect.Class{}, err
}

// put copies the file at slot into the tree. It writes in place where it can, so that a cover stays. With remount
// it renames a new file over the old one, which makes the kernel detach a draft that is mounted there.
func (l *Live) put(at *file, slot string, mode uint32, remount bool) error {
	l.keepEdit(at)
	var saved step
	l.save(&saved, at, false)
	if saved.leased {
		l.abandon(saved.paths)
		return unix.EWOULDBLOCK
	}
	like, owner := &nolinks.Node{Mode: mode &^ (unix.S_ISUID | unix.S_ISGID), Mtime: time.Now().UnixNano()}, l.ownerOf(at.path)
	inPlace := at.IsFile() && !remount && (!at.Linked() || l.mounts.Covers(at.path))
	err := nolinks.Between(slot, at.path, func(from, to nolinks.Place) error {
		switch {
		case inPlace:
			return apply.Rewrite(to, from, like)
		case remount:
			spare := to.Spare()
			return cmp.Or(nolinks.Clone(from, spare, like, owner.Owner(l.AsRoot)), nolinks.Rename(spare, to, 0))
		case at.Exists():
			_ = unix.Unlinkat(to.Dir, to.Name, 0) // if that fails, so does Clone
		}
		return nolinks.Clone(from, to, like, owner.Owner(l.AsRoot))
	})
	if err != nil && !at.Exists() {
		l.abandon(saved.paths)
		return err
	}
	l.made(at.path, nolinks.Lstat(at.path).Inode, true)
	l.noteHead(at.path)
	if !inPlace {
		l.expect(at.path)
	}
	if !remount {
		l.opened(at.path, unix.O_WRONLY, nil)
	}
	return err
}

// withGitFilesOut makes a call while the files that must be judged by their content are
// out of the tree, as drafts: the command may hold any of them open for writing.
func (l *Live) withGitFilesOut(moves []move, call func() error) error {
	var out []*move
	var err error
	for i := 0; i < len(moves) && err == nil; i++ {
		m := &moves[i]
		if !m.byContent {
			continue
		}
		var saved step
		l.save(&saved, &file{m.from, m.Node}, false)
		err = l.attempt(saved, func() error {
			if err := l.mayReplace(&file{m.from, m.Node}); err != nil {
				return err
			}
			return nolinks.Move(m.from, l.newDraft(m.from, false).file, &m.Node, nil)
		})
		if err != nil {
			l.discard(m.from)
			break
		}
		l.made(m.from, 0, true)
		out = append(out, m)
	}
	if err == nil {
		err = call()
	}
	if err == nil {
		renamed := map[string]*draft{} // in an exchange, one's new path is another's old one
		for _, m := range out {
			d := l.drafts[m.from]
			delete(l.drafts, m.from)
			d.path, renamed[m.to] = m.to, d
		}
		maps.Copy(l.drafts, renamed)
	}
	if len(out) > 0 && err != nil {
		l.settleAll(false)
	}
	l.unsettled = l.unsettled || len(out) > 0
	return err
}

// afterGitMarker judges again the drafts that have waited for a git directory to be complete.
func (l *Live) afterGitMarker(path string) {
	l.noteHead(path)
	if l.unsettled || review.IsGitMarker(filepath.Base(path)) {
		l.settleAll(false)
	}
}

// settleAll settles the closed drafts, and with last all others too. It repeats, because a draft
// may be harmless only once another is in the tree.
func (l *Live) settleAll(last bool) {
	l.unsettled = false
	for before := -1; before != len(l.drafts); {
		before = len(l.drafts)
		for _, path := range slices.Sorted(maps.Keys(l.drafts)) {
			if d := l.drafts[path]; last || !d.lazy && d.open == 0 {
				l.settle(d, false)
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(l.drafts)) {
		if last {
			l.settle(l.drafts[path], true)
		}
	}
}

// settle puts a draft in the tree, or keeps it for diff with a finding. Unless last is set, a refused
// file such as .git or gitdir stays a draft: git writes those before the folder that they name.
func (l *Live) settle(d *draft, last bool) {
	at, _ := fileAt(d.path) // where nothing can be reached, nothing can be put
	n, slot := nolinks.Lstat(d.file), l.newSlot()
	class, err := review.GitControl, error(nil) // a draft without a file stands for a hook that the command has removed
	if n.Exists() {
		if err = nolinks.Copy(d.file, l.keptAt(slot), &n, nil); err == nil {
			class, err = l.offer(&at, l.keptAt(slot), d.shown)
		}
	}
	isPointer := filepath.Base(d.path) == ".git" || l.disk.GitRole(d.path, protect.File) == protect.GitPointer
	switch {
	case err != nil:
		l.Warn("write " + change.Display(d.path, l.Rules.Root) + " for the command: " + err.Error())
	case class.Revert && isPointer && !last:
		_ = unix.Unlink(l.keptAt(slot)) // it goes with the run
		return
	case class.Revert:
		_ = l.refuse(d.path, class) // nobody waits for the error
		if d.placed {
			at = l.withdraw(at)
		} else if d.shown && at.IsFile() {
			l.must(l.put(&at, at.path, at.Mode, true))
		}
		if n.Exists() && !at.Exists() {
			l.discard(d.path)
			l.keepRefused(&change.Entry{Path: change.Exact(d.path), Tree: l.Rules.Trees.Of(d.path).Index, Class: class}, slot)
			return
		}
	}
	_ = unix.Unlink(l.keptAt(slot)) // it goes with the run
	l.discard(d.path)
}

// draftClosed hears that the command has closed a draft.
func (l *Live) draftClosed(d *draft) {
	if d.open > 0 {
		d.open--
		l.unsettled = l.unsettled || d.open == 0 && !d.lazy
	}
}
