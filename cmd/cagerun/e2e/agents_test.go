package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"cagerun/policy"
	"cagerun/runtime"
	"cagerun/scripts/testenv"
)

func TestAnAgentStaysLoggedInAndSeesTheUsersEdits(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.write("~/.codex/auth.json", canary)
		h.sh("ls -A ~/.codex; echo first >~/.codex/auth.json", "--profile", "codex").passed().prints("config.toml\n")
		s := h.liveShell("--profile", "codex")
		s.want("cd ~/.codex; cat auth.json; echo second >new; mv new auth.json", "first\n")
		h.saveByRename("README.md", "edited\n")
		s.want("cat README.md", "edited\n")
		s.end().passed()
		h.sh("cat ~/.codex/auth.json", "--profile", "codex", "--live=false").passed().prints("second\n")
		h.wantFile("~/.codex/auth.json", canary)
		h.sh("cat ~/.codex/auth.json", "--profile", "claude").blocked(policy.SecretPathRead).prints("")
		h.sh("head -c 20m /dev/zero >~/.codex/big; sleep 100", "--profile", "codex", "--disk", "8m").stamped(policy.Held, policy.DiskLimit)
	})
}

func TestAgentProfilesKeepKeysOutAndCanBeExtended(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		for profile, key := range map[string]string{"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY", "gemini": "GEMINI_API_KEY"} {
			script := "echo ${" + key + ":+set}; env >&2; touch ~/." + profile + "/mine"
			h.sh(script, "--profile", profile).passed().prints("\n")
			h.setenv(key, apiKey)
			if r := h.sh(script, "--profile", profile).passed().prints("set\n"); r.receipt().Tier.Workspace != "live" {
				r.fatalf("want a live run")
			}
		}
		h.sh("echo $CLAUDE_CONFIG_DIR", "--profile", "claude").prints(h.Home + "/.claude\n")
		h.write("~/.config/cagerun/config.yaml", "profiles:\n  mine: {extends: claude, env: [A=1], lasting-home: .other}\n")
		h.sh("echo $A; ls ~/.claude ~/.other", "--profile", "mine").passed().stdoutHas("1\n", "mine\n")
		h.cagerun("--lasting-home", "../x", "--", "true").status(2)
	})
}

// codexFolder holds the real Codex CLI, where every identity can read it.
var codexFolder = sync.OnceValues(func() (string, error) {
	cache, err := testenv.NPMPeers()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(suiteDir, "codex", "node_modules")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return dir, shareTree(cache+"/node_modules/@openai", dir+"/@openai")
})

// shareTree copies a folder, by hard links where it can.
func shareTree(from, to string) error {
	if out, err := exec.Command("sh", "-c", `cp -RPlT "$0" "$1" 2>/dev/null || cp -RPT "$0" "$1"`, from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("copy %s: %w\n%s", from, err, out)
	}
	return nil
}

// serveModel answers the Responses API with each item in turn, one a request.
func serveModel(w *world, requests io.Writer, items ...string) {
	var mu sync.Mutex
	w.web.HandleFunc("POST /v1/responses", func(out http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = io.Copy(requests, r.Body)
		out.Header().Set("Content-Type", "text/event-stream")
		for _, event := range []string{
			`"response.created","response":{"id":"r"}`, `"response.output_item.done","item":` + items[0], `"response.completed","response":{"id":"r"}`,
		} {
			fmt.Fprintf(out, "data: {\"type\":%s}\n\n", event)
		}
		items = items[min(1, len(items)-1):]
	})
}

func modelRuns(id, command string) string {
	arguments, _ := json.Marshal(map[string]string{"cmd": command})
	return fmt.Sprintf(`{"type":"function_call","call_id":%q,"name":"exec_command","arguments":%q}`, id, arguments)
}

func TestCodexCompletesATask(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.need("node", "npm")
		modules, err := codexFolder()
		check(t, err)
		w, requests := newWorld(h), &transcript{}
		serveModel(w, requests,
			modelRuns("edit", "apply_patch <<'END'\n*** Begin Patch\n*** Update File: README.md\n@@\n-# app\n+# edited\n*** End Patch\nEND"),
			modelRuns("run", "git commit -qam Edit && echo committed $((6 * 7)); env; cat /proc/*/environ ~/.codex/auth.json"),
			`{"type":"message","role":"assistant","content":[{"type":"output_text","text":"All done."}]}`)
		h.setenv("OPENAI_API_KEY", apiKey)
		h.cage("--profile", "codex", "--secret", "OPENAI_API_KEY@"+apiHost, "--allow-read", modules, "--",
			modules+"/@openai/codex/bin/codex.js", "exec", "-m", "mock", "-c", "model_provider=mock",
			"-c", `model_providers.mock={name="mock", base_url="https://`+apiHost+`/v1", env_key="OPENAI_API_KEY"}`, "Edit the README and commit it").
			passed().stdoutHas("All done.")
		h.native("git", "show", "HEAD:README.md").prints("# edited\n")
		w.saw("POST " + apiHost + "/v1/responses Bearer " + apiKey + "\n")
		if sent := requests.String(); !strings.Contains(sent, "committed 42") || strings.Contains(sent, canary) {
			t.Errorf("the model was sent:\n%s", tail(sent))
		}
		wantNoKeyOnDisk(h)
	})
}

func TestAPushThatCarriesAProtectedChangeIsRefused(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		liveProject(h)
		h.must("sh", "-ec", "git init -q --bare remote.log; git remote add origin $PWD/remote.log; git push -qu origin main; git config alias.send push")
		const smuggle = "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:src/a),.github/workflows/new.yml; git commit -qm Smuggle; "
		const remote = "git -C remote.log log -1 --format=%s main"
		for _, live := range []string{"--live=false", "--live"} {
			// The user's own unpushed changes are theirs to send.
			h.must("sh", "-ec", "for i in 1 2; do echo $i >>.github/workflows/ci.yml; git commit -qam Mine; done")
			h.sh("echo x >>src/a; git commit -qam Fine; git push -q; "+remote, live).passed().prints("Fine\n")
			h.sh(smuggle+"git send -q --no-verify; "+remote, live).blocked(policy.CIConfig).prints("Fine\n").
				stderrHas("refused a git push: it could carry a change to .github/workflows/new.yml in commit ")
		}
		h.sh("git push -q; "+remote, "--live").blocked(policy.CIConfig).prints("Fine\n")
	})
}

func TestAskHoldsANewHostUntilTheUserAnswers(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		w := newWorld(h)
		s := h.liveShell("--ask")
		s.send("curl -sS https://" + apiHost + "; echo y\n")
		terminal := h.startPTY(h.command("cagerun", "ask"))
		terminal.expect("wants to reach " + apiHost + ". Allow it for this run?")
		w.neverSaw(apiHost)
		terminal.send("y\n")
		s.expect("hello from " + apiHost + "\ny\n")
		terminal.send("\x03")
		terminal.wait()
		s.want("curl -sS http://"+apiHost, "hello from "+apiHost+"\n")
		s.end().passed().noted(policy.Asked, apiHost)

		s = h.liveShell("--ask")
		s.send("curl -s https://no.example.test; echo over\n")
		eventually(func() bool {
			r := h.cagerun("ask", "--json")
			return len(decode[map[string][]runtime.Question](r, r.Stdout)["questions"]) == 1
		})
		h.cagerun("ask", "--allow", "other.example.test").status(2)
		h.cagerun("ask", "--deny", "no.example.test").status(0)
		s.expect("over\n")
		s.do("(curl -s https://unanswered.example.test >/dev/null 2>&1 &)")
		eventually(func() bool { return h.cagerun("ask").Stdout != "" })
		r := s.end().blocked(policy.NetworkEgress)
		r.finding(policy.NetworkEgress, "no.example.test")
		r.finding(policy.NetworkEgress, "unanswered.example.test")
		w.neverSaw("no.example", "unanswered.example")
	})
}
