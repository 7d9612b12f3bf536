package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"cagerun/internal/procfs"

	"golang.org/x/sys/unix"
)

// A mover moves files between a run's folder and the tree. Nothing is deleted:
// what leaves the tree goes to a slot. At every instant each path of the tree
// holds its old content or its new one, whole.
type mover struct {
	*Changes
	direction
	// resuming says that some moves may have been made already, and that a move
	// which fails must not stop the others.
	resuming bool
	moved    []bool
	failed   map[int]error
	// whole are the entries that may enter the tree with a folder above them.
	whole []bool
	// undisturbed are the directories whose time is still the one that was listed.
	undisturbed map[int]bool
	// slots are the names in slots/ at the start.
	slots map[string]bool
	// inherits says, by directory, whether new files there get a group or an ACL from it.
	inherits map[string]bool
	// placed gives, by node.Link, a name that such a file already has in the tree.
	placed map[uint64]string

	tree, store, aside cursor
}

func (c *Changes) newMover(d direction, resuming bool) *mover {
	m := &mover{
		Changes: c, direction: d, resuming: resuming, moved: make([]bool, len(c.Entries)),
		failed: map[int]error{}, undisturbed: map[int]bool{}, slots: map[string]bool{}, inherits: map[string]bool{}, placed: map[uint64]string{},
	}
	for _, name := range (hostFiles{}).Names(c.dir + "/slots") {
		m.slots[c.dir+"/slots/"+name] = true
	}
	m.whole = m.findWhole()
	return m
}

// order puts first the removals that make way, then what is new, then the
// replacements, and the other removals last. So git's objects arrive before the
// refs that name them, and a new pack before the old objects go.
func (m *mover) order() []int {
	var additions, replacements, removals []int
	coming := map[string]bool{}
	for i := range m.Entries {
		switch from, to := m.sides(&m.Entries[i]); {
		case m.states[i] != m.during:
		case !to.exists():
			removals = append(removals, i)
		case !from.exists():
			additions, coming[m.Entries[i].path()] = append(additions, i), true
		default:
			replacements = append(replacements, i)
		}
	}
	var early, late []int
	for _, i := range slices.Backward(removals) {
		path := m.Entries[i].path()
		for path != "" && !coming[path] {
			path = parentOf(path)
		}
		if path != "" {
			early = append(early, i)
		} else {
			late = append(late, i)
		}
	}
	return slices.Concat(early, additions, replacements, late)
}

func (m *mover) run() error {
	defer m.tree.close()
	defer m.store.close()
	defer m.aside.close()
	steps := m.order()
	if err := m.flush(steps); err != nil {
		return err
	}
	for _, i := range steps {
		if from, to := m.sides(&m.Entries[i]); from.isDir() && to.isDir() {
			now, _ := m.tree.stat(m.Entries[i].path()) // if it is gone, its files will say
			m.undisturbed[i] = now.Mtime == from.Mtime
		}
	}
	for done, i := range steps {
		if m.Progress != nil && done%64 == 0 {
			m.Progress(done, len(steps))
		}
		if err := m.step(i); err != nil && !m.resuming {
			return err
		} else if err != nil {
			m.failed[i] = err
		}
	}
	// Last, and from the inside out: a mode may forbid writing, and writing moves the time.
	for i := len(m.Entries) - 1; i >= 0; i-- {
		if _, to := m.sides(&m.Entries[i]); m.moved[i] && to.isDir() {
			if err := m.dressDir(i); err != nil && !m.resuming {
				return err
			}
		}
	}
	if m.Progress != nil {
		m.Progress(len(steps), len(steps))
	}
	return nil
}

var errConflict = errors.New("conflict")

func (m *mover) step(i int) error {
	if m.moved[i] { // with its folder
		return nil
	}
	e := &m.Entries[i]
	from, to := m.sides(e)
	p, err := m.tree.at(e.path())
	if errors.Is(err, unix.ENOENT) && to.exists() && !from.exists() {
		if err = m.makeParents(parentOf(e.path()), e); err == nil {
			p, err = m.tree.at(e.path())
		}
	}
	switch {
	case missing(err) && (!to.exists() || from.isDir()):
		return nil
	case err != nil:
	case e.isDir():
		err = m.stepDir(p, i)
	case !from.exists():
		err = m.add(p, i)
	default:
		err = m.displace(p, i)
	}
	switch {
	case err == nil:
		m.markMoved(i)
	case errors.Is(err, errConflict) && e.Quiet && !e.isDir():
		return nil // only a time is lost
	case errors.Is(err, errConflict), errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOTDIR):
		return &ConflictError{[]string{m.display(e)}}
	}
	return err
}

func (m *mover) markMoved(i int) {
	m.moved[i] = true
	if _, to := m.sides(&m.Entries[i]); to.linked() {
		m.placed[to.Link] = m.Entries[i].path()
	}
}

// makeParents makes the directories that the host has removed meanwhile.
func (m *mover) makeParents(dir string, e *entry) error {
	if !lstat(parentOf(dir)).exists() && len(parentOf(dir)) > len(m.Trees[e.Tree].Base) {
		if err := m.makeParents(parentOf(dir), e); err != nil {
			return err
		}
	}
	p, err := m.tree.at(dir)
	if err != nil {
		return err
	}
	return errors.Join(p.wrap("make", unix.Mkdirat(p.dir, p.name, 0o777)), p.chown(m.ownerOf(&m.Trees[e.Tree].Top)))
}

func (m *mover) ownerOf(n *node) *Owner {
	if !m.AsRoot {
		return nil
	}
	return &Owner{int(n.UID), int(n.GID)}
}

func (m *mover) stepDir(p place, i int) error {
	from, to := m.sides(&m.Entries[i])
	switch {
	case !to.exists():
		// What others have put there since stays, and the directory with it.
		err := unix.Unlinkat(p.dir, p.name, unix.AT_REMOVEDIR)
		if missing(err) || errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EBUSY) {
			return nil
		}
		return p.wrap("remove", err)
	case from.exists(), m.addWhole(p, i):
		return nil
	}
	err := unix.Mkdirat(p.dir, p.name, to.Mode&permissions|0o700)
	if !errors.Is(err, unix.EEXIST) {
		m.undisturbed[i] = true
		return p.wrap("make", err)
	}
	if now, _ := p.stat(); !now.isDir() {
		return errConflict
	}
	m.undisturbed[i] = m.resuming
	return nil
}

func (m *mover) dressDir(i int) error {
	e := &m.Entries[i]
	from, to := m.sides(e)
	made := !from.exists() && m.undisturbed[i]
	fd, err := openNoLinks(e.path(), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return ignoreUnreadable(err)
	}
	defer unix.Close(fd)
	p := place{fd, ".", e.path()}
	now, err := p.stat()
	if err == nil && made && (now.UID != to.UID || now.GID != to.GID) {
		err = p.chown(m.ownerOf(to))
	}
	// A new directory keeps the setgid bit that it inherits; the command's is dropped.
	mode := to.Mode&(permissions|unix.S_ISGID) | now.Mode&unix.S_ISGID
	if err == nil && (made || from.exists() && !from.sameMode(to)) && mode != now.Mode&^unix.S_IFMT {
		err = p.wrap("set the mode of", unix.Fchmodat(fd, ".", mode, 0))
	}
	if err == nil && m.undisturbed[i] && now.Mtime != to.Mtime {
		_ = p.setMtime(to.Mtime) // only its owner may
	}
	return err
}

// source is where the file that enters the tree lies now.
func (m *mover) source(i int) string {
	if slot := m.slot(i, m.to); m.direction == backward || m.slots[slot] {
		return slot
	}
	return m.inLayer(&m.Entries[i])
}

// beside names the one temporary file that a move between filesystems needs.
func (m *mover) beside(p place) place {
	return place{p.dir, sparePrefix + filepath.Base(m.dir), p.parent}
}

// passesOn reports whether a directory gives its group or an ACL to new files,
// which a file that is renamed into it would miss.
func (m *mover) passesOn(p place) bool {
	inherits, ok := m.inherits[p.parent]
	if !ok {
		dir, _ := place{p.dir, ".", p.parent}.stat() // the move itself will report
		_, err := unix.Lgetxattr(p.parent, "system.posix_acl_default", nil)
		inherits = m.direction == forward && (err == nil || dir.Mode&unix.S_ISGID != 0 && !m.AsRoot && int(dir.GID) != os.Getegid())
		m.inherits[p.parent] = inherits
	}
	return inherits
}

// cannotRename reports a filesystem boundary, or one without renameat2's flags.
func cannotRename(err error) bool { return errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EINVAL) }

func (m *mover) add(p place, i int) error {
	_, to := m.sides(&m.Entries[i])
	if m.resuming {
		_ = unix.Unlinkat(p.dir, m.beside(p).name, 0) // there is seldom one
		if now, _ := p.stat(); matches(p.path(), &now, to) {
			return nil
		}
	}
	src, err := m.store.at(m.source(i))
	if err != nil {
		return err
	}
	if err = unix.EXDEV; !m.passesOn(p) {
		err = rename(src, p, unix.RENAME_NOREPLACE)
	}
	if cannotRename(err) {
		err = m.addCopy(src, p, to)
	}
	if errors.Is(err, unix.EEXIST) {
		return errConflict
	}
	return err
}

// relink makes p another name of a file that was copied into the tree before, if there is one.
func (m *mover) relink(p place, n *node) bool {
	path, ok := m.placed[n.Link]
	if !ok {
		return false
	}
	var c cursor
	defer c.close()
	first, err := c.at(path)
	if err != nil {
		return false
	}
	now, _ := first.stat() // nothing matches nothing
	return matches(path, &now, n) && unix.Linkat(first.dir, first.name, p.dir, p.name, 0) == nil
}

// addCopy gives a copy its name only when it is whole, and never over another file.
func (m *mover) addCopy(src, p place, n *node) error {
	if m.relink(p, n) {
		return nil
	}
	if !n.isFile() {
		return clone(src, p, n, m.ownerOf(n))
	}
	f, err := m.unnamedCopy(src, p, n)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return m.viaTemp(src, p, n, func(temp place) error {
			if now, _ := p.stat(); now.exists() {
				return unix.EEXIST
			}
			return rename(temp, p, 0)
		})
	} else if err != nil {
		return err
	}
	return errors.Join(linkOpen(f, p), f.Close())
}

func (m *mover) unnamedCopy(src, p place, n *node) (*os.File, error) {
	fd, err := unix.Openat(p.dir, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, p.wrap("create", err)
	}
	f := os.NewFile(uintptr(fd), p.path())
	source, err := src.open()
	if err == nil {
		err = errors.Join(fillLike(f, source, n, m.ownerOf(n)), source.Close())
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func linkOpen(f *os.File, p place) error {
	return p.wrap("create", unix.Linkat(unix.AT_FDCWD, procfs.FD(int(f.Fd())), p.dir, p.name, unix.AT_SYMLINK_FOLLOW))
}

// viaTemp makes a durable copy beside p, and hands it to install. Where it can,
// it names the copy only at the last moment.
func (m *mover) viaTemp(src, p place, n *node, install func(temp place) error) error {
	temp := m.beside(p)
	defer unix.Unlinkat(temp.dir, temp.name, 0) //nolint:errcheck // it is gone unless a step failed
	if m.relink(temp, n) {
		return install(temp)
	}
	f, err := (*os.File)(nil), error(unix.EOPNOTSUPP)
	if n.isFile() {
		f, err = m.unnamedCopy(src, p, n)
	}
	switch {
	case err == nil:
		err = errors.Join(f.Sync(), linkOpen(f, temp), f.Close())
	case errors.Is(err, unix.EOPNOTSUPP):
		err = errors.Join(clone(src, temp, n, m.ownerOf(n)), syncFile(temp, n))
	}
	if err != nil {
		return err
	}
	copyAttributes(temp.shortPath(), src.shortPath())
	return install(temp)
}

func syncFile(p place, n *node) error {
	if !n.isFile() {
		return nil
	}
	f, err := p.open()
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// displace takes a file out of the tree, and puts the other side there if it has one.
func (m *mover) displace(p place, i int) error {
	from, to := m.sides(&m.Entries[i])
	now, err := p.stat()
	if err != nil || !now.exists() && !to.exists() {
		return err
	}
	slot, err := m.aside.at(m.slot(i, m.from))
	if err != nil {
		return err
	}
	var src place
	if to.exists() {
		if src, err = m.store.at(m.source(i)); err != nil {
			return err
		}
	}
	if m.resuming {
		_ = unix.Unlinkat(p.dir, m.beside(p).name, 0) // there is seldom one
		if done, err := m.finishDisplace(p, src, slot, &now, i); done {
			return err
		}
	}
	if !matches(p.path(), &now, from) {
		return errConflict
	}
	if !to.exists() {
		if err = rename(p, slot, 0); err == nil {
			return checkDisplaced(slot, &now, func() error { return rename(slot, p, unix.RENAME_NOREPLACE) })
		}
	} else if err = unix.EXDEV; !m.keepsOwner(&now, to) {
		exchange := func() error { return rename(src, p, unix.RENAME_EXCHANGE) }
		if err = exchange(); err == nil {
			if err := checkDisplaced(src, &now, exchange); err != nil {
				return err
			}
			return rename(src, slot, 0)
		}
	}
	if !cannotRename(err) {
		return err
	}
	return m.displaceByCopy(p, src, slot, &now, to)
}

// checkDisplaced closes the gap between looking and moving: if what left the
// tree is not what we looked at, it goes back.
func checkDisplaced(p place, looked *node, putBack func() error) error {
	if unchanged(p, looked) {
		return nil
	}
	return errors.Join(errConflict, putBack())
}

func unchanged(p place, looked *node) bool {
	now, _ := p.stat() // nothing is unlike anything
	return now.Inode == looked.Inode && now.Mtime == looked.Mtime && now.Size == looked.Size
}

// keepsOwner reports whether a file must be rewritten where it is, because no
// file that we make could have its owner or group.
func (m *mover) keepsOwner(now, to *node) bool {
	return !m.AsRoot && now.isFile() && to.isFile() && !now.linked() && now.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 &&
		(int(now.UID) != os.Geteuid() || int(now.GID) != os.Getegid())
}

func (m *mover) displaceByCopy(p, src, slot place, now, to *node) error {
	temp := place{slot.dir, "partial", slot.parent}
	_ = unix.Unlinkat(temp.dir, temp.name, 0) // there is seldom one
	if err := clone(p, temp, now, m.ownerOf(now)); err != nil {
		return err
	}
	copyAttributes(temp.shortPath(), p.shortPath())
	if err := errors.Join(syncFile(temp, now), rename(temp, slot, 0)); err != nil {
		return err
	}
	unlessChanged := func(move func() error) error {
		if !unchanged(p, now) {
			return errConflict
		}
		return move()
	}
	switch {
	case !to.exists():
		return unlessChanged(func() error { return p.wrap("remove", unix.Unlinkat(p.dir, p.name, 0)) })
	case m.keepsOwner(now, to):
		if err := unlessChanged(func() error { return rewrite(p, src, to) }); !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return m.viaTemp(src, p, to, func(temp place) error { return unlessChanged(func() error { return rename(temp, p, 0) }) })
}

// rewrite is the one move that is not atomic. The old content is in its slot by then.
func rewrite(p, src place, to *node) error {
	source, err := src.open()
	if err != nil {
		return err
	}
	defer source.Close()
	fd, err := unix.Openat(p.dir, p.name, unix.O_WRONLY|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return p.wrap("write", err)
	}
	f := os.NewFile(uintptr(fd), p.path())
	if err := copyData(f, source); err != nil {
		return errors.Join(fmt.Errorf("%w; its old content is kept with the run", err), f.Close())
	}
	_ = dressOpen(fd, to) // only its owner may
	return f.Close()
}

// finishDisplace recognises a removal or a replacement that was made, wholly or in part.
func (m *mover) finishDisplace(p, src, slot place, now *node, i int) (done bool, err error) {
	from, to := m.sides(&m.Entries[i])
	if !to.exists() { // something else has taken its place
		return m.slots[slot.path()] && !matches(p.path(), now, from), nil
	}
	inSource, _ := src.stat() // if it is missing, it has moved
	switch {
	case matches(src.path(), &inSource, from) && !matches(src.path(), &inSource, to):
		return true, rename(src, slot, 0) // killed just after the exchange
	case !inSource.exists():
		return true, nil
	case !m.slots[slot.path()] || matches(p.path(), now, from):
		return false, nil
	case matches(p.path(), now, to):
		return true, nil
	}
	start := node{Mode: to.Mode, Size: now.Size, blocks: now.blocks}
	if m.keepsOwner(now, to) && now.Size < to.Size && start.hash(src.path()) == nil && sameContent(p.path(), now, &start) {
		return true, rewrite(p, src, to)
	}
	return false, nil
}
