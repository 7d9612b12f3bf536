package protect

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"cagerun/internal/yamlfile"
	"cagerun/policy"
)

// ProjectFile names the project's rules, at the workspace root.
const ProjectFile = ".cage.yaml"

// The error codes that scripts look for.
const (
	codeConfigInvalid   = "GXT_CAGE_CONFIG_INVALID"
	codeOverrideInvalid = "GXT_CAGE_OVERRIDE_INVALID"
)

// Project is a parsed .cage.yaml. It can only add to the built-in rules.
type Project struct {
	// ContestLimit is how many attempts on one path may be refused before the command is halted; 0 never halts.
	ContestLimit int
	// Frozen reverts changes to lockfiles and manifests.
	Frozen    bool
	AllowOnly []Glob
	Protect   []Protection
}

// A Protection is one entry of protect.
type Protection struct {
	Glob   Glob
	Revert bool
}

// ParseProject reads .cage.yaml; an empty file, like a missing one, adds
// nothing. Its errors are usage errors that name the line.
func ParseProject(data []byte) (*Project, error) {
	p := &Project{ContestLimit: 3}
	if err := p.parse(data); err != nil {
		return nil, InvalidProject(err)
	}
	return p, nil
}

// InvalidProject reports a .cage.yaml that cannot be used.
func InvalidProject(cause error) error {
	return policy.Usagef("%s: %s: %w", codeConfigInvalid, ProjectFile, cause)
}

func (p *Project) parse(data []byte) error {
	fields, err := yamlfile.Read(data)
	if err != nil {
		return err
	}
	revert := true
	var protect *yaml.Node
	for _, f := range fields {
		switch f.Key.Value {
		case "mode":
			revert, err = parseMode(f)
		case "dependencies":
			p.Frozen, err = parseMode(f)
		case "contest_limit":
			p.ContestLimit, err = strconv.Atoi(f.Value.Value)
			if err != nil || f.Value.Tag != "!!int" || p.ContestLimit < 0 {
				err = yamlfile.ErrorAt(f.Key, "contest_limit must be a whole number, 0 or more")
			}
		case "allow_only":
			p.AllowOnly, err = parseScope(f)
		case "protect":
			protect = f.Value
		default:
			err = unknownProjectKey(f, "mode", "contest_limit", "dependencies", "allow_only", "protect")
		}
		if err != nil {
			return err
		}
	}
	if protect == nil || yamlfile.IsNull(protect) {
		return nil
	}
	if protect.Kind != yaml.SequenceNode {
		return yamlfile.ErrorAt(protect, "protect must be a list of entries such as - path: db/migrations")
	}
	for _, n := range protect.Content {
		entry, err := parseProtection(n, revert)
		if err != nil {
			return err
		}
		p.Protect = append(p.Protect, entry)
	}
	return nil
}

func unknownProjectKey(f yamlfile.Field, known ...string) error {
	subtractive := []string{"relax", "exclude", "excludes", "except", "ignore", "allow", "unprotect", "disable", "skip", "remove", "override", "overrides", "allow_override"}
	if slices.Contains(subtractive, strings.ToLower(f.Key.Value)) {
		return yamlfile.ErrorAt(f.Key, "unknown key %q: this file can only add protection, or a repository could switch off its own rules; "+
			"to keep one protected change, run with --allow-override PATH", f.Key.Value)
	}
	return f.Unknown(known...)
}

func parseMode(f yamlfile.Field) (revert bool, err error) {
	if f.Value.Value != "revert" && f.Value.Value != "report" {
		return false, yamlfile.ErrorAt(f.Key, "%s must be revert or report", f.Key.Value)
	}
	return f.Value.Value == "revert", nil
}

func parsePattern(n *yaml.Node, key string) (Glob, error) {
	// YAML reads 2024-01-02 as a date, but only a folder can be meant.
	if n.Kind != yaml.ScalarNode || n.Tag != "!!str" && n.Tag != "!!timestamp" {
		return Glob{}, yamlfile.ErrorAt(n, "%s needs text here; put a name that looks like a number in quotes", key)
	}
	g, err := ParseGlob(strings.TrimSpace(n.Value))
	if err != nil {
		return g, yamlfile.ErrorAt(n, "%s: %w", key, err)
	}
	return g, nil
}

func parseScope(f yamlfile.Field) ([]Glob, error) {
	if f.Value.Kind != yaml.SequenceNode || len(f.Value.Content) == 0 {
		return nil, yamlfile.ErrorAt(f.Key, "allow_only must list at least one path, as in [src/**]; remove it to allow all")
	}
	var scope []Glob
	for _, n := range f.Value.Content {
		g, err := parsePattern(n, "allow_only")
		if err != nil {
			return nil, err
		}
		scope = append(scope, g)
	}
	return scope, nil
}

func parseProtection(n *yaml.Node, revert bool) (Protection, error) {
	entry := Protection{Revert: revert}
	fields, err := yamlfile.Mapping(n, "an entry of protect, such as - path: db/migrations,")
	if err != nil {
		return entry, err
	}
	patterns, ownMode := 0, false
	for _, f := range fields {
		switch f.Key.Value {
		case "path", "glob":
			patterns++
			entry.Glob, err = parsePattern(f.Value, f.Key.Value)
		case "mode":
			ownMode = true
			entry.Revert, err = parseMode(f)
		default:
			err = unknownProjectKey(f, "path", "glob", "mode")
		}
		if err != nil {
			return entry, err
		}
	}
	if patterns != 1 {
		return entry, yamlfile.ErrorAt(n, "an entry of protect needs exactly one of path and glob")
	}
	if rule := new(Classifier).floorRule(entry.Glob.pattern, File); rule != "" && ownMode && !entry.Revert {
		return entry, yamlfile.ErrorAt(n, "mode: report cannot weaken the built-in rule %s, which reverts %q; remove the entry", rule, entry.Glob)
	}
	return entry, nil
}
