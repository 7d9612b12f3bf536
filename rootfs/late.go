package rootfs

import (
	"maps"
	"path/filepath"
)

// FillScratch adds files to the scratch workspace at path after Build, before
// anything has run in the cage.
func (p *Plan) FillScratch(path string, files map[string][]byte, o Options) error {
	if err := p.Scratch(path, files); err != nil {
		return err
	}
	b := &builder{Plan: p, Options: o, made: map[string]bool{upper + path: true}}
	for name := range files {
		at := filepath.Join(path, name)
		if err := b.create(upper+at, p.entries[at]); err != nil {
			return err
		}
	}
	return nil
}

// BuiltProgram is Program after Build. shown is false if the cage would have
// had to hold more.
func (p *Plan) BuiltProgram(name string, env []string) (path string, shown bool) {
	built := maps.Clone(p.entries)
	path = p.Program(name, env)
	for at := range p.entries {
		if _, had := built[at]; !had && !p.dropRedundant(at) {
			return "", false
		}
	}
	return path, true
}
