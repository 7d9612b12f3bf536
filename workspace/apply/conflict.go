package apply

import (
	"cmp"
	"fmt"
	"strings"

	"cagerun/internal/fspath"
	"cagerun/internal/inuse"
	"cagerun/internal/nolinks"
	"cagerun/internal/parallel"
	"cagerun/internal/statedir"
	"cagerun/policy"
	"cagerun/workspace/change"
)

// A ConflictError names what keeps an apply or undo from moving anything.
type ConflictError struct {
	// Paths differ from what was expected.
	Paths []string
	// Busy are the files that a process of the host is using.
	Busy []BusyFile
}

// A BusyFile is open for writing or locked, by User if that is known.
type BusyFile struct{ Path, User string }

func (e *ConflictError) Error() string {
	if len(e.Busy) == 0 {
		return "changed outside the cage in the meantime: " + someOf(e.Paths)
	}
	var names []string
	for _, f := range e.Busy {
		names = append(names, strings.TrimSuffix(f.Path+" by "+f.User, " by "))
	}
	return "open for writing or locked on the host: " + someOf(names)
}

// Findings gives the conflicts as a run's.
func (e *ConflictError) Findings() (found []policy.Finding) {
	for _, f := range e.Busy {
		what := fmt.Sprintf("changed %s, which %s has open for writing or locked on the host", f.Path, cmp.Or(f.User, "a process"))
		found = append(found, policy.Finding{Rule: policy.WriteConflict, Target: f.Path, What: what, Hint: "--live"})
	}
	for _, name := range e.Paths {
		found = append(found, policy.Finding{Rule: policy.WriteConflict, Target: name})
	}
	return found
}

func someOf(paths []string) string {
	const shown = 10
	names := paths[:min(len(paths), shown)]
	text := strings.Join(names, ", ")
	if more := len(paths) - len(names); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

// busy finds the chosen entries that would displace a file which the host is using: the
// process would go on writing to a file that has left the tree. Those that change only a
// time are left out of the choice instead.
func (p *Plan) busy(d direction, chosen []bool) (at []int) {
	var single, linked []int
	ownLocks := map[string]bool{}
	for i := range p.Entries {
		if name := p.Entries[i].Name(); strings.HasSuffix(name, ".lock") {
			ownLocks[name] = true
		}
		switch from, _ := d.sides(&p.Entries[i]); {
		case !chosen[i] || !p.Entries[i].Displaces(from):
		case from.Linked():
			linked = append(linked, i)
		default:
			single = append(single, i)
		}
	}
	used := make([]bool, len(p.Entries))
	test := func(part []int) {
		var tree nolinks.Cursor
		defer tree.Close()
		for _, i := range part {
			place, err := tree.At(p.Entries[i].Name())
			used[i] = err == nil && (inuse.Busy(place) || lockedByGit(&p.Entries[i], ownLocks))
		}
	}
	parallel.InParts(single, test)
	test(linked) // one at a time: the test of one name would make another name of the same file look busy
	for i := range p.Entries {
		if used[i] && p.Entries[i].Quiet {
			chosen[i] = false
		} else if used[i] {
			at = append(at, i)
		}
	}
	return at
}

func (p *Plan) busyError(at ...int) *ConflictError {
	const mostNamed = 100
	var paths []string
	for _, i := range at[:min(len(at), mostNamed)] {
		paths = append(paths, p.Entries[i].Name())
	}
	users, err := inuse.Users(paths), &ConflictError{}
	for _, i := range at {
		e := &p.Entries[i]
		file := BusyFile{change.Display(e.Name(), string(p.Root)), users[e.Name()]}
		if file.User == "" && e.InGit() && gitHolds(e.Name()+".lock") {
			file.User = "git (" + file.Path + ".lock)"
		}
		err.Busy = append(err.Busy, file)
	}
	return err
}

// FindBusy gives the findings on a run's staged changes to files that the host is using.
func (p *Plan) FindBusy() []policy.Finding {
	chosen := make([]bool, len(p.Entries))
	for i := range p.Entries {
		chosen[i] = !p.Entries[i].InTree && !p.Entries[i].Revert
	}
	at := p.busy(forward, chosen)
	if len(at) == 0 {
		return nil
	}
	for _, i := range at {
		// A write through a mapping need not move the ctime, so only the content can tell of a later one.
		if e := &p.Entries[i]; e.Old.FillHash(e.OldAt) == nil {
			e.Old.Ctime = 0
		}
	}
	return p.busyError(at...).Findings()
}

// checkTree finds every conflict before anything moves. With overwrite it takes
// what is there now for the side that leaves.
func (c *Changes) checkTree(d direction, chosen []bool, overwrite bool) error {
	if at := c.busy(d, chosen); len(at) > 0 {
		return c.busyError(at...)
	}
	var tree nolinks.Cursor
	defer tree.Close()
	conflicts, changed := &ConflictError{}, false
	leaving, coming := map[string]bool{}, map[string]bool{}
	for i := range c.Entries {
		if from, to := d.sides(&c.Entries[i]); chosen[i] {
			leaving[c.Entries[i].Name()] = leaving[c.Entries[i].Name()] || from.Exists() && !to.Exists()
			coming[c.Entries[i].Name()] = coming[c.Entries[i].Name()] || to.IsDir() && !from.Exists()
		}
	}
	for i := range c.Entries {
		e := &c.Entries[i]
		from, to := d.sides(e)
		if !chosen[i] || from.IsDir() || !from.Exists() && (leaving[e.Name()] || to.IsDir()) {
			continue
		}
		now, err := tree.Stat(e.Name())
		if err != nil {
			return err
		}
		orphan := to.Exists() && !now.Exists() && !coming[fspath.Parent(e.Name())] && !nolinks.Lstat(fspath.Parent(e.Name())).IsDir()
		switch {
		case d.expects(e, &now) && !orphan, !to.Exists() && !now.Exists():
		case e.Quiet:
			chosen[i] = false
		case now.IsDir() || e.InPlace && !now.IsFile() || (!overwrite || change.HoldsHistory(e.Name())) && (!now.Exists() || !change.Matches(e.Name(), &now, to)):
			conflicts.Paths = append(conflicts.Paths, c.display(e))
		default:
			*from, e.Conflict, e.Shared, changed = now, false, false, true
			delete(c.Times, slotName(i, d.from))
			if err := from.FillHash(e.Name()); err != nil {
				return err
			}
		}
	}
	if len(conflicts.Paths) > 0 {
		return conflicts
	}
	if err := c.rejudge(d, chosen); err != nil {
		return err
	}
	if changed {
		return statedir.WriteJSON(c.dir+"/plan.json", c.Plan, true)
	}
	return nil
}

// expects reports whether the tree still holds the side of an entry that leaves it; now describes the path.
func (d direction) expects(e *change.Entry, now *nolinks.Node) bool {
	from, to := d.sides(e)
	if e.InPlace { // only the mode or time is set, so newer content is no conflict
		return now.SameMode(from) || now.SameMode(to)
	}
	return change.Matches(e.Name(), now, from) && (d == backward && !e.Shared || d == forward && !e.Conflict)
}
