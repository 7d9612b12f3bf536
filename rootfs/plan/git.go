package plan

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"cagerun/internal/fspath"
	"cagerun/internal/gitconfig"
	"cagerun/policy/access"
	"cagerun/secret"
)

// maxGitFiles bounds the files that git's configuration may include.
const maxGitFiles = 32

// addGit gives git the caller's configuration without its credentials, and the files that it names.
func (p *Plan) addGit() {
	l := p.Layout
	user := gitconfig.User{Home: l.Home, Dir: l.Cwd, Getenv: p.getenv}
	sources := user.GlobalFiles()
	if p.getenv("GIT_CONFIG_SYSTEM") != "" { // the variable is not passed
		sources = slices.Insert(sources, 0, user.SystemFile())
	}
	var settings []gitconfig.Setting
	if p.live {
		// A protected file that git checks out is written as a draft first. Git would take the real one, which has another inode, for edited.
		settings = append(settings, gitconfig.Setting{Section: "core", Key: "checkstat", Value: "minimal"})
	}
	copies := map[string]string{}
	for _, source := range sources {
		settings = append(settings, p.gitSettings(source, copies)...)
	}
	// Without these, `git add -A` would take what the user ignores everywhere.
	for _, name := range []string{"ignore", "attributes"} {
		if data := p.config(user.ConfigHome() + "/" + name); data != nil {
			p.add(filepath.Join(l.Home, ".config/git", name), Entry{Kind: File, Data: data})
		}
	}
	if own := filepath.Join(l.Home, ".gitconfig"); (settings != nil || p.host.has(own)) && !slices.Contains(l.Granted, p.host.resolve(own).path) {
		// Applying a staged file changes its ctime. Until the index is refreshed, `git merge --abort` would take the file for edited.
		settings = slices.Insert(settings, 0, gitconfig.Setting{Section: "core", Key: "trustctime", Value: "false"})
		p.Provide(own, gitconfig.Format(settings))
	}
}

// gitSettings gives the settings of one file as the cage gets them. An include stays one, of a
// copy, so that git itself decides each includeIf, also in a repository that the command makes.
// copies maps each included file to its copy.
func (p *Plan) gitSettings(file string, copies map[string]string) (kept []gitconfig.Setting) {
	var data []byte
	if r := p.host.resolve(file); p.mayShow(r.path) {
		data = p.host.read(r.path)
	}
	settings, _ := gitconfig.Parse(data) // git would not run with such a file either
	for _, s := range settings {
		s, ok := withoutGitCredential(s)
		switch name := s.Section + "." + s.Key; {
		case !ok:
			continue
		case name == "include.path", name == "includeif.path":
			included := fspath.Absolute(s.Value, filepath.Dir(file), p.Layout.Home)
			if copies[included] == "" && len(copies) < maxGitFiles {
				copies[included] = fmt.Sprintf("%s/git/%d", access.GivenDir, len(copies))
				p.Provide(copies[included], gitconfig.Format(p.gitSettings(included, copies)))
			}
			s.Value = copies[included]
			if s.Value == "" {
				continue
			}
			// A pattern that starts with ./ is relative to the file that holds it.
			if kind, rest, ok := strings.Cut(s.Subsection, ":./"); ok && strings.HasPrefix(kind, "gitdir") && !strings.Contains(kind, ":") {
				s.Subsection = kind + ":" + filepath.Dir(p.host.resolve(file).path) + "/" + rest
			}
		case slices.Contains(gitPaths, name) && (filepath.IsAbs(s.Value) || strings.HasPrefix(s.Value, "~/")):
			p.addGitPath(name, fspath.Absolute(s.Value, "/", p.Layout.Home))
		}
		kept = append(kept, s)
	}
	return kept
}

// gitPaths are the settings that name a file or folder which git needs.
var gitPaths = []string{
	"core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "blame.ignorerevsfile", "diff.orderfile", "mailmap.file",
	"gpg.allowedsignersfile", "user.signingkey",
}

func (p *Plan) addGitPath(setting, path string) {
	switch r := p.host.resolve(path); {
	case setting == "core.hookspath":
		if r.mode.IsDir() {
			p.show(path)
			p.hideSecrets(r.path)
		}
	case p.shown(r.path):
		p.addLinks(r)
	case setting == "user.signingkey", setting == "gpg.allowedsignersfile":
		// These lie in ~/.ssh, and hold public keys. The setting may name the private key, too.
		if data := p.host.head(r.path); !p.steered(r) && holdsOnlyPublicKeys(data) && !fspath.WithinAny(r.path, p.Layout.Denied) {
			p.add(path, Entry{Kind: File, Data: data})
		}
	default:
		if data := p.config(path); data != nil && secret.JudgeFile(path, data) == secret.NotSecret {
			p.add(path, Entry{Kind: File, Data: data})
		}
	}
}

// holdsOnlyPublicKeys reports whether each line has an OpenSSH public key, whose
// encoding starts with the length of its type's name.
func holdsOnlyPublicKeys(data []byte) bool {
	for line := range bytes.Lines(data) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 && line[0] != '#' && !bytes.Contains(line, []byte(" AAAA")) {
			return false
		}
	}
	return len(data) > 0
}

// withoutGitCredential gives a setting without the credentials in it; false if nothing of it may stay.
func withoutGitCredential(s gitconfig.Setting) (gitconfig.Setting, bool) {
	switch name := s.Section + "." + s.Key; {
	case s.Section == "", s.Section == "credential", name == "http.sslkey", name == "http.sslcert":
		return s, false
	case name == "http.proxy", name == "http.sslcainfo", name == "http.sslcapath": // the gateway is the cage's way out
		return s, false
	case name == "init.templatedir": // it would put hooks into each new repository, which no cage may
		return s, false
	case name == "user.signingkey":
		return s, !strings.Contains(s.Value, "PRIVATE")
	}
	scrubbed, err := gitconfig.Parse(secret.ScrubCredentials(gitconfig.Format([]gitconfig.Setting{s})))
	if err != nil || len(scrubbed) != 1 {
		return s, false
	}
	// An alias or a driver is a command line, and may pass a token in any way.
	s = scrubbed[0]
	return s, !strings.Contains(s.Value, " ") || secret.NewRedactor(nil).Text(s.Value) == s.Value
}
