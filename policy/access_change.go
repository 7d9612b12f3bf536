package policy

import (
	"path/filepath"
	"slices"
	"strings"
)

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

// futile reports a change that fails uncaged too, as test suites
// make on purpose. A missing /app is no such case: the code expects it.
func (l *Layout) futile(a Access) bool {
	top, _, deeper := strings.Cut(a.Path[1:], "/")
	return a.Op == Delete && a.Path == "/" || deeper && l.madeUp(top) || l.OnlyRootMakes(a.Op, a.Path)
}

func (l *Layout) madeUp(top string) bool { return named(top, madeUpNames) && !l.onHost("/"+top) }

// OnlyRootMakes reports an attempt to make a made-up folder, as tools do under
// HOME=/nonexistent. The cage's root would let it succeed; the host's would not.
func (l *Layout) OnlyRootMakes(op Op, path string) bool {
	return op == Mkdir && l.Unprivileged && !l.Foreign && filepath.Dir(path) == "/" && l.madeUp(path[1:]) && !l.Ordinary(op, path)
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
