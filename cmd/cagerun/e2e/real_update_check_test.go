//go:build real

package e2e

import (
	"strings"
	"testing"

	"cagerun/policy"
	"cagerun/scripts/testenv"
)

// Wrangler and serve are a project's dependencies, and both use npm's update-check.
func TestRealUpdateChecks(t *testing.T) {
	t.Run("wrangler", func(t *testing.T) {
		fetched := strings.Fields(packager(t, checkout, "scripts/real-project", "npm", "minimist", "1.2.8", "wrangler@4.18.0", "serve@14.2.4"))
		h := newHost(t, testenv.Identities()[0], suiteDir)
		h.need("npm")
		packager(t, "/", "cp", "-a", fetched[len(fetched)-1]+"/.", h.Home)
		check(t, h.Own(h.Home))
		h.write("~/.npmrc", "registry=https://npm.example.test/\n//npm.example.test/:_authToken="+canary+"\n")

		const whoami = "npx wrangler whoami"
		h.sh(whoami).passed()
		h.sh("rm -r /tmp/update-check; " + whoami).blocked(policy.SecretPathRead)

		const serve = "node_modules/.bin/serve -n -l 3000 & until curl -so /dev/null localhost:3000; do sleep 0.1; done"
		h.sh(serve).passed()
		h.sh("unset NO_UPDATE_CHECK; " + serve).blocked(policy.NetworkEgress)
	})
}
