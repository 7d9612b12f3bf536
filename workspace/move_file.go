package workspace

import (
	"errors"

	"golang.org/x/sys/unix"
)

// source is where the file that enters the tree lies now.
func (m *mover) source(i int) string {
	if slot := m.slot(i, m.to); m.direction == backward || m.slots[slot] {
		return slot
	}
	return m.inLayer(&m.Entries[i])
}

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
