package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/receipt"
)

// An Ending says how to finish a run.
type Ending struct {
	// NeverApply judges and lists the changes, and withholds them whatever the stamp.
	NeverApply bool
	// Leaks is nil when no secret was granted.
	Leaks LeakCheck
	// Progress, if not nil, hears how many of the steps of an apply are done.
	Progress func(done, total int)
	// Reviewed, if not nil, sees every staged change while a finding can still hold it.
	Reviewed func(iter.Seq[receipt.Change])
	// Output, if not nil, is collected even under NeverApply.
	Output *Output
}

// A Result is the changes of a run, for its receipt.
type Result struct {
	// Changes are capped, with protected paths first; Dropped counts the rest.
	Changes []receipt.Change
	Dropped int
}

// Finish lists and judges the changes, adding its findings to the judge, and then
// applies, holds or withholds them by the verdict. The cage must be dead, and all
// other findings recorded. After an error the layers are still in RunDir.
func (s *Stage) Finish(end Ending) (Result, error) {
	defer s.Close()
	s.releaseMounts()
	if s.live != nil {
		return s.live.finish(end.Leaks)
	}
	if s.untouched() && end.Output == nil {
		return Result{}, nil
	}
	defer prune(s.StateDir, s.Warn)
	// Held from the first look at the host to the last move, so that two runs take turns.
	lock, err := lockTrees(s.StateDir, s.treeRecords())
	if err != nil {
		return Result{}, err
	}
	defer lock.Close()
	r := &review{Stage: s}
	if err := r.run(end.Leaks); err != nil {
		return Result{}, fmt.Errorf("list the changes: %w", err)
	}
	if end.Reviewed != nil {
		end.Reviewed(r.rows)
	}
	collected := r.addOutput(end.Output)
	verdict := s.Judge.Verdict()
	if verdict.Stamp == policy.Passed && !end.NeverApply {
		s.keepCaches()
	}
	outcome := decide(&verdict, s.Policy.Hold, end.NeverApply)
	cachesWait := verdict.Stamp == policy.Held && outcome == stateHeld && s.Root != "" && !s.cachesUntouched()
	if !cachesWait && !collected && !slices.ContainsFunc(r.entries, func(e entry) bool {
		return !e.Quiet || outcome == stateApplied && !e.incidental
	}) {
		return Result{}, s.emptyLayers()
	}
	c, err := r.store(outcome, cachesWait)
	if err != nil {
		return Result{}, fmt.Errorf("keep the changes: %w", err)
	}
	defer c.Close()
	if outcome == stateApplied || collected {
		c.Progress = end.Progress
		if err := c.apply(); err != nil {
			c.reportFailure(s.Judge, err)
		}
	}
	if err := c.tidy(r.spare); err != nil {
		s.Warn(err.Error())
	}
	return c.summary(), nil
}

func (r *review) rows(yield func(receipt.Change) bool) {
	for i := range r.entries {
		if e := &r.entries[i]; !e.Quiet && !yield(e.row(r.Root, receipt.Held)) {
			return
		}
	}
}

// untouched reports whether the command changed nothing, at the least cost.
func (s *Stage) untouched() bool {
	return !slices.ContainsFunc(s.trees, func(t *tree) bool {
		return t.role != roleCache && (t.copied || !s.layerEmpty(t) || !lstat(s.upper(t)).sameMode(&t.top))
	}) && s.cachesUntouched()
}

// emptyLayers removes copies and the like that turned out to hold no change. The
// record goes first, or after a crash their absence would read as deletions.
func (s *Stage) emptyLayers() error {
	err := os.RemoveAll(s.dir + "/stage.json") // a run with no tree has none
	for _, t := range s.trees {
		if err == nil && !s.layerEmpty(t) {
			err = removeAll(s.upper(t))
		}
	}
	return err
}

func (s *Stage) layerEmpty(t *tree) bool {
	fd, err := openNoLinks(s.upper(t), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return missing(err)
	}
	defer unix.Close(fd)
	names, err := readNames(fd)
	return err == nil && len(names) == 0
}

func (s *Stage) cachesUntouched() bool {
	return !slices.ContainsFunc(s.trees, func(t *tree) bool { return t.role == roleCache && !t.copied && !s.layerEmpty(t) })
}

func (s *Stage) keepCaches() {
	if err := keepCaches(s.StateDir, s.dir, s.Root, s.treeRecords()); err != nil {
		s.Warn("the next run's caches will be colder: " + err.Error())
	}
}

func keepCaches(stateDir, dir, root string, trees []treeRecord) error {
	var err error
	for i, t := range trees {
		if t.Role == roleCache && !t.Copied && root != "" {
			err = errors.Join(err, keepCache(part(dir, "upper", i), keptDir(stateDir, root, string(t.Path))))
		}
	}
	return err
}

// decide gives the fate of the changes that no project rule reverts.
func decide(v *policy.Verdict, hold, neverApply bool) state {
	onlyPaths := !slices.ContainsFunc(v.Findings, func(f policy.Finding) bool { return !f.Rule.ProtectsPath() })
	switch {
	case neverApply, v.Stamp == policy.Blocked && (hold || !onlyPaths):
		return stateWithheld
	case hold, v.Stamp == policy.Held:
		return stateHeld
	}
	return stateApplied
}

// store turns the stage into the run's folder of changes. One rename does it, so
// after a crash there is either a stage to review or a plan to follow.
func (r *review) store(outcome state, cachesWait bool) (*Changes, error) {
	c := &Changes{
		stateDir: r.StateDir, dir: r.dir,
		plan:    plan{Schema: planSchema, Root: exact(r.Root), Trees: r.treeRecords(), Began: r.began, AsRoot: r.Owner != nil, Findings: r.found, Entries: r.entries},
		journal: journal{Format: planSchema, CachesWait: cachesWait},
	}
	if err := r.prepareEntries(c); err != nil {
		return nil, err
	}
	chosen := make([]bool, len(r.entries))
	for i := range r.entries {
		chosen[i] = !r.entries[i].Revert
	}
	c.states = slices.Repeat([]state{outcome}, len(chosen))
	if outcome == stateApplied {
		c.states = slices.Repeat([]state{stateReverted}, len(chosen))
		for i, ok := range c.complete(chosen) {
			if ok {
				c.states[i] = stateApplying
			}
		}
	}
	for i := range c.states {
		if c.isOutput(i) {
			c.states[i] = stateApplying
		}
	}
	c.keepForDiff(stateApplying, c.inLayer)
	return r.publish(c)
}

func (r *review) publish(c *Changes) (*Changes, error) {
	// The mover syncs both, if it will displace anything.
	if err := errors.Join(writeJSON(c.dir+"/plan.json", c.plan, false), c.saveJournal(false)); err != nil {
		return nil, err
	}
	var err error
	if c.lock, err = lockDir(c.dir, unix.LOCK_EX); err != nil {
		return nil, err
	}
	if c.dir, err = makeChangesDir(r.StateDir); err == nil {
		c.dir += "/" + r.RunID
		err = os.Rename(r.dir, c.dir)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func makeChangesDir(stateDir string) (string, error) {
	if err := os.MkdirAll(stateDir+"/changes", 0o700); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(stateDir + "/changes")
}

// prepareEntries hashes what the receipt will list, and cleans all that could be applied.
func (r *review) prepareEntries(c *Changes) error {
	rows, _ := listed(r.entries, func(i int) bool { return !c.isOutput(i) })
	for _, i := range rows {
		e := &r.entries[i]
		if err := errors.Join(ignoreUnreadable(e.Old.hash(e.path())), ignoreUnreadable(e.New.hash(r.source(e)))); err != nil {
			return err
		}
	}
	var layer cursor
	defer layer.close()
	for i := range r.entries {
		e := &r.entries[i]
		c.Size += e.Old.footprint() + e.New.footprint()
		if e.New.exists() && e.Rule != policy.SecretLeak {
			if err := r.sanitize(e, &layer); err != nil {
				return err
			}
		}
		e.New.Ctime, e.New.Inode = 0, 0 // they will not survive the move
	}
	return os.MkdirAll(c.dir+"/slots", 0o700)
}

// keepForDiff copies the first small files in a state from where they lie,
// so that diff can show them after they have been edited again in the tree.
func (c *Changes) keepForDiff(in state, lies func(*entry) string) {
	const maxFiles, maxSize = 100, 1 << 20
	var from, to cursor
	defer from.close()
	defer to.close()
	kept := 0
	for i := 0; i < len(c.Entries) && kept < maxFiles; i++ {
		e := &c.Entries[i]
		if c.states[i] != in || e.Quiet || !e.New.hasContent() || e.New.Size > maxSize || e.inGit() || policy.Installed(e.path()) {
			continue
		}
		src, srcErr := from.at(lies(e))
		dst, dstErr := to.at(c.slot(i, "shown"))
		if srcErr == nil && dstErr == nil && clone(src, dst, &e.New, nil) == nil { // diff does without it
			kept++
		}
	}
}

// reportFailure holds a run whose changes could not be applied after all.
func (c *Changes) reportFailure(judge *policy.Judge, err error) {
	if conflict, ok := errors.AsType[*ConflictError](err); ok {
		for _, name := range conflict.Paths {
			judge.Find(policy.Finding{Rule: policy.WriteConflict, Target: name})
		}
	} else {
		judge.Find(policy.Finding{Rule: policy.Incomplete, Target: "its changes could not be applied: " + err.Error()})
	}
	if judge.Verdict().Stamp == policy.Blocked {
		for i, s := range c.states {
			if s != stateApplied {
				c.states[i] = stateWithheld
			}
		}
		_ = c.saveJournal(false) // approve refuses by the receipt in any case
	}
}

// tidy removes what only the running cage needed.
func (c *Changes) tidy(spare []string) error {
	var err error
	for _, name := range (hostFiles{}).Names(c.dir) {
		keep := name == "plan.json" || name == "journal.json" || name == "slots"
		for i, t := range c.Trees {
			keep = keep || name == "upper"+strconv.Itoa(i) && (t.Role != roleCache || c.CachesWait && !t.Copied)
		}
		if !keep {
			err = errors.Join(err, removeAll(c.dir+"/"+name))
		}
	}
	var layer cursor
	defer layer.close()
	for _, path := range spare {
		if p, err := layer.at(c.dir + path); err == nil {
			_ = unix.Unlinkat(p.dir, p.name, 0) // it goes with the rest when that is pruned
		}
	}
	return err
}

// Recover deals with the stage of a run whose supervisor died. An apply that had
// begun is finished. Otherwise the changes are judged, and wait for approval
// unless the judge, which should hold the run's findings, says BLOCKED, or they
// may hold a granted secret. Of the options it uses Home, StateDir, RunDir, RunID, Judge and Warn.
func Recover(o Options) (Result, error) {
	if c, err := Load(o.StateDir, o.RunID); err == nil {
		defer c.Close()
		for _, f := range c.Findings {
			o.Judge.Find(f)
		}
		for _, name := range c.LeftOut {
			o.Judge.Find(policy.Finding{Rule: policy.WriteConflict, Target: name})
		}
		return c.summary(), c.tidy(nil)
	} else if !errors.Is(err, ErrNoChanges) {
		return Result{}, err
	}
	s, err := newStage(o)
	if errors.Is(err, fs.ErrNotExist) {
		return Result{}, nil
	} else if err != nil {
		return Result{}, err
	}
	r, err := s.loadRecord()
	if r == nil || err != nil {
		return Result{}, err
	}
	// A secret's value died with the supervisor, and nothing on disk may stand for it.
	if r.Secrets && (r.Live || !s.untouched()) {
		target := "its changes could not be searched for the secrets that it was granted"
		if !r.Live {
			target += ", so they are withheld"
		}
		s.Judge.Find(policy.Finding{Rule: policy.Incomplete, Target: target})
	}
	if r.Live {
		return s.recoverLive(r.Secrets)
	}
	s.Policy.Hold = true
	if err := removeAll(s.dir + "/slots"); err != nil {
		return Result{}, err
	}
	return s.Finish(Ending{NeverApply: r.Secrets})
}
