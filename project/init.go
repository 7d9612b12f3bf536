package project

import (
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"cagerun/internal/osfile"
	"cagerun/policy"
)

const examples = `
# These two only tighten. Any flag of cagerun works here by its name.
# timeout: 10m
# memory: 2g

# These count once a user has accepted this file, with: cagerun trust
# allow: [api.example.com]
# secrets: [API_KEY@api.example.com]
# output: out
`

// Init writes a file that asks for nothing, and never replaces one.
func (p *Project) Init(named string) (path string, kind Kind, err error) {
	switch {
	case p.Remote():
		return "", kind, policy.Usagef("give a folder; clone the repository first")
	case p.FileName != "":
		return "", kind, policy.Usagef("%s exists already; edit it, or remove it first", p.FileName)
	}
	if kind, err = p.Detect(named, true, false); err != nil {
		return "", kind, err
	}
	line, _ := p.Start(kind) // if none is found, the user writes it into the file
	text, err := yaml.Marshal(struct {
		Runtime string `yaml:"runtime"`
		Cmd     string `yaml:"cmd,omitempty"`
	}{kind.Runtime, line})
	if err != nil {
		return "", kind, err
	}
	if line == "" {
		text = append(text, "# cmd: ./start.sh\n"...)
	}
	if err := osfile.WriteNew(p.root.OpenFile, FileName, append(text, examples...), 0o666); err != nil {
		return "", kind, &policy.UsageError{Err: err}
	}
	return filepath.Join(p.Dir, FileName), kind, nil
}
