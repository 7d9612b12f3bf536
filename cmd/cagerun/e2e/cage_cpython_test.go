package e2e

import (
	"encoding/xml"
	"maps"
	"slices"
	"strings"
	"testing"
)

const cpythonSuites = `report=$(mktemp); trap 'rm "$report"' EXIT
/usr/bin/python3 -m test --junit-xml "$report" test_os test_shutil test_subprocess test_tempfile \
	test_pathlib test_posix test_pty test_fcntl test_mmap >&2
cat "$report"`

func (h *host) needCPythonSuites() {
	h.t.Helper()
	if h.native("/usr/bin/python3", "-c", "import test.test_fcntl").Status != 0 {
		h.t.Skipf("needs CPython's test suite (libpython3-testsuite), installed where %s can run it", h.Identity)
	}
}

type cpythonCase struct {
	Name    string  `xml:"name,attr"`
	Skipped *string `xml:"skipped"`
	Failure *string `xml:"failure"`
	Error   *string `xml:"error"`
}

func (c cpythonCase) outcome() (word, detail string) {
	switch {
	case c.Name == "": // the report leaves out a case with a failed subtest
		return "missing", ""
	case c.Failure != nil:
		return "failed", *c.Failure
	case c.Error != nil:
		return "failed", *c.Error
	case c.Skipped != nil:
		return "skipped", *c.Skipped
	}
	return "passed", ""
}

func cpythonResults(r *result) map[string]cpythonCase {
	r.h.t.Helper()
	var report struct {
		Cases []cpythonCase `xml:"testsuite>testcase"`
	}
	if err := xml.Unmarshal([]byte(r.Stdout), &report); err != nil || len(report.Cases) < 1500 {
		r.fatalf("want a report of all nine suites; got %d cases, error %v", len(report.Cases), err)
	}
	cases := map[string]cpythonCase{}
	for _, c := range report.Cases {
		cases[c.Name] = c
	}
	return cases
}

// namesUnmappedID knows the cases that expect EPERM for another user's id, where
// the kernel answers EINVAL because the cage's namespace does not map it.
func namesUnmappedID(name, outcome, detail string) bool {
	if outcome == "missing" {
		return strings.HasSuffix(name, ".POSIXProcessTestCase.test_user") || strings.HasSuffix(name, ".POSIXProcessTestCase.test_group")
	}
	return strings.Contains(name, "chown") && strings.Contains(detail, "Invalid argument")
}

// CPython's own tests of files, processes and terminals are an outside oracle.
func TestCPythonSuitesGiveTheSameResultsCaged(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.needCPythonSuites()
		reference := []string{"sh", "-c", cpythonSuites}
		if h.Root() {
			// A cage has no capabilities, so neither has the reference.
			reference = append([]string{"setpriv", "--bounding-set=-all", "--inh-caps=-all"}, reference...)
		}
		native := h.start(h.command(reference...))
		caged := cpythonResults(h.sh(cpythonSuites))
		want := cpythonResults(native.wait())
		// The cage's /tmp is a tmpfs, which takes the user's extended attributes from Linux 6.6.
		probe := h.native("/usr/bin/python3", "-c", `import os, tempfile; f = tempfile.TemporaryFile(dir="/dev/shm"); os.setxattr(f.fileno(), "user.a", b"")`)
		if strings.Contains(probe.Stderr, "Operation not supported") {
			maps.DeleteFunc(want, func(name string, _ cpythonCase) bool { return strings.Contains(name, ".ExtendedAttributeTests.") })
		}
		for _, name := range slices.Sorted(maps.Keys(want)) {
			wanted, _ := want[name].outcome()
			got, detail := caged[name].outcome()
			if got != wanted && got != "passed" && !namesUnmappedID(name, got, detail) {
				t.Errorf("%s: %s natively, %s caged\n%s", name, wanted, got, detail)
			}
		}
	})
}
