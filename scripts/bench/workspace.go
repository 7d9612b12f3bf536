package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"cagerun/scripts/testenv"
)

func init() { topics["workspace"] = workspace }

// workspace times what staging adds: to start-up, to reading, and to the end of a run.
func workspace(b *bench) {
	empty, large := b.user(), b.user()
	files := b.scale(100_000)
	large.fillRepository(files)
	first := func() time.Duration {
		check(os.RemoveAll(large.path("~/.local/state/cagerun/scans")))
		return large.caged("true")()
	}
	times := b.race(40, empty.caged("true"), large.caged("true"))
	b.within(fmt.Sprintf("start-up in a repository of %d files and 15 globs, above an empty one", files), times[1]-times[0], 20*time.Millisecond)
	b.within("the same, the first time", b.race(9, first)[0]-times[0], 150*time.Millisecond)
	edit := []string{"sh", "-c", "date +%N >README.md"}
	times = b.race(20, empty.caged(edit...), large.caged(edit...), empty.caged("true"))
	b.ratio("a run that edits one file", times[0], "a run that does nothing", times[2], noTarget)
	b.ratio("the same in the large repository", times[1], "in the empty one", times[0], noTarget)

	s := b.user()
	files = b.scale(15_000)
	s.fillProject(files)
	grep := []string{"sh", "-c", "grep -rc needle src | cksum"}
	times = b.race(20, s.caged(grep...), s.timed(grep...))
	b.ratio(fmt.Sprintf("`grep -r` over %d workspace files", files), times[0], "native", times[1], 2.2)

	files = b.scale(20_000)
	// The clock starts when the command has made its last file.
	apply := func() time.Duration {
		ended := empty.run("cagerun", "--", "python3", "-ISc", fmt.Sprintf(`import os, time
for i in range(%d):
    if i %% 20 == 0: os.makedirs(f"out/{i // 20}")
    with open(f"out/{i // 20}/{i}", "w") as f: f.write(str(i) * 100)
print(time.time_ns())`, files))
		var nanoseconds int64
		must(fmt.Sscan(ended, &nanoseconds))
		took := time.Since(time.Unix(0, nanoseconds))
		check(testenv.RemoveAll(empty.path("out")))
		return took
	}
	b.within(fmt.Sprintf("applying %d new small files", files), b.race(5, apply)[0], time.Second)
}

// fillRepository makes a large project with 15 globs and a secret file.
func (s *site) fillRepository(files int) {
	s.fillProject(files)
	rules := "protect:\n"
	for i := range 15 {
		rules += fmt.Sprintf("  - glob: \"**/part%d/*.sql\"\n", i)
	}
	s.write(".cage.yaml", rules)
	// The index lists them all, but one blob will do: nothing here reads it.
	s.run("sh", "-ec", `blob=$(git hash-object -w README.md); find src -type f | sed "s/^/100644 $blob\t/" | git update-index --index-info
		git add .cage.yaml; git -c gc.auto=0 commit -qm files`)
	s.write(".env", "TOKEN=made-up\n")
}

// fillProject writes source files, 15 to a folder as in the Linux kernel.
func (s *site) fillProject(files int) {
	text := []byte(strings.Repeat("static int value = 1; /* a line of source */\n", 40))
	for i := range files {
		path := s.path(fmt.Sprintf("src/%d/%d/%d.c", i/750, i/15, i))
		check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, text, 0o644)))
	}
	check(s.Own(s.path("src")))
}
