package cage

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/runtime/cage/enter"
)

// Why a cage may get no seccomp listener, and what to do about it.
const (
	ListenerTaken = "another program holds the one seccomp listener, as WSL2 does for mirrored networking"
	FreeListener  = `under WSL2, set networkingMode=nat in %UserProfile%\.wslconfig and run: wsl --shutdown`
)

// ExplainRefusal adds to err who refused the namespaces, where that can be
// told, and the narrowest remedy.
func ExplainRefusal(err error) error {
	e := enter.Current()
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	exe, _ := os.Executable()
	label := appArmorLabel()
	// Ubuntu restricts user namespaces only for programs without a profile.
	confined := !strings.HasPrefix(label, "unconfined") && !strings.HasPrefix(label, "unprivileged_userns") && label != ""
	engine := strings.HasPrefix(label, "docker-default") || strings.HasPrefix(label, "containers-default")
	const containerProfile = "load share/cagerun/container/apparmor on the host, and start the container with --security-opt apparmor=cagerun-container"
	var why string
	switch {
	case strings.Contains(err.Error(), "system call filter: "+unix.EBUSY.Error()):
		why = ListenerTaken + ", and --live, every agent profile and a host without /dev/fuse need it\n" +
			"run staged, with --live=false; or " + FreeListener
	case sysctl("user/max_user_namespaces") == "0", e.UnshareErr == unix.ENOSPC:
		why = "the sysctl user.max_user_namespaces allows no more user namespaces\n" +
			"to allow them: sudo sysctl -w user.max_user_namespaces=15000"
	case e.UID != 0 && sysctl("kernel/unprivileged_userns_clone") == "0":
		why = "the sysctl kernel.unprivileged_userns_clone keeps user namespaces from ordinary users\n" +
			"to allow them: sudo sysctl -w kernel.unprivileged_userns_clone=1"
	case e.UID != 0 && sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1" && (e.UnshareErr == 0 || mode == 0) && !confined:
		why = "AppArmor lets only programs with a profile use user namespaces\n" +
			"to allow this one program, save the next four lines as /etc/apparmor.d/cagerun and run: sudo apparmor_parser -r /etc/apparmor.d/cagerun\n" +
			AppArmorProfile(exe)
	// With AppArmor 4, a profile can refuse the namespace itself. It answers EACCES, and an engine's filter EPERM.
	case engine && e.UnshareErr == unix.EACCES:
		why = "the container's AppArmor profile forbids user namespaces\n" + containerProfile
	case confined && e.UnshareErr == unix.EACCES:
		why = fmt.Sprintf("the AppArmor profile %q forbids user namespaces\n", strings.TrimSpace(label)) +
			"run cagerun outside that profile, or let it allow userns, mount, umount and pivot_root"
	case mode == unix.SECCOMP_MODE_FILTER && !e.Entered:
		why = "a seccomp filter, such as a container's, refuses new namespaces\n" +
			"run the container as an ordinary user, with --security-opt seccomp=FILE; this prints that file: cagerun package seccomp"
	case e.UID == 0 && e.UnshareErr == unix.EPERM:
		why = "this root lacks CAP_SYS_ADMIN, which it needs to keep root's files from the cage\nrun cagerun as an ordinary user"
	case strings.Contains(err.Error(), `"proc"`):
		why = "parts of /proc are masked, as in a container, so the cage cannot have its own\n" +
			"start the container with --security-opt 'unmask=/proc/*' (podman) or --security-opt systempaths=unconfined (Docker)"
	case engine:
		why = "the container's AppArmor profile forbids every mount\n" + containerProfile
	default:
		return err
	}
	return fmt.Errorf("%w\n%s", err, why)
}

// AppArmorProfile lets the binary at path, and no other, use user namespaces. The kernel's
// parser would take it on one line, but aa-enforce and aa-logprof would then fail for every profile.
func AppArmorProfile(path string) string {
	return fmt.Sprintf("abi <abi/4.0>,\nprofile cagerun %q flags=(unconfined) {\n  userns,\n}", path)
}

func appArmorLabel() string {
	label, _ := os.ReadFile("/proc/self/attr/apparmor/current") // absent without AppArmor
	return string(label)
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name) // most kernels lack some of these
	return strings.TrimSpace(string(value))
}
