package rootfs

import (
	"errors"
	"fmt"
	"strconv"
	"sync"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"cagerun/rootfs/plan"
)

// The Landlock versions that can confine programs, and Unix sockets.
const (
	LandlockPrograms = 2
	landlockSockets  = 9
)

// highestLandlock is set by the linker for the benchmarks, which time the path that older kernels take.
var highestLandlock string

// LandlockABI gives the kernel's Landlock version, or 0.
func LandlockABI() int {
	landlockKnown.Do(func() {
		if abi, err := landlock.LandlockGetABIVersion(); err == nil {
			landlockABI = abi
		}
		if highest, err := strconv.Atoi(highestLandlock); err == nil {
			landlockABI = min(landlockABI, highest)
		}
	})
	return landlockABI
}

var (
	landlockKnown sync.Once
	landlockABI   int
)

// Ruleset gives the Landlock ruleset for the command, if one is needed. It
// enforces the list of programs and, where the kernel can, also refuses host
// sockets that lie in a bound system directory.
func (r *Root) Ruleset(ps *plan.Programs) ([]int, error) {
	abi := LandlockABI()
	attr := landlock.RulesetAttr{HandledAccessFS: landlock.AccessFSRefer}
	if abi >= landlockSockets {
		attr.HandledAccessFS |= landlock.AccessFSResolveUnix
	}
	switch {
	case ps != nil && abi < LandlockPrograms:
		return nil, errors.New("enforce --allow-command: it needs Landlock, of Linux 5.19 or later; add landlock to the lsm= boot parameter, or use a newer kernel")
	case ps != nil:
		attr.HandledAccessFS |= landlock.AccessFSExecute
	case abi < landlockSockets:
		return nil, nil
	}
	ruleset, err := landlock.LandlockCreateRuleset(&attr, 0)
	if err != nil {
		return nil, fmt.Errorf("create a Landlock ruleset: %w", err)
	}
	if ps != nil {
		err = r.allowExecute(ruleset, ps)
	}
	if err == nil && abi >= landlockSockets {
		err = r.allowSockets(ruleset)
	}
	return []int{ruleset}, err
}

func (r *Root) allowExecute(ruleset int, ps *plan.Programs) error {
	for path, onHost := range ps.Files() {
		fd, err := r.View.Open(path)
		if errors.Is(err, unix.EXDEV) { // a file bound by itself
			fd, err = unix.Open(onHost, unix.O_PATH|unix.O_CLOEXEC, 0)
		}
		if err != nil {
			continue // what the cage lacks it cannot run
		}
		var st unix.Stat_t
		err = unix.Fstat(fd, &st)
		if err == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
			err = landlock.LandlockAddPathBeneathRule(ruleset, &landlock.PathBeneathAttr{AllowedAccess: landlock.AccessFSExecute, ParentFd: fd}, 0)
		}
		// fd stays open on purpose. A Landlock rule is bound to an inode, and overlayfs makes
		// a new inode for a hard-linked file once its dentry has been evicted.
		if err != nil {
			return fmt.Errorf("allow the program %q: %w", path, err)
		}
	}
	return nil
}

// Unexecutable makes an anonymous file, as memfd_create would with these flags,
// that a cage with a list of programs cannot run. Before Linux 6.3 a memfd
// cannot be sealed so; it is then a nameless file of the cage's tmpfs, which Landlock covers.
func Unexecutable(flags int) (int, error) {
	fd, err := unix.MemfdCreate("cage", flags&^unix.MFD_EXEC|unix.MFD_NOEXEC_SEAL|unix.MFD_CLOEXEC)
	if errors.Is(err, unix.EINVAL) {
		return unix.Open(store, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o666)
	}
	return fd, err
}
