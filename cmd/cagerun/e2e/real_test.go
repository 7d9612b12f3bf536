//go:build real

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"cagerun/policy"
	"cagerun/scripts/testenv"
)

// A suite is how one kind of project is built and tested. Each match of verdict
// in the output is one test's result.
type suite struct{ script, verdict string }

var (
	goTest   = suite{"go test -v ./...", `--- (PASS|FAIL|SKIP): \S+`}
	tape     = suite{"npm exec -- tape 'test/*.js'", `(?m)^(not )?ok \d+`}
	pytest   = suite{"PYTHONPATH=src:. python3 -m pytest -v tests", `(?m)^\S+::.* (PASSED|FAILED|SKIPPED|XFAIL|XPASS|ERROR)\b`}
	automake = suite{"./configure && make -j2 && make -j2 check", `(?m)^(X?PASS|X?FAIL|SKIP|ERROR): \S+`}
)

// realProjects have suites that need no network and give the same results every time.
var realProjects = []struct {
	// source is the arguments of scripts/real-project.
	source string
	suite
	// dated matches the files whose content differs between any two runs.
	dated string
}{
	{source: "go github.com/spf13/cobra v1.9.1", suite: goTest},
	{source: "go github.com/creack/pty v1.1.24", suite: goTest},
	{source: "go github.com/gorilla/websocket v1.5.3", suite: goTest},
	{source: "npm qs 6.14.0 tape@5.9.0 for-each@0.3.5 has-override-mistake@1.0.1 has-proto@1.2.0 es-value-fixtures@1.7.1 iconv-lite@0.5.2 mock-property@1.1.0 safer-buffer@2.1.2", suite: tape},
	{source: "npm minimist 1.2.8 tape@5.9.0", suite: tape},
	{source: "deb sed 4.9", suite: automake, dated: `\.log$`},
	{source: "deb zlib 1.2.13.dfsg", suite: suite{"./configure && make -j2 && make test", `\*\*\* zlib.* test \w+`}, dated: `\.log$`},
	{source: "deb gzip 1.12", suite: automake, dated: `\.log$`},
	{source: "deb markupsafe 2.1.2", suite: pytest},
	{source: "deb more-itertools 8.10.0", suite: pytest},
	{source: "deb ptyprocess 0.7.0", suite: pytest},
}

// An outcome is what building and testing a project came to.
type outcome struct {
	*result
	took            time.Duration
	verdicts, files []string
}

// TestRealProjects builds and tests each project natively and in a default cage,
// one at a time, each time in the same place and from the same files.
func TestRealProjects(t *testing.T) {
	table := "| Project | Tests | Files | Native | Caged | Ratio |\n|---|--:|--:|--:|--:|--:|\n"
	for _, project := range realProjects {
		source := strings.Fields(project.source)
		name := filepath.Base(source[1])
		t.Run(name, func(t *testing.T) {
			fetched := strings.Fields(packager(t, checkout, append([]string{"scripts/real-project"}, source...)...))
			h := newHost(t, testenv.Identities()[0], suiteDir)
			h.need("go", "npm", "gcc", "make", "python3")
			packager(t, "/", "cp", "-a", fetched[len(fetched)-1]+"/.", h.Home)
			check(t, h.Own(h.Home))
			h.must("sh", "-ec", "git add -A; git -c gc.auto=0 commit -qm Import; cp -a ~ $HOME.start")
			attempt := func(run func() *result) outcome {
				h.must("sh", "-ec", "cd /; rm -rf ~; cp -a $HOME.start ~; sync -f ~")
				start := time.Now()
				o := outcome{result: run()}
				o.took, o.files = time.Since(start), describeTree(t, h.Work, project.dated)
				o.verdicts = regexp.MustCompile(project.verdict).FindAllString(o.Stdout, -1)
				return o
			}
			native := attempt(func() *result { return h.native("sh", "-c", project.script) })
			if len(native.verdicts) == 0 {
				native.fatalf("no test ran natively")
			}
			caged := attempt(func() *result { return h.sh(project.script) })
			wantSame(t, "test", native.verdicts, caged.verdicts)
			caged.stamped(policy.Passed, policy.Clean).status(native.Status)
			wantSame(t, "file", native.files, caged.files)
			native.status(0)
			table += fmt.Sprintf("| %s %s | %d | %d | %.1f s | %.1f s | %.2f |\n", name, source[2], len(caged.verdicts), len(caged.files),
				native.took.Seconds(), caged.took.Seconds(), caged.took.Seconds()/native.took.Seconds())
		})
	}
	fmt.Print("\n", table, "\n")
}

// describeTree gives a line for everything in a work tree, with its mode and content.
func describeTree(t *testing.T, dir, dated string) (lines []string) {
	t.Helper()
	isDated := regexp.MustCompile(dated).MatchString
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var content string
		switch {
		case info.Mode()&fs.ModeSymlink != 0:
			content, err = os.Readlink(path)
		case info.Mode().IsRegular() && (dated == "" || !isDated(path)):
			var data []byte
			data, err = os.ReadFile(path)
			content = fmt.Sprintf("%.8x", sha256.Sum256(data))
		}
		lines = append(lines, fmt.Sprint(path[len(dir):], " ", info.Mode(), " ", content))
		return err
	}))
	return lines
}

// wantSame reports each line that one side has more often than the other.
func wantSame(t *testing.T, what string, native, caged []string) {
	t.Helper()
	surplus := map[string]int{}
	for _, line := range native {
		surplus[line]++
	}
	for _, line := range caged {
		surplus[line]--
	}
	var differences []string
	for line, n := range surplus {
		if n > 0 {
			differences = append(differences, line+": only native")
		} else if n < 0 {
			differences = append(differences, line+": only caged")
		}
	}
	if slices.Sort(differences); len(differences) > 0 {
		t.Errorf("%d %s results differ:\n%s", len(differences), what, tail(strings.Join(differences, "\n")))
	}
}
