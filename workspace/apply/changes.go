// Package apply keeps a run's judged changes, and moves them into the user's tree
// and back out. It deletes nothing of the user's: what leaves the tree is kept. It
// does not know a run's stamp.
package apply

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/gitconfig"
	"cagerun/internal/nolinks"
	"cagerun/internal/statedir"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/workspace/change"
	"cagerun/workspace/review"
)

// The folder STATE/changes/ID holds:
//
//	plan.json     the entries
//	journal.json  the state of each entry
//	upperN/       the new files of tree N that are not in the tree
//	slots/I.old   what entry I displaced, and I.new what an undo took back
const planSchema = "cagerun.changes.v1"

// A Plan lists a run's changes and what is needed to move them. It is stored as plan.json.
type Plan struct {
	Schema string          `json:"schema"`
	Root   change.Exact    `json:"root"`
	Trees  []change.Record `json:"trees"`
	// Began is when the run began, in nanoseconds since 1970.
	Began int64 `json:"began"`
	// Project is the .cage.yaml that judged the entries.
	Project []byte `json:"project,omitempty"`
	// NeverApply says that the changes were only to be judged, whatever the stamp.
	NeverApply bool `json:"never_apply,omitempty"`
	// AsRoot says that files must be given their owners.
	AsRoot bool `json:"as_root"`
	// Findings are those on the changes, for a run that dies before its receipt is written.
	Findings []policy.Finding `json:"findings"`
	Entries  []change.Entry   `json:"entries"`
	// Repositories are those whose refs or index the entries change.
	Repositories []change.Repository `json:"repositories,omitempty"`
}

type journal struct {
	Format string `json:"format"`
	// States has one letter for each entry.
	States     string `json:"states"`
	CachesWait bool   `json:"caches_wait"`
	// Size bounds what the folder takes of the drive.
	Size int64 `json:"size"`
	// Times replace those in the plan, by the name of a slot. See retime.
	Times map[string]int64 `json:"times,omitempty"`
}

// A State is where an entry stands.
type State = byte

// The states, as the journal spells them.
const (
	Held      State = 'h'
	Withheld  State = 'w'
	reverted  State = 'r'
	Applied   State = 'a'
	undone    State = 'u'
	discarded State = 'd'
	// These two are written before the first move, and replaced after the last.
	applying State = 'A'
	undoing  State = 'U'
)

// ErrNoChanges reports a run of which no changes are kept.
var ErrNoChanges = errors.New("the run changed nothing, or its changes were discarded or pruned")

// Changes are the kept changes of one run. They are locked until Close.
type Changes struct {
	// Progress, if not nil, hears how many of the steps of an apply or undo are done.
	Progress func(done, total int)
	// Git is the user, whose git settings Approve obeys.
	Git gitconfig.User
	// Say, if not nil, hears what the user should know, one line at a time.
	Say func(string)
	// Moving, if not nil, hears of an approval or an undo that has passed every test,
	// before its first move. An error stops it.
	Moving func(Result) error
	// LeftOut are the paths that Resume or TakeBack had to leave as they were.
	LeftOut []string

	Plan
	journal
	states        []State
	stateDir, dir string
	lock          *os.File
	gitLocks      []string
	reading       bool
	rules         *review.Rules // filled by the method today
}

// Load opens the changes of a run, and locks them against all others until Close. It
// moves nothing.
func Load(stateDir, id string) (*Changes, error) {
	return open(stateDir, id, unix.LOCK_EX)
}

// Read is Load for Diff and the counts. It holds no lock while its caller waits, as for a pager.
func Read(stateDir, id string) (*Changes, error) {
	c, err := open(stateDir, id, unix.LOCK_SH)
	if err == nil {
		c.reading = true
		c.flock(unix.LOCK_UN)
	}
	return c, err
}

func open(stateDir, id string, how int) (*Changes, error) {
	if id != filepath.Base(id) || strings.HasPrefix(id, ".") {
		return nil, ErrNoChanges
	}
	dir, err := filepath.EvalSymlinks(filepath.Join(stateDir, statedir.Changes, id))
	c := &Changes{stateDir: stateDir, dir: dir, Git: gitconfig.User{Getenv: os.Getenv}}
	if err == nil {
		c.lock, err = statedir.LockDir(dir, how)
	}
	if err == nil {
		err = c.read()
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNoChanges
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Locked reports whether another process has loaded the changes of a run, so that Load and Read would wait.
func Locked(stateDir, id string) bool {
	lock, err := statedir.LockDir(filepath.Join(stateDir, statedir.Changes, id), unix.LOCK_SH|unix.LOCK_NB)
	_ = lock.Close() // closing a lock or a nil file has nothing to report
	return errors.Is(err, unix.EWOULDBLOCK)
}

// flock takes or releases a reader's lock.
func (c *Changes) flock(how int) {
	if c.reading {
		_ = unix.Flock(int(c.lock.Fd()), how) // if this fails, diff may show a file that is being moved as changed
	}
}

func (c *Changes) say(format string, args ...any) {
	if c.Say != nil {
		c.Say(fmt.Sprintf(format, args...))
	}
}

func (c *Changes) read() (err error) {
	if c.journal, err = statedir.ReadJSON[journal](c.dir + "/journal.json"); err != nil {
		return err
	}
	if err := statedir.CheckSchema(c.dir, c.Format, planSchema); err != nil {
		return err
	}
	if c.Plan, err = statedir.ReadJSON[Plan](c.dir + "/plan.json"); err != nil {
		return err
	}
	c.states = []State(c.States)
	if len(c.states) != len(c.Entries) || slices.ContainsFunc(c.Entries, func(e change.Entry) bool {
		return e.Tree < 0 || e.Tree >= len(c.Trees) || !filepath.IsAbs(e.Name()) || !fspath.Within(filepath.Clean(e.Name()), string(c.Trees[e.Tree].Base))
	}) {
		return fmt.Errorf("read %q: the plan is damaged", c.dir)
	}
	c.recallTimes()
	return nil
}

// Close releases the changes.
func (c *Changes) Close() { _ = c.lock.Close() }

func (c *Changes) saveJournal(durable bool) error {
	c.States = string(c.states)
	return statedir.WriteJSON(c.dir+"/journal.json", c.journal, durable)
}

func (c *Changes) slot(i int, side string) string {
	return c.dir + "/slots/" + slotName(i, side)
}

func slotName(i int, side string) string { return strconv.Itoa(i) + "." + side }

func (c *Changes) inLayer(e *change.Entry) string {
	return fspath.Rebase(e.Name(), string(c.Trees[e.Tree].Base), change.Part(c.dir, "upper", e.Tree))
}

func (c *Changes) display(e *change.Entry) string { return change.Display(e.Name(), string(c.Root)) }

func (c *Changes) outcome(i int) receipt.Outcome {
	switch c.states[i] {
	case Held, undone, undoing:
		return receipt.Held
	case Applied, applying:
		return receipt.Applied
	case reverted:
		return receipt.Reverted
	}
	return receipt.Withheld
}

func (c *Changes) result(keep func(i int) bool) Result {
	rows, dropped := change.Listed(c.Entries, keep)
	result := Result{Dropped: dropped}
	for _, i := range rows {
		result.Changes = append(result.Changes, c.Entries[i].Row(string(c.Root), c.outcome(i)))
	}
	return result
}

// Waiting counts the changes that approve could still apply.
func (c *Changes) Waiting() int {
	n := 0
	for i, s := range c.states {
		if !c.Entries[i].Quiet && (s == Held || s == undone) {
			n++
		}
	}
	return n
}

// choose marks the entries in one of the states at or below the absolute paths;
// with none, anywhere. A path that has no change at all is a usage error.
func (c *Changes) choose(paths []string, states ...State) ([]bool, error) {
	for _, path := range paths {
		if !slices.ContainsFunc(c.Entries, func(e change.Entry) bool { return !e.Quiet && fspath.Within(e.Name(), path) }) {
			return nil, policy.Usagef("the run did not change %s; list its changes with diff --stat", termtext.Quote(change.Display(path, string(c.Root))))
		}
	}
	chosen := make([]bool, len(c.Entries))
	for i := range c.Entries {
		chosen[i] = (len(states) == 0 || slices.Contains(states, c.states[i])) && (len(paths) == 0 || fspath.WithinAny(c.Entries[i].Name(), paths))
	}
	return chosen, nil
}

// Resolve makes a path that a user typed in dir absolute. As in a receipt, it may
// also be relative to the workspace.
func (c *Changes) Resolve(typed, dir, home string) string {
	path := fspath.Absolute(typed, dir, home)
	if c.Root != "" && !slices.ContainsFunc(c.Entries, func(e change.Entry) bool { return fspath.Within(e.Name(), path) }) {
		return fspath.Absolute(typed, string(c.Root), home)
	}
	return path
}

// removeKept deletes a run's folder. The journal goes first, so that a half-deleted folder is never taken for
// kept changes.
func removeKept(dir string) error {
	return errors.Join(nolinks.RemoveAll(dir+"/journal.json"), nolinks.RemoveAll(dir))
}

func (c *Changes) isOutput(i int) bool { return c.Trees[c.Entries[i].Tree].Role == change.RoleOutput }
