// Package review is the one judge of changes. Staged layers, a live run's ledger,
// an output folder, waiting changes and commits are only its sources. It reads what
// it judges as hostile, and changes no file.
package review

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/policy/protect"
	"cagerun/receipt"
	"cagerun/workspace/change"
)

// Result is the result of Judge.
type Result struct {
	// Entries are those that are changes, each with its class.
	Entries  []change.Entry
	Findings []policy.Finding
	// Notes are for the summary, and change no stamp.
	Notes []policy.Ruling
	// Leaked are the new files whose name or content holds a granted secret. The caller removes them.
	Leaked []change.Entry
	// Spare are the files that the command wrote and that no change needs.
	Spare []string
	// Litter are the files that a live command has left in a git directory, and that must not stay. The caller removes them.
	Litter []string
	// Repositories are those whose refs or index the entries change.
	Repositories []change.Repository
	// Unjudged is for the caller to save.
	Unjudged Unjudged
}

// Judge classifies the changes of a dead command, and finds what only all of them
// together show. It reads both sides of each entry and the trees around them, and
// writes nothing. leaks is nil when no secret was granted.
func Judge(rules *Rules, entries []change.Entry, leaks LeakCheck) (Result, error) {
	if !slices.ContainsFunc(entries, func(e change.Entry) bool { return !e.Incidental }) {
		return Result{}, nil
	}
	r := newReview(rules, entries)
	defer r.closeProjects()
	var leaked []change.Entry
	for i := range entries {
		e := &entries[i]
		changed, err := r.compare(e)
		if err == nil && changed && leaks != nil && e.New.Exists() {
			var f *policy.Finding
			f, err = leaks.Judge(e, rules.Root)
			if f != nil {
				r.report(*f)
				leaked = append(leaked, *e)
			}
		}
		if err != nil {
			return Result{}, err
		}
	}
	r.classify()
	r.adoptFiles()
	r.admitTemplateCopies()
	r.keepMovedFiles()
	r.checkRepositories()
	r.keepUntracked()
	r.checkRemovals()
	r.excuseRenames()
	r.checkCheckout()
	spare := r.markUnchanged()
	r.noteUnseen()
	r.noteHooksOff()
	r.entries = slices.DeleteFunc(r.entries, func(e change.Entry) bool { return e.Dropped })
	r.reportEntries()
	return Result{Entries: r.entries, Findings: r.found, Notes: r.notes, Leaked: leaked, Spare: spare, Litter: r.litter, Repositories: r.repositories, Unjudged: r.unjudged}, nil
}

// A review is the state of one judging.
type review struct {
	*Rules
	entries []change.Entry
	found   []policy.Finding
	notes   []policy.Ruling
	// then shows the trees without the changes, and next with all that is not reverted so far.
	then, next view

	// final maps a path to its entry. One that changes between file and directory has two, and the removal is in first.
	first, final map[string]*change.Entry
	// named maps a directory to the names in it that have an entry.
	named   map[string][]string
	gitDirs map[string]gitDirState
	// formerGitDirs count as git directories, whatever they hold now.
	formerGitDirs []string
	projects      map[string]*project
	aliases       []alias
	// controls are the paths outside git directories that git runs or obeys.
	controls []string

	repositories []change.Repository
	// history is nil until past opens it.
	history  *past
	unjudged Unjudged

	repositoriesRead int
	litter           []string
}

func newReview(rules *Rules, entries []change.Entry) *review {
	r := &review{
		Rules: rules, entries: entries, first: map[string]*change.Entry{}, final: make(map[string]*change.Entry, len(entries)),
		named: map[string][]string{}, gitDirs: map[string]gitDirState{}, projects: map[string]*project{}, unjudged: Unjudged{},
	}
	r.then, r.next = view{r, false}, view{r, true}
	for i := range entries {
		e := &entries[i]
		switch first := r.final[e.Name()]; {
		case first == nil:
			dir := fspath.Parent(e.Name())
			r.named[dir] = append(r.named[dir], e.Name()[len(dir)+1:])
		case first.Tree != e.Tree:
			e.Dropped = true // two new grants share this parent, and one entry is enough
			continue
		default:
			r.first[e.Name()] = first
		}
		r.final[e.Name()] = e
	}
	r.aliases, r.controls = r.findAliases(), r.findGitControls()
	return r
}

func (r *review) report(f policy.Finding) { r.found = append(r.found, f) }

// compare reports whether an entry changes more than a time or the number of links.
func (r *review) compare(e *change.Entry) (changed bool, err error) {
	if e.Kind() != receipt.Modified || e.IsDir() {
		return true, nil
	}
	if err := errors.Join(nolinks.IgnoreUnreadable(e.Old.FillHash(e.OldAt)), e.New.FillHash(e.NewAt)); err != nil {
		return false, err
	}
	if !e.Old.SameMode(&e.New) || (e.New.Hash == "" || e.Old.Hash != e.New.Hash) && e.New.HasContent() && !r.isStandIn(e) {
		return true, nil
	}
	e.Quiet = true
	e.Dropped = e.Conflict || e.Guard != "" || !e.New.Linked() && (e.Old.Mtime == e.New.Mtime && !e.Old.Linked() || e.InGit())
	return false, nil
}

func (r *review) find(rule policy.Rule, target string) {
	r.report(policy.Finding{Rule: rule, Target: target})
}

func (r *review) isStandIn(e *change.Entry) bool {
	if e.Guard == "" {
		return false
	}
	shown, err := change.StandIn(e.Name(), e.Guard)
	now, nowErr := nolinks.ReadContent(e.NewAt, &e.New, int64(len(shown)))
	return err == nil && nowErr == nil && bytes.Equal(shown, now)
}

// changed gives the entry that will change a path, or nil.
func (r *review) changed(path string) *change.Entry {
	if e := r.final[path]; e != nil && !e.Dropped && (!e.Revert || e.IsDir() && e.Quiet && e.New.Exists()) {
		return e
	}
	return nil
}

func (r *review) reportEntries() {
	for i := range r.entries {
		e := &r.entries[i]
		name := change.Display(e.Name(), r.Root)
		switch {
		case e.Quiet || e.Explained:
		case e.KeepsOut():
			r.report(policy.Finding{Rule: e.Rule, Target: name, What: e.KeysIn(name), Hint: OverrideHint(name, e.Rule, e.Guard)})
			if e.Wait && e.Conflict {
				r.find(policy.WriteConflict, name)
			}
		case e.Conflict:
			r.find(policy.WriteConflict, name)
		}
	}
}

// OverrideHint gives the flags that would allow a change to a protected path; "" if none would.
func OverrideHint(name string, rule policy.Rule, g change.Guard) string {
	switch {
	case !rule.Overridable() || g != "" && g.Class().Rule != policy.Secrets:
		return ""
	case g == "":
		return "--allow-override " + termtext.Quote(name)
	case (&protect.Classifier{}).Classify(filepath.Base(name), protect.File, nil).Revert:
		return "--allow-read " + termtext.Quote(name) + " --allow-override " + termtext.Quote(name)
	}
	return "--allow-read " + termtext.Quote(name)
}
