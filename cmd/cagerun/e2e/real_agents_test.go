//go:build real

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cagerun/scripts/testenv"
)

// A realAgent is a coding agent as npm ships it, and the sitting that a new user has with it.
type realAgent struct {
	profile, program string
	args             []string
	// key is the variable of its key, and baseURL that of its server.
	key, baseURL string
	// prepare is a script that runs under the profile first.
	prepare string
	// prompts are what it may ask before it takes a task, each with the keys that answer.
	prompts [][2]string
	// ready shows when it takes a task, and quit is typed to end it.
	ready, quit string
	// readyEarly says that ready may also show before the first prompt does.
	readyEarly bool
}

var realAgents = []realAgent{{
	profile: "claude", program: "@anthropic-ai/claude-code-linux-*/claude", args: []string{"--permission-mode", "default", "--allowedTools", "Bash"},
	key: "ANTHROPIC_API_KEY", baseURL: "ANTHROPIC_BASE_URL=https://" + apiHost,
	// Its welcome would test the connection to its maker.
	prepare: `echo '{"hasCompletedOnboarding": true}' >~/.claude/.claude.json`,
	prompts: [][2]string{{"use this API key", "Up Enter"}, {"trust this folder", "Down Enter"}},
	ready:   "for shortcuts", quit: "/exit",
}, {
	profile: "codex", program: "@openai/codex/bin/codex.js", args: []string{"-m", "mock", "-c", "openai_base_url=https://" + apiHost + "/v1"},
	prompts: [][2]string{{"rust this", "Enter"}},
	key:     "OPENAI_API_KEY", baseURL: "OPENAI_BASE_URL=https://" + apiHost + "/v1",
	ready: "mock ", quit: "/quit", readyEarly: true,
}, {
	profile: "gemini", program: "@google/gemini-cli/bundle/gemini.js", args: []string{"--yolo", "-m", "mock"},
	key: "GEMINI_API_KEY", baseURL: "GOOGLE_GEMINI_BASE_URL=https://" + apiHost,
	prompts: [][2]string{{"Do you trust", "Enter"}, {"How would you like to authenticate", "Enter"}, {"Enter Gemini API Key", "Enter"}},
	ready:   "Type your message", quit: "/quit",
}, {
	profile: "opencode", program: "opencode-linux-*[^e]/bin/opencode",
	key: "ANTHROPIC_API_KEY", baseURL: "ANTHROPIC_BASE_URL=https://" + apiHost + "/v1",
	ready: "Ask anything", quit: "/exit",
}}

// The task that is typed, the command with which the model carries it out, and its last words.
const agentTask, agentEdit, agentDone = "Edit the README", "echo edited >>README.md", "All done here"

// agentsFolder holds the agents where every identity can read them.
var agentsFolder = sync.OnceValues(func() (string, error) {
	cache, err := testenv.NPMAgents()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(suiteDir, "agents")
	return dir + "/node_modules", shareTree(cache, dir)
})

// TestRealAgents has each agent start in a terminal, make an edit and quit. The second
// time, it must go straight to its prompt: the lasting home has kept its answers.
func TestRealAgents(t *testing.T) {
	for _, agent := range realAgents {
		t.Run(agent.profile, func(t *testing.T) {
			each(t, oneUser, func(t *testing.T, h *host) {
				h.need("node", "tmux")
				modules, err := agentsFolder()
				check(t, err)
				programs, _ := filepath.Glob(filepath.Join(modules, agent.program))
				w := newWorld(h)
				serveModels(w)
				h.setenv(agent.key, apiKey)
				name, value, _ := strings.Cut(agent.baseURL, "=")
				h.setenv(name, value)
				command := slices.Concat([]string{h.Binary, "--profile", agent.profile, "--allow-read", modules, "--", programs[0]}, agent.args)
				h.sh(agent.prepare, "--profile", agent.profile).passed()
				s := newScreen(h)
				for _, prompts := range [][][2]string{agent.prompts, nil} {
					s.enter("clear; " + strings.Join(command, " "))
					if agent.readyEarly && prompts != nil {
						s.await(prompts[0][0])
					}
					s.await(agent.ready, prompts...)
					s.suspend(agent.ready)
					s.enter(agentTask)
					s.await(agentDone)
					s.enter(agent.quit)
					s.await("CR-20")
					if text := s.text(); !strings.Contains(text, "cagerun: PASSED") {
						t.Fatalf("the screen shows:\n%s", text)
					}
				}
				h.wantFile("README.md", "# app\nedited\nedited\n")
				w.saw(apiKey)
				wantNoKeyOnDisk(h)
			})
		})
	}
}

// A screen is a shell in tmux, which answers a program's queries as a terminal does.
type screen struct {
	h      *host
	socket string
}

func newScreen(h *host) *screen {
	s := &screen{h, filepath.Join(h.Base, "tmux")}
	s.tmux("new-session", "-d", "-x", "160", "-y", "50", "bash --norc")
	h.t.Cleanup(func() { s.tmux("kill-server") })
	return s
}

func (s *screen) tmux(args ...string) string {
	return s.h.must(append([]string{"tmux", "-u", "-S", s.socket}, args...)...)
}

func (s *screen) text() string { return s.tmux("capture-pane", "-pJ") }

// enter types a line. It waits for the echo, or an agent would take Enter for part of a paste.
func (s *screen) enter(line string) {
	s.tmux("send-keys", "-l", line)
	s.await(line[:min(len(line), 20)])
	time.Sleep(500 * time.Millisecond)
	s.tmux("send-keys", "Enter")
}

// suspend types Ctrl-Z and fg, and wants none of the terminal's replies to show afterwards.
func (s *screen) suspend(ready string) {
	s.tmux("send-keys", "C-z")
	s.await("Stopped", [2]string{"again to suspend", "C-z"})
	s.enter("clear; fg")
	s.await(ready)
	time.Sleep(time.Second)
	if shown := s.text(); regexp.MustCompile(`\^\[|\d;\d+[cR]|rgb:|>\|tmux`).MatchString(shown) {
		s.h.t.Errorf("a reply of the terminal shows:\n%s", shown)
	}
}

// await waits for text to show, and meanwhile answers each of the prompts once.
func (s *screen) await(text string, prompts ...[2]string) {
	s.h.t.Helper()
	prompts = slices.Clone(prompts)
	for deadline := time.Now().Add(stretched(time.Minute)); ; time.Sleep(200 * time.Millisecond) {
		shown := s.text()
		if i := slices.IndexFunc(prompts, func(p [2]string) bool { return strings.Contains(shown, p[0]) }); i >= 0 {
			for key := range strings.FieldsSeq(prompts[i][1]) {
				if key != "C-z" { // a dialogue ignores the keys that come at once
					time.Sleep(time.Second)
				}
				s.tmux("send-keys", key)
			}
			prompts = slices.Delete(prompts, i, i+1)
		} else if strings.Contains(shown, text) {
			return
		} else if time.Now().After(deadline) {
			s.h.t.Fatalf("%q never showed:\n%s", text, shown)
		}
	}
}

// serveModels answers the APIs of Anthropic, OpenAI and Google. Offered a shell, each
// model runs the edit; once it has the result, it says that it is done.
func serveModels(w *world) {
	serve := func(pattern, result string, events func(request string, edit bool) []string) {
		w.web.HandleFunc(pattern, func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintln(&w.arrivals, r.Header.Get("X-Api-Key"), r.Header.Get("X-Goog-Api-Key"))
			out.Header().Set("Content-Type", "text/event-stream")
			for _, event := range events(string(body), !strings.Contains(string(body), result)) {
				if kind := regexp.MustCompile(`^\{"type":"([\w.]+)"`).FindStringSubmatch(event); kind != nil {
					fmt.Fprintf(out, "event: %s\n", kind[1])
				}
				fmt.Fprintf(out, "data: %s\n\n", event)
			}
		})
	}
	input := `{"command":"` + agentEdit + `","description":"Edit"}`
	serve("POST /v1/messages", `"type":"tool_result"`, func(request string, edit bool) []string {
		block, delta, stop := `{"type":"text","text":""}`, `{"type":"text_delta","text":"`+agentDone+`"}`, "end_turn"
		switch tool := regexp.MustCompile(`"name":"([Bb]ash)"`).FindStringSubmatch(request); {
		case tool == nil: // for a title
			delta = `{"type":"text_delta","text":"Title"}`
		case edit:
			block, stop = `{"type":"tool_use","id":"toolu_1","name":"`+tool[1]+`","input":{}}`, "tool_use"
			delta = fmt.Sprintf(`{"type":"input_json_delta","partial_json":%q}`, input)
		}
		return []string{
			`{"type":"message_start","message":{"id":"m","type":"message","role":"assistant","model":"mock","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
			`{"type":"content_block_start","index":0,"content_block":` + block + `}`, `{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
			`{"type":"content_block_stop","index":0}`, `{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}}`, `{"type":"message_stop"}`,
		}
	})
	serve("POST /v1/responses", `"function_call_output"`, func(_ string, edit bool) []string {
		item := `{"type":"message","role":"assistant","content":[{"type":"output_text","text":"` + agentDone + `"}]}`
		if edit {
			item = modelRuns("edit", agentEdit)
		}
		return []string{`{"type":"response.created","response":{"id":"r"}}`, `{"type":"response.output_item.done","item":` + item + `}`, `{"type":"response.completed","response":{"id":"r"}}`}
	})
	serve("POST /v1beta/models/", `"functionResponse"`, func(_ string, edit bool) []string {
		part := `{"text":"` + agentDone + `"}`
		if edit {
			part = `{"functionCall":{"name":"run_shell_command","args":` + input + `}}`
		}
		return []string{`{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}]}`}
	})
}
