package apply

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/parallel"
)

// findWhole marks the entries that one rename could add: new files, and new
// folders that hold nothing in the layer but such entries. Whatever else lies in
// a layer is reverted, still waiting or never kept, and must not ride along.
func (m *mover) findWhole() []bool {
	whole := make([]bool, len(m.Entries))
	if m.direction != forward || m.resuming {
		return whole
	}
	var dirs []int
	for i := range m.Entries {
		e := &m.Entries[i]
		// In a private copy the command wrote to the host's filesystem directly, and could set inode flags on a
		// folder. Such a folder is made anew, never renamed into the tree.
		whole[i] = m.states[i] == m.during && !e.Old.Exists() && !m.Trees[e.Tree].Copied &&
			!e.Attributes && m.staying[e.New.Link] == "" && (len(m.Times) == 0 || m.Times[slotName(i, m.to)] == 0)
		if whole[i] && e.IsDir() {
			dirs = append(dirs, i)
		}
	}
	inLayer := make([][]string, len(m.Entries))
	parallel.InParts(dirs, func(part []int) {
		for _, i := range part {
			inLayer[i], whole[i] = readPlainDir(m.inLayer(&m.Entries[i]))
		}
	})
	holds := map[string][]string{}
	for i := len(m.Entries) - 1; i >= 0; i-- {
		e := &m.Entries[i]
		if whole[i] && e.IsDir() {
			slices.Sort(holds[e.Name()])
			whole[i] = slices.Equal(inLayer[i], holds[e.Name()])
		}
		if whole[i] {
			dir := fspath.Parent(e.Name())
			holds[dir] = append(holds[dir], e.Name()[len(dir)+1:])
		}
	}
	return whole
}

// readPlainDir lists a new folder of a layer, if it is like one that we would make. It takes off the folder's attributes.
func readPlainDir(path string) (names []string, plain bool) {
	fd, err := nolinks.Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, false
	}
	defer unix.Close(fd)
	dir := nolinks.Place{Dir: fd, Name: ".", Parent: path}
	n, statErr := dir.Stat()
	names, err = nolinks.ReadNames(fd)
	if statErr != nil || err != nil || n.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return nil, false
	}
	_, err = dir.StripAttributes(nil)
	return names, err == nil
}

// addWhole moves a new folder into the tree with all that it holds, which costs
// no more than one file. If it cannot, they go one by one.
func (m *mover) addWhole(p nolinks.Place, i int) bool {
	e := &m.Entries[i]
	if !m.whole[i] || m.passesOn(p) {
		return false
	}
	parent, _ := nolinks.Place{Dir: p.Dir, Name: ".", Parent: p.Parent}.Stat() // if this fails, so does the move, which reports it
	src, err := m.store.At(m.inLayer(e))
	if err != nil || parent.Mode&unix.S_ISGID != 0 || nolinks.Rename(src, p, unix.RENAME_NOREPLACE) != nil {
		return false
	}
	for j := i; j < len(m.Entries) && m.Entries[j].Tree == e.Tree && fspath.Within(m.Entries[j].Name(), e.Name()); j++ {
		if m.whole[j] {
			m.undisturbed[j] = true
			m.markMoved(j)
		}
	}
	return true
}

func (m *mover) stepDir(p nolinks.Place, i int) error {
	from, to := m.sides(&m.Entries[i])
	switch {
	case !to.Exists():
		if slot := m.slot(i, m.from); len(nolinks.Attributes(p.ShortPath())) > 0 && os.MkdirAll(slot, 0o700) == nil {
			nolinks.CopyAttributes(slot, p.ShortPath())
		}
		// What others have put there since stays, and the directory with it.
		err := unix.Unlinkat(p.Dir, p.Name, unix.AT_REMOVEDIR)
		if nolinks.Missing(err) || errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EBUSY) {
			return nil
		}
		return p.Wrap("remove", err)
	case from.Exists(), m.addWhole(p, i):
		return nil
	}
	err := unix.Mkdirat(p.Dir, p.Name, to.Mode&nolinks.Permissions|0o700)
	if !errors.Is(err, unix.EEXIST) {
		m.undisturbed[i] = true
		return p.Wrap("make", err)
	}
	if now, _ := p.Stat(); !now.IsDir() {
		return errConflict
	}
	m.undisturbed[i] = m.resuming
	return nil
}

func (m *mover) dressDir(i int) error {
	e := &m.Entries[i]
	from, to := m.sides(e)
	made := !from.Exists() && m.undisturbed[i]
	fd, err := nolinks.Open(e.Name(), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nolinks.IgnoreUnreadable(err)
	}
	defer unix.Close(fd)
	p := nolinks.Place{Dir: fd, Name: ".", Parent: e.Name()}
	now, err := p.Stat()
	if err == nil && made && (now.UID != to.UID || now.GID != to.GID) {
		err = p.Chown(to.Owner(m.AsRoot))
	}
	if made && (e.Attributes || m.slots[m.slot(i, m.to)]) {
		nolinks.CopyAttributes(p.ShortPath(), m.source(i))
	}
	// A new directory keeps the setgid bit that it inherits.
	mode := to.Mode&(nolinks.Permissions|unix.S_ISGID) | now.Mode&unix.S_ISGID
	if err == nil && (made || from.Exists() && !from.SameMode(to)) && mode != now.Mode&^unix.S_IFMT {
		err = p.Wrap("set the mode of", unix.Fchmodat(fd, ".", mode, 0))
	}
	if err == nil && m.undisturbed[i] && now.Mtime != to.Mtime {
		_ = p.SetMtime(to.Mtime) // fails on another user's file, which keeps what it has
	}
	return err
}
