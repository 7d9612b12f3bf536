package receipt

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"cagerun/internal/fspath"
	"cagerun/policy"
)

// A Difference is one thing that only one of two runs did.
type Difference struct {
	// Kind is stamp, exit, finding, program, connection, protected or change.
	Kind string `json:"kind"`
	// New is true if it is the later run's, false if the earlier's.
	New  bool   `json:"new"`
	What string `json:"what"`
}

// NewBehaviour reports whether a baseline would hold the later run for d.
func (d Difference) NewBehaviour() bool {
	return d.New && d.Kind != "stamp" && d.Kind != "exit" && d.Kind != "change"
}

// Compare lists what differs between two runs, which may be of different
// machines. Times, counts and notes vary from run to run, and are left out.
func Compare(earlier, later *Receipt) []Difference {
	before, after := earlier.behaviour(), later.behaviour()
	differences := []Difference{}
	for i, now := range after {
		for _, what := range onlyIn(before[i].facts, now.facts) {
			differences = append(differences, Difference{now.kind, false, what})
		}
		for _, what := range onlyIn(now.facts, before[i].facts) {
			differences = append(differences, Difference{now.kind, true, what})
		}
		// Else a flood of the known would hide the new.
		if now.unlisted {
			differences = append(differences, Difference{now.kind, true, "(more than a receipt lists)"})
		}
	}
	return differences
}

// Departures gives the new behaviour of a run whose receipt is not yet logged.
func Departures(baseline *Receipt, run Receipt, secrets []string) []Difference {
	run.clean(secrets) // as the baseline's text was
	return slices.DeleteFunc(Compare(baseline, &run), func(d Difference) bool { return !d.NewBehaviour() })
}

type aspect struct {
	kind     string
	facts    []string
	unlisted bool
}

func (r *Receipt) behaviour() []aspect {
	exit := string(r.Exit.Reason)
	if r.Exit.Code != nil {
		exit += " " + strconv.Itoa(*r.Exit.Code)
	} else if r.Exit.Signal != nil {
		exit += " " + *r.Exit.Signal
	}
	var findings, programs, connections, protected, changes []string
	for _, f := range r.Findings {
		if f.Rule != policy.NewBehaviour {
			findings = append(findings, string(f.Rule)+" "+r.portable(f.Target))
		}
	}
	for _, p := range r.Programs {
		programs = append(programs, steady(r.portable(p)))
	}
	for _, c := range r.Connections {
		connections = append(connections, fmt.Sprintf("%s:%d", c.Host, c.Port))
	}
	for _, c := range r.Changes {
		if c.Rule != nil {
			protected = append(protected, string(*c.Rule)+" "+r.portable(c.Path))
		}
		change := string(c.Kind) + " " + r.portable(c.Path)
		if c.After != nil {
			change += fmt.Sprintf(" (sha256 %.12s)", *c.After)
		}
		changes = append(changes, change)
	}
	return []aspect{
		{"stamp", []string{string(r.Stamp)}, false},
		{"exit", []string{exit}, false},
		{"finding", findings, false},
		{"program", programs, r.Dropped.Programs > 0},
		{"connection", connections, r.Dropped.Connections > 0},
		{"protected", protected, false},
		{"change", changes, false},
	}
}

// portable names a path from the workspace or the home, which move between machines.
func (r *Receipt) portable(name string) string {
	for _, place := range [][2]string{{r.Workspace, "."}, {r.Home, "~"}} {
		if len(place[0]) > 1 && fspath.Within(name, place[0]) {
			return place[1] + name[len(place[0]):]
		}
	}
	return name
}

// steady takes from a program's folder what changes when the program does not:
// temporary names and, outside the workspace, versions and hashes.
func steady(program string) string {
	dir, name := path.Split(program)
	if strings.HasPrefix(dir, "./") {
		return program
	}
	if fspath.Within(dir, "/tmp") {
		return "/tmp/**/" + name
	}
	folders := strings.Split(dir, "/")
	for i, folder := range folders {
		if strings.ContainsAny(folder, "0123456789") || len(folder) == 2 && strings.Trim(folder, "abcdef") == "" {
			folders[i] = "*"
		}
	}
	return strings.Join(folders, "/") + name
}

// onlyIn gives, sorted, the distinct facts of a that b lacks.
func onlyIn(a, b []string) []string {
	a, b = slices.Compact(slices.Sorted(slices.Values(a))), slices.Sorted(slices.Values(b))
	return slices.DeleteFunc(a, func(fact string) bool {
		_, found := slices.BinarySearch(b, fact)
		return found
	})
}
