package advice

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/osfile"
	"cagerun/policy/access"
)

// foldFrom is the number of a folder's entries from which advice names the folder instead.
const foldFrom = 3

// shared reports whether a folder holds the files of many programs or projects.
// Advice is never widened to one.
func (m *Mender) shared(dir string) bool {
	inHome := []string{".cache", ".config", ".local", ".local/share", ".local/state", ".local/lib"}
	return fspath.Within(m.Home, dir) || fspath.Within(m.Workspace, dir) || access.IsSystemDir(dir) ||
		slices.Contains([]string{"/tmp", "/var/tmp", "/usr/local", "/usr/local/lib", "/usr/lib"}, dir) ||
		fspath.Within(dir, m.Home) && slices.Contains(inHome, fspath.Below(dir, m.Home))
}

func (m *Mender) inStore(path string) bool {
	return inStore(path, access.Stores(m.Home)) || inStore(path, access.MovedStores(m.Presets.Environ, m.Dir, m.Home))
}

func inStore(path string, stores []access.Store) bool {
	return slices.ContainsFunc(stores, func(s access.Store) bool { return fspath.Within(path, s.Path) })
}

// steady gives the path to grant so that the next run, with other temporary names, is covered
// too; "" if only a shared folder would do. A write needs the first folder that the host lacks.
func (m *Mender) steady(path string, writes bool) string {
	if writes {
		if packages := packageFolder(path); packages != "" {
			path = packages
		}
	}
	if random := m.randomPart(path); random != "" {
		path = filepath.Dir(random)
		if m.shared(path) {
			return ""
		}
	}
	for dir := filepath.Dir(path); writes && !m.shared(dir) && !osfile.HasEntry(dir); dir = filepath.Dir(dir) {
		path = dir
	}
	if dir := filepath.Dir(path); writes && !osfile.HasEntry(path) && fspath.WithinAny(dir, m.Shown) {
		return dir
	}
	return path
}

// packageFolder gives the folder of globally installed packages that holds path, or "".
// npm, pip and gem each write many entries there, under temporary names first.
func packageFolder(path string) string {
	for _, pattern := range []string{"node_modules", "python*", "ruby"} {
		parts := strings.Split(path, "/")
		for i := 1; i < len(parts); i++ {
			if parts[i-1] == "lib" && fspath.Named(parts[i], []string{pattern}) {
				return strings.Join(parts[:i+1], "/")
			}
		}
	}
	return ""
}

// programsBeside gives the folder into which a package manager links the programs of what it
// installs in dir, or "". That comes last, so a run that failed before it has no finding there.
func programsBeside(dir string) string {
	switch {
	case packageFolder(dir) == dir:
		return filepath.Join(dir, "../../bin")
	case strings.HasSuffix(dir, "/.local/lib"):
		return filepath.Join(dir, "../bin")
	}
	return ""
}

// randomPart gives path up to its first element that the host lacks and that looks made up for one run; "" if none does.
func (m *Mender) randomPart(path string) (part string) {
	for ; filepath.IsAbs(path) && !m.shared(path) && !osfile.HasEntry(path); path = filepath.Dir(path) {
		if looksRandom(filepath.Base(path)) {
			part = path
		}
	}
	return part
}

// looksRandom recognises what mkstemp(3), a process id, a time or a hash adds to a name.
func looksRandom(name string) bool {
	class := func(r rune) int {
		return slices.IndexFunc([]func(rune) bool{unicode.IsLower, unicode.IsUpper, unicode.IsDigit}, func(is func(rune) bool) bool { return is(r) })
	}
	words := strings.FieldsFunc(name, func(r rune) bool { return class(r) < 0 && r != '_' })
	for i, word := range words {
		digits, turns, last := 0, 0, -1
		for _, r := range word {
			if unicode.IsDigit(r) {
				digits++
			}
			// A capital before small letters starts a word, and counts as one turn.
			if c := class(r); c >= 0 && last >= 0 && c != last && (last != 1 || c != 0) {
				turns++
			}
			last = class(r)
		}
		lower := strings.ToLower(word)
		sixMixed := len(word) == 6 && i > 0 && i == len(words)-1 && word[1:] != lower[1:] && word != strings.ToUpper(word)
		jumbled := sixMixed || len(word) >= 6 && (turns >= 3 && digits > 0 || turns*3 >= len(word))
		afterTemp := i > 0 && slices.Contains([]string{"tmp", "temp"}, words[i-1]) && (digits > 0 || len(word) >= 6)
		mkstemp := len(word) >= 9 && (strings.HasPrefix(lower, "tmp") || len(word) == 9 && strings.HasPrefix(word, "sed"))
		if digits >= 5 && !strings.HasSuffix(word, "25519") || jumbled || afterTemp || mkstemp || strings.HasPrefix(lower, "tmp") && digits > 0 {
			return true
		}
	}
	return false
}

// folders folds paths into as few as cover them: a folder stands for its entries once foldFrom of them are wanted.
func (m *Mender) folders(paths []string) (folded []string) {
	entries := map[string]map[string]bool{}
	for _, path := range paths {
		for ; path != "" && path != "/"; path = filepath.Dir(path) {
			dir := filepath.Dir(path)
			if entries[dir] == nil {
				entries[dir] = map[string]bool{}
			}
			entries[dir][path] = true
		}
	}
	var descend func(dir string)
	descend = func(dir string) {
		wanted := slices.Contains(paths, dir)
		if wanted || len(entries[dir]) >= foldFrom && !m.shared(dir) {
			folded = append(folded, dir)
			if !m.shared(dir) {
				return
			}
		}
		for _, entry := range slices.Sorted(maps.Keys(entries[dir])) {
			descend(entry)
		}
	}
	descend("/")
	return folded
}

// grantable reports whether a run would start with path granted, and the user could do there what the command tried.
func (m *Mender) grantable(path string, writes bool) bool {
	resolved := nolinks.Resolve(path)
	if resolved == "/" || fspath.WithinAny(resolved, []string{"/dev", "/sys", "/proc"}) || fspath.WithinAny(resolved, m.Own) ||
		fspath.Within(path, m.Workspace) && !fspath.Within(resolved, m.Workspace) {
		return false
	}
	existing := resolved
	for !osfile.HasEntry(existing) {
		existing = filepath.Dir(existing)
	}
	info, err := os.Stat(existing)
	if err != nil || !info.IsDir() && (!info.Mode().IsRegular() || existing != resolved) {
		return false
	}
	if writes {
		return unix.Access(existing, unix.W_OK) == nil
	}
	return unix.Access(existing, unix.R_OK) == nil
}
