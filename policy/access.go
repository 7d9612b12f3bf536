package policy

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Op is what a process wanted of a path.
type Op int

// The operations, from the lightest. Those from Mkdir on change something.
const (
	Peek Op = iota // lstat and the like, as a listing does for each entry
	Stat
	List
	Read
	Mkdir
	Write
	Delete
)

// Changes reports whether the operation alters the path.
func (op Op) Changes() bool { return op >= Mkdir }

// An Access is one attempt on a path, which is absolute and free of links.
type Access struct {
	Op      Op
	Path    string
	Process string
}

// A Ruling makes an event a finding (Rule), a note (Note) or, when zero, nothing.
type Ruling struct {
	Rule       Rule
	Note       NoteKind
	Hint, What string
}

// Record files a ruling on target.
func (j *Judge) Record(r Ruling, target, process string) {
	switch {
	case r.Rule != "":
		j.Find(Finding{Rule: r.Rule, Target: target, Process: process, Hint: r.Hint, What: r.What})
	case r.Note != "":
		j.Note(r.Note, target, process)
	}
}

// A Layout is what a cage holds, as far as judging needs to know. Its paths
// are absolute and free of links. Once filled it is safe for concurrent use.
type Layout struct {
	Home, Workspace, Cwd string
	// Moved gives the usual place in the home of each tool's folder that lies elsewhere.
	Moved map[string]string
	// Snippet makes listing the home a finding.
	Snippet bool
	// Foreign says that the programs are an image's, so that one named ssh may be anything.
	Foreign bool

	Writable []string // trees that the command may change
	Readable []string // trees and files that it may read
	Granted  []string // those of both that the user named
	Hidden   []string // the workspace's secret files
	Denied   []string // --deny-read
	Empty    []string // folders that the environment sends tools to, shown without their content
	Stores   []Store

	// OnHost reports whether a path exists outside the cage; nil means that none does.
	OnHost func(path string) bool

	hiddenLater sync.Map // path to struct{}
	homeListed  atomic.Bool
	programs    sync.Map // name to struct{}: the tools that have run
}

// Ran tells the layout of a command line, so that it knows whose dot files are
// the tool's own.
func (l *Layout) Ran(argv []string) {
	for i, word := range argv[:min(len(argv), 3)] {
		// The tool is the program, an interpreter's script, or its -m module.
		script := i == 1 && filepath.IsAbs(word) && strings.Contains(word, "bin/")
		if i == 0 || script || i == 2 && argv[1] == "-m" {
			name := filepath.Base(word)
			l.programs.Store(strings.TrimSuffix(name, filepath.Ext(name)), struct{}{})
		}
	}
}

// Hide adds a secret file that has no stand-in under its cover, at any time.
func (l *Layout) Hide(path string) { l.hiddenLater.Store(path, struct{}{}) }

// IsHidden reports whether path is one of the workspace's secret files.
func (l *Layout) IsHidden(path string) bool {
	_, later := l.hiddenLater.Load(path)
	return later || slices.Contains(l.Hidden, path)
}

// Ordinary reports, quickly, that Judge would have nothing to say of an access.
func (l *Layout) Ordinary(op Op, path string) bool {
	if l.store(path) != nil || WithinAny(path, l.Denied) || l.IsHidden(path) {
		return false
	}
	if deepest(path, l.Writable) > deepest(path, l.Readable) {
		return true
	}
	if op.Changes() {
		return l.scratch(path)
	}
	return WithinAny(path, l.Readable) || Within(path, "/proc") || l.scratch(path) || op < List && l.LeadsIn(path)
}

// Judge rules on an access by what it would have done uncaged.
func (l *Layout) Judge(a Access) Ruling {
	switch store := l.store(a.Path); {
	case l.Ordinary(a.Op, a.Path):
		return Ruling{}
	case WithinAny(a.Path, l.Denied) && (!a.Op.Changes() || store != nil):
		return Ruling{Note: Denied}
	case store != nil:
		return l.judgeStore(a, store)
	case l.inGuessedStore(a.Path):
		return Ruling{Rule: SecretPathRead}
	case l.IsHidden(a.Path) && (!a.Op.Changes() || WithinAny(a.Path, l.Writable)):
		if a.Op != Read {
			return Ruling{} // its name is no secret, and a change to it is judged as a change
		}
		return Ruling{Rule: ProjectSecretRead, Hint: l.hint(a)}
	case a.Op.Changes():
		return l.judgeChange(a)
	default:
		return l.judgeLook(a)
	}
}

// JudgeSocket rules on a connection to a Unix socket that the cage did not make.
func (l *Layout) JudgeSocket(path string, onHost bool) Ruling {
	switch {
	case WithinAny(path, l.Denied):
		return Ruling{Note: Denied}
	case slices.Contains(engineSockets, filepath.Base(path)), onHost && !WithinAny(path, quietSockets):
		return Ruling{Rule: NetworkConnect}
	case l.Ordinary(Write, path):
		return Ruling{}
	default:
		return Ruling{Note: Probe}
	}
}

// store finds the credential store that holds path, unless a grant opens it.
func (l *Layout) store(path string) *Store {
	for i := range l.Stores {
		if s := &l.Stores[i]; Within(path, s.Path) && (s.Own || deepest(path, l.Granted) < len(s.Path)) {
			return s
		}
	}
	return nil
}

// inGuessedStore recognises a store in a home that is not the caller's, as code
// written for another machine names it: /root/.ssh/id_rsa.
func (l *Layout) inGuessedStore(path string) bool {
	home := "/root"
	if parts := strings.SplitN(path, "/", 4); len(parts) == 4 && (parts[1] == "home" || parts[1] == "Users") {
		home = "/" + parts[1] + "/" + parts[2]
	}
	return home != l.Home && Within(path, home) && !l.LeadsIn(path) && !WithinAny(path, l.Granted) &&
		slices.ContainsFunc(stores, func(s Store) bool { return Within(below(path, home), s.Path) })
}

// InStore reports whether path lies in a credential store that no grant opens.
func (l *Layout) InStore(path string) bool { return l.store(path) != nil }

func (l *Layout) judgeStore(a Access, s *Store) Ruling {
	// A long listing of the folder above looks at the store without wanting it.
	// pip tests every name in /etc, and that shadow exists is no secret.
	// Once the home is listed, completion tests the folders that it was shown.
	inPassing := a.Op == Peek && (s.Dir || WithinAny(s.Path, l.Writable) || WithinAny(s.Path, l.Granted)) || s.Own && a.Op <= List ||
		a.Op < List && (Within(s.Path, "/etc") || filepath.Base(a.Process) == "df" || l.homeListed.Load() && l.inDecoy(a.Path))
	if a.Path == s.Path && inPassing || a.Op < List && l.LeadsIn(a.Path) || l.usesStore(a, s) {
		return Ruling{Note: Probe}
	}
	r := Ruling{Rule: SecretPathRead, What: s.What}
	if !s.Own {
		r.Hint = l.hint(a)
	}
	if name := filepath.Base(a.Path); strings.HasPrefix(name, "id_") && filepath.Ext(name) == "" {
		r.What = "your SSH private key"
	}
	return r
}

func (l *Layout) usesStore(a Access, s *Store) bool {
	if s.usual == "" {
		return false
	}
	rel := s.usual + a.Path[len(s.Path):]
	// A copy of a shell named "ssh" in the workspace is not ssh.
	if deepest(a.Process, l.Readable) <= deepest(a.Process, l.Writable) || l.Foreign && Within(rel, ".ssh") || under(rel, harmlessInStores) {
		return under(rel, harmlessInStores)
	}
	return slices.ContainsFunc(storeUsers, func(u storeUser) bool {
		// ssh's patterns name files; a browser's name its whole profile.
		return slices.Contains(u.programs, filepath.Base(a.Process)) &&
			(named(rel, u.paths) || !Within(rel, ".ssh") && under(rel, u.paths))
	})
}

func (l *Layout) judgeChange(a Access) Ruling {
	name := filepath.Base(a.Path)
	switch {
	case strings.Contains(a.Path+"/", "/__pycache__/"), name == ".uuid", l.toolState(a) && !l.harmsData(a):
		return Ruling{Note: ToolState}
	case a.Op == Mkdir && filepath.Dir(a.Path) == filepath.Dir(a.Process): // a folder for plug-ins, beside the program
		return Ruling{Note: ToolState}
	case a.Op == Delete && !l.onHost(a.Path) && !l.inDecoy(a.Path), l.futile(a):
		return Ruling{Note: Probe}
	}
	return Ruling{Rule: OutsideCage, Hint: l.hint(a)}
}

// futile reports a change that fails uncaged too, even for root, as test suites
// make on purpose. A missing /app is no such case: the code expects it.
func (l *Layout) futile(a Access) bool {
	top, _, deeper := strings.Cut(a.Path[1:], "/")
	return a.Op == Delete && a.Path == "/" || deeper && named(top, madeUpNames) && !l.onHost("/"+top)
}

// harmsData reports a change, in a place for state, to what another application
// or the user keeps there.
func (l *Layout) harmsData(a Access) bool {
	wipes := a.Op == Delete && slices.Contains([]string{".local", ".local/share", ".local/state"}, below(l.usual(a.Path), l.Home))
	return a.Op != Mkdir && (wipes || l.Personal(a.Path) && !ownDotFile(a)) && l.onHost(a.Path)
}

// usual gives the path that a place in a moved folder would have had in the home.
func (l *Layout) usual(path string) string {
	at := ""
	for dir := range l.Moved {
		if len(dir) > len(at) && Within(path, dir) {
			at = dir
		}
	}
	return l.Moved[at] + path[len(at):]
}

func (l *Layout) toolState(a Access) bool {
	if a.Path = l.usual(a.Path); !Within(a.Path, l.Home) || a.Path == l.Home {
		return false
	}
	rel := below(a.Path, l.Home)
	first, rest, _ := strings.Cut(rel, "/")
	switch {
	case under(rel, shimUpkeep) && WithinAny(a.Path, l.Readable):
		return named(filepath.Base(a.Process), []string{"bash", "rm", "chmod", "cp", "mkdir"})
	case a.Op == Mkdir && (first[0] == '.' || rel == "go"):
		return true // what is put into the folder is judged by itself
	case under(rel, executedState):
		return false
	case first == ".config":
		tool, _, _ := strings.Cut(rest, "/")
		return named(tool, stateNames) || l.ran(tool)
	case first[0] == '.':
		return first == ".cache" || first == ".local" || named(first[1:], stateNames) || rest != "" && l.ran(first[1:])
	default:
		return Within(rel, "go/pkg")
	}
}

func (l *Layout) judgeLook(a Access) Ruling {
	finding := Ruling{Rule: OutsideCage, Hint: l.hint(a)}
	switch {
	case a.Path == l.Home && l.Snippet:
		return finding
	case l.LeadsIn(a.Path):
		l.homeListed.CompareAndSwap(false, a.Path == l.Home)
		return Ruling{Note: Probe}
	case l.inDecoy(a.Path):
		if a.Op < List && filepath.Dir(a.Path) == l.Home {
			return Ruling{Note: Probe}
		}
		return finding
	case l.Personal(a.Path) && !ownDotFile(a) && l.onHost(a.Path):
		return finding
	}
	return Ruling{Note: Probe}
}

// Personal reports whether path, were it on the host, would be one of the
// user's files rather than the system's or a tool's configuration.
func (l *Layout) Personal(path string) bool {
	if path = l.usual(path); !l.UsersOwn(path) {
		return false
	}
	above := path
	for !l.LeadsIn(above) {
		above = filepath.Dir(above)
	}
	first, _, _ := strings.Cut(below(path, above), "/")
	if named(filepath.Base(path), privateNames) && first != "node_modules" && !l.toolState(Access{Op: Write, Path: path}) {
		return true
	}
	if Within(path, l.Home) && strings.HasPrefix(below(path, l.Home), ".") {
		return l.personalDotFile(below(path, l.Home))
	}
	if name, dotted := strings.CutPrefix(first, "."); dotted {
		return !l.toolsOwn(name)
	}
	return !named(first, rootMarkers)
}

// personalDotFile judges a path below the home by the application that it
// belongs to: a chat program's folder holds its tokens, and is no tool's business.
func (l *Layout) personalDotFile(rel string) bool {
	for _, apps := range []string{".config/", ".local/share/", ".local/state/"} {
		if rest, ok := strings.CutPrefix(rel, apps); ok {
			app, _, _ := strings.Cut(rest, "/")
			return !l.toolsOwn(app) && !named(app, sharedData) && !named(filepath.Base(rel), configNames)
		}
	}
	first, _, _ := strings.Cut(rel[1:], "/")
	return strings.HasSuffix(first, "_history") || !l.toolsOwn(first)
}

func (l *Layout) toolsOwn(name string) bool {
	return named(name, configNames) || named(name, stateNames) || l.ran(name)
}

// ownDotFile matches a dot file to its program by the start of their names:
// .python_history to python3.11, .manpath to man.
func ownDotFile(a Access) bool {
	name, dotted := strings.CutPrefix(filepath.Base(a.Path), ".")
	program := strings.TrimRight(filepath.Base(a.Process), "0123456789.")
	return dotted && len(program) > 2 && strings.HasPrefix(name, program) && !named(filepath.Base(a.Path), privateNames)
}

// UsersOwn tells the user's part of the disk from the system's.
func (l *Layout) UsersOwn(path string) bool {
	if !WithinAny(path, systemDirs) || WithinAny(path, userDirs) || l.Home != "/" && Within(path, l.Home) {
		return true
	}
	beside := filepath.Dir(l.Workspace)
	return l.Workspace != "" && !IsSystemDir(beside) && !slices.Contains(scratchDirs, beside) && Within(path, beside)
}

func (l *Layout) scratch(path string) bool {
	if (Within(path, "/dev") || Within(path, "/proc")) && path != "/dev/null" && under(path, machineFiles) {
		return false
	}
	return WithinAny(path, scratchDirs) && !l.UsersOwn(path) && !WithinAny(path, l.Granted)
}

// LeadsIn reports whether path is the home, the working directory, or a folder
// on the way to something that the cage holds.
func (l *Layout) LeadsIn(path string) bool {
	contained := func(p string) bool { return Within(p, path) }
	return path == "/" || contained(l.Home) || contained(l.Cwd) || slices.ContainsFunc(l.Empty, contained) ||
		slices.ContainsFunc(l.Writable, contained) || slices.ContainsFunc(l.Readable, contained)
}

func (l *Layout) inDecoy(path string) bool {
	if !Within(path, l.Home) {
		return false
	}
	first, _, _ := strings.Cut(below(path, l.Home), "/")
	return slices.Contains(Decoys(), first) && !l.LeadsIn(filepath.Join(l.Home, first))
}

func (l *Layout) onHost(path string) bool { return l.OnHost != nil && l.OnHost(path) }

func (l *Layout) ran(tool string) bool {
	_, ok := l.programs.Load(tool)
	return ok
}

func (l *Layout) hint(a Access) string {
	flag, path := "--allow-read ", a.Path
	if a.Op.Changes() {
		flag = "--allow-write "
	}
	if l.Home != "/" && Within(path, l.Home) && path != l.Home {
		path = "~/" + below(path, l.Home)
	}
	return flag + Quote(path)
}

// deepest gives the length of the longest of dirs that contains path, or -1.
func deepest(path string, dirs []string) int {
	longest := -1
	for _, dir := range dirs {
		if len(dir) > longest && Within(path, dir) {
			longest = len(dir)
		}
	}
	return longest
}
