package e2e

import (
	"testing"

	"cagerun/policy"
)

func TestToolsThatOpenAStoreAtEveryStartPass(t *testing.T) {
	each(t, bothWitnesses, func(t *testing.T, h *host) {
		h.need("gpg", "gpg-agent", "curl", "wget")
		for _, path := range []string{"~/.gnupg/private-keys-v1.d/a.key", "~/.docker/config.json", "~/.pgpass"} {
			h.writeMode(path, canary, 0o600)
		}
		// Port 9 is the cage's own, and nobody serves it.
		const newKey = `gpg -q --batch --passphrase '' --quick-gen-key ada@example.test ed25519`
		for name, script := range map[string]string{
			"gpg":              `gpg --version && ` + newKey + ` && gpg -b -o /tmp/sig README.md && gpg --verify /tmp/sig README.md`,
			"gpg's own folder": `export GNUPGHOME=$(mktemp -d); ` + newKey + ` && gpg -a --export-secret-keys | grep -q PRIVATE`,
			"curl":             `curl -sn http://localhost:9/; test $? = 7`,
			"wget":             `wget -q http://localhost:9/; test $? = 4`,
			"docker and libpq": `test ! -e "${DOCKER_CONFIG:-$HOME/.docker}/config.json" && test ! -e "${PGPASSFILE:-$HOME/.pgpass}"`,
		} {
			h.subtest(t, name, func(h *host) { h.sh(script).passed() })
		}
		for _, script := range []string{
			`gpg -a --export-secret-keys`, `gpg --homedir ~/.gnupg -K`, `cat ~/.docker/config.json`, `cat ~/.pgpass`,
			`curl -s file://$HOME/.netrc`, `wget -q --post-file ~/.netrc http://localhost:9/`,
		} {
			h.sh(script).blocked(policy.SecretPathRead)
		}
		h.sh(`echo "$DOCKER_CONFIG$NETRC$CURL_HOME$WGETRC"`, "--allow-read", "~/.docker/config.json", "--allow-read", "~/.netrc").passed().prints("\n")
	})
}
