package plan

import (
	"path/filepath"
	"slices"
	"strings"

	"cagerun/policy/access"
)

// addHome makes the throwaway home.
func (p *Plan) addHome() {
	home := p.Layout.Home
	p.add(home, Entry{Kind: Folder, Dir: true, Mode: 0o700})
	for _, name := range access.Decoys() {
		p.add(filepath.Join(home, name), Entry{Kind: Folder, Dir: true, Mode: 0o700})
	}
}

// config reads a file that the caller's settings name. It gives nil if a link
// of the project chose the file, or if that is one that no cage may see.
func (p *Plan) config(path string) []byte {
	r := p.host.resolve(path)
	if !r.exists() || p.viaWorkspace(r) || !p.mayShow(r.path) {
		return nil
	}
	return p.host.read(r.path)
}

// addDetours points tools away from the stores that stay closed.
func (p *Plan) addDetours() {
	l := p.Layout
	for i := range access.Detours {
		d := &access.Detours[i]
		if !l.Takes(d, p.host.resolve(filepath.Join(l.Home, d.Store)).path) ||
			d.Host != "" && slices.ContainsFunc(p.allowed, func(grant string) bool { return strings.Contains(grant, d.Host) }) {
			continue
		}
		p.Env = append(p.Env, d.Variable+"="+d.Value)
		if d.File != "" {
			p.Provide(d.File, []byte(d.Content))
		}
	}
}

// AddIdentity gives tools the caller's settings and git's configuration, once the workspace
// is known, and points them away from the credential files that stay closed.
func (p *Plan) AddIdentity() {
	l := p.Layout
	if l.Snippet || p.caller.Base.Building() {
		return
	}
	if l.Installer {
		p.addStartUpFiles()
		p.addDetours()
		return
	}
	p.addSettings()
	p.addNpmSettings()
	p.addTerminfo()
	p.addTrustRecords()
	if p.pnpmStore != "" {
		p.pinPnpmStore(p.pnpmStore)
	}
	p.addDetours()
	if l.Workspace != "" {
		p.answerUpdateCheck()
	}
	p.addGit()
}
