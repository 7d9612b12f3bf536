package workspace

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/policy"
)

// The kernel does not tell an unprivileged watcher who changed a file, so the
// command's changes are told from the user's by the calls that the witness hears
// of. The paths of a call can lie; that it was made, and its Way, cannot.

// A Way is how a call can give a file a name, known from its registers alone.
type Way uint8

// The ways.
const (
	Creates Way = 1 << iota
	Renames
)

// A Call is a change that a thread of the cage is about to make, anywhere.
type Call struct {
	Thread int
	Way    Way
	// From is what the call removes or renames, and To what it writes or makes.
	// Either may be empty. Swap says that a rename exchanges the two.
	From, To string
	Swap     bool
	// Linked is the file that the call gives one more name.
	Linked string
	// StandIn, if not nil, has the supervisor make the call in the thread's place, and
	// reports whether it will. That is slow, but such a call cannot lie.
	StandIn func() bool
	// Finished reports whether the thread has surely left the call.
	Finished func() bool
}

// A Reply says what becomes of a call. The zero value lets it go on.
type Reply struct {
	Errno unix.Errno
	// Done says that the guard has made the change itself.
	Done bool
	// First, if not nil, keeps what the call would destroy, and must end before it goes on.
	First func()
}

// A flight is a call that could make a name, until it is known to be over.
type flight struct {
	Call
	// target is the new name that it claims to make; confirmed says that the name came.
	target    string
	confirmed bool
	// rivalled says that another call claims the same name, so that its coming proves nothing.
	rivalled bool
}

// A doubt is a protected path that no call claimed, and that came during flights.
type doubt struct {
	flights []*flight
	since   time.Time
	// replaced says that the user had a file there just before.
	replaced bool
}

// Before hears of a call while its thread waits. Refusing one here only names it,
// and makes its error plain: the mounts have already made sure that it fails.
func (l *Live) Before(c *Call) Reply {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return Reply{Errno: unix.EROFS}
	}
	l.land(func(f *flight) bool { return f.Thread == c.Thread })
	if c.Way == Renames && !c.Swap && c.From == c.To+".lock" && l.pins[c.To].holds() && l.isGitConfig(c.To) {
		return l.configure(c.From, c.To)
	}
	changes := l.changesOf(c)
	for _, change := range changes {
		if errno := l.refusal(&change, c); errno != 0 {
			return Reply{Errno: errno}
		}
	}
	var keep []func()
	for _, change := range changes {
		if work := l.beforeChange(&change); work != nil {
			keep = append(keep, work)
		}
	}
	l.takeOff(c, changes)
	if len(keep) == 0 {
		return Reply{}
	}
	return Reply{First: func() {
		for _, work := range keep {
			work()
		}
	}}
}

// A change is one path that a call alters, as it is before.
type change struct {
	path string
	node
	// unlinked says that the file only loses its name.
	unlinked bool
}

func (l *Live) changesOf(c *Call) []change {
	var changes []change
	var tree cursor
	defer tree.close()
	add := func(path string, unlinked bool) node {
		if path == "" || l.realTree(path) == nil {
			return node{}
		}
		n, _ := tree.stat(path) // what cannot be reached, the call cannot change
		changes = append(changes, change{path, n, unlinked})
		return n
	}
	carry := func(from, to string) {
		if l.anchors[from].holds() || l.realTree(from) != l.realTree(to) {
			return // it will fail
		}
		walk(from, func(path string, n node) bool {
			changes = append(changes, change{path: path, node: n})
			add(rebase(path, from, to), false)
			return true
		})
	}
	renames := c.Way == Renames
	from, to := add(c.From, !renames), add(c.To, renames && !c.Swap)
	if c.Linked != "" && !l.madeByCommand(c.Linked) {
		l.hardLinks = nil
	}
	if !renames && to.linked() {
		for _, path := range l.namesOf(&to) {
			if path != c.To {
				add(path, false)
			}
		}
	}
	if renames && from.isDir() {
		carry(c.From, c.To)
	}
	if c.Swap && to.isDir() {
		carry(c.To, c.From)
	}
	return changes
}

// namesOf gives the names in the trees of a file that has several: a write changes them all.
func (l *Live) namesOf(n *node) []string {
	if l.hardLinks == nil {
		l.hardLinks = map[fileID][]string{}
		for _, t := range l.trees {
			if t.role == roleCache {
				continue
			}
			walk(t.path, func(path string, n node) bool {
				if n.linked() {
					l.hardLinks[n.id()] = append(l.hardLinks[n.id()], path)
				}
				return l.guards[path] == ""
			})
		}
	}
	return slices.DeleteFunc(slices.Clone(l.hardLinks[n.id()]), func(path string) bool { return lstat(path).id() != n.id() })
}

// refusal gives the error for a change to something protected that is there already.
func (l *Live) refusal(change *change, c *Call) unix.Errno {
	path, class := change.path, policy.Class{}
	switch p := l.pinOver(path); {
	case p != nil && (!p.class.Revert || !change.exists() && c.To != path || strings.Contains(path+"/", "/__pycache__/")):
		return 0 // the mount has the answer, and no rule is broken
	case p != nil:
		class = p.class
	case l.anchors[path].holds() && c.Way == Renames:
		class = l.anchors[path].class
	case change.isFile() && change.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 && c.Way != Renames && !change.unlinked:
		return unix.EPERM // see BeforeMapping
	case change.hasContent() && !l.claimed(path) && l.suspect(path, change.kind(), true):
		class = l.protection(path, &change.node)
	}
	if !class.Revert {
		return 0
	}
	name := display(path, l.Root)
	l.report(policy.Finding{Rule: class.Rule, Target: name, Hint: overrideHint(name, class.Rule, l.guardOf(path, l.treeOf(path).path))})
	if class.Rule == policy.OutOfScope {
		l.contest(path)
	}
	return unix.EROFS
}

// beforeChange claims a path for the command, and gives the work that keeps its content.
func (l *Live) beforeChange(change *change) func() {
	path := change.path
	if l.pinOver(path) != nil {
		return nil
	}
	if dir := parentOf(path); filepath.Base(path) == ".gitignore" && l.treeOf(path).rules.Scoped() && !l.madeByCommand(dir) {
		l.ignored(l.treeOf(path), path, false) // now, so that the command's patterns never widen its scope
	}
	n := l.notes[path]
	if n == nil {
		n = l.claim(path, change.node)
	}
	l.judgeSoon(path)
	return l.keep(n, change)
}

func (l *Live) takeOff(c *Call, changes []change) {
	f := &flight{Call: *c}
	if i := slices.IndexFunc(changes, func(change change) bool { return change.path == c.To }); i >= 0 && (c.Way == Renames || !changes[i].exists()) {
		f.target = c.To
	}
	// A new name in a watched folder will confirm the call. Nothing would confirm any other.
	if c.StandIn != nil && (f.target == "" || !l.watch.hears(parentOf(f.target)) || l.rivalled(f.target)) && c.StandIn() {
		f.Way = 0
	}
	for _, other := range l.flights {
		if f.target != "" && other.target == f.target {
			f.rivalled, other.rivalled = true, true
		}
	}
	if _, due := l.due[c.To]; due || f.Way != 0 || f.target != "" {
		l.flights = append(l.flights, f)
		l.sweepSoon(settleTime)
	}
	if f.Way != 0 && f.target == "" { // nothing will confirm it, so see early that it is over
		l.sweepSoon(time.Millisecond)
	}
}

func (l *Live) rivalled(target string) bool {
	return slices.ContainsFunc(l.flights, func(f *flight) bool { return f.target == target })
}

// confirm matches a new name with the one call that claimed it. A call makes one
// name at most, so that call has made no other.
func (l *Live) confirm(e event) {
	for _, f := range l.flights {
		switch {
		case f.target != e.path || f.Swap || f.rivalled:
		case e.mask&unix.IN_MOVED_TO != 0:
			f.confirmed, f.rivalled = f.Way == Renames, f.Way != Renames // or it could hide a socket
		case e.mask == unix.IN_CREATE && f.Way == Creates && !f.confirmed:
			// No witness hears of a bind, which could supply the name that a lying call claimed.
			n := lstat(e.path)
			f.confirmed = n.exists() && n.format() != unix.S_IFSOCK
		}
	}
}

// land ends the flights that are over, once all that they did has been heard of.
func (l *Live) land(over func(*flight) bool) {
	var landed []*flight
	for _, f := range l.flights {
		if over(f) {
			landed = append(landed, f)
		}
	}
	l.drain()
	l.flights = slices.DeleteFunc(l.flights, func(f *flight) bool { return slices.Contains(landed, f) })
	// One that kept no claim may have made another's name, and left that one free to lie.
	for _, gone := range landed {
		for _, f := range l.flights {
			if !gone.confirmed && f.confirmed && f.Way == gone.Way {
				f.confirmed, f.rivalled = false, true
			}
		}
	}
}

func (l *Live) doubt(path string, way Way, replaced bool) {
	d := &doubt{since: time.Now(), replaced: replaced}
	for _, f := range l.flights {
		if f.Way&way != 0 {
			d.flights = append(d.flights, f)
		}
	}
	if len(d.flights) > 0 {
		if earlier := l.doubts[path]; earlier != nil {
			d.flights, d.since, d.replaced = append(d.flights, earlier.flights...), earlier.since, earlier.replaced
		}
		l.doubts[path], l.pins[path].doubted = d, true
		l.sweepSoon(settleTime)
	}
}

// settleDoubts sets aside what a call that lied about its path could have made.
// It may be the user's all the same, so it waits for approve. Where the user had
// a file, that is so likely that it is only reported.
func (l *Live) settleDoubts(last bool) {
	const patience = 50 * time.Millisecond
	for path, d := range l.doubts {
		open := slices.DeleteFunc(slices.Clone(d.flights), func(f *flight) bool { return f.confirmed })
		if !last && time.Since(d.since) < patience && slices.ContainsFunc(d.flights, func(f *flight) bool { return slices.Contains(l.flights, f) }) {
			continue
		}
		if delete(l.doubts, path); len(open) > 0 && !d.replaced {
			l.setAside(path, lstat(path))
			continue
		}
		if l.pins[path].doubted = false; len(open) > 0 {
			name := display(path, l.Root)
			l.find(policy.WriteConflict, name)
			l.Warn(name + " is protected, and was replaced while the command was making files; check that it holds what you saved")
		}
	}
}

func (l *Live) setAside(path string, n node) {
	if n.isDir() {
		walk(path, func(path string, n node) bool {
			l.setAside(path, n)
			return false
		})
		return
	}
	if !n.exists() {
		return
	}
	e := l.entryAt(path, node{}, n)
	if !e.Revert { // harmless as it is, but the command may still hold it open
		l.claim(path, node{})
		l.judgeSoon(path)
		return
	}
	e.Revert, e.Conflict, e.Guard = false, true, ""
	if err := l.takeOut(&e); err != nil {
		l.must(err)
		return
	}
	name := display(path, l.Root)
	l.find(policy.WriteConflict, name)
	l.Warn(fmt.Sprintf("set aside %s, which is protected and appeared while the command was making files; if it is yours, save it again, or copy it from %s",
		name, l.keptAt(l.taken[len(l.taken)-1].Slot)))
	l.contest(path)
}

// configure stands in for git's rename onto a configuration file, which is pinned.
// It judges a copy that the command cannot change, and writes in place, so that
// the pin stays.
func (l *Live) configure(lock, path string) Reply {
	const maxConfig = 1 << 20
	copied := l.keptAt(l.newSlot())
	e := entry{Path: exact(path), Old: lstat(path), New: lstat(lock), Guard: l.guards[path], lies: copied}
	if !e.New.isFile() || e.New.Size > maxConfig || l.copyPath(lock, copied, &e.New) != nil {
		return Reply{Errno: unix.EROFS}
	}
	defer unix.Unlink(copied) //nolint:errcheck // it goes with the run
	e.New = lstat(copied)
	if harmless, err := l.checkGitConfig(&e, parentOf(path)); err != nil || !harmless {
		l.find(policy.GitControl, display(path, l.Root))
		return Reply{Errno: unix.EROFS}
	}
	if l.notes[path] == nil {
		if keep := l.keep(l.note(&note{Path: e.Path, Old: e.Old, Pinned: true}), &change{path: path, node: e.Old}); keep != nil {
			keep()
		}
	}
	var tree, store cursor
	defer tree.close()
	defer store.close()
	to, toErr := tree.at(path)
	from, err := store.at(copied)
	if err = errors.Join(err, toErr); err == nil {
		err = rewrite(to, from, &node{Mode: e.Old.Mode, Mtime: time.Now().UnixNano()})
	}
	if err != nil {
		return Reply{Errno: unix.EIO}
	}
	_ = unix.Unlinkat(to.dir, filepath.Base(lock), 0) // git says so if it stays
	l.drain()                                         // which shows the cage the new content
	return Reply{Done: true}
}
