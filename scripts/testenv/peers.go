package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// The releases from npm that the tests and benchmarks run.
const (
	CodexVersion    = "0.177.4"
	ClaudeVersion   = "2.1.358"
	GeminiVersion   = "0.72.0"
	OpencodeVersion = "1.19.5"
	SRTVersion      = "0.0.84"

	E2BVersion          = "2.52.0"
	InterpreterVersion  = "2.8.0"
	OpenAIAgentsVersion = "0.18.0"

	ViteVersion = "6.4.6" // the last major release that runs on Debian 12's Node
)

// NPMPeers gives the folder whose node_modules holds Codex and srt. It installs them once.
func NPMPeers() (string, error) {
	return npmInstalled("peers-"+CodexVersion+"-"+SRTVersion, "@openai/codex@"+CodexVersion, "@anthropic-ai/sandbox-runtime@"+SRTVersion)
}

// NPMAgents is NPMPeers for Claude Code, Codex, Gemini CLI and opencode.
func NPMAgents() (string, error) {
	return npmInstalled("agents-"+ClaudeVersion+"-"+CodexVersion+"-"+GeminiVersion+"-"+OpencodeVersion,
		"@anthropic-ai/claude-code@"+ClaudeVersion, "@openai/codex@"+CodexVersion, "@google/gemini-cli@"+GeminiVersion, "opencode-ai@"+OpencodeVersion)
}

// NPMClients is NPMPeers for E2B's clients.
func NPMClients() (string, error) {
	return npmInstalled("e2b-"+E2BVersion+"-"+InterpreterVersion, "e2b@"+E2BVersion, "@e2b/code-interpreter@"+InterpreterVersion)
}

// NPMFramework is NPMPeers for the OpenAI Agents SDK, with its E2B back end.
func NPMFramework() (string, error) {
	return npmInstalled("framework-"+OpenAIAgentsVersion+"-"+E2BVersion, "e2b@"+E2BVersion, "@e2b/code-interpreter@"+InterpreterVersion,
		"@openai/agents@"+OpenAIAgentsVersion, "@openai/agents-extensions@"+OpenAIAgentsVersion, "zod@4.6.7")
}

// NPMDevServer gives a project that depends on Vite. Its folder "cache" has all that `npm ci --offline` needs.
func NPMDevServer() (string, error) {
	name := "vite-" + ViteVersion
	cache, err := inCache(name + "/cache")
	if err != nil {
		return "", err
	}
	// Without each package's address in the lock file, npm would ask the registry for it.
	return npmInstalled(name, "--cache", cache, "--omit-lockfile-registry-resolved=false", "vite@"+ViteVersion)
}

// inCache gives a path in the folder that all clones share.
func inCache(name string) (string, error) {
	cache := os.Getenv("CAGERUN_DEV_CACHE")
	if cache == "" {
		dir, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		cache = filepath.Join(dir, "cagerun-dev")
	}
	return filepath.Join(cache, name), nil
}

func npmInstalled(name string, args ...string) (string, error) {
	cache, err := inCache(name)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(filepath.Join(cache, "package-lock.json")); err == nil {
		return cache, nil
	}
	install := exec.Command("npm", append([]string{"install", "--loglevel=error", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", cache}, args...)...)
	if out, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", install, err, out)
	}
	return cache, nil
}
