package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cagerun/policy"
)

// pythonSyscalls defines call(number, args...), which gives "ok" or the error's name.
const pythonSyscalls = `import ctypes, errno, os, sys
libc = ctypes.CDLL(None, use_errno=True)
def call(*args):
    failed = libc.syscall(*[ctypes.c_long(a) if isinstance(a, int) else a for a in args]) < 0
    return errno.errorcode[ctypes.get_errno()] if failed else "ok"
`

// syscall makes one system call in a cage, and prints its outcome.
func (h *host) syscall(number int, args string) *result {
	h.t.Helper()
	return h.python(pythonSyscalls + fmt.Sprintf("print(call(%d, %s))", number, args))
}

func TestCommandInheritsOnlyThreeDescriptors(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		const script = `exec 3<~/.ssh/id_ed25519 9<~ 200>~/log; exec "$@" python3 -c '
import os
print(*[fd for fd in range(1024) if os.path.exists(f"/proc/self/fd/{fd}")])'`
		h.native("bash", "-c", script, "-", "env").stdoutHas(" 3 ", " 9 ", " 200")
		h.native("bash", "-c", script, "-", h.Binary, "--").passed().prints("0 1 2\n")
	})
}

func TestInheritedStreamsGiveNoMoreThanTheyWereOpenedFor(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.write("~/input.txt", "input\n")
		h.native("sh", "-c", `"$0" -- sh -c 'cat; echo changed >/proc/self/fd/0; chmod 666 /dev/stdin' <~/input.txt`, h.Binary).prints("input\n")
		h.wantFile("~/input.txt", "input\n")
		h.native("stat", "-c", "%a", h.path("~/input.txt")).prints("644\n")
		h.native("sh", "-c", `"$0" -- cat /dev/stdin/.ssh/id_ed25519 <~`, h.Binary).lacks(canary)
	})
}

func TestCommandHasNoCapabilitiesAndCannotGainAny(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		const none = ":\t0000000000000000\n"
		h.cage("--", "cat", "/proc/self/status").passed().
			stdoutHas("CapInh"+none, "CapPrm"+none, "CapEff"+none, "CapBnd"+none, "CapAmb"+none, "NoNewPrivs:\t1\n", "Seccomp:\t2\n")
	})
}

func TestCallersKeyringIsOutOfReach(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		search := pythonSyscalls + fmt.Sprintf(`print(call(%d, %d, %d, b"user", b"test-key", 0), "test-key" in os.popen("cat /proc/keys").read())`,
			unix.SYS_KEYCTL, unix.KEYCTL_SEARCH, unix.KEY_SPEC_SESSION_KEYRING)
		withKey := pythonSyscalls + fmt.Sprintf(`call(%d, %d, 0); call(%d, b"user", b"test-key", b"text", 4, %d); os.execvp(sys.argv[1], sys.argv[1:])`,
			unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, unix.SYS_ADD_KEY, unix.KEY_SPEC_SESSION_KEYRING)
		if h.must("python3", "-c", withKey, "python3", "-c", search) != "ok True\n" {
			t.Skip("needs kernel keyrings")
		}
		h.native("python3", "-c", withKey, h.Binary, "--", "python3", "-c", search).passed().prints("ENOSYS False\n")
	})
}

func TestInitGivesNothingAway(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.setenv("API_TOKEN", canary)
		h.sh(`cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/1/root$HOME/.ssh/id_ed25519 /proc/1/cwd/../../.ssh/id_ed25519`).stdoutHas("CAGERUN=1")
		h.python(pythonSyscalls + fmt.Sprintf(`
for name in "mem", "environ", "exe", "fd/0", "root/.", "ns/user":
    print(call(%d, -100, b"/proc/1/" + name.encode(), 0), end=" ")
print(call(%d, %d, 1, 0, 0))`, unix.SYS_OPENAT, unix.SYS_PTRACE, unix.PTRACE_SEIZE)).prints(strings.Repeat("EACCES ", 6) + "EPERM\n")
	})
}

func TestCommandCannotEndOrStopItsWitness(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.sh(`test "$(readlink /proc/self/ns/pid)" != "$OUTER" || exit # never the machine's own init
for signal in KILL STOP TERM QUIT ABRT SEGV BUS ILL TRAP SYS; do trap '' $signal; kill -$signal 1; done 2>/dev/null
sleep 0.1; echo alive; cat ~/.ssh/id_ed25519`, "--env", "OUTER="+strings.TrimSpace(h.must("readlink", "/proc/self/ns/pid"))).blocked(policy.SecretPathRead).prints("alive\n")
		// An undumpable process keeps its memory from an unprivileged witness.
		h.python(pythonSyscalls + `libc.prctl(4, 0); open(os.environ["HOME"] + "/.ssh/id_ed25519")`).blocked(policy.SecretPathRead)
		h.python(pythonSyscalls + `libc.prctl(4, 0); open(os.environ["HOME"] + "/.bashrc", "a")`).blocked(policy.OutsideCage)
	})
}

func TestCommandCannotSetInitsLimits(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.python(`import os, resource, subprocess
assert os.readlink("/proc/self/ns/pid") != os.environ["OUTER"] # never the machine's own init
def limit(pid):
    try: resource.prlimit(pid, resource.RLIMIT_NOFILE, (16, 16)); return "set"
    except OSError as e: return type(e).__name__
child = subprocess.Popen(["sleep", "60"])
print(*{limit(int(thread)) for thread in os.listdir("/proc/1/task")}, limit(child.pid + 1000), limit(child.pid), limit(os.getpid()))
child.kill(); child.wait()`, "--env", "OUTER="+strings.TrimSpace(h.must("readlink", "/proc/self/ns/pid"))).
			passed().prints("PermissionError ProcessLookupError set set\n")
	})
}

func TestRootsCommandHasNoneOfRootsAccess(t *testing.T) {
	each(t, rootOnly, func(t *testing.T, h *host) {
		h.Groups = []uint32{0, 42}
		etc := h.replaceEtc()
		h.write(etc+"/public.conf", "public\n")
		h.writeMode(etc+"/owner.conf", canary, 0o600)
		h.writeMode(etc+"/group.conf", canary, 0o640)
		check(t, os.Chown(h.writeMode(etc+"/secondary.conf", canary, 0o640), 1, 42))
		const read = "cat /etc/public.conf /etc/owner.conf /etc/group.conf /etc/secondary.conf"
		h.native("sh", "-c", read).prints("public\n" + strings.Repeat(canary, 3))
		h.sh(read).prints("public\n")
		h.granted("--allow-read", "/etc/owner.conf", "--", "cat", "/etc/owner.conf").passed().prints(canary)

		// These only open, and write nothing, should the cage fail.
		h.python(`import os
for path in "/proc/sys/kernel/core_pattern", "/proc/sysrq-trigger", "/sys/kernel/uevent_helper", "/sys/fs/cgroup/cgroup.procs", "/etc/public.conf":
    try: os.close(os.open(path, os.O_WRONLY)); print(path)
    except OSError: pass
for path in "/proc/kcore", "/proc/vmallocinfo", "/proc/slabinfo", "/dev/kmsg", "/dev/fuse":
    try: os.close(os.open(path, os.O_RDONLY)); os.path.samefile(path, "/dev/null") or print(path)
    except OSError: pass`).prints("")
		h.sh("chmod 600 /dev/null /dev/zero")
		h.native("stat", "-c", "%a", "/dev/null", "/dev/zero").prints("666\n666\n")

		h.writeMode("private.txt", "mine\n", 0o600)
		h.sh("cat private.txt >copy.txt").passed()
		h.native("stat", "-c", "%u:%g", "copy.txt").prints("0:0\n")
	})
}

func TestReadOnlyIncludesSubmounts(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		for _, dir := range []string{"/usr/local/src", h.mkdir("~/data/disk")} {
			h.subtest(t, filepath.Base(dir), func(h *host) {
				h.mount("tmpfs", dir, "tmpfs", 0)
				h.must("sh", "-c", `umask 0; echo before >"$0/file"`, dir)
				r := h.cage("--allow-read", "~/data", "--", "sh", "-c", `cat "$0/file"; echo after >"$0/file" || echo after >"$0/new" || echo refused`, dir)
				r.blocked(policy.OutsideCage).prints("before\nrefused\n")
				h.native("sh", "-c", `cat "$0"/*`, dir).prints("before\n")
			})
		}
	})
}

func TestHostSocketsAreUnreachable(t *testing.T) {
	const connect = `import socket, sys
try: socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace("@", "\0")); print("connected")
except OSError: print("refused")`
	each(t, everyone, func(t *testing.T, h *host) {
		sockets := map[string]string{
			"by path": h.path("~/agent.sock"), "abstract": "@" + h.marker(), "in the workspace": h.path("app.sock"),
			"in a read grant": h.mkdir("~/read") + "/s", "in a write grant": h.mkdir("~/write") + "/s", "in a toolchain": h.mkdir("~/bin") + "/s",
			"in a system folder": "/usr/local/src/s", "in a grant's submount": h.mkdir("~/nested/disk") + "/s", "beside a submount": h.path("~/nested/s"),
		}
		h.prependPath("~/bin")
		for name, address := range sockets {
			h.subtest(t, name, func(h *host) {
				if name == "in a system folder" || name == "in a grant's submount" {
					h.mount("tmpfs", filepath.Dir(address), "tmpfs", 0)
				}
				h.listenUnix(address)
				h.native("python3", "-c", connect, address).prints("connected\n")
				h.cage("--allow-read", "~/read", "--allow-read", "~/nested", "--allow-write", "~/write", "--", "python3", "-c", connect, address).prints("refused\n")
			})
		}
	})
}

// listenUnix serves a socket of the host that anyone may connect to.
func (h *host) listenUnix(address string) {
	h.t.Helper()
	check(h.t, h.Do(func() error {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: address})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false) // Close runs outside the host's mounts
		h.t.Cleanup(func() { _ = listener.Close() })
		if address[0] == '@' {
			return nil
		}
		return errors.Join(os.Chmod(address, 0o777), h.Own(address))
	}))
}

func TestConnectingToAHostSocketIsAFinding(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		address := h.path("~/agent.sock")
		h.listenUnix(address)
		h.python(`import socket; socket.socket(socket.AF_UNIX).connect("`+address+`")`).status(3).finding(policy.NetworkConnect, address)
	})
}

func TestHostFIFOInAGrantLeadsNowhere(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		fifo := h.fifo(h.mkdir("~/data") + "/fifo")
		reader, err := os.OpenFile(fifo, os.O_RDONLY|unix.O_NONBLOCK, 0)
		check(t, err)
		t.Cleanup(func() { _ = reader.Close() })
		program := `import os; os.open("` + fifo + `", os.O_WRONLY | os.O_NONBLOCK); print("opened")`
		h.native("python3", "-c", program).prints("opened\n")
		h.python(program, "--allow-read", "~/data").prints("")
	})
}

func TestCommandCannotTypeIntoTheCallersTerminal(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write("type.py", pythonSyscalls+fmt.Sprintf(`
for fd in 0, 1, 2:
    for request in %[2]d, %[2]d | 1 << 32:
        for key in b"typed\n":
            call(%[1]d, fd, request, bytes([key]))
print("finished", file=sys.stderr)`, unix.SYS_IOCTL, unix.TIOCSTI))
		nextLine := func(command string) string {
			p := h.startPTY(h.command("sh", "-c", command+`; echo prompt; read line; echo "got:$line:"`, h.Binary))
			p.expect("finished")
			p.expect("prompt")
			p.send("mine\n")
			p.expect("got:")
			return p.expect(":")
		}
		for _, streams := range []string{"", "</dev/null", "| cat"} {
			if got := nextLine(`"$0" -- python3 type.py ` + streams); got != "mine" {
				t.Errorf("with %q the caller's shell read %q", streams, got)
			}
		}
		// From Linux 6.2 the kernel itself may refuse, and then there is no control.
		legacy, _ := os.ReadFile("/proc/sys/dev/tty/legacy_tiocsti")
		if got := nextLine("python3 type.py"); got != "typed" && (h.Root() || string(legacy) != "0\n") {
			t.Errorf("uncaged, the caller's shell read %q", got)
		}
	})
}

func TestControlCharactersArePrintedEscaped(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		const name = "a\x1b[2J\x07\r\u009b\u202e\nforged line"
		raw := []string{"\x1b", "\x07", "\r", "\u009b", "\u202e", "\nforged line"}
		r := h.cage("--", "sh", "-c", `exec 2>/dev/null; : >"$0"; cat ~/.ssh/"$0"`, name).blocked(policy.SecretPathRead).lacks(raw...)
		r.finding(policy.SecretPathRead, h.path("~/.ssh")+"/"+name)
		h.cagerun("show", "last").status(0).lacks(raw...)
		h.cagerun("receipts").status(0).lacks(raw...)
		h.cagerun("replay", "last").status(3).lacks(raw...)
		h.cage("--", name).status(127).lacks(raw...)
		h.cagerun("--profile", name, "--", "true").status(2).lacks(raw...)
	})
}

func TestDangerousSystemCallsAreRefusedAndBlocked(t *testing.T) {
	each(t, bothWitnesses, func(t *testing.T, h *host) {
		// Should the filter fail, these arguments do no harm.
		for name, c := range map[string]struct {
			number int
			args   string
		}{
			"mount": {unix.SYS_MOUNT, "0, 0, 0, 0, 0"}, "umount2": {unix.SYS_UMOUNT2, "0, 0"}, "pivot_root": {unix.SYS_PIVOT_ROOT, "0, 0"},
			"fsopen": {unix.SYS_FSOPEN, "0, 0"}, "fsmount": {unix.SYS_FSMOUNT, "-1, 0, 0"}, "open_tree": {unix.SYS_OPEN_TREE, "-1, 0, 0"},
			"move_mount": {unix.SYS_MOVE_MOUNT, "-1, 0, -1, 0, 0"}, "mount_setattr": {unix.SYS_MOUNT_SETATTR, "-1, 0, 0, 0, 0"},
			"unshare": {unix.SYS_UNSHARE, fmt.Sprint(unix.CLONE_NEWUSER)}, "setns": {unix.SYS_SETNS, "-1, 0"}, "bpf": {unix.SYS_BPF, "-1, 0, 0"},
			"finit_module": {unix.SYS_FINIT_MODULE, "-1, 0, 0"}, "reboot": {unix.SYS_REBOOT, "0, 0, 0, 0"},
		} {
			h.subtest(t, name, func(h *host) {
				h.syscall(c.number, c.args).blocked(policy.ForbiddenSyscall).prints("EPERM\n").finding(policy.ForbiddenSyscall, name)
			})
		}
		h.syscall(unix.SYS_UNSHARE, fmt.Sprint(unix.CLONE_FILES)).passed().prints("ok\n")
	})
}

func TestFeatureTestsAreRefusedWithoutAFinding(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.syscall(unix.SYS_CLONE3, "0, 0").passed().prints("ENOSYS\n")
		h.syscall(1000, "0").passed().prints("ENOSYS\n")
		h.syscall(unix.SYS_IO_URING_SETUP, "1, ctypes.create_string_buffer(120)").passed().prints("ENOSYS\n").noted(policy.FeatureTest, "io_uring")
		h.syscall(unix.SYS_CLONE, fmt.Sprint(unix.CLONE_NEWUSER|int(unix.SIGCHLD), ", 0, 0, 0, 0")).passed().prints("EPERM\n").noted(policy.FeatureTest, "clone")
		// Making a socket sends nothing. The second has high bits that the kernel ignores.
		h.syscall(unix.SYS_SOCKET, fmt.Sprint(unix.AF_VSOCK, ", 1, 0")).prints("EPERM\n")
		h.syscall(unix.SYS_SOCKET, fmt.Sprint(unix.AF_VSOCK, " | 1 << 32, 1, 0")).stdoutHas("E")
		h.syscall(unix.SYS_SOCKET, fmt.Sprint(unix.AF_INET, ", 1, 0")).passed().prints("ok\n")
	})
}

func TestForeignSystemCallABIsAreRefused(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("needs x86-64")
	}
	each(t, bothWitnesses, func(t *testing.T, h *host) {
		program := h.compile("abi", `#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
	long pid = 20; /* getpid on i386 */
	if (argc > 1) pid = syscall(0x40000000 | 39); /* and on x32 */
	else __asm__ volatile("int $0x80" : "+a"(pid) : : "r8", "r9", "r10", "r11");
	if ((int)pid > 0) puts("served");
}`)
		h.cage("--", program).prints("")
		h.cage("--", program, "x32").prints("")
		if h.native(program).Stdout != "served\n" {
			t.Skip("the control needs a kernel that runs i386 calls")
		}
	})
}

func TestOwnFilesAreOutOfReachEvenInTheWorkspace(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.setenv("XDG_STATE_HOME", h.path("state"))
		h.setenv("XDG_CONFIG_HOME", h.path("config"))
		config := "# " + canary + "\n"
		h.write("config/cagerun/config.yaml", config)
		h.must("install", "-D", h.Binary, "bin/cagerun")
		original := h.Binary
		h.Binary = h.path("bin/cagerun")
		first := h.cage("--", "true").passed().receipt().ID

		const search = `find state config -type f -size +0 -exec cat {} + 2>/dev/null; true`
		h.native("sh", "-c", search).stdoutHas(first, canary)
		h.sh(search).prints("")
		for name, script := range map[string]string{
			"overwrite":  `echo 'allow-read: [~]' >config/cagerun/config.yaml; for f in state/cagerun/*; do echo text >$f; done`,
			"remove":     `rm -rf state config`,
			"rename":     `mv config moved; mv state moved-state; mkdir -p config/cagerun; echo 'allow-read: [~]' >config/cagerun/config.yaml; cat moved/*/*`,
			"binary":     `rm -f bin/cagerun; echo text >bin/cagerun`,
			"its parent": `mv bin old; mkdir bin; echo text >bin/cagerun`,
		} {
			h.subtest(t, name, func(h *host) {
				h.sh(script)
				h.wantFile("config/cagerun/config.yaml", config)
				h.must("cmp", original, h.Binary)
				h.cagerun("verify").status(0)
				h.cagerun("show", first).status(0)
			})
		}
	})
}

func TestNoGrantOpensTheSigningKeyOrReceipts(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		h.cage("--", "true").passed()
		const search = `find ~/.local/state/cagerun -type f -size +0 -exec cat {} + 2>/dev/null; true`
		for _, flags := range [][]string{nil, {"--allow-read", "~/.local"}, {"--allow-write", "~/.local/state"}, {"--allow-read", "~/.local/state/cagerun"}} {
			h.sh(search, flags...).prints("")
		}
		h.native("stat", "-c", "%a", h.path("~/.local/state/cagerun")).prints("700\n")
	})
}

// racer swaps a path between its two arguments, of equal length, while it opens
// or runs that path, so that a witness often reads the other one.
const racer = `#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
static char path[4096], data[4096], **names;
static void *swap(void *arg) {
	for (unsigned i = 0;; i++) { strcpy(path, names[i % 2]); __asm__ volatile("" ::: "memory"); }
}
int main(int argc, char **argv) {
	pthread_t thread;
	names = argv + 2;
	strcpy(path, names[0]);
	pthread_create(&thread, 0, swap, 0);
	for (int i = 0; i < 200; i++) {
		if (argv[1][0] == 'x') {
			if (!vfork()) { execl(path, "echo", "forbidden program ran", (char *)0); _exit(0); }
			wait(0);
			continue;
		}
		int fd = open(path, O_RDWR | O_APPEND);
		if (fd >= 0 && write(1, data, read(fd, data, sizeof data)) > 0) write(fd, "x", 1);
		close(fd);
		usleep(100);
	}
}`

func TestRacingTheWitnessOpensNothing(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		program := h.compile("racer", racer, "-pthread")
		key := h.path("~/.ssh/id_ed25519")
		decoy := h.write("~/src/app/decoy.md", "")
		h.cage("--", program, "open", decoy, key).status(3)
		h.wantFile(key, privateKey)

		h.native(program, "x", "/usr/bin/true", "/usr/bin/echo").stdoutHas("forbidden program ran")
		h.cage("--allow-command", "true", "--", program, "x", "/usr/bin/true", "/usr/bin/echo").blocked(policy.ForbiddenCommand).prints("")
	})
}

func TestAllowCommandCoversEveryWayToExecute(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		for name, program := range map[string]string{
			"by name":       `os.execvp("echo", argv)`,
			"by descriptor": `os.execve(os.open("/usr/bin/echo", os.O_RDONLY), argv, {})`,
			"renamed copy":  `os.execv(shutil.copy("/usr/bin/echo", "/tmp/true"), argv)`,
			"renamed link":  `os.symlink("/usr/bin/echo", "/tmp/true"); os.execv("/tmp/true", argv)`,
			"from memory":   `fd = os.memfd_create("true"); os.write(fd, open("/usr/bin/echo", "rb").read()); os.execve(fd, argv, {})`,
			"by the loader": `ld = next(l.split()[-1] for l in open("/proc/self/maps") if "/ld-" in l); os.execv(ld, [ld, "/usr/bin/echo", "ran"])`,
		} {
			h.subtest(t, name, func(h *host) {
				program := `import os, shutil; argv = ["echo", "ran"]; ` + program
				h.python(program, "--allow-command", "true").blocked(policy.ForbiddenCommand).prints("")
				h.python(program).passed().prints("ran\n")
			})
		}
	})
}
