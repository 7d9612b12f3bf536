package workspace

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/nolinks"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/workspace/stage"
)

// A meter follows what a run takes of the drive. Counting means a walk of the
// layers, so between counts it watches the drive's free space, which costs one
// system call and shows when a count could find the limit passed.
type meter struct {
	mu sync.Mutex
	// lasting is the size of the lasting home as the run began.
	lasting int64
	// atStart and atCount are the drive as the run began and at the last count.
	atStart, atCount stage.Space
	used             int64
	// allocated is what fallocate was allowed since the last count.
	allocated int64
	// counted is when the last count ended, and took how long it was.
	counted time.Time
	took    time.Duration
	procDir string
	// drive is a folder on the drive that the command writes to.
	drive string
}

func (s *Stage) startMeter(drive string) {
	m := &s.meter
	for _, dir := range s.Lasting {
		m.lasting += nolinks.SizeOf(dir, math.MaxInt64)
	}
	m.drive, m.atStart = drive, stage.SpaceAt(drive)
	m.atCount, m.counted = m.atStart, time.Now()
}

// DiskUsed gives the bytes that the command holds in its trees, files that are
// deleted but open included, and if the drive's reserve of free space is
// being eaten, a function that words the finding. procDir is the cage's /proc, or "". It is cheap enough to call
// every few milliseconds, and exact whenever the limit may have been passed.
func (s *Stage) DiskUsed(procDir string) (used int64, lowOnSpace func() policy.Finding) {
	// slack is what a run may take of a drive that was nearly full already.
	const slack = 32 << 20
	if s.meter.drive == "" {
		return 0, nil
	}
	m := &s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	m.procDir = procDir
	now := stage.SpaceAt(m.drive)
	if s.overLimit(m.used+max(now.LostSince(m.atCount), m.allocated)) || m.due(now) {
		s.count(now)
	}
	if now.Low(0) && now.LostSince(m.atStart) > min(slack, m.atStart.Free/2) {
		return m.used, s.reserveFinding
	}
	return m.used, nil
}

// reserveFinding says that the drive ended the run, and how much of it cagerun could give back. It walks the state folder.
func (s *Stage) reserveFinding() policy.Finding {
	state, _ := filepath.EvalSymlinks(s.StateDir) // the run's own folder is in it
	own := nolinks.SizeOf(s.staging.Dir, math.MaxInt64)
	return policy.Finding{Rule: policy.DiskLimit, Target: "the drive's reserve of free space", What: fmt.Sprintf(
		"reached the drive's reserve of free space; cagerun keeps %s for this run and %s from earlier ones, which 'cagerun prune' lists",
		termtext.Size(own), termtext.Size(max(nolinks.SizeOf(state, math.MaxInt64)-own, 0)))}
}

// Allocate counts a fallocate of size bytes, unless it would pass the limit or take the drive's
// reserve, for which lowOnSpace words the finding. That call can fill a drive between two calls of DiskUsed.
func (s *Stage) Allocate(size int64) (overLimit bool, lowOnSpace func() policy.Finding) {
	const small = 1 << 20
	if s.meter.drive == "" || size < 0 {
		return false, nil
	}
	m := &s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	size = min(size, math.MaxInt64/4)
	now := stage.SpaceAt(m.drive)
	if s.overLimit(m.used + m.allocated + size) {
		s.count(now)
	}
	switch {
	case s.overLimit(m.used + m.allocated + size):
		return true, nil
	case size > small && now.Low(size):
		return false, s.reserveFinding
	}
	m.allocated += size
	return false, nil
}

func (s *Stage) overLimit(size int64) bool { return s.DiskLimit > 0 && size > s.DiskLimit }

// due asks for counts at intervals too, since another program may free space as fast as the command
// takes it. They get a fiftieth of the time, by an estimate of how long the next will take.
func (m *meter) due(now stage.Space) bool {
	const perFile = 5 * time.Microsecond
	return now != m.atCount && time.Since(m.counted) > max(time.Second, 50*(m.took+perFile*time.Duration(now.FilesSince(m.atCount))))
}

func (s *Stage) count(now stage.Space) {
	m, began := &s.meter, time.Now()
	used, seen := s.live.Grown()-m.lasting, map[nolinks.FileID]bool{}
	dirs := slices.Concat(s.Metered, s.Lasting)
	for _, l := range s.layers {
		dir, copied := l.Counted()
		dirs, used = append(dirs, dir), used-copied
	}
	for _, dir := range dirs {
		nolinks.Walk(dir, func(path string, n nolinks.Node) bool {
			if n.IsDir() && len(path) >= nolinks.MaxPath { // too deep to measure, so assume that the limit is passed
				used = max(used, s.DiskLimit+1)
			}
			if seen[n.ID()] {
				n.Blocks = 0 // a further hard link takes no more blocks
			}
			if !n.IsWhiteout() {
				used += n.Footprint()
			}
			if n.Linked() {
				seen[n.ID()] = true
			}
			return true
		})
	}
	m.used, m.atCount, m.allocated = max(used+s.deletedOpen(m.procDir), 0), now, 0
	m.counted, m.took = time.Now(), time.Since(began)
}

// deletedOpen sums the files of the trees that only a descriptor keeps.
func (s *Stage) deletedOpen(procDir string) int64 {
	size, seen := int64(0), map[nolinks.FileID]bool{}
	processes, _ := os.ReadDir(procDir) // empty until the cage has started
	for _, process := range processes {
		if name := process.Name(); name[0] < '0' || name[0] > '9' {
			continue
		}
		dir := procDir + "/" + process.Name() + "/fd/"
		descriptors, _ := os.ReadDir(dir) // it may just have ended
		for _, d := range descriptors {
			// Check the link's text before the stat: a stat of any other file of the cage could block on the
			// tripwire.
			target, _ := os.Readlink(dir + d.Name())
			var st unix.Stat_t
			if !strings.HasSuffix(target, " (deleted)") || s.staging.Trees.Of(target) == nil && len(s.Metered)+len(s.Lasting) == 0 || unix.Stat(dir+d.Name(), &st) != nil {
				continue
			}
			if n := nolinks.NodeOf(&st); st.Nlink == 0 && !seen[n.ID()] {
				size, seen[n.ID()] = size+n.Footprint(), true
			}
		}
	}
	return size
}
