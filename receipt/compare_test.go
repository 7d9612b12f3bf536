package receipt

import (
	"slices"
	"testing"

	"cagerun/policy"
)

func TestCompare(t *testing.T) {
	earlier, later := sample(KindRun), sample(KindRun)
	earlier.Changes = []Change{{Path: "out", Kind: Added, Outcome: Applied, After: new("aa")}}
	later.Changes = []Change{{Path: "out", Kind: Added, Outcome: Withheld, After: new("aa")}}
	later.Usage.WallMS, later.Notes, later.Findings[0].Count = 99, nil, 7
	if got := Compare(earlier, later); len(got) > 0 {
		t.Errorf("times, notes, counts and outcomes differ: %v", got)
	}

	later.Stamp, later.Findings, later.Exit.Code, later.Changes[0].After = policy.Passed, nil, new(0), new("bb")
	later.Processes = append(later.Processes, policy.Process{Argv: []string{"curl", "x"}}, policy.Process{Argv: []string{"curl"}}, policy.Process{})
	later.Connections = []Connection{{Host: "api.test", Port: 443}}
	want := []Difference{
		{"stamp", false, "BLOCKED"}, {"stamp", true, "PASSED"}, {"exit", false, "exited 1"}, {"exit", true, "exited 0"},
		{"finding", false, "secret_path_read /home/user/.ssh/id_ed25519"}, {"program", true, "curl"}, {"connection", true, "api.test:443"},
		{"change", false, "added out (sha256 aa)"}, {"change", true, "added out (sha256 bb)"},
	}
	if got := Compare(earlier, later); !slices.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
