package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/opencontainers/cgroups"

	"cagerun/runtime/limits"
	"cagerun/scripts/testenv"
)

// suiteDir holds the binary and every fixture.
var suiteDir string

func TestMain(m *testing.M) {
	var err error
	if suiteDir, err = testenv.TempDir(); err != nil {
		fmt.Fprintln(os.Stderr, "make the fixture directory:", err)
		os.Exit(1)
	}
	status := m.Run()
	sweepCgroups()
	if err := testenv.RemoveAll(suiteDir); err != nil {
		fmt.Fprintln(os.Stderr, "remove the fixtures:", err)
		status = 1
	}
	os.Exit(status)
}

// sweepCgroups removes what runs left that a test killed, as their next run would.
func sweepCgroups() {
	own, _ := cgroups.ParseCgroupFile("/proc/self/cgroup") // without cgroups nothing is left
	var sweeps sync.WaitGroup
	for controller, dir := range own {
		sweeps.Go(func() { limits.Sweep(filepath.Join("/sys/fs/cgroup", controller, dir)) })
	}
	sweeps.Wait()
}

// binary puts cagerun where every identity can run it.
var binary = sync.OnceValues(func() (string, error) {
	path := filepath.Join(suiteDir, "bin", "cagerun")
	return path, testenv.InstallBinary(path)
})

// A cast chooses among the identities. Started by an ordinary user there is
// one, and only rootOnly leaves it out.
type cast func(id testenv.Identity) bool

func everyone(testenv.Identity) bool         { return true }
func rootAndUser(id testenv.Identity) bool   { return id.FUSE || !testenv.Privileged() }
func bothWitnesses(id testenv.Identity) bool { return !id.Root() }
func oneUser(id testenv.Identity) bool       { return rootAndUser(id) && !id.Root() }
func rootOnly(id testenv.Identity) bool      { return id.Root() }

// eachIdentity runs test once for each chosen identity, all in parallel.
func eachIdentity(t *testing.T, chosen cast, test func(t *testing.T, id testenv.Identity)) {
	t.Helper()
	t.Parallel()
	runIdentities(t, chosen, test)
}

func runIdentities(t *testing.T, chosen cast, test func(t *testing.T, id testenv.Identity)) {
	t.Helper()
	ids := slices.DeleteFunc(withOlderKernels(t.Name(), testenv.Identities()), func(id testenv.Identity) bool { return !chosen(id) })
	if len(ids) == 0 {
		t.Skip("needs to be started by root")
	}
	if once := os.Getenv("CAGERUN_TEST_ONCE"); once != "" || repeatedInAMachine(t) || repeatedInALastingCage(t) {
		ids = []testenv.Identity{ids[max(0, slices.IndexFunc(ids, func(id testenv.Identity) bool { return id.String() == once }))]}
	}
	for _, id := range ids {
		t.Run(id.String(), func(t *testing.T) {
			t.Parallel()
			test(t, id)
		})
	}
}

// each runs test on a fresh host for each chosen identity. It calls t.Parallel.
func each(t *testing.T, chosen cast, test func(t *testing.T, h *host)) {
	t.Helper()
	eachIdentity(t, chosen, func(t *testing.T, id testenv.Identity) { test(t, newHost(t, id, suiteDir)) })
}

// eachInTime is each for a test that must fit a time limit of cagerun's own, which cannot be stretched.
// On an emulated machine, no other test runs beside it.
func eachInTime(t *testing.T, chosen cast, test func(t *testing.T, h *host)) {
	t.Helper()
	if slowdown == 1 {
		t.Parallel()
	}
	runIdentities(t, chosen, func(t *testing.T, id testenv.Identity) { test(t, newHost(t, id, suiteDir)) })
}

// check fails the test on an error.
func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
