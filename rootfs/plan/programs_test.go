package plan

import (
	"os"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

func TestWhatAppearsAfterThePlanHasLookedIsNoticed(t *testing.T) {
	h := fakeHost(t, []txtar.File{{Name: "usr/bin/sh", Data: []byte("#!")}, {Name: "home/ada/app/"}})
	const path = "PATH=/home/ada/later/bin:/usr/bin"
	p, env := planFor(t, h, path), []string{path}
	must(t, os.MkdirAll(h.real("/home/ada/later/bin"), 0o755))
	must(t, os.WriteFile(h.real("/home/ada/later/bin/tool"), []byte("#!/usr/bin/sh\n"), 0o755))
	if absent := p.AbsentFromPath(env); !slices.Equal(absent, []string{"/home/ada/later/bin"}) {
		t.Errorf("the plan lacked %q", absent)
	}
	if _, shown := p.BuiltProgram("/usr/bin/sh", env); !shown {
		t.Error("a program of the system needs another cage")
	}
	if _, shown := p.BuiltProgram("/home/ada/later/bin/tool", env); shown {
		t.Error("the new program counts as shown")
	}
}
