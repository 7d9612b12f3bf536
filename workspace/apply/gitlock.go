package apply

import (
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/workspace/change"
)

// lockMode tells our locks from git's, which it can write to. Only one move is at work in a tree,
// so one that finds such a lock has it from a process that died.
const lockMode = unix.S_IFREG | 0o400

func gitHolds(lock string) bool {
	n := nolinks.Lstat(lock)
	return n.Exists() && !ourLock(&n)
}

func ourLock(n *nolinks.Node) bool { return n.Mode == lockMode && n.Size == 0 }

// lasts waits out the short lock of an editor's `git status`, and reports one that is held for longer.
func lasts(held func() bool) bool {
	const tries, pause = 10, 10 * time.Millisecond
	for range tries {
		if !held() {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// lockedByGit reports that git is about to replace a file of its own, as it is while an editor is open
// for `git commit -a`.
func lockedByGit(e *change.Entry, ownLocks map[string]bool) bool {
	lock := e.Name() + ".lock"
	if !e.InGit() || ownLocks[lock] {
		return false
	}
	if e.Quiet { // it is left out, at no loss
		return gitHolds(lock)
	}
	return lasts(func() bool { return gitHolds(lock) })
}

// lockGit takes git's own lock of each index and ref that is to move, until settle. Otherwise a git that had read
// one could write it back after the move, when the objects that it names have left. It fails on one that git holds.
func (c *Changes) lockGit(d direction) (err error) {
	for _, i := range c.lockable() {
		lock := c.Entries[i].Name() + ".lock"
		if n := nolinks.Lstat(lock); ourLock(&n) {
			c.gitLocks = append(c.gitLocks, lock)
		} else if err == nil && c.states[i] == d.during && lasts(func() bool { return errors.Is(c.takeLock(lock), unix.EEXIST) }) {
			err = c.busyError(i)
		}
	}
	return err
}

// takeLock fails with EEXIST if git holds the lock. Where it fails otherwise, git could not take it either.
func (c *Changes) takeLock(lock string) error {
	var tree nolinks.Cursor
	defer tree.Close()
	p, err := tree.At(lock)
	if err != nil {
		return err
	}
	fd, err := unix.Openat(p.Dir, p.Name, unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, lockMode&nolinks.Permissions)
	if err != nil {
		return err
	}
	c.gitLocks = append(c.gitLocks, lock)
	return unix.Close(fd)
}

func (c *Changes) unlockGit() {
	var tree nolinks.Cursor
	defer tree.Close()
	for _, lock := range c.gitLocks {
		if p, err := tree.At(lock); err == nil {
			_ = unix.Unlinkat(p.Dir, p.Name, 0) // if it stays, git tells the user to remove it
		}
	}
	c.gitLocks = nil
}

// lockable gives the entries that git changes under a lock. It leaves out those whose lock would be in the way of
// a move: of their folder, or of a lock that the command changed.
func (c *Changes) lockable() (at []int) {
	if len(c.Repositories) == 0 {
		return nil
	}
	moves := map[string]bool{}
	for i := range c.Entries {
		switch e := &c.Entries[i]; {
		case !e.InGit():
		case e.IsDir():
			moves[e.Name()] = moves[e.Name()] || e.Old.IsDir() != e.New.IsDir()
		case strings.HasSuffix(e.Name(), ".lock"):
			moves[e.Name()] = true
		case !e.Quiet && slices.ContainsFunc(c.Repositories, func(r change.Repository) bool {
			part, _ := r.Part(e.Name())
			return part == change.GitRef || part == change.GitTable || part == change.GitHead || part == change.GitIndex
		}):
			at = append(at, i)
		}
	}
	return slices.DeleteFunc(at, func(i int) bool {
		name := c.Entries[i].Name()
		return moves[name+".lock"] || moves[fspath.Parent(name)]
	})
}
