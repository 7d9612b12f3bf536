package live

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/policy"
	"cagerun/policy/protect"
	"cagerun/workspace/change"
)

// A move is a file that a call brings to a path. from is empty if the call creates it.
type move struct {
	from, to string
	nolinks.Node
	// byContent says that its content must be judged at its new place.
	byContent bool
}

func (l *Live) rename(c *Change, to file) error {
	from, err := fileAt(c.From)
	swap := c.Flags&unix.RENAME_EXCHANGE != 0
	switch {
	case err != nil:
		return err
	case l.drafts[from.path] != nil && l.drafts[from.path].lazy && !from.Exists() && !swap:
		return l.renameDraft(c, to)
	case !from.Exists(), !to.Exists() && swap:
		return missing(from.path, to.path)
	case to.Exists() && c.Flags&unix.RENAME_NOREPLACE != 0:
		return unix.EEXIST
	case to.Exists() && from.ID() == to.ID():
		return nil // two names of one file; see rename(2)
	}
	moves, err := l.departure(&from, to.path)
	if err != nil {
		return err
	}
	class := protect.Class{}
	if swap {
		back, err := l.departure(&to, from.path)
		if err != nil {
			return err
		}
		moves = append(moves, back...)
	} else if to.Exists() {
		class = l.removal(&to)
	}
	switch {
	case l.isMountPoint(from.path):
		return unix.EBUSY
	case !swap && from.IsFile() && (class.Revert && to.IsFile() || l.byContent(to.path) && !to.IsDir()):
		return l.renameContent(&from, &to)
	case !swap && from.IsFile() && !to.Exists() && l.hasTemplate(to.path, l.admission(c, to.path, &from.Node)):
		return l.renameContent(&from, &to)
	case class.Revert:
		return l.refuse(to.path, class)
	case to.Exists() && l.isMountPoint(to.path):
		return unix.EBUSY
	}
	for i := range moves {
		m := &moves[i]
		// A git directory takes its files' roles along; a file that is renamed by itself leaves its role behind.
		alone := m.from == from.path || m.from == to.path
		m.byContent = m.IsFile() && (!alone && l.byContent(m.from) || l.byContent(m.to))
		if class := l.admission(c, m.to, &m.Node); class.Revert && !m.byContent {
			return l.refuse(m.to, class)
		}
	}
	all, err := l.judgeGitDirs(moves)
	if err != nil {
		return err
	}
	return l.move(c, &to, moves, all)
}

// move makes a rename that has been judged. all has moves, and the files that it turns into parts of a git directory.
func (l *Live) move(c *Change, to *file, moves, all []move) error {
	l.keepEdit(to)
	for _, m := range moves {
		l.keepEdit(&file{m.from, m.Node})
	}
	var saved step
	for _, m := range moves {
		l.save(&saved, &file{m.from, m.Node}, false)
	}
	for _, m := range moves {
		if m.to == to.path {
			l.save(&saved, to, c.Flags&unix.RENAME_EXCHANGE == 0)
		} else if l.records[m.to] == nil || !nolinks.Lstat(m.to).Exists() {
			l.save(&saved, &file{path: m.to}, false)
		}
	}
	if err := l.attempt(saved, func() error { return l.withGitFilesOut(all, c.on(to)) }); err != nil {
		return err
	}
	l.moved(moves)
	if moves[0].IsDir() || c.Flags&unix.RENAME_EXCHANGE != 0 {
		l.drain() // its events make the watches follow the folders' new names
	} else {
		l.expect(to.path)
	}
	l.afterGitMarker(to.path)
	return nil
}

// departure lists what a rename takes away from a path, and refuses if any of that is protected.
func (l *Live) departure(from *file, to string) (moves []move, err error) {
	visit := func(path string, n nolinks.Node) bool {
		if err != nil {
			return false
		}
		if class := l.removal(&file{path, n}); class.Revert {
			// Under its new name no rule might protect the file, so the folder cannot be renamed.
			if class.Rule != policy.OutOfScope {
				path = from.path
			}
			err = l.refuse(path, class)
		}
		moves = append(moves, move{from: path, to: fspath.Rebase(path, from.path, to), Node: n})
		return true
	}
	l.beforeMarkerGoes(from)
	visit(from.path, from.Node)
	if from.IsDir() {
		walkErr := walkAll(from.path, visit)
		err = cmp.Or(err, walkErr)
	}
	return moves, err
}

// walkAll is nolinks.Walk for a judgement, which must not miss a file. Of the folders that the
// supervisor may not list, it passes over only those that are closed to the command for good.
func walkAll(dir string, visit func(path string, n nolinks.Node) bool) error {
	items, err := nolinks.ReadDir(dir)
	switch {
	case len(dir) >= nolinks.MaxPath:
		return unix.ENAMETOOLONG
	// No capability helps with a folder of the user's whose group the user namespace does not map.
	case errors.Is(err, fs.ErrPermission) && (int(nolinks.Lstat(dir).UID) == os.Geteuid() || unix.Access(dir, unix.W_OK) == nil):
		return unix.EACCES
	}
	err = nolinks.IgnoreUnreadable(err)
	for i := 0; i < len(items) && err == nil; i++ {
		if path := dir + "/" + items[i].Name; visit(path, items[i].Node) && items[i].IsDir() {
			err = walkAll(path, visit)
		}
	}
	return err
}

// moved records a rename. A file's open descriptors follow it, and so does the mark of a new
// file that another program has written: its old name leaves no change at which undo would stop.
func (l *Live) moved(moves []move) {
	open, targets := make([]writers, len(moves)), make(map[string]bool, len(moves))
	shared := make([]bool, len(moves))
	for i, m := range moves {
		if r := l.records[m.from]; r != nil {
			open[i], shared[i] = r.writers, slices.ContainsFunc(r.Notes, (*note).shared) && l.isNew(m.from) && !m.IsDir()
		}
		targets[m.to] = true
	}
	for i, m := range moves {
		if !targets[m.from] {
			l.made(m.from, 0, true)
		}
		l.noteHead(m.to)
		if m.byContent { // withGitFilesOut has turned it into a draft
			l.made(m.to, 0, true)
			continue
		}
		l.made(m.to, m.Inode, true)
		if r := l.records[m.to]; r != nil && open[i].open > 0 {
			r.writers = writers{open: open[i].open}
		}
		if shared[i] {
			l.log(ledgerLine{Shared: change.Exact(m.to)})
		}
		if m.Linked() {
			l.addName(&m.Node, m.to)
		}
	}
}
