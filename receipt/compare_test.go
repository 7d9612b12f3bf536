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
	later.Programs = []string{"/usr/bin/curl"}
	later.Connections = []Connection{{Host: "api.test", Port: 443}}
	want := []Difference{
		{"stamp", false, "BLOCKED"}, {"stamp", true, "PASSED"}, {"exit", false, "exited 1"}, {"exit", true, "exited 0"},
		{"finding", false, "secret_path_read /home/user/.ssh/id_ed25519"}, {"program", true, "/usr/bin/curl"}, {"connection", true, "api.test:443"},
		{"change", false, "added out (sha256 aa)"}, {"change", true, "added out (sha256 bb)"},
	}
	if got := Compare(earlier, later); !slices.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func TestDeparturesAcrossMachines(t *testing.T) {
	baseline := &Receipt{Home: "/home/ada", Workspace: "/home/ada/app", Programs: []string{
		"/usr/bin/dash", "/home/ada/app/bin/gen", "/home/ada/.nvm/versions/node/v20.1.0/bin/node", "/tmp/go-build1/b001/x.test",
		"/home/ada/.cache/go-build/3f/3f09-d/tool", "/home/ada/app/\ufffdff", "/home/ada/app/v1/build",
	}, Changes: []Change{{Path: "go.sum", Kind: Added, Rule: new(policy.Lockfile), After: new("aa")}}}
	run := Receipt{Home: "/root", Workspace: "/builds/app", Programs: []string{
		"/usr/bin/dash", "/builds/app/bin/gen", "/root/.nvm/versions/node/v20.2.0/bin/node", "/tmp/go-build2/b007/x.test",
		"/root/.cache/go-build/ab/ab71-d/tool", "/builds/app/\xff",
	}, Changes: []Change{{Path: "go.sum", Kind: Modified, Rule: new(policy.Lockfile), After: new("bb")}, {Path: "out", Kind: Added}}}
	if got := Departures(baseline, run, nil); len(got) > 0 {
		t.Errorf("the same run elsewhere departs: %v", got)
	}

	run.Programs = append(run.Programs, "/tmp/x/dash", "/builds/app/v2/build")
	run.Changes = append(run.Changes, Change{Path: "yarn.lock", Rule: new(policy.Lockfile)})
	run.Dropped.Connections = 1
	want := []Difference{
		{"program", true, "./v2/build"}, {"program", true, "/tmp/**/dash"},
		{"connection", true, "(more than a receipt lists)"}, {"protected", true, "lockfile yarn.lock"},
	}
	if got := Departures(baseline, run, nil); !slices.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
