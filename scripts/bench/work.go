package main

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

func init() { topics["work"] = work }

// work times ordinary jobs caged and native, less the time that a cage takes to start.
func work(b *bench) {
	s := b.user()
	compare := func(s *site, job string, rounds int, target float64, argv ...string) {
		if caged, native := s.run(append([]string{"cagerun", "--"}, argv...)...), s.run(argv...); caged != native {
			failf("%s prints %.200q caged and %.200q native", job, caged, native)
		}
		times := b.race(rounds, s.caged(argv...), s.caged("true"), s.timed(argv...), s.timed("true"))
		b.ratio(job+", start-up aside", times[0]-times[1], "native", times[2]-times[3], target)
	}

	sources, jobs := b.scale(32), strconv.Itoa(runtime.NumCPU())
	s.writeCProject(sources)
	compare(s, fmt.Sprintf("`make -j%s` of %d C files", jobs, sources), 11, 1.05, "sh", "-ec", "make -s -j"+jobs+"; ./program; make -s clean")

	small := b.user()
	small.write("small.c", "#include <stdio.h>\nint main(void) { return puts(\"small\") < 0; }\n")
	compare(small, "24 small gcc runs, two at a time", 21, 1.05, "sh", "-ec", "seq 24 | xargs -P2 -I{} gcc -O2 -o small{}.out small.c; rm *.out")

	files := systemFiles(b.scale(15_000))
	s.write("files", strings.Join(files, "\x00"))
	compare(s, fmt.Sprintf("`grep` over %d system files", len(files)), 30, 1.15, "sh", "-c", "xargs -0 grep -c include <files | cksum")

	// Each script prints the same every time, and fails if a test does.
	for _, suite := range []struct{ project, script string }{
		{"go github.com/spf13/cobra v1.9.1", "go test -count=1 ./... >/dev/null"},
		{"npm minimist 1.2.8 tape@5.9.0", "node_modules/.bin/tape 'test/*.js' >/dev/null"},
		{"deb more-itertools 8.10.0", "python3 -m pytest tests >/dev/null"},
	} {
		project, source := b.realProject(suite.project), strings.Fields(suite.project)
		project.run("sh", "-c", suite.script)
		compare(project, fmt.Sprintf("the tests of %s %s", filepath.Base(source[1]), source[2]), 11, 1.05, "sh", "-c", suite.script)
	}
}

func (s *site) writeCProject(sources int) {
	s.write("Makefile", "CFLAGS = -O2\nprogram: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^ -lm\nclean:\n\trm program *.o\n")
	const headers = "#include <math.h>\n#include <pthread.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\n"
	s.write("main.c", headers+"int main(void) { return puts(\"built\") < 0; }\n")
	for file := 1; file < sources; file++ {
		var text strings.Builder
		for function := range 20 {
			fmt.Fprintf(&text, "double f%d_%d(const double *v, int n) {\n\tdouble sum = 0;\n"+
				"\tfor (int i = 0; i < n; i++)\n\t\tsum += i %% %d ? sqrt(v[i]) : v[i] * v[n - i - 1];\n\treturn sum;\n}\n", file, function, function+2)
		}
		s.write(fmt.Sprintf("part%d.c", file), headers+text.String())
	}
}

// systemFiles lists n small files that anyone may read. Small ones are the hard
// case: the cost of a cage is in opening them.
func systemFiles(n int) []string {
	var files []string
	for _, top := range []string{"/usr/include", "/usr/share", "/usr/lib"} {
		check(filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if len(files) == n {
				return fs.SkipAll
			}
			if err != nil {
				return err
			}
			info, err := entry.Info()
			switch {
			case err != nil:
			case info.IsDir() && info.Mode()&0o005 != 0o005:
				return fs.SkipDir
			case info.Mode().IsRegular() && info.Mode()&0o004 != 0 && info.Size() < 64<<10:
				files = append(files, path)
			}
			return err
		}))
	}
	return files
}
