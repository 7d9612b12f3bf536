package workspace

import (
	"slices"

	"golang.org/x/sys/unix"

	"cagerun/policy"
)

// findWhole marks the entries that one rename could add: new files, and new
// folders that hold nothing in the layer but such entries. Whatever else lies in
// a layer is reverted, still waiting or never kept, and must not ride along.
func (m *mover) findWhole() []bool {
	whole := make([]bool, len(m.Entries))
	if m.direction != forward || m.resuming {
		return whole
	}
	holds := map[string][]string{}
	for i := len(m.Entries) - 1; i >= 0; i-- {
		e := &m.Entries[i]
		// In a copy the command reached the host's filesystem itself, whose folders have powers beyond a mode.
		if m.states[i] != m.during || e.Old.exists() || m.Trees[e.Tree].Copied {
			continue
		}
		if whole[i] = !e.isDir() || isPlainDir(m.inLayer(e), holds[e.path()]); whole[i] {
			dir := parentOf(e.path())
			holds[dir] = append(holds[dir], e.path()[len(dir)+1:])
		}
	}
	return whole
}

// isPlainDir reports whether a folder of a layer holds just these names, and is
// like one that we would make. It takes off the folder's attributes.
func isPlainDir(path string, names []string) bool {
	fd, err := openNoLinks(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	dir := place{fd, ".", path}
	n, statErr := dir.stat()
	held, err := readNames(fd)
	slices.Sort(names)
	return statErr == nil && err == nil && n.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 && slices.Equal(held, names) && dir.stripAttributes() == nil
}

// addWhole moves a new folder into the tree with all that it holds, which costs
// no more than one file. If it cannot, they go one by one.
func (m *mover) addWhole(p place, i int) bool {
	e := &m.Entries[i]
	if !m.whole[i] || m.passesOn(p) {
		return false
	}
	parent, _ := place{p.dir, ".", p.parent}.stat() // the move itself will report
	src, err := m.store.at(m.inLayer(e))
	if err != nil || parent.Mode&unix.S_ISGID != 0 || rename(src, p, unix.RENAME_NOREPLACE) != nil {
		return false
	}
	for j := i; j < len(m.Entries) && m.Entries[j].Tree == e.Tree && policy.Within(m.Entries[j].path(), e.path()); j++ {
		if m.whole[j] {
			m.undisturbed[j] = true
			m.markMoved(j)
		}
	}
	return true
}
