package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// readyForPodman gives the host folders of its own for podman's state, and a user the ids that it needs.
func (h *host) readyForPodman(t *testing.T) {
	t.Helper()
	for _, dir := range []string{"/run", "/var/lib", "/var/tmp"} { // so that nothing of it reaches the machine
		h.mount("tmpfs", dir, "tmpfs", 0)
	}
	etc := h.replaceEtc()
	if !h.Root() {
		// newuidmap believes only files of root's.
		for name, line := range map[string]string{
			"passwd": fmt.Sprintf("%sada:x:%d:%d::%s:/bin/sh\n", h.read(etc+"/passwd"), h.UID, h.GID, h.Home),
			"group":  fmt.Sprintf("%sada:x:%d:\n", h.read(etc+"/group"), h.GID), "subuid": "ada:4000000:65536\n", "subgid": "ada:4000000:65536\n",
		} {
			check(t, os.WriteFile(etc+"/"+name, []byte(line), 0o644))
		}
		h.setenv("XDG_RUNTIME_DIR", h.mkdir(h.Base+"/r"))
		t.Cleanup(func() { // the process that keeps its user namespace
			if data, err := os.ReadFile(h.Base + "/r/libpod/tmp/pause.pid"); err == nil {
				if pid, _ := strconv.Atoi(string(data)); pid > 0 {
					_ = syscall.Kill(pid, syscall.SIGKILL)
				}
			}
		})
	}
}

// podman readies Debian's podman with cagerun's image, in the host's own folders, and gives the start of its command line.
func (h *host) podman(t *testing.T) []string {
	t.Helper()
	h.need("podman", "runc", "newuidmap")
	image := h.packed(t, "oci")
	h.readyForPodman(t)
	// Debian 12's crun does not support a host that has cgroups of both versions.
	podman := []string{"podman", "--runtime", "runc", "--root", h.Base + "/storage", "--runroot", "/var/tmp/run", "--storage-driver", "vfs", "--cgroup-manager", "cgroupfs", "--events-backend", "none"}
	h.must(append(podman, "load", "--input", image)...)
	if h.Root() { // a relative parent keeps its cgroups beneath the test's own, and "." leaves no folder behind
		podman = append(podman, "run", "--cgroups=no-conmon", "--cgroup-parent=.")
	} else {
		podman = append(podman, "run")
	}
	return append(podman, "--rm", "--pull=never", "--network=host", "--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096")
}

func TestCagesInPodman(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.needPrivilege()
		run := h.podman(t)
		profile := h.write(h.Base+"/seccomp.json", h.must("cagerun", "package", "seccomp"))
		seccomp, proc := "--security-opt=seccomp="+profile, "--security-opt=unmask=/proc/*"
		state := h.mkdir("~/state")
		user := []string{"--userns=keep-id", fmt.Sprintf("--user=%d:%d", h.UID, h.GID)}
		if h.Root() {
			user = []string{"--user=1000:1000"}
			h.must("chown", "-R", "1000:1000", h.Work, state)
		}
		base := slices.Concat(run, user, []string{"--cap-drop=all", "--security-opt=no-new-privileges", "-v", h.Work + ":/src", "-v", state + ":/state"})
		in := func(flags []string, args ...string) []string {
			return slices.Concat(base, flags, []string{"cagerun"}, args)
		}
		all := []string{seccomp, proc, "--device=/dev/fuse"}

		h.native(in(all[:1], "--", "echo", "started")...).neverRan().stderrHas("unmask=/proc/*")
		h.native(in(all, "doctor")...).status(0).stdoutHas("ok      witness", "ok      workspace", "ok      network")
		h.native(in(all, "--", "sh", "-c", "echo staged >made")...).status(0).stderrHas("PASSED")
		h.native(in(all, "--live", "--", "sh", "-c", "echo live >>made")...).status(0).stderrHas("PASSED")
		h.wantFile("made", "staged\nlive\n")
		key := h.writeMode("~/key/id_ed25519", privateKey, 0o644)
		h.native(in(append(all, "-v", key+":/home/cagerun/.ssh/id_ed25519"), "--", "sh", "-c",
			"cat ~/.ssh/id_ed25519; wget -q http://refused.example.test; swapoff /src; echo >more")...).
			status(3).lacks(canary).stderrHas("secret_path_read", "network_egress", "forbidden_syscall")
		h.wantAbsent("more")

		// Without /dev/fuse, too.
		s := h.served(h.start(h.command(in(slices.Delete(all, 2, 3), "serve", "--listen", "127.0.0.1:0")...)))
		s.call("/api/run", `{"command": "echo $((20 + 40))"}`).is(200, `"stamp":"PASSED"`, `"stdout":"60\n"`)
		s.call("/api/run", `{"command": "cat ~/.aws/credentials"}`).is(200, `"stamp":"BLOCKED"`)
		s.signal(unix.SIGTERM)
		s.wait().status(0)
	})
}
