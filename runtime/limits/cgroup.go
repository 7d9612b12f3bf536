package limits

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	stats1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fscommon"
	"github.com/opencontainers/cgroups/manager"
	"golang.org/x/sys/unix"

	"cagerun/internal/osfile"
)

// mountPoint is where the supervisor sees the hierarchy read-only.
const mountPoint = "/sys/fs/cgroup"

// A cgroup is the command's leaf: one folder on v2, one for each controller on
// v1. Init stays outside, so that it survives what the command does.
type cgroup struct {
	tier      string
	fs        string
	dirs      []string // below fs; memory's first, then pids'
	join      []int
	show      map[string]string
	limitsCPU bool
}

// Shield makes the cgroup hierarchy read-only in this mount namespace.
// libcontainer would otherwise move init into a cgroup of every hierarchy, which
// stalls for milliseconds, and switch controllers on in cgroups that are not ours.
func Shield() error {
	err := unix.MountSetattr(unix.AT_FDCWD, mountPoint, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EINVAL) { // absent, or not a mount
		return fmt.Errorf("protect %s: %w", mountPoint, err)
	}
	return nil
}

func (g *Group) openCgroup(uid int) error {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	if !cgroups.IsCgroup2UnifiedMode() {
		if uid != 0 {
			return errors.New("this host has cgroup v1, which only root can use")
		}
		return g.openV1(own)
	}
	// A populated cgroup hands no controller down, except at the very root. So
	// below a delegated cgroup the leaf goes beside the caller's own.
	for _, parent := range []string{own[""], filepath.Dir(own[""])} {
		if g.delegated(parent) {
			// A move stalls for a grace period unless another came just before.
			go func() { _ = cgroups.WriteFile(g.fs+own[""], "cgroup.procs", strconv.Itoa(os.Getpid())) }()
			return g.openV2(filepath.Join(parent, g.name))
		}
	}
	g.scope, err = dialSystemd(uid)
	return err
}

// delegated reports whether leaves may be made in a cgroup: it hands down the
// controllers, and systemd, where it runs, has given it away.
func (g *Group) delegated(dir string) bool {
	enabled, _ := cgroups.ReadFile(g.fs+dir, "cgroup.subtree_control")
	if !hasControllers(enabled) || unix.Access(g.fs+dir, unix.W_OK) != nil {
		return false
	}
	if !osfile.Exists("/run/systemd/system") {
		return true
	}
	// A user's own systemd manages the cgroup that was delegated to it.
	return marked(g.fs+dir) && !strings.HasPrefix(filepath.Base(dir), "user@")
}

func hasControllers(list string) bool {
	names := strings.Fields(list)
	return slices.Contains(names, "memory") && slices.Contains(names, "pids")
}

func (g *Group) openV2(leaf string) error {
	c := &cgroup{tier: Cgroup2, fs: g.fs, dirs: []string{leaf}, show: map[string]string{mountPoint: mountPoint + leaf}}
	enabled, _ := cgroups.ReadFile(g.fs+filepath.Dir(leaf), "cgroup.subtree_control")
	c.limitsCPU = slices.Contains(strings.Fields(enabled), "cpu")
	return g.create(c, map[string]string{"": g.fs + leaf})
}

func (g *Group) openV1(own map[string]string) error {
	c := &cgroup{tier: Cgroup1, fs: g.fs, show: map[string]string{}, limitsCPU: g.CPUs > 0}
	controllers := []string{"memory", "pids"}
	if c.limitsCPU {
		controllers = append(controllers, "cpu")
	}
	paths := map[string]string{}
	for _, controller := range controllers {
		leaf := filepath.Join("/", controller, own[controller], g.name)
		c.dirs, paths[controller] = append(c.dirs, leaf), g.fs+leaf
		c.show[mountPoint+"/"+controller] = mountPoint + leaf
	}
	return g.create(c, paths)
}

// joinFile takes the command into a leaf. On v1, a thread that moves only itself
// takes no lock that would stall.
func joinFile() string {
	if cgroups.IsCgroup2UnifiedMode() {
		return "cgroup.procs"
	}
	return "tasks"
}

// create makes the leaf and has libcontainer's cgroup manager set its limits.
func (g *Group) create(c *cgroup, paths map[string]string) (err error) {
	defer func() {
		if err != nil {
			Remove(g.fs, c.dirs)
		}
	}()
	for _, dir := range c.dirs {
		if err := unix.Mkdir(g.fs+dir, 0o755); err != nil {
			return fmt.Errorf("create the cgroup %s: %w", mountPoint+dir, err)
		}
		// The command joins with the rights of whoever opened the file.
		fd, err := unix.Open(g.fs+dir+"/"+joinFile(), unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open the cgroup %s: %w", mountPoint+dir, err)
		}
		c.join = append(c.join, fd)
		_ = unix.Flock(fd, unix.LOCK_SH) // see Sweep
	}
	resources := &cgroups.Resources{Memory: g.Memory, PidsLimit: &g.Pids, SkipDevices: true}
	if c.tier == Cgroup2 || cgroups.PathExists(g.fs+c.dirs[0]+"/memory.memsw.limit_in_bytes") {
		resources.MemorySwap = g.Memory // memory and swap together
	}
	if c.limitsCPU && g.CPUs > 0 {
		const period = 100_000 // microseconds
		resources.CpuPeriod, resources.CpuQuota = period, int64(g.CPUs*period)
	}
	m, err := manager.NewWithPaths(&cgroups.Cgroup{Resources: resources}, paths)
	if err == nil {
		err = m.Set(resources)
	}
	if err != nil {
		return fmt.Errorf("set the cgroup's limits: %w", err)
	}
	g.cgroup = c
	if g.scope == nil {
		time.AfterFunc(sweepPause, func() {
			for _, dir := range c.dirs {
				go Sweep(filepath.Dir(g.fs + dir))
			}
		})
	}
	return nil
}

// sweepPause keeps the sweep out of start-up, and is far longer than a new leaf
// goes without its lock.
const sweepPause = 500 * time.Millisecond

// Sweep removes from a cgroup the leaves of runs that were killed, and that no journal
// names any more. A live run holds a lock on its own, and the kernel removes no full one.
func Sweep(parent string) {
	leaves, _ := names(parent) // the next run tries again
	leaves = slices.DeleteFunc(leaves, func(name string) bool {
		return !strings.HasPrefix(name, "cagerun-CR-") || strings.Contains(name, ".") // a scope is systemd's
	})
	if len(leaves) > 0 {
		time.Sleep(sweepPause)
	}
	for _, name := range leaves {
		leaf := parent + "/" + name
		if fd, err := unix.Open(leaf+"/"+joinFile(), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil {
				_ = unix.Rmdir(leaf)
			}
			_ = unix.Close(fd)
		}
	}
}

func (c *cgroup) read() (Reading, error) {
	r, pids := Reading{Next: relaxed}, c.dirs[0]
	if c.tier == Cgroup1 {
		var m stats1.Metrics
		memory := cgroup1.NewMemory(c.fs, cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp"))
		if err := memory.Stat(strings.TrimPrefix(c.dirs[0], "/memory"), &m); err != nil {
			return r, err
		}
		r.MemoryPeak, r.OutOfMemory, pids = int64(m.Memory.Usage.Max), m.MemoryOomControl.OomKill > 0, c.dirs[1]
	} else {
		leaf, err := cgroup2.Load(c.dirs[0], cgroup2.WithMountpoint(c.fs))
		if err != nil {
			return r, err
		}
		m, err := leaf.StatFiltered(cgroup2.StatMemory | cgroup2.StatMemoryEvents)
		if err != nil {
			return r, err
		}
		r.MemoryPeak, r.OutOfMemory = int64(m.GetMemory().GetMaxUsage()), m.GetMemoryEvents().GetOomKill() > 0
	}
	refused, err := fscommon.GetValueByKey(c.fs+pids, "pids.events", "max")
	r.OutOfPids = refused > 0
	return r, err
}

// Remove deletes a run's cgroups. One that is gone, or that systemd will
// collect with its scope, needs nothing more.
func Remove(cgroupFS string, dirs []string) {
	for _, dir := range dirs {
		_ = cgroups.RemovePath(cgroupFS + dir)
	}
}
