package plan

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cagerun/internal/fspath"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/policy/access"
	"cagerun/secret"
)

// addSearchPaths shows the other places that the environment sends programs to.
// Missing them, a program would find another version, or seem to reach for the
// user's files.
func (p *Plan) addSearchPaths(env []string) {
	for _, entry := range env {
		variable, list, _ := strings.Cut(entry, "=")
		if searched, ofProjects := policy.SearchPath(variable); searched {
			for _, place := range filepath.SplitList(list) {
				p.addSearched(variable, strings.TrimSuffix(place, "*"), ofProjects) // Java's lib/*
			}
		}
	}
	l := p.Layout
	l.Moved = map[string]string{}
	for _, tool := range []struct{ variable, path string }{{"XDG_CACHE_HOME", ".cache"}, {"CARGO_HOME", ".cargo"}} {
		usual := filepath.Join(l.Home, tool.path)
		if r := p.host.resolve(p.dirFrom(tool.variable, usual)); r.path != usual && !p.tooWide(r.path) && !fspath.Within(l.Cwd, r.path) && p.addEmpty(r) {
			l.Moved[r.path] = usual
		}
	}
}

func (p *Plan) addSearched(variable, place string, ofProjects bool) {
	l := p.Layout
	if !filepath.IsAbs(place) {
		if p.entries[l.Workspace].Kind != Staged {
			return
		}
		place = filepath.Join(l.Cwd, place)
	}
	r := p.host.resolve(place)
	if !r.exists() || p.steered(r) || !p.mayShow(r.path) {
		return
	}
	if p.shown(r.path) {
		p.addLinks(r)
		return
	}
	if p.tooWide(r.path) || fspath.Within(l.Cwd, r.path) {
		p.addEmpty(r)
		p.Warnings = append(p.Warnings, fmt.Sprintf("%s names %s, which holds too much to be shown unasked; allow with: --allow-read %[2]s", variable, termtext.Quote(r.path)))
		return
	}
	p.show(place)
	p.hideSecrets(r.path)
	if ofProjects && r.mode.IsDir() {
		p.projects = append(p.projects, r.path)
	}
}

func (p *Plan) addEmpty(r resolved) bool {
	if p.steered(r) || !p.mayShow(r.path) {
		return false
	}
	p.addLinks(r)
	p.add(r.path, Entry{Kind: Folder, Dir: true})
	p.Layout.Empty = append(p.Layout.Empty, r.path)
	return true
}

// hideSecrets hides the secret files at the top of a folder that is shown only because a
// search path names it: it may be another project's root. It gives the listing.
func (p *Plan) hideSecrets(dir string) []os.DirEntry {
	if !p.shown(dir) {
		return nil
	}
	names := p.host.list(dir)
	for _, name := range names {
		secrecy := secret.SecrecyOf(filepath.Base(dir), name.Name())
		if secrecy == secret.NotSecret && name.Name() != ".git" || name.Type() == fs.ModeSymlink {
			continue
		}
		path := filepath.Join(dir, name.Name())
		switch _, over, _ := p.mountOver(path); {
		case over.Kind != ReadOnly:
		case secrecy == secret.Credentials:
			p.scrub(path, secret.ScrubCredentials)
		case secrecy != secret.MaybeKey || p.host.lstat(path).mode&0o111 == 0 && secret.HoldsKey(name.Name(), p.host.read(path)):
			p.Deny(path)
		}
	}
	return names
}

// WithholdSecrets treats the folders that may be other projects as the workspace
// is treated: those that are granted to be read, and those on a search path of
// modules. find lists a folder's secret files, and its settings with credentials.
// It gives the folders that it has hidden whole.
func (p *Plan) WithholdSecrets(find func(dir string) (secrets, credentials []string, err error)) (folders []string, _ error) {
	l := p.Layout
	for _, dir := range p.projects {
		// Granting a store, or a part of a staged tree, is asking for the secrets in it.
		_, above, _ := p.mountOver(filepath.Dir(dir))
		if above.Kind == Staged || p.entries[dir].Kind == Staged || !p.mayShow(dir) ||
			slices.ContainsFunc(l.Stores, func(s access.Store) bool { return fspath.Within(dir, s.Path) }) {
			continue
		}
		secrets, credentials, err := find(dir)
		if err != nil {
			return nil, fmt.Errorf("search %q for secret files: %w", dir, err)
		}
		elsewhere := func(path string) bool {
			_, over, _ := p.mountOver(path)
			return over.Kind != Granted && over.Kind != ReadOnly || !p.mayShow(path)
		}
		for _, path := range slices.DeleteFunc(secrets, elsewhere) {
			switch {
			case !p.host.lstat(path).mode.IsDir():
				p.entries[path] = Entry{Kind: Cover}
				l.Hide(path)
			case len(p.below(path)) > 0: // nothing can be mounted in a cover
				p.entries[path], folders = Entry{Kind: Hole, Dir: true}, append(folders, path)
			default:
				p.entries[path], folders = Entry{Kind: Cover, Dir: true}, append(folders, path)
			}
		}
		for _, path := range slices.DeleteFunc(credentials, elsewhere) {
			p.scrub(path, secret.ScrubCredentials)
		}
	}
	return folders, nil
}
