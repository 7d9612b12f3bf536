package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// The releases from npm that the tests and benchmarks run.
const (
	CodexVersion = "0.177.4"
	SRTVersion   = "0.0.84"
)

// NPMPeers gives the folder whose node_modules holds Codex and srt. It installs them once.
func NPMPeers() (string, error) {
	cache := os.Getenv("CAGERUN_DEV_CACHE")
	if cache == "" {
		dir, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		cache = filepath.Join(dir, "cagerun-dev")
	}
	cache = filepath.Join(cache, "peers-"+CodexVersion+"-"+SRTVersion)
	if _, err := os.Stat(filepath.Join(cache, "package-lock.json")); err == nil {
		return cache, nil
	}
	install := exec.Command("npm", "install", "--loglevel=error", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", cache,
		"@openai/codex@"+CodexVersion, "@anthropic-ai/sandbox-runtime@"+SRTVersion)
	if out, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", install, err, out)
	}
	return cache, nil
}
