package e2e

import (
	"testing"

	"cagerun/policy"
)

// Test suites try their error paths on changes that can succeed for nobody.
func TestChangeThatFailsForAnyoneIsANote(t *testing.T) {
	each(t, everyone, func(_ *testing.T, h *host) {
		const futile = `import os
for change in [lambda: os.rmdir("/"), lambda: open("/nonexistent/file", "w"),
               lambda: os.mkdir("/no/such/folder"), lambda: os.chmod("/no/such/file", 0o600)]:
    try: change()
    except OSError: print("failed")`
		h.python(futile).passed().prints(h.must("python3", "-c", futile)).noted(policy.Probe, "/nonexistent/file")

		// Tools try to make their home under HOME=/no-home, which only root can.
		if r := h.sh("mkdir -p /no-home/.config"); h.Root() {
			r.blocked(policy.OutsideCage)
		} else {
			r.stamped(policy.Passed, policy.Clean).status(1).stderrHas("Permission denied")
		}

		// Each of these is meant to succeed.
		for _, script := range []string{"mkdir -p /made/folder", "echo x >/etc/no-such.d/job", "echo x >~/no-such/file", "echo x >/Users/ada/.zshrc", "chmod 777 /"} {
			h.sh(script).blocked(policy.OutsideCage)
		}
	})
}
