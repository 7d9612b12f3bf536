//go:build real

package e2e

import (
	"os"
	"strings"
	"sync"
	"testing"

	"cagerun/scripts/testenv"
)

// kubernetesTools puts what scripts/ci/kubernetes has fetched where every identity can run it.
var kubernetesTools = sync.OnceValues(func() (string, error) {
	cached, err := testenv.Kubernetes()
	if err != nil {
		return "", err
	}
	return suiteDir + "/kubernetes", shareTree(cached, suiteDir+"/kubernetes")
})

// needKubernetes copies the shipped manifests to the folder "manifests", and gives the folder of the tools.
func (h *host) needKubernetes(program string) string {
	h.t.Helper()
	h.needPrivilege() // for a network namespace
	if cached, _ := testenv.Kubernetes(); !h.exists(cached + "/bin/" + program) {
		h.t.Skipf("needs %s, which scripts/ci/kubernetes takes from conda-forge", program)
	}
	tools, err := kubernetesTools()
	check(h.t, err)
	h.prependPath(tools + "/bin")
	check(h.t, os.CopyFS(h.path("manifests"), os.DirFS("../../../examples/kubernetes")))
	return tools
}

// No kubelet runs here. The API server shows that it takes the manifests and their pods, and podman runs those.
func TestRealManifests(t *testing.T) {
	t.Run("kubernetes-pods", func(t *testing.T) { each(t, oneUser, playManifests) })
	t.Run("kubernetes-api", func(t *testing.T) {
		each(t, oneUser, func(t *testing.T, h *host) {
			h.needKubernetes("kube-apiserver")
			h.must("openssl", "genrsa", "-out", "accounts.key", "2048")
			h.start(h.command("etcd", "--data-dir", "etcd", "--listen-client-urls", "http://127.0.0.1:2379", "--advertise-client-urls", "http://127.0.0.1:2379"))
			server := h.start(h.command("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certs", "--bind-address=127.0.0.1",
				"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
				"--token-auth-file="+h.write("tokens", "made-up,admin,1,system:masters\n"), "--service-account-issuer=https://cluster.test",
				"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"))
			h.writeMode("~/bin/k", "#!/bin/sh\nexec kubectl --server=https://127.0.0.1:6443 --certificate-authority=certs/apiserver.crt --token=made-up -n cagerun \"$@\"\n", 0o755)
			h.prependPath("~/bin")
			if !eventually(func() bool { return server.ended() || h.native("k", "get", "--raw", "/readyz").Status == 0 }) || server.ended() {
				t.Fatalf("the API server is not ready:\n%s", tail(server.stderr.String()))
			}
			h.must("sh", "-ec", "k create namespace cagerun; k create serviceaccount default")
			h.native("k", "apply", "--validate=strict", "--warnings-as-errors", "-k", "manifests").status(0).stdoutHas("statefulset.apps/cagerun created")

			pod := func(owner, edit string) *result {
				return h.native("sh", "-c", `k get "$0" -o json | jq "$1" | k create --dry-run=server -o json -f -`, owner,
					`{apiVersion: "v1", kind: "Pod", metadata: {name: "p"}, spec: .spec.template.spec} | .spec.volumes += [{name: "state", emptyDir: {}}]`+edit)
			}
			pod("deployment/cagerun-proxy", "").status(0)
			// A server without a feature drops its fields in silence.
			pod("statefulset/cagerun", "").status(0).stdoutHas(`"hostUsers": false`, `"procMount": "Unmasked"`)
			// The controls.
			pod("statefulset/cagerun", " | .spec.hostUsers = true").status(1).stderrHas("procMount")
			misspelt := strings.Replace(source(t, "examples/kubernetes/replicas.yaml"), "maxUnavailable", "maxUnavailabel", 1)
			h.native("k", "apply", "--validate=strict", "--dry-run=server", "-f", h.write("misspelt.yaml", misspelt)).status(1).stderrHas("maxUnavailabel")
		})
	})
}
