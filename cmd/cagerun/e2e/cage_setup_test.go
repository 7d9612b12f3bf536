package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// refuser runs its later arguments under a filter that fails the calls named in
// its first. "clone" is refused only with CLONE_NEWUSER, as container engines do.
const refuser = `import ctypes, errno, os, sys
lib = ctypes.CDLL("libseccomp.so.2")
lib.seccomp_init.restype = ctypes.c_void_p
allow, fail, masked_equal, new_user = 0x7fff0000, 0x50000, 7, 0x10000000
ctx = ctypes.c_void_p(lib.seccomp_init(allow))
for name in sys.argv[1].split():
    test = (ctypes.c_uint64 * 3)(masked_equal << 32, new_user, new_user)
    error = errno.ENOSYS if name == "clone3" else errno.EPERM
    assert lib.seccomp_rule_add_array(ctx, fail | error, lib.seccomp_syscall_resolve_name(name.encode()), name == "clone", test) == 0
assert lib.seccomp_load(ctx) == 0
os.execv(sys.argv[2], sys.argv[2:])`

const mountCalls = "mount fsopen open_tree move_mount mount_setattr"

// neverRan asserts a refusal of `echo started`, in cagerun's own words.
func (r *result) neverRan() *result {
	r.h.t.Helper()
	return r.status(125).prints("").stderrHas("cagerun: ").lacks("PASSED", "goroutine ")
}

func TestFailedSetUpStepNeverStartsTheCommand(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.native("python3", "-c", refuser, "acct", h.Binary, "--", "echo", "started").passed().prints("started\n")
		for _, calls := range []string{"unshare clone clone3", mountCalls, "pivot_root chroot", "umount2", "seccomp", "capset", "prctl", "socketpair"} {
			h.subtest(t, strings.Fields(calls)[0], func(h *host) {
				h.native("python3", "-c", refuser, calls, h.Binary, "--", "echo", "started").neverRan()
			})
		}
		h.subtest(t, "landlock", func(h *host) {
			h.native("python3", "-c", refuser, "landlock_create_ruleset", h.Binary, "--allow-command", "true", "--", "echo", "started").neverRan()
		})
		h.cage("--", "true").passed()
		h.wantNoActiveRun()
	})
}

func TestRunWithNowhereToRecordItNeverStarts(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.cagerun("--receipt", "no-such-folder/receipt.json", "--", "echo", "started").status(2).prints("").stderrHas("no-such-folder")
		h.setenv("XDG_STATE_HOME", h.write("~/a-file", ""))
		h.cagerun("--", "echo", "started").neverRan().stderrHas("a-file")
	})
}

// Each cause has its own remedy; the broad ones, such as turning AppArmor off, would be wrong for the others.
func (h *host) wantDiagnosis(wrapper []string, cause string, others ...string) {
	h.t.Helper()
	h.native(slices.Concat(wrapper, []string{h.Binary, "--", "echo", "started"})...).neverRan().stderrHas(cause).lacks(others...)
	r := h.native(slices.Concat(wrapper, []string{h.Binary, "doctor"})...)
	if r.Status == 0 || !strings.Contains(r.Stdout+r.Stderr, cause) {
		r.fatalf("want doctor to fail and name %s", cause)
	}
	h.native(slices.Concat(wrapper, []string{h.Binary, "version"})...).status(0)
}

func TestUserNamespacesRefusedBySysctl(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		// The limit belongs to the test's own user namespace.
		h.wantDiagnosis([]string{"unshare", "--map-current-user", "--keep-caps", "sh", "-ec",
			`echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"`, "-"},
			"max_user_namespaces", "AppArmor", "seccomp")
	})
}

func TestUserNamespacesRefusedByAContainersFilter(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		h.wantDiagnosis([]string{"python3", "-c", refuser, "unshare clone clone3 setns " + mountCalls}, "seccomp", "AppArmor", "max_user_namespaces")
	})
}

// Landlock stands in for AppArmor: unshare succeeds, then the id map and every mount are refused.
func TestUserNamespacesRefusedByAppArmor(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno != 0 {
			t.Skipf("needs Landlock: %v", errno)
		}
		h.needPrivilege()
		check(t, h.Do(func() error {
			// Only on a tmpfs can the file be added, so the machine's own settings are never written.
			if err := unix.Mount("tmpfs", "/proc/sys/kernel", "tmpfs", 0, "mode=755"); err != nil {
				return err
			}
			return errors.Join(os.WriteFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", []byte("1\n"), 0o644),
				os.WriteFile("/proc/sys/kernel/cap_last_cap", fmt.Appendln(nil, unix.CAP_LAST_CAP), 0o644))
		}))
		confine := pythonSyscalls + fmt.Sprintf(`import struct
write_file = %d
rules = libc.syscall(%d, struct.pack("Q", write_file), 8, 0)
for path in os.environ["HOME"], "/dev":
    assert call(%d, rules, 1, struct.pack("=Qi", write_file, os.open(path, os.O_PATH)), 0) == "ok"
assert call(%d, %d, 1, 0, 0, 0) == call(%d, rules, 0) == "ok"
os.execv(sys.argv[1], sys.argv[1:])`, unix.LANDLOCK_ACCESS_FS_WRITE_FILE, unix.SYS_LANDLOCK_CREATE_RULESET, unix.SYS_LANDLOCK_ADD_RULE,
			unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, unix.SYS_LANDLOCK_RESTRICT_SELF)
		h.wantDiagnosis([]string{"python3", "-c", confine}, "AppArmor", "seccomp", "max_user_namespaces")
	})
}

func TestDoctorNamesWhatARunGets(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		limits := h.limitsTier()
		r := h.cagerun("doctor").status(0).stdoutHas("witness", limits)
		if !h.FUSE {
			r.stdoutHas("/dev/fuse")
		}
		h.cagerun("doctor", "--json").status(0).stdoutHas(`"`+h.Witness()+`"`, `"`+limits+`"`)
	})
}
