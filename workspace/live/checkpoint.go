package live

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"cagerun/internal/fspath"
	"cagerun/internal/gitconfig"
	"cagerun/internal/nolinks"
	"cagerun/internal/statedir"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/policy/protect"
	"cagerun/workspace/apply"
	"cagerun/workspace/change"
	"cagerun/workspace/review"
)

// A checkpoint is the start of a span of the ledger.
type checkpoint struct {
	Label string `json:"label"`
	// Time is in nanoseconds since 1970.
	Time int64 `json:"time"`
}

// span finds a label. The empty one is the start of the run.
func (g *ledger) span(label string) (int, error) {
	var labels []string
	for _, c := range g.checkpoints {
		labels = append(labels, c.Label)
	}
	if i := slices.Index(labels, label); i >= 0 || label == "" {
		return i + 1, nil
	}
	return 0, policy.Usagef("the run has no checkpoint %s; it has: %s", termtext.Quote(label), cmp.Or(strings.Join(labels, ", "), "none"))
}

// mark starts a span. Without a label, it takes prefix and the first free number.
func (g *ledger) mark(label, prefix string) (string, error) {
	const maxLabel = 64
	for n := 1; label == ""; n++ {
		if _, err := g.span(prefix + strconv.Itoa(n)); err != nil {
			label = prefix + strconv.Itoa(n)
		}
	}
	if len(label) > maxLabel || termtext.Printable(label) != label {
		return "", policy.Usagef("a checkpoint's label is printable text of up to %d bytes", maxLabel)
	}
	if _, err := g.span(label); err == nil {
		return "", policy.Usagef("the run has a checkpoint %s already; choose another label", termtext.Quote(label))
	}
	g.log(ledgerLine{Checkpoint: &checkpoint{label, time.Now().UnixNano()}})
	// A write to a file that is open is not trapped, so its content is saved now.
	for path, r := range g.records {
		if r.open > 0 {
			written := !r.last().Opened
			at := file{path, nolinks.Lstat(path)}
			var saved step
			g.save(&saved, &at, false)
			if saved.leased {
				g.fail(fmt.Errorf("%w: a program holds a lease on %s", errUnsaved, termtext.Quote(path)))
			}
			g.made(path, at.Inode, written)
		}
	}
	return label, nil
}

// editPrefix begins the label of a checkpoint that keepEdit has made.
const editPrefix = "your-edit-"

// keepEdit comes before a call that empties, replaces, moves or removes a file. A span keeps only the
// first version of each file, so if the user has saved this one since the command did, it starts another.
func (l *Live) keepEdit(at *file) {
	const most = 1000 // checkpoints, since the command can pass for the user
	r := l.records[at.path]
	if r == nil || !at.IsFile() || r.last().Opened || !r.last().Shared && (!r.known || r.left == at.Inode) || !followed(at.path) {
		return
	}
	if _, _, inGit := protect.CutGitDir(at.path); inGit || len(l.checkpoints) >= most || isOpenForWriting(at.path) {
		return // git's files and a shared database or log change hands all the time
	}
	if r.last().Span == len(l.checkpoints) {
		_, _ = l.mark("", editPrefix) // that label is short and free
	}
	l.editsKept[at.path] = l.checkpoints[len(l.checkpoints)-1].Label
}

// keepSince makes kept changes of all that has happened from the start of a span on,
// under a new id. With private, their slots are copies, which an undo may move into the tree.
func (g *ledger) keepSince(span int, private bool) (c *apply.Changes, id string, err error) {
	k := &apply.Keeping{Plan: g.plan, StateDir: g.stateDir, ID: g.id + "." + rand.Text(), MayLeak: true}
	if span > 0 {
		k.Began = g.checkpoints[span-1].Time
	}
	if k.Dir, err = os.MkdirTemp(g.dir, "since"); err != nil {
		return nil, "", err
	}
	defer nolinks.RemoveAll(k.Dir) //nolint:errcheck // Keep has renamed it, unless a step failed
	k.Entries = g.exactSince(span)
	if private {
		k.Repositories = review.Refs(&review.Rules{Root: string(k.Root), Git: gitconfig.User{Getenv: os.Getenv}, Began: k.Began}, k.Entries)
	}
	for i := range k.Entries {
		e := &k.Entries[i]
		if copied := k.Dir + "/" + strconv.Itoa(i); private && e.Old.Exists() && !e.Old.IsDir() {
			if err := g.copy(e.OldAt, copied, &e.Old); err != nil {
				return nil, "", err
			}
			e.OldAt = copied
		}
		if isIndex(e.Name()) && e.New.IsFile() {
			e.Old.Staged, e.New.Staged = change.StagedIn(e.Name(), e.OldAt), cmp.Or(e.New.Staged, change.StagedIn(e.Name(), e.Name()))
		}
	}
	c, err = apply.Keep(k)
	return c, k.ID, err
}

func isIndex(path string) bool {
	return filepath.Base(path) == "index" && nolinks.Lstat(fspath.Parent(path)+"/HEAD").Exists()
}

// undoSince takes back the changes from the start of a span on. The ledger records that as
// one more change, after a checkpoint of its own, and so nothing is lost. moved is called last.
func (g *ledger) undoSince(span int, r *Request, moved func(*apply.Changes) error) (reply Reply, err error) {
	c, id, err := g.keepSince(span, true)
	if err != nil {
		return reply, err
	}
	defer RemoveKept(g.stateDir, id) //nolint:errcheck // it is pruned in time
	defer c.Close()
	if len(c.Entries) == 0 {
		return reply, nil
	}
	// A file that kept a second name here would get a new ctime when that goes.
	if err := c.Tidy(nil); err != nil {
		return reply, err
	}
	c.Git = gitconfig.User{Home: r.Home, Dir: r.Dir, Getenv: os.Getenv}
	c.Say = func(line string) { reply.Said = append(reply.Said, line) }
	var saved step
	c.Moving = func(apply.Result) (err error) {
		if reply.Label, err = g.mark("", "undo-"); err != nil {
			return err
		}
		for i := range c.Entries {
			g.save(&saved, &file{c.Entries[i].Name(), nolinks.Lstat(c.Entries[i].Name())}, false)
		}
		if saved.leased {
			return errors.New("a program holds a lease on one of the files; try again")
		}
		return nil
	}
	for i, typed := range r.Paths {
		r.Paths[i] = c.Resolve(typed, r.Dir, r.Home)
	}
	result, err := c.Undo(r.Paths, r.Overwrite)
	undone := c.Undone()
	g.abandon(slices.DeleteFunc(saved.paths, func(path string) bool {
		_, moved := undone[path]
		return moved
	}))
	for path, back := range undone {
		g.wentBack(path, &back, span)
	}
	if len(undone) > 0 {
		err = errors.Join(err, moved(c))
	}
	reply.Count = result.Count()
	return reply, err
}

// wentBack records that an undo has restored a path to back, which it held at the start of span.
// What other programs wrote there since has left the tree too.
func (g *ledger) wentBack(path string, back *nolinks.Node, span int) {
	r, now := g.records[path], nolinks.Lstat(path)
	if r == nil {
		return
	}
	for _, n := range r.Notes {
		n.Shared = n.Shared && (n.Span < span || n.Opened)
	}
	r.last().Shared = !now.IsDir() && !change.Matches(path, &now, back)
	if r.end != nil {
		now.Staged = back.Staged
		r.end = &now
	}
	g.made(path, now.Inode, true)
}

// RemoveKept deletes the changes that a Request has had kept for diff.
func RemoveKept(stateDir, id string) error {
	return nolinks.RemoveAll(filepath.Join(stateDir, statedir.Changes, id))
}

// historyID names the folder of a finished run's ledger. It is stored as changes without entries, so that it is pruned like them.
func historyID(run string) string { return run + ".checkpoints" }

// keepHistory keeps the spans of a finished run that has checkpoints.
func (g *ledger) keepHistory() error {
	if len(g.checkpoints) == 0 {
		return nil
	}
	dir, err := os.MkdirTemp(g.dir, "history")
	if err == nil {
		err = os.Mkdir(dir+"/kept", 0o700)
	}
	outcomes := g.outcomes()
	for i := range outcomes {
		o := &outcomes[i]
		o.Notes = slices.DeleteFunc(slices.Clone(o.Notes), func(n *note) bool { return n.Span == 0 })
		for _, n := range o.Notes {
			// A copy, because an undo of the whole run moves its slots into the tree.
			if slot := "/kept/" + strconv.Itoa(n.Slot); n.Slot != 0 && err == nil {
				err = g.copy(g.dir+slot, dir+slot, &n.Old)
			}
			if isIndex(string(n.Path)) && o.Now.IsFile() {
				o.Now.Staged = change.StagedIn(string(n.Path), string(n.Path))
			}
		}
	}
	if err == nil {
		err = writeHistory(dir, g.checkpoints, outcomes)
	}
	if err == nil {
		err = RemoveKept(g.stateDir, historyID(g.id)) // of a recovery that was itself cut short
	}
	if err != nil {
		return fmt.Errorf("keep the checkpoints: %w", err)
	}
	c, err := apply.Keep(&apply.Keeping{Plan: g.plan, StateDir: g.stateDir, Dir: dir, ID: historyID(g.id)})
	if err == nil {
		c.Close()
	}
	return err
}

// A history is the ledger of a finished run.
type history struct {
	Schema      string       `json:"schema"`
	Checkpoints []checkpoint `json:"checkpoints"`
	Outcomes    []outcome    `json:"outcomes"`
}

const historySchema = "cagerun.checkpoints.v1"

func writeHistory(dir string, checkpoints []checkpoint, outcomes []outcome) error {
	outcomes = slices.DeleteFunc(outcomes, func(o outcome) bool { return len(o.Notes) == 0 })
	return statedir.WriteJSON(dir+"/history.json", history{historySchema, checkpoints, outcomes}, false)
}

// AskFinished carries out a Diff or an Undo for a run that has ended.
func AskFinished(stateDir, run string, r *Request) (Reply, error) {
	kept, err := apply.Load(stateDir, historyID(run))
	if errors.Is(err, apply.ErrNoChanges) || r.Label == "" {
		return Reply{}, policy.Usagef("%s has no such checkpoint; 'cagerun checkpoint' makes one while a live run lasts", run)
	} else if err != nil {
		return Reply{}, err
	}
	defer kept.Close()
	dir, err := filepath.EvalSymlinks(filepath.Join(stateDir, statedir.Changes, historyID(run)))
	if err != nil {
		return Reply{}, err
	}
	h, err := statedir.ReadJSON[history](dir + "/history.json")
	if err = cmp.Or(err, statedir.CheckSchema(dir, h.Schema, historySchema)); err != nil {
		return Reply{}, err
	}
	var failed error
	g := newLedger(stateDir, dir, run, kept.Plan, func(err error) { failed = cmp.Or(failed, err) })
	g.checkpoints = h.Checkpoints
	for i := range h.Outcomes {
		for _, n := range h.Outcomes[i].Notes {
			g.enter(ledgerLine{Note: n})
			g.records[string(n.Path)].end = &h.Outcomes[i].Now
		}
	}
	spans := len(g.checkpoints)
	reply, err := g.answer(r, func(part *apply.Changes) error {
		whole, err := apply.Load(stateDir, run)
		if err != nil {
			return nil //nolint:nilerr // the run as a whole has changed nothing, or that is pruned
		}
		defer whole.Close()
		return whole.Follow(part)
	})
	if len(g.checkpoints) > spans {
		err = errors.Join(err, writeHistory(dir, g.checkpoints, g.outcomes()))
	}
	return reply, errors.Join(err, failed)
}
