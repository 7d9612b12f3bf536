package apply

import (
	"errors"
	"fmt"
	"slices"

	"cagerun/internal/nolinks"
	"cagerun/workspace/change"
)

// A direction is apply or undo. An undo is an apply with the old and the new side of each entry swapped.
type direction struct {
	// The states of an entry before, during and after.
	before, during, after State
	// The names of the slots for what leaves the tree and what enters it.
	from, to string
}

var (
	forward  = direction{Held, applying, Applied, "old", "new"}
	backward = direction{Applied, undoing, undone, "new", "old"}
)

func (d direction) sides(e *change.Entry) (from, to *nolinks.Node) {
	if d == forward {
		return &e.Old, &e.New
	}
	return &e.New, &e.Old
}

func (d direction) reverse() direction {
	if d == forward {
		return backward
	}
	return forward
}

// carryOut approves or undoes the chosen entries. The tree may have changed since the run, so it checks for
// conflicts first.
func (c *Changes) carryOut(d direction, chosen []bool, overwrite bool) (Result, error) {
	lock, err := LockTrees(c.stateDir, c.Trees)
	if err != nil {
		return Result{}, err
	}
	defer lock.Close()
	kept := c.spareRefs(d, chosen)
	var emptied []string
	if d == backward {
		emptied = c.spareObjects(chosen)
	}
	if slices.Contains(chosen, true) {
		if err := c.checkTree(d, chosen, overwrite); err != nil {
			return Result{}, err
		}
	}
	for i, ok := range chosen {
		if ok {
			c.states[i] = d.during
		}
	}
	result := c.result(func(i int) bool { return chosen[i] })
	if c.Moving != nil {
		if err := c.Moving(result); err != nil {
			return Result{}, err
		}
	}
	if slices.Contains(chosen, true) {
		c.retime(d, true)
		if err := c.saveJournal(true); err != nil {
			return Result{}, err
		}
		if err := c.moveAll(d); err != nil {
			return Result{}, err
		}
	}
	return result, errors.Join(c.returnObjects(emptied, chosen), c.branchOff(d, kept))
}

// Apply carries out the journal that Keep has just written.
func (c *Changes) Apply() error {
	if !slices.Contains(c.states, applying) {
		return nil
	}
	return c.moveAll(forward)
}

// moveAll makes the moves that the journal announces. If one fails, it takes back
// those before it.
func (c *Changes) moveAll(d direction) error {
	m := c.newMover(d, false)
	err := c.lockGit(d)
	if err == nil {
		err = m.run()
	}
	if err != nil {
		return errors.Join(calledOff{err}, c.reverse(d, m.moved))
	}
	return c.settle(d, nil)
}

// ErrCalledOff marks an error that came during the moves, after which those made were taken back.
var ErrCalledOff = errors.New("the moves were taken back")

type calledOff struct{ error }

func (e calledOff) Unwrap() []error { return []error{e.error, ErrCalledOff} }

// reverse rolls back an apply or undo that failed half way. moved marks the entries that had been moved.
func (c *Changes) reverse(d direction, moved []bool) error {
	back := d.reverse()
	for i, s := range c.states {
		if s == d.during {
			c.states[i] = d.before
			if moved[i] {
				c.states[i] = back.during
			}
		}
	}
	// A drive that is full has no room for the journal, yet renames may still work.
	_ = c.saveJournal(true)
	m := c.newMover(back, true)
	err := m.run()
	back.after = d.before
	return errors.Join(err, c.settle(back, m.failed))
}

// settle records in the journal that the announced moves are done, except those in failed.
func (c *Changes) settle(d direction, failed map[int]error) error {
	c.unlockGit()
	for i, s := range c.states {
		if s == d.during {
			c.states[i] = d.after
			if failed[i] != nil {
				c.states[i] = d.before
				c.LeftOut = append(c.LeftOut, c.display(&c.Entries[i]))
			}
		}
	}
	return c.saveJournal(false)
}

// Interrupted says whether a process died while it applied these changes, or undid them.
func (c *Changes) Interrupted() (apply, undo bool) {
	return slices.Contains(c.states, applying), slices.Contains(c.states, undoing)
}

// Resume finishes the moves of a process that died. Each move can tell from the
// tree whether it was made. It gives the changes that it has finished.
func (c *Changes) Resume() (Result, error) {
	under := slices.Clone(c.states)
	err := c.afterDeath(func(d direction) error {
		m := c.newMover(d, true)
		if err := m.run(); err != nil {
			return err
		}
		return c.settle(d, m.failed)
	}, forward, backward)
	return c.result(func(i int) bool { return under[i] != c.states[i] }), err
}

// TakeBack rolls back the apply of a process that died: the files that it had moved leave the tree again.
func (c *Changes) TakeBack() error {
	return c.afterDeath(func(d direction) error { return c.reverse(d, c.newMover(d, true).findMoved()) }, forward)
}

func (c *Changes) afterDeath(mend func(direction) error, directions ...direction) error {
	for _, d := range directions {
		if !slices.Contains(c.states, d.during) {
			continue
		}
		lock, err := LockTrees(c.stateDir, c.Trees)
		if err != nil {
			return err
		}
		_ = c.lockGit(d) // what is half moved must be mended even so
		err = mend(d)
		c.unlockGit()
		if err := errors.Join(err, lock.Close()); err != nil {
			return fmt.Errorf("mend an interrupted change: %w", err)
		}
	}
	return nil
}
