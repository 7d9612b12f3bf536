// Package live judges each change that a command asks for in the real trees before it
// is made, and keeps a ledger from which it can be undone. It keeps out only protected
// changes. It makes no call for the command itself, and no mount.
package live

import (
	"cmp"
	"errors"
	"maps"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/policy/protect"
	"cagerun/secret"
	"cagerun/workspace/apply"
	"cagerun/workspace/change"
	"cagerun/workspace/review"
	"cagerun/workspace/watch"
)

// Live guards the real trees, which the command sees read-only and changes only through
// Change. It also watches them, to cover the secrets that the user saves meanwhile.
type Live struct {
	Options
	mounts Mounts
	limit  int
	// Contested is closed when the command must be halted.
	Contested chan struct{}

	mu                               sync.Mutex
	disk                             *review.OnDisk
	started, stopped, halted, paused bool
	// ended says that no process of the command is left.
	ended bool
	// unlisted are the files that the command only opened, and whose change is taken for another program's.
	unlisted map[string]bool
	// editsKept has, by path, the checkpoint that keeps the user's last edit which the command destroyed.
	editsKept map[string]string
	refusals  map[string]int
	// hardLinks lists the names of each file that has several; nil until needed.
	hardLinks map[nolinks.FileID][]string
	// checkedOut says that a protected file may have changed for a checkout. history is nil until then.
	checkedOut bool
	history    *review.History
	*ledger

	watch *watch.Inotify // nil until Start
	// heardDirs has, by folder, the inotify events that have been asked for since the last rename of a folder.
	heardDirs map[string]uint32
	// expected are the names that the command has made since the last read of events.
	expected []string
	// readsHeard has, by folder, since when inotify reports its reads, in nanoseconds since 1970.
	readsHeard map[string]int64
	saves      map[string]*save
	// exposed are the secret files that may have been opened before they had a cover.
	exposed map[string]bool
	// listed are the hidden files that the next run will hide too.
	listed map[string]bool

	draftDir string
	// drafts are keyed by the path in the tree that each stands for, and draftFiles by its own path.
	drafts, draftFiles map[string]*draft
	// unsettled says that a draft has been closed and not judged.
	unsettled bool
}

// Options describe one live run.
type Options struct {
	Rules  *review.Rules
	Policy *policy.Policy
	Judge  *policy.Judge
	// Decoys has those of the hidden files that the run began with.
	Decoys *secret.Decoys
	// Dir is the run's folder of changes, on the filesystem of StateDir.
	Dir, StateDir string
	RunID         string
	// Trees are all of the run's, as its changes are stored with them.
	Trees []change.Record
	// Began is when the run began, in nanoseconds since 1970.
	Began  int64
	AsRoot bool
	Warn   func(string)
}

// New guards nothing until Start. Stop releases it.
func New(o Options) *Live {
	rules := *o.Rules
	rules.Guards = maps.Clone(rules.Guards) // it adds the secret files that the user makes
	o.Rules = &rules
	l := &Live{
		Options: o, disk: review.NewOnDisk(&rules), Contested: make(chan struct{}), refusals: map[string]int{}, unlisted: map[string]bool{},
		heardDirs: map[string]uint32{}, readsHeard: map[string]int64{}, saves: map[string]*save{}, exposed: map[string]bool{}, listed: map[string]bool{},
		drafts: map[string]*draft{}, draftFiles: map[string]*draft{}, editsKept: map[string]string{},
	}
	plan := apply.Plan{Root: change.Exact(rules.Root), Trees: o.Trees, Began: o.Began, Project: rules.Project, AsRoot: o.AsRoot}
	l.ledger = newLedger(o.StateDir, o.Dir, o.RunID, plan, l.must)
	l.findSharers = l.findOtherWriters
	return l
}

// Prepare checks that the trees can be live.
func (l *Live) Prepare() error {
	for _, t := range l.Rules.Trees {
		if !nolinks.Lstat(t.Path).Exists() {
			return policy.Usagef("--allow-write %s: under --live it must exist; create it first", termtext.Quote(t.Path))
		}
		t.Copied = false
	}
	return nil
}

// Start protects the trees, once they are mounted and before the command starts.
func (l *Live) Start(mounts Mounts) error {
	project, err := protect.ParseProject(l.Rules.Project)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mounts, l.limit = mounts, *cmp.Or(l.Policy.ContestLimit, &project.ContestLimit)
	if l.watch, err = watch.NewInotify(); err != nil {
		return err
	}
	if l.draftDir, err = mounts.Drafts(); err != nil {
		return err
	}
	// With the opens between them, the kernel cannot merge two closes of a draft into one event.
	if err := errors.Join(l.openLedger(), l.watch.Add(l.draftDir, unix.IN_OPEN|unix.IN_CLOSE_WRITE)); err != nil {
		return err
	}
	l.log(ledgerLine{Brokered: true})
	for _, t := range l.Rules.Trees {
		if err := l.explore(t.Path, l.StateDir); err != nil && !nolinks.Missing(err) {
			return err
		}
		for _, path := range t.Clean { // a token may be added to one
			l.hearReads(fspath.Parent(path))
		}
	}
	l.started = true
	go func() {
		const rest = time.Millisecond
		for last := (time.Time{}); l.watch.Wait(time.Time{}); {
			l.CatchUp()
			// A busy command makes thousands of events. Each of its calls reads them anyway, so this loop can rest.
			if time.Since(last) < rest {
				time.Sleep(rest)
			}
			last = time.Now()
		}
	}()
	return nil
}

// CatchUp covers the secret files that the host has saved so far.
func (l *Live) CatchUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drain()
}

func (l *Live) find(rule policy.Rule, target string) {
	l.Judge.Find(policy.Finding{Rule: rule, Target: target})
}

// Stop ends the guard. It works on nil, and more than once.
func (l *Live) Stop() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.stopped {
		l.stopped = true
		if l.watch != nil {
			l.watch.Close()
		}
		l.disk.Close()
		l.history.Close()
		_ = l.file.Close()
		l.file = nil
	}
}

// Pause holds the guard while the command is stopped, as by Ctrl-Z. resume covers
// what the user has saved meanwhile, and counts no open against the command.
func (l *Live) Pause() (resume func()) {
	l.mu.Lock()
	l.drain()
	l.paused = true
	return func() {
		l.drain()
		l.paused = false
		l.mu.Unlock()
	}
}

// must halts the command after an error, since a secret might stay without its cover. An old copy that
// could not be saved is only a finding.
func (l *Live) must(err error) {
	if errors.Is(err, errUnsaved) {
		l.find(policy.Incomplete, err.Error())
	} else if err != nil && !nolinks.Missing(err) {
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
