package receipt

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Difference is one thing that only one of two runs did.
type Difference struct {
	// Kind is stamp, exit, finding, program, connection, change, output or image.
	Kind string `json:"kind"`
	// New is true if it is the later run's, false if the earlier's.
	New  bool   `json:"new"`
	What string `json:"what"`
}

// Compare lists what differs between two runs. Times, counts and notes vary
// from run to run, and are left out.
func Compare(earlier, later *Receipt) []Difference {
	before, after := earlier.behaviour(), later.behaviour()
	differences := []Difference{}
	for i := range before {
		for _, what := range onlyIn(before[i].facts, after[i].facts) {
			differences = append(differences, Difference{before[i].kind, false, what})
		}
		for _, what := range onlyIn(after[i].facts, before[i].facts) {
			differences = append(differences, Difference{before[i].kind, true, what})
		}
	}
	return differences
}

type aspect struct {
	kind  string
	facts []string
}

func (r *Receipt) behaviour() []aspect {
	exit := string(r.Exit.Reason)
	if r.Exit.Code != nil {
		exit += " " + strconv.Itoa(*r.Exit.Code)
	} else if r.Exit.Signal != nil {
		exit += " " + *r.Exit.Signal
	}
	var findings, programs, connections, changes []string
	for _, f := range r.Findings {
		findings = append(findings, string(f.Rule)+" "+f.Target)
	}
	for _, p := range r.Processes {
		programs = append(programs, p.Argv[:min(len(p.Argv), 1)]...)
	}
	for _, c := range r.Connections {
		connections = append(connections, fmt.Sprintf("%s:%d", c.Host, c.Port))
	}
	for _, c := range r.Changes {
		change := string(c.Kind) + " " + c.Path
		if c.After != nil {
			change += fmt.Sprintf(" (sha256 %.12s)", *c.After)
		}
		changes = append(changes, change)
	}
	var outputs []string
	for _, o := range r.Outputs {
		outputs = append(outputs, fmt.Sprintf("%s (sha256 %.12s)", o.Path, o.SHA256))
	}
	return []aspect{
		{"stamp", []string{string(r.Stamp)}}, {"exit", []string{exit}}, {"finding", findings},
		{"program", programs}, {"connection", connections}, {"change", changes},
		{"output", outputs}, {"image", strings.Fields(r.ImageDigest)},
	}
}

// onlyIn gives, sorted, the distinct facts of a that b lacks.
func onlyIn(a, b []string) []string {
	a, b = slices.Compact(slices.Sorted(slices.Values(a))), slices.Sorted(slices.Values(b))
	return slices.DeleteFunc(a, func(fact string) bool {
		_, found := slices.BinarySearch(b, fact)
		return found
	})
}
