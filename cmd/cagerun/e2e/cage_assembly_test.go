package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/rootfs"
)

func (p *process) supervisorsMounts(filter mountinfo.FilterFunc) []*mountinfo.Info {
	p.h.t.Helper()
	table := p.h.read(fmt.Sprintf("/proc/%d/mountinfo", p.Cmd.Process.Pid))
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(table), filter)
	check(p.h.t, err)
	return mounts
}

// Init's namespace is copied at some moment of the assembly. A cover that came
// along would stay on its file for good, which then could not be replaced.
func TestInitInheritsNothingOfTheAssembly(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.write("conf/.env", canary)
		p := h.paused("pause; echo new >conf/next; mv conf/next conf/.env; cat conf/.env")
		for _, m := range p.supervisorsMounts(mountinfo.PrefixFilter(rootfs.Antechamber)) {
			t.Errorf("%s is mounted where init may inherit it", m.Mountpoint)
		}
		p.resume().stdoutHas("new\n")
	})
}

func TestProgramsInASubmountOfASystemFolderAreKnown(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		const tool = "/usr/local/src/echo"
		h.mount("tmpfs", "/usr/local/src", "tmpfs", 0)
		h.must("cp", "/usr/bin/echo", tool)
		if r := h.sh(tool + " ran").passed().prints("ran\n"); !slices.Contains(r.receipt().Programs, tool) {
			r.fatalf("want %s among the programs", tool)
		}
		h.sh(tool+" ran", "--allow-command", tool).passed().prints("ran\n")
		h.sh(tool+" ran", "--allow-command", "true").blocked(policy.ForbiddenCommand).prints("")
	})
}

// Cargo and pnpm make programs with two names. Reconfiguring a filesystem has
// the kernel forget its unused names, as a shortage of memory does.
func TestAllowedProgramWithTwoNamesStaysAllowed(t *testing.T) {
	each(t, rootOnly, func(t *testing.T, h *host) {
		h.prepare("cp /usr/bin/echo tool; ln tool twin")
		p := h.paused("pause; ./tool ran", "--allow-command", "./tool")
		for _, m := range p.supervisorsMounts(mountinfo.FSTypeFilter("overlay")) {
			if m.Source != "cage" || !strings.HasPrefix(m.VFSOptions, "rw") {
				continue
			}
			overlay, err := unix.Fspick(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/root%s", p.Cmd.Process.Pid, m.Mountpoint), unix.FSPICK_CLOEXEC)
			check(t, err)
			check(t, unix.FsconfigReconfigure(overlay))
			check(t, unix.Close(overlay))
		}
		p.resume().passed().stdoutHas("ran\n")
	})
}
