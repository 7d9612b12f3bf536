//go:build real

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// replicaPod is what the StatefulSet's controller and a kubelet would make of the template, as a program for jq.
// podman has no StatefulSet. It takes a seccomp profile from an annotation, by a name without a folder.
const replicaPod = `.spec.volumeClaimTemplates as $claims | .spec.template
	| {apiVersion: "v1", kind: "Pod", metadata: (.metadata + {name: $pod}), spec}
	| .spec.volumes += [$claims[].metadata.name | {name: ., persistentVolumeClaim: {claimName: "\(.)-\($pod)"}}]
	| .metadata.annotations["seccomp.security.alpha.kubernetes.io/pod"] = (.spec.securityContext.seccompProfile.localhostProfile | sub("^cagerun/"; "localhost/"))`

// kubeletsFacts fills in a pod's name and namespace. podman has no namespaces.
const kubeletsFacts = `
	| (.. | objects | select(.valueFrom.fieldRef.fieldPath == "metadata.namespace")) |= {name, value: "cagerun"}
	| (.. | strings) |= (gsub("\\$\\(NAMESPACE\\)"; "cagerun") | gsub("\\$\\(POD\\)"; $pod))`

// playManifests runs the shipped pods in rootless podman. The test is the cluster's network and resolver.
func playManifests(t *testing.T, h *host) {
	tools := h.needKubernetes("podman")
	h.need("runc", "conmon", "newuidmap", "catatonit", "haproxy", "ip", "nsenter")
	pass := h.suite(clientSuites, "replicas.mjs")
	h.readyForPodman(t)
	addresses := []string{"10.88.0.2", "10.88.1.2"}
	newWorldOf(h, podsResolver("cagerun-pods.cagerun.svc.cluster.local", addresses...))

	h.setenv("CONTAINERS_CONF", h.write("~/containers.conf", fmt.Sprintf(`[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
helper_binaries_dir = ["%s/lib/podman", "/usr/bin"]
`, tools)))
	h.write("~/.config/containers/policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	t.Cleanup(func() { h.native("podman", "pod", "rm", "--all", "--force", "--time=0") })

	const path = "PATH=/usr/local/bin:/usr/bin:/bin"
	h.loadDebianWith("registry.example.com/cagerun:1", v1.Config{Env: []string{path}}, `install -D "$0" usr/local/bin/cagerun`, h.Binary)
	// Debian's HAProxy stands in for that image's.
	haproxy, _ := h.lookPath("haproxy")
	h.loadDebianWith("docker.io/library/haproxy:2.8", v1.Config{
		Cmd: []string{"haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"}, Env: []string{path, "LD_LIBRARY_PATH=/opt/lib"},
	}, `install -D -t usr/local/bin "$0"; install -D -t opt/lib $(ldd "$0" | awk '$2 == "=>" { print $3 }')`, haproxy)

	profile := h.write("~/seccomp/cagerun/seccomp.json", h.must("cagerun", "package", "seccomp"))
	h.must("sh", "-ec", `kubectl kustomize manifests | kubectl annotate --local -f - -o json rendered=yes >all.json
		kubectl create secret generic cagerun --dry-run=client -o yaml --from-literal=token="$0" | podman kube play -`, replicasToken)
	play := func(pod, kind, edit string, flags ...string) {
		h.must("sh", "-ec", `jq --arg pod "$0" "$1" all.json >"$0.json"`, pod, fmt.Sprintf("select(.kind == %q) | ", kind)+edit+kubeletsFacts)
		h.must(append([]string{"podman", "kube", "play", pod + ".json", "--seccomp-profile-root", h.path("~/seccomp/cagerun")}, flags...)...)
	}
	var pids []string
	for i, address := range addresses {
		pod := fmt.Sprint("cagerun-", i)
		play(pod, "StatefulSet", replicaPod, "--network=none")
		pid := strings.TrimSpace(h.must("podman", "inspect", "--format={{.State.Pid}}", pod+"-cagerun"))
		h.native("cat", "/proc/"+pid+"/status").stdoutHas("CapBnd:\t0000000000000000", "NoNewPrivs:\t1")
		const calls = `[.. | .syscalls? // empty | .[].names[]] | unique`
		given := strings.TrimSpace(h.must("podman", "inspect", "--format={{.OCIConfigPath}}", pod+"-cagerun"))
		h.native("podman", "unshare", "jq", "-c", calls, given).prints(h.must("jq", "-c", calls, profile))
		h.plugIn(pod, pid, address)
		pids = append(pids, pid)
	}
	h.must("sh", "-ec", `jq 'select(.kind == "ConfigMap")' all.json >config.json`)
	play("proxy", "Deployment", ".", "--network=host", "--configmap=config.json")
	h.setenv("REPLICAS", strings.Join(pids, " "))
	h.setenv("ADDRESSES", strings.Join(addresses, " "))
	proxy := h.replicasProxy(h.start(h.command("podman", "pod", "logs", "--follow", "cagerun-proxy-pod")))
	proxy.call("/api/run", `{"command": "echo ${CAGERUN_TOKEN:-unset}; cat /state/cagerun/receipts/key"}`, "Host", "cagerun.cagerun.svc:7463").
		is(200, `"stamp":"BLOCKED"`, `"stdout":"unset\n"`)
	pass(proxy)

	// The drained one has left by itself. Both come back, with the receipts on their volumes.
	for _, container := range []string{"cagerun-0-cagerun", "cagerun-1-cagerun"} {
		var state string
		if !eventually(func() bool {
			state = h.must("podman", "inspect", "--format={{.State.Status}} {{.RestartCount}}", container)
			return state == "running 1\n"
		}) {
			t.Fatalf("%s is %s%s", container, state, h.native("podman", "logs", container).Stderr)
		}
		h.native("podman", "exec", container, "cagerun", "receipts").stdoutHas("PASSED")
		h.native("podman", "exec", container, "cagerun", "verify").status(0)
	}
	h.native("podman", "exec", "cagerun-1-cagerun", "cagerun", "receipts").stdoutHas("incomplete")
}

// loadDebianWith gives podman an image of Debian and of the files that a script puts in its working directory.
func (h *host) loadDebianWith(ref string, config v1.Config, script, arg string) {
	h.t.Helper()
	h.must("sh", "-ec", `rm -rf layer; mkdir layer; cd layer; `+script+`; tar -cf ../layer.tar --owner=0 --group=0 *`, arg)
	layer, err := tarball.LayerFromFile(h.path("layer.tar"))
	check(h.t, err)
	tag, err := name.NewTag(ref)
	check(h.t, err)
	check(h.t, tarball.WriteToFile(h.path("image.tar"), tag, h.debianImage(config, layer)))
	h.must("podman", "load", "--input", "image.tar")
}

// plugIn links the network namespace of a pod's process to the host's, as a cluster's network plugin does.
func (h *host) plugIn(pod, pid, address string) {
	h.t.Helper()
	check(h.t, h.Do(func() error {
		out, err := exec.Command("sh", "-ec", `ip link add "$0" up type veth peer name eth0 netns "$1"; ip address add "${2%.*}.1/24" dev "$0"
			nsenter -n -t "$1" sh -ec "ip address add $2/24 dev eth0; ip link set eth0 up"`, pod, pid, address).CombinedOutput()
		if err != nil {
			return fmt.Errorf("plug in %s: %w\n%s", pod, err, out)
		}
		return nil
	}))
}
