package policy

import (
	"errors"
	"slices"
	"strings"
)

// A GitSetting is one variable of a git configuration file. Section and Key are
// in lower case, as git compares them.
type GitSetting struct{ Section, Subsection, Key, Value string }

var errGitConfig = errors.New("not a git configuration file")

// ParseGitConfig follows git-config(1), and refuses what git would refuse: a
// file that the two read differently could hide a command.
func ParseGitConfig(data []byte) ([]GitSetting, error) {
	s := strings.ReplaceAll(strings.TrimPrefix(string(data), "\uFEFF"), "\r\n", "\n") + "\n"
	if strings.Contains(s, "\x00") {
		return nil, errGitConfig
	}
	var (
		settings []GitSetting
		current  GitSetting
	)
	for ok := true; ok; {
		switch s = strings.TrimLeft(s, " \t\r\n"); {
		case s == "":
			return settings, nil
		case s[0] == '#' || s[0] == ';':
			_, s, _ = strings.Cut(s, "\n")
		case s[0] == '[':
			current, s, ok = cutGitSection(s[1:])
		default:
			current.Key, s = cutGitName(s, "-")
			current.Value, s, ok = cutGitValue(strings.TrimLeft(s, " \t"))
			ok = ok && current.Key != ""
			settings = append(settings, current)
		}
	}
	return nil, errGitConfig
}

func cutGitName(s, punctuation string) (name, rest string) {
	rest = strings.TrimLeft(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"+punctuation)
	return strings.ToLower(s[:len(s)-len(rest)]), rest
}

func cutGitSection(s string) (section GitSetting, rest string, ok bool) {
	name, s := cutGitName(s, "-.")
	if rest, ok = strings.CutPrefix(s, "]"); !ok {
		if s, ok = strings.CutPrefix(strings.TrimLeft(s, " \t"), `"`); !ok {
			return section, "", false
		}
		var sub []byte
		for ; s[0] != '"'; s = s[1:] { // s ends in a newline, which ends the loop
			if s[0] == '\\' {
				s = s[1:]
			}
			if s[0] == '\n' {
				return section, "", false
			}
			sub = append(sub, s[0])
		}
		name += "." + string(sub)
		rest, ok = strings.CutPrefix(s, `"]`)
	}
	section.Section, section.Subsection, _ = strings.Cut(name, ".")
	return section, rest, ok
}

func cutGitValue(s string) (value, rest string, ok bool) {
	if s[0] != '=' {
		return "true", s, s[0] == '\n'
	}
	var out []byte
	quoted, end := false, 0 // end leaves out trailing space
	for i := 1; i < len(s); i++ {
		switch c := s[i]; {
		case c == '\n' || !quoted && (c == '#' || c == ';'):
			return string(out[:end]), s[i:], !quoted
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			out = append(out, c)
		default:
			i++
			if escape := strings.IndexByte(`ntb"\`, s[i]); escape >= 0 {
				out = append(out, "\n\t\b\"\\"[escape])
			} else if s[i] != '\n' {
				return "", "", false
			}
		}
		end = len(out)
	}
	return string(out[:end]), "", !quoted
}

// GitValue gives the last value of a key that has no subsection.
func GitValue(settings []GitSetting, section, key string) string {
	for _, s := range slices.Backward(settings) {
		if s.Section == section && s.Subsection == "" && s.Key == key {
			return s.Value
		}
	}
	return ""
}

// inertGitKeys can neither name a program nor send git elsewhere.
const inertGitKeys = " core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.symlinks" +
	" core.precomposeunicode core.autocrlf core.eol core.safecrlf core.quotepath core.abbrev core.whitespace core.compression" +
	" core.sparsecheckout core.sparsecheckoutcone core.untrackedcache core.preloadindex core.commitgraph core.longpaths" +
	" extensions.objectformat extensions.worktreeconfig extensions.refstorage extensions.relativeworktrees index.sparse index.version" +
	" user.name user.email user.useconfigonly author.name author.email committer.name committer.email init.defaultbranch" +
	" branch.merge branch.rebase branch.description branch.autosetupmerge branch.autosetuprebase branch.sort branch.vscode-merge-base" +
	" remote.fetch remote.tagopt remote.prune remote.promisor remote.partialclonefilter remote.gh-resolved submodule.active submodule.branch" +
	" pull.rebase pull.ff merge.ff merge.conflictstyle fetch.prune push.autosetupremote rebase.autostash rebase.autosquash rerere.enabled" +
	" commit.gpgsign commit.verbose tag.gpgsign diff.renames diff.algorithm gc.auto gc.autodetach maintenance.auto" +
	" lfs.repositoryformatversion blame.ignorerevsfile "

func (s GitSetting) inert() bool {
	return s.Section == "advice" || s.Section == "color" || strings.Contains(inertGitKeys, " "+s.Section+"."+s.Key+" ")
}

// HarmlessGitConfig reports whether going from one configuration to another can
// neither run a program nor redirect what was already set up. It goes by a list
// of known keys, since git adds new ways to run things with most releases.
// inside says whether a value of core.worktree stays in the workspace.
func HarmlessGitConfig(before, after []GitSetting, inside func(worktree string) bool) bool {
	had, has := gitKeys(before), gitKeys(after)
	// active leaves the settings that must stay as they are, in their order.
	active := func(settings []GitSetting, other map[GitSetting]bool, added bool) []GitSetting {
		return slices.DeleteFunc(slices.Clone(settings), func(s GitSetting) bool {
			alone := !other[GitSetting{s.Section, s.Subsection, s.Key, ""}]
			switch s.Section + "." + s.Key {
			case "core.worktree":
				return inside(s.Value)
			case "branch.remote": // a remote that was there; for a branch that had none, any name but a URL
				return !added || s.Value == "." || had[GitSetting{"remote", s.Value, "url", ""}] || alone && !strings.ContainsAny(s.Value, ":/") ||
					slices.Contains(before, s)
			case "remote.url", "submodule.url": // transport::address runs git-remote-transport
				return alone && added && !strings.Contains(s.Value, "::") && !strings.HasPrefix(s.Value, "-")
			}
			return s.inert()
		})
	}
	return slices.Equal(active(before, has, false), active(after, had, true))
}

func gitKeys(settings []GitSetting) map[GitSetting]bool {
	keys := make(map[GitSetting]bool, len(settings))
	for _, s := range settings {
		s.Value = ""
		keys[s] = true
	}
	return keys
}
