package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/workspace/git"
)

// Live guards the real trees while a command writes to them. Mounts keep what is
// protected from changing. A protected path that the command makes is taken out
// again; one that the user makes is pinned like the rest.
type Live struct {
	mounts Mounts
	limit  int
	// Contested is closed when the command must be halted.
	Contested chan struct{}

	mu sync.Mutex
	*sentry
	stopped, halted, paused bool
	timer                   *time.Timer // nil unless a sweep is due
	pause                   time.Duration

	pins, anchors map[string]*pin
	// exposed are the hidden files that were just without cover, with the opens
	// that their maker accounts for.
	exposed map[string]int
	flights []*flight
	// due are the paths to judge at the next sweep, and doubts those that
	// may be the work of one of the flights.
	due      map[string]time.Time
	doubts   map[string]*doubt
	restores map[string]int
	// hardLinks lists the names of each file that has several; nil until needed.
	hardLinks map[fileID][]string

	setIDs       sync.Once
	setIDsFrozen atomic.Bool

	ledger
}

// settleTime lets a new file be written before it is judged and kept.
const settleTime = 10 * time.Millisecond

func (s *Stage) prepareLive(t *tree) error {
	if !lstat(t.path).exists() {
		return policy.Usagef("--allow-write %s: under --live it must exist; create it first", policy.Quote(t.path))
	}
	t.copied = false
	if t.role == roleProject && s.meter.drive == "" {
		s.meter.drive = t.path
	}
	return nil
}

func newLive(s *Stage) *Live {
	return &Live{
		sentry: newSentry(s), Contested: make(chan struct{}), pins: map[string]*pin{}, anchors: map[string]*pin{},
		exposed: map[string]int{}, due: map[string]time.Time{}, doubts: map[string]*doubt{}, restores: map[string]int{},
		ledger: ledger{notes: map[string]*note{}},
	}
}

// Guard starts to protect the trees of a live run, once they are mounted and
// before the command starts. It gives nil if there is none. Finish ends it.
func (s *Stage) Guard(mounts Mounts) (*Live, error) {
	if s.Tier() != "live" {
		return nil, nil //nolint:nilnil // there is nothing to guard
	}
	project, err := policy.ParseProject(s.project)
	if err != nil {
		return nil, err
	}
	l := newLive(s)
	l.mounts, l.limit = mounts, *cmp.Or(s.Policy.ContestLimit, &project.ContestLimit)
	if l.watch, err = newInotify(); err != nil {
		return nil, err
	}
	s.live = l
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.recallPlain(s.project)()
	if err := errors.Join(l.openLedger(), l.pinAll()); err != nil {
		return nil, err
	}
	go func() {
		for l.watch.wait() {
			l.mu.Lock()
			l.drain()
			l.mu.Unlock()
		}
	}()
	return l, nil
}

func (l *Live) stop() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopLocked()
}

func (l *Live) stopLocked() {
	if !l.stopped {
		l.stopped = true
		l.watch.close()
		l.closeProjects()
		closeFile(&l.file)
	}
}

// Pause holds the guard while the command is stopped, as by Ctrl-Z. resume pins
// what the user has saved meanwhile, and counts no open against the command.
func (l *Live) Pause() (resume func()) {
	l.mu.Lock()
	l.land(func(f *flight) bool { return f.Finished() })
	l.paused = true
	return func() {
		l.drain()
		l.paused = false
		l.mu.Unlock()
	}
}

// must halts the command after an error: a tree that is not guarded is not safe.
func (l *Live) must(err error) {
	if err != nil && !missing(err) {
		l.find(policy.Incomplete, "the live guard failed: "+err.Error())
		l.halt()
	}
}

func (l *Live) halt() {
	if !l.halted {
		l.halted = true
		close(l.Contested)
	}
}

// contest counts one more time that the command had to be put right at a path.
func (l *Live) contest(path string) {
	if l.restores[path]++; l.limit > 0 && l.restores[path] > l.limit && !l.halted {
		l.Warn(fmt.Sprintf("halting the command: it keeps changing the protected path %s, and contest_limit is %d", display(path, l.Root), l.limit))
		l.halt()
	}
}

// drain deals with all that has happened in the trees so far.
func (l *Live) drain() {
	if l.stopped {
		return
	}
	for again := true; again; {
		before := slices.Collect(maps.Keys(l.exposed))
		events := l.watch.read()
		if len(events) > 0 {
			clear(l.gitDirs)
		}
		for _, e := range events {
			l.confirm(e)
		}
		for _, e := range events {
			l.heard(e)
		}
		// Opens before a cover went up are in the queue by now: one more read has them all.
		for _, path := range before {
			delete(l.exposed, path)
		}
		again = len(l.exposed) > 0
	}
}

func (l *Live) heard(e event) {
	way := Creates
	switch {
	case e.mask&unix.IN_Q_OVERFLOW != 0:
		l.recheck()
		return
	case e.mask&(unix.IN_OPEN|unix.IN_ACCESS) != 0:
		l.opened(e)
		return
	case e.mask&departures != 0:
		l.lose(e.path, e.mask&unix.IN_ISDIR != 0)
		if l.madeByCommand(e.path) && !l.coming(e.path) && !lstat(e.path).exists() {
			l.must(l.release(e.path)) // or a day's temporary files would add up
		}
		return
	case e.mask&arrivals == 0:
		l.edited(e.path)
		return
	case e.mask&unix.IN_MOVED_TO != 0:
		way = Renames
		l.lose(e.path, false)
	}
	if l.guards[e.path] == guardHidden && l.exposed[e.path] == 0 {
		if l.exposed[e.path] = 0; way == Creates {
			l.exposed[e.path] = 1
		}
	}
	l.arrived(e.path, way)
	if e.mask&unix.IN_ISDIR != 0 {
		l.arrivedBelow(e.path, way|Renames, way == Renames && l.claimed(e.path))
	}
	if dir := parentOf(e.path); isGitMarker(filepath.Base(e.path)) && !l.isRepo(dir) {
		l.arrivedBelow(dir, 0, false) // what lies there may have a role now
	}
}

// isRepo reports whether dir is a git directory whose files were judged as such.
func (l *Live) isRepo(dir string) bool {
	return filepath.Base(dir) == ".git" || l.pins[dir+"/config"] != nil || !lstat(dir+"/HEAD").exists()
}

// arrivedBelow takes in a folder. All in one that the command moved is the command's.
func (l *Live) arrivedBelow(dir string, way Way, moved bool) {
	found, err := l.explore(dir, watched, false)
	l.must(err)
	for _, path := range found {
		if moved && l.notes[path] == nil {
			l.claim(path, node{})
		}
		l.arrived(path, way)
	}
}

// recheck starts over after events were lost.
func (l *Live) recheck() {
	for _, pins := range []map[string]*pin{l.pins, l.anchors} {
		for path, p := range pins {
			if now := lstat(path); now.Inode != p.Inode || !now.isDir() && now.Ctime != p.Ctime {
				l.lose(path, false)
			}
		}
	}
	for _, t := range l.trees {
		l.arrivedBelow(t.path, Creates|Renames, false)
	}
}

// arrived deals with something new at a path, which a call of that way would explain.
func (l *Live) arrived(path string, way Way) {
	if l.claimed(path) {
		l.judgeSoon(path)
		return
	}
	was := l.pins[path]
	if was.holds() {
		return
	}
	n := lstat(path)
	// No witness hears of a bind, and a rebase's list of steps is not pinned while it is harmless.
	if n.format() == unix.S_IFSOCK && l.suspect(path, policy.File, false) && l.pinOver(path) == nil ||
		l.gitRole(path, policy.File) == policy.GitTodo && slices.ContainsFunc(l.flights, func(f *flight) bool { return f.Way&way != 0 && !f.confirmed }) {
		l.claim(path, node{})
		l.judgeSoon(path)
		return
	}
	l.must(l.protect(path, &n))
	// A save takes the pin off, so the command can reach even a path that had one.
	if p := l.pins[path]; p.holds() && p.class.Revert {
		l.doubt(path, way, was != nil && !was.doubted && time.Since(was.lost) <= saveTime)
	}
}

// edited deals with a file that was written where it is.
func (l *Live) edited(path string) {
	if l.claimed(path) {
		l.judgeSoon(path)
	}
	// What the user has just written may be a key, or hold new credentials.
	if l.guards[path] != guardHidden && !l.madeByCommand(path) && (secrecyOf(path) != policy.NotSecret || l.pins[path] != nil && l.isGitConfig(path)) {
		n := lstat(path)
		l.must(l.conceal(path, &n))
	}
}

// judgeSoon has the next sweep judge a path of the command's, if a rule may cover it.
func (l *Live) judgeSoon(path string) {
	if l.mayBeRuled(path) {
		l.due[path] = cmp.Or(l.due[path], time.Now())
		l.sweepSoon(settleTime)
	}
}

// mayBeRuled goes by the name alone, and a link there would be judged most strictly.
func (l *Live) mayBeRuled(path string) bool {
	return isGitMarker(filepath.Base(path)) || l.suspect(path, policy.Link, true)
}

func (l *Live) sweepSoon(within time.Duration) {
	if l.timer == nil || l.pause > within && l.timer.Stop() {
		l.pause, l.timer = within, time.AfterFunc(within, l.tick)
	}
}

// tick sweeps, and comes again ever more slowly while a call is under way.
func (l *Live) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return
	}
	l.land(func(f *flight) bool { return f.Finished() })
	young := l.sweep(false)
	if l.timer = nil; len(l.flights)+len(l.doubts)+len(l.due) > 0 {
		if l.pause = min(2*l.pause, time.Second); len(l.doubts) > 0 || young {
			l.pause = min(l.pause, settleTime)
		}
		l.timer = time.AfterFunc(l.pause, l.tick)
	}
}

// sweep takes out the protected paths that the command has made. The last one
// comes when the cage is dead. young says that some were left to settle.
func (l *Live) sweep(last bool) (young bool) {
	clear(l.gitDirs)
	l.settleDoubts(last)
	paths := slices.Sorted(maps.Keys(l.due))
	for _, path := range slices.Backward(paths) {
		if !last && time.Since(l.due[path]) < settleTime {
			young = true
			continue
		}
		coming := l.coming(path)
		if l.claimed(path) {
			l.must(l.judgeClaim(path, last, coming))
		}
		if !coming {
			delete(l.due, path)
		}
	}
	return young
}

// coming reports whether a call that is under way may yet make something at a path.
func (l *Live) coming(path string) bool {
	return slices.ContainsFunc(l.flights, func(f *flight) bool {
		return f.To == path || f.Way == Renames && f.To != "" && policy.Within(path, f.To)
	})
}

func (l *Live) judgeClaim(path string, last, coming bool) error {
	was, now := l.notes[path], lstat(path)
	if !now.exists() {
		if !was.Old.exists() && !coming {
			return l.release(path) // whatever comes there next may be the user's
		}
		return nil
	}
	if len(l.gitDirsAbove(path)) > 0 || filepath.Base(path) == ".git" {
		l.must(l.watchWrites(path))
		if !last && l.unfinished(path, &now) {
			return nil
		}
	}
	e := l.entryAt(path, node{}, now)
	wakes := !was.Old.exists() && l.wakes(path)
	if wakes {
		e.raise(gitControl)
	}
	switch {
	case !e.Revert, l.inSecondCheckout(&e), was.Old.exists() && now.Inode == was.Old.Inode && now.Ctime == was.Old.Ctime:
		return nil
	case now.isDir():
		return l.takeOutFolder(&e, last, wakes)
	}
	name := display(path, l.Root)
	l.report(policy.Finding{Rule: e.Rule, Target: name, Hint: overrideHint(name, e.Rule, e.Guard)})
	err := l.takeOut(&e)
	if l.contest(path); err != nil {
		return err
	}
	if was.Old.hasContent() {
		return l.copyPath(l.keptAt(was.Slot), path, &was.Old)
	} else if coming {
		return nil
	}
	return l.release(path)
}

// watchWrites hears of every write to a file that only its content makes harmless.
func (l *Live) watchWrites(path string) error {
	if l.watch == nil {
		return nil
	}
	return l.watch.also(parentOf(path), unix.IN_MODIFY)
}

// unfinished reports a file that git is still setting up, and that can do nothing so far.
func (l *Live) unfinished(path string, n *node) bool {
	if filepath.Base(path) == ".git" {
		if target, ok := git.Pointer(hostFiles{}, path, "gitdir: "); ok {
			return l.staged(target) && !l.gitDirAt(target).after
		}
	}
	if base := filepath.Base(path); n.isLink() && len(base) == len("tXXXXXX") && base[0] == 't' { // git init's test for links
		target, _ := os.Readlink(path)
		return target == "testing"
	}
	if filepath.Base(path) == "gitdir" { // git writes it before the .git that points back
		target, ok := git.Pointer(hostFiles{}, path, "")
		return !ok || l.staged(target) && lstat(target).Size == 0
	}
	return n.isFile() && n.Size == 0 && l.gitRole(path, policy.File) != policy.GitCommand
}

// wakes reports whether a new name completes a git directory around files that
// were there before, and that git would now obey.
func (l *Live) wakes(path string) bool {
	dir := parentOf(path)
	return isGitMarker(filepath.Base(path)) && l.gitDirAt(dir).after && !l.completeBefore(dir) && slices.ContainsFunc(hostFiles{}.Names(dir), func(name string) bool {
		return policy.GitRoleOf(name, policy.File) != policy.GitData && !l.madeByCommand(dir+"/"+name) && !isEmptyDir(dir+"/"+name)
	})
}

func (l *Live) completeBefore(dir string) bool {
	return git.MakeDir(slices.DeleteFunc(hostFiles{}.Names(dir), func(name string) bool { return l.madeByCommand(dir + "/" + name) }))
}

func isEmptyDir(path string) bool { return lstat(path).isDir() && len(hostFiles{}.Names(path)) == 0 }

// inSecondCheckout is isSecondCheckout, for a work tree that the command has made.
func (l *Live) inSecondCheckout(e *entry) bool {
	l.final = map[string]*entry{}
	defer func() { l.final = nil }()
	for dir := parentOf(e.path()); l.madeByCommand(dir); dir = parentOf(dir) {
		if marker := lstat(dir + "/.git"); marker.exists() {
			l.final[dir], l.final[dir+"/.git"] = &entry{New: lstat(dir)}, &entry{New: marker}
		}
	}
	return l.isSecondCheckout(e)
}

// takeOutFolder leaves a folder until the end, since its files are judged one by
// one, unless the folder itself does harm.
func (l *Live) takeOutFolder(e *entry, last, harmful bool) (err error) {
	name := display(e.path(), l.Root)
	if harmful {
		l.find(e.Rule, name)
		l.contest(e.path())
		walk(e.path(), func(path string, n node) bool {
			if !n.isDir() {
				err = errors.Join(err, l.takeOut(&entry{Path: exact(path), Tree: e.Tree, New: n, Class: e.Class}))
			}
			return true
		})
		if err == nil {
			err = removeAll(e.path())
		}
		return err
	}
	if last && !l.notes[e.path()].Old.exists() && isEmptyDir(e.path()) {
		if !slices.ContainsFunc(l.taken, func(t takenOut) bool { return policy.Within(t.Entry.path(), e.path()) }) {
			l.report(policy.Finding{Rule: e.Rule, Target: name, Hint: overrideHint(name, e.Rule, e.Guard)})
		}
		return os.Remove(e.path())
	}
	return nil
}
