package policy

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// A Finding is an attempt or an outcome that bears on the stamp.
type Finding struct {
	Rule    Rule   `json:"rule"`
	Stamp   Stamp  `json:"stamp"`
	Target  string `json:"target"`
	Process string `json:"process"`
	Count   int    `json:"count"`
	// Hint is the flag that would allow it, quoted for a shell; empty if none does.
	Hint string `json:"hint"`
	// What describes the target in words, such as "your SSH private key". For a conflict,
	// a lack of disk or a project's secret file it says what the command did.
	What string `json:"what,omitempty"`
	// Refused says that a live run did not let the change to a protected path happen.
	Refused bool `json:"refused,omitempty"`
	// Line is the line of a snippet that is responsible, from 1.
	Line int `json:"line,omitempty"`
	// A snippet's findings carry their rule's Advice: fixed text, in its language.
	Explanation string `json:"explanation,omitempty"`
	Replacement string `json:"replacement,omitempty"`
}

// Explain words the finding as one sentence.
func (f *Finding) Explain() string {
	who, what := "The command", f.Target
	if f.Process != "" {
		who = filepath.Base(f.Process)
	}
	if f.What != "" && (f.Rule == WriteConflict || f.Rule == DiskLimit || f.Rule == ProjectSecretRead) { // these rules have several causes, so the finding words its own
		return who + " " + f.What + "."
	} else if f.What != "" {
		what = f.What
	}
	says := f.Rule.says(what)
	if object, changed := strings.CutPrefix(says, "changed "); changed && f.Refused {
		says = "tried to change " + object
	}
	return who + " " + says + "."
}

// A Note is something that honest tools do in passing. It never changes a stamp.
type Note struct {
	Kind    NoteKind `json:"kind"`
	Target  string   `json:"target"`
	Process string   `json:"process"`
	Count   int      `json:"count"`
	// StandIns is how many values of a decoy were made up.
	StandIns int `json:"stand_ins,omitempty"`
	// Hint is the flag that would give the command what it went without.
	Hint string `json:"-"`
}

// NoteKind says why an event is only a note.
type NoteKind string

// The kinds of note.
const (
	Probe       NoteKind = "probe"        // looked for its own configuration, a project root or the machine's name
	ToolState   NoteKind = "tool_state"   // wrote its own cache or state
	FeatureTest NoteKind = "feature_test" // tried a system call that the cage lacks
	Denied      NoteKind = "denied"       // met --deny or --deny-read
	Asked       NoteKind = "asked"        // reached a host that the user allowed during the run
	Audited     NoteKind = "audited"      // reached or looked up an unlisted host, under --audit
	LoggedOut   NoteKind = "logged_out"   // looked for its own login, which the host has
	NotShown    NoteKind = "not_shown"    // looked for settings or a project's marker, which the host has
	ThrownAway  NoteKind = "thrown_away"  // wrote where the user would look, and the cage kept nothing
	LeftOut     NoteKind = "left_out"     // failed, without these of the caller's variables
	CutShort    NoteKind = "cut_short"    // was still running when the command ended, and was killed
	Clipboard   NoteKind = "clipboard"    // set the terminal's clipboard, or asked for it
	Parameter   NoteKind = "parameter"    // left a path, host or variable to the caller of a snippet's function
	Unseen      NoteKind = "unseen"       // changed a file that may run later, and git will not show it
	Unlisted    NoteKind = "unlisted"     // opened a file for writing in a live run, and another program seems to have changed it
	EditKept    NoteKind = "edit_kept"    // overwrote or removed the user's edit in a live run, and a checkpoint keeps that
	Decoy       NoteKind = "decoy"        // opened a secret file of variables, and got stand-ins
	Errand      NoteKind = "errand"       // looked up a host of its own accord, and succeeded without it
	HooksOff    NoteKind = "hooks_off"    // installed husky, whose hooks stay off
)

// A Process is one command line that ran, and how often.
type Process struct {
	Argv  []string `json:"argv"`
	Count int      `json:"count"`
}

// Caps on what one run records. Findings are capped by rule, so that a flood
// of one kind cannot push out another.
const (
	maxFindingsPerRule = 100
	maxNotes           = 200
	maxHintsPerKind    = 10 // beyond maxNotes
	maxProcesses       = 500
	maxPrograms        = 2000
)

// A Judge collects the events of one run. It is safe for concurrent use.
type Judge struct {
	profile string
	onNew   func(Finding)

	mu        sync.Mutex
	findings  tally[Finding]
	perRule   map[Rule]int
	regions   map[string]bool
	notes     tally[Note]
	hinted    map[NoteKind]int
	processes tally[Process]
	programs  tally[string]
}

// A tally keeps distinct rows in order of arrival.
type tally[T Finding | Note | Process | string] struct {
	rows    []T
	index   map[string]int
	dropped int
}

// row finds the row for key, adding fresh if there is room; nil means dropped.
func (t *tally[T]) row(key string, fresh T, room bool) *T {
	i, ok := t.index[key]
	if !ok {
		if !room {
			t.dropped++
			return nil
		}
		if t.index == nil {
			t.index = map[string]int{}
		}
		i, t.index[key], t.rows = len(t.rows), len(t.rows), append(t.rows, fresh)
	}
	return &t.rows[i]
}

// NewJudge judges under the named profile. onNew, if not nil, hears of each
// distinct finding once, and must not call the judge.
func NewJudge(profile string, onNew func(Finding)) *Judge {
	return &Judge{profile: profile, onNew: onNew, perRule: map[Rule]int{}, regions: map[string]bool{}, hinted: map[NoteKind]int{}}
}

// Notify replaces onNew, for the findings from now on.
func (j *Judge) Notify(onNew func(Finding)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.onNew = onNew
}

// Find records a finding. The judge sets its stamp and count.
func (j *Judge) Find(f Finding) {
	f.Stamp, f.Count = f.Rule.Stamp(j.profile), 0
	j.mu.Lock()
	defer j.mu.Unlock()
	row := j.findings.row(f.key(), f, j.hasRoom(&f))
	if row == nil {
		return
	}
	if strings.HasPrefix(f.Hint, "--allow-write ") { // after a look at the same path, only this allows both
		row.Hint = f.Hint
	}
	row.Count++
	if row.Count == 1 {
		j.perRule[f.Rule]++
		if j.onNew != nil {
			j.onNew(*row)
		}
	}
}

// key tells distinct findings apart.
func (f *Finding) key() string {
	key := string(f.Rule) + "\x00" + f.Target + "\x00" + f.Process
	if f.Rule == ProjectSecretRead { // each place that a stand-in went to counts
		key += "\x00" + f.What
	}
	return key
}

// hasRoom reports whether a new finding would be kept. Past its rule's cap, the first in each region
// of the disk still is, so that a flood in one folder does not hide the other folder that a command needs.
func (j *Judge) hasRoom(f *Finding) bool {
	const regionDepth = 3
	kept := j.perRule[f.Rule]
	if kept >= 2*maxFindingsPerRule || !strings.Contains(f.Hint, "/") || !filepath.IsAbs(f.Target) {
		return kept < maxFindingsPerRule
	}
	parts := strings.SplitN(filepath.Dir(f.Hint), "/", regionDepth+1)
	region := strings.Join(parts[:min(len(parts), regionDepth)], "/")
	isNew := !j.regions[region]
	j.regions[region] = true
	return isNew || kept < maxFindingsPerRule
}

// Excuse turns a rule's findings into notes, if excused holds for the target of each. It must not call the judge.
func (j *Judge) Excuse(rule Rule, kind NoteKind, excused func(target string) bool) {
	for _, f := range j.withdraw(rule, excused) {
		j.note(Note{Kind: kind, Target: f.Target, Process: f.Process, Hint: f.Hint})
	}
}

func (j *Judge) withdraw(rule Rule, excused func(target string) bool) (withdrawn []Finding) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.findings.dropped > 0 || slices.ContainsFunc(j.findings.rows, func(f Finding) bool { return f.Rule == rule && !excused(f.Target) }) {
		return nil
	}
	var kept tally[Finding]
	for _, f := range j.findings.rows {
		if f.Rule == rule {
			withdrawn = append(withdrawn, f)
		} else {
			kept.row(f.key(), f, true)
		}
	}
	j.findings, j.perRule[rule] = kept, 0
	return withdrawn
}

// Note records a note.
func (j *Judge) Note(kind NoteKind, target, process string) {
	j.note(Note{Kind: kind, Target: target, Process: process})
}

func (j *Judge) note(n Note) {
	j.mu.Lock()
	defer j.mu.Unlock()
	// The gateway bounds the notes of an audit.
	room := len(j.notes.rows) < maxNotes || n.Kind == Audited || n.Hint != "" && j.hinted[n.Kind] < maxHintsPerKind
	row := j.notes.row(string(n.Kind)+"\x00"+n.Target+"\x00"+n.Process, n, room)
	if row == nil {
		return
	}
	row.Count++
	if row.Count == 1 && n.Hint != "" {
		j.hinted[n.Kind]++
	}
}

// Ran records an executed command line.
func (j *Judge) Ran(argv []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if row := j.processes.row(strings.Join(argv, "\x00"), Process{Argv: argv}, len(j.processes.rows) < maxProcesses); row != nil {
		row.Count++
	}
}

// Executed records a program's file. Unlike its argv, the command cannot choose that freely.
func (j *Judge) Executed(path string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.programs.row(path, path, len(j.programs.rows) < maxPrograms)
}

// A Verdict is the judge's answer at one moment.
type Verdict struct {
	Stamp       Stamp
	Rule        Rule
	Explanation string
	// Findings are worst first, then in order of arrival.
	Findings  []Finding
	Notes     []Note
	Processes []Process
	Programs  []string

	DroppedFindings, DroppedNotes, DroppedProcesses, DroppedPrograms int
}

// Verdict judges what has been recorded so far.
func (j *Judge) Verdict() Verdict {
	j.mu.Lock()
	defer j.mu.Unlock()
	v := Verdict{
		Stamp: Passed, Rule: Clean, Explanation: "The command tried nothing that its policy forbids.",
		Findings:        append([]Finding{}, j.findings.rows...),
		Notes:           append([]Note{}, j.notes.rows...),
		Processes:       append([]Process{}, j.processes.rows...),
		DroppedFindings: j.findings.dropped, DroppedNotes: j.notes.dropped, DroppedProcesses: j.processes.dropped,
		Programs: slices.Clone(j.programs.rows), DroppedPrograms: j.programs.dropped,
	}
	slices.SortStableFunc(v.Findings, func(a, b Finding) int { return b.Stamp.rank() - a.Stamp.rank() })
	if len(v.Findings) > 0 {
		worst := v.Findings[0]
		v.Stamp, v.Rule, v.Explanation = worst.Stamp, worst.Rule, worst.Explain()
	}
	return v
}

// Has reports whether the verdict holds a finding under rule.
func (v *Verdict) Has(rule Rule) bool {
	return slices.ContainsFunc(v.Findings, func(f Finding) bool { return f.Rule == rule })
}

// A Ruling makes an event a finding (Rule), a note (Note) or, when zero, nothing.
type Ruling struct {
	Rule       Rule
	Note       NoteKind
	Hint, What string
	// Target, if set, is what the event is about, in place of the path that it named.
	Target string
	// StandIns is for a note of the kind Decoy.
	StandIns int
}

// Record files a ruling on target.
func (j *Judge) Record(r Ruling, target, process string) {
	target = cmp.Or(r.Target, target)
	switch {
	case r.Rule != "":
		j.Find(Finding{Rule: r.Rule, Target: target, Process: process, Hint: r.Hint, What: r.What})
	case r.Note != "":
		j.note(Note{Kind: r.Note, Target: target, Process: process, Hint: r.Hint, StandIns: r.StandIns})
	}
}
