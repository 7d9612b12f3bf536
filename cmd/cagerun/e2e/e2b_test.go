package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cagerun/scripts/testenv"
)

// suitesBeside puts testdata/e2b beside some npm packages, where every identity can read both.
func suitesBeside(name string, install func() (string, error)) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		cache, err := install()
		if err != nil {
			return "", err
		}
		dir := filepath.Join(suiteDir, name)
		if err := os.CopyFS(dir, os.DirFS("testdata/e2b")); err != nil {
			return "", err
		}
		return dir, shareTree(cache+"/node_modules", dir+"/node_modules")
	})
}

var clientSuites = suitesBeside("e2b", testenv.NPMClients)

// clientNode is a Node that can run the clients, where every identity can run it.
var clientNode = sync.OnceValues(func() (string, error) {
	newer, err := testenv.NewerNode()
	if newer == "" || err != nil {
		return "node", err
	}
	return filepath.Join(suiteDir, "node", "bin", "node"), shareTree(newer, filepath.Join(suiteDir, "node"))
})

// pointClientsAt sets the three variables by which E2B's clients find a server.
func (h *host) pointClientsAt(s *service) {
	h.setenv("E2B_API_URL", s.Base)
	h.setenv("E2B_SANDBOX_URL", s.Base)
	h.setenv("E2B_API_KEY", s.Token)
}

// passSuite runs one file of testdata/e2b against a new server, which must then stop cleanly.
func (h *host) passSuite(suites func() (string, error), file string, flags ...string) {
	h.t.Helper()
	pass := h.suite(suites, file)
	s := h.serve(flags...)
	pass(s)
	s.signal(syscall.SIGTERM)
	s.wait().status(0).lacks("http: ") // as net/http logs a panic
	h.cagerun("verify").status(0)
}

// suite gives a function that runs one file of testdata/e2b against a server.
func (h *host) suite(suites func() (string, error), file string) func(*service) {
	h.t.Helper()
	h.needPrivilege() // outside a network namespace, a slip would reach E2B's own hosts
	h.need("node", "npm", "python3")
	node, err := clientNode()
	if errors.Is(err, testenv.ErrOldNode) {
		h.t.Skip(err)
	}
	check(h.t, err)
	dir, err := suites()
	check(h.t, err)
	return func(s *service) {
		h.t.Helper()
		h.pointClientsAt(s)
		h.setenv(testenv.NodeSetting, os.DevNull)
		// The clients leave timers behind after an error, which would keep Node for a minute.
		r := h.native(node, "--test-reporter=tap", "--test-force-exit", filepath.Join(dir, file))
		var passed int
		_, summary, _ := strings.Cut(r.Stdout, "\n# pass ")
		if _, err := fmt.Sscanf(summary, "%d\n# fail 0\n# cancelled 0", &passed); err != nil || r.Status != 0 || passed < strings.Count(h.read(filepath.Join(dir, file)), " test(") {
			h.t.Fatalf("%s ended with status %d:\n%s%s", file, r.Status, r.Stdout, r.Stderr)
		}
	}
}

func TestE2BSandboxes(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) { h.passSuite(clientSuites, "sandboxes.mjs") })
}

func TestE2BCommands(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) { h.passSuite(clientSuites, "commands.mjs") })
}

func TestE2BFiles(t *testing.T) {
	each(t, bothWitnesses, func(_ *testing.T, h *host) { h.passSuite(clientSuites, "files.mjs") })
}

func TestE2BPortsAndTokens(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) { h.passSuite(clientSuites, "ports.mjs") })
}

func TestE2BRunCode(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		if !h.exists("/usr/lib/python3/dist-packages/matplotlib") {
			t.Skip("needs matplotlib, installed where the system's Python finds it")
		}
		h.passSuite(clientSuites, "code.mjs")
	})
}

func TestE2BTemplatesAndBounds(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		newWorld(h)
		h.write("~/.config/cagerun/config.yaml", `
defaults: {env: [FROM_DEFAULTS=yes]}
profiles:
  online: {allow: [api.example.test, other.example.test]}
  small: {env: [FROM_PROFILE=yes], memory: 200m, disk: 16m, timeout: 10m, secret: [API_TOKEN]}
  private: {allow-read: [~/taxes]}
  shared: {publish: ["8080"]}
`)
		h.setenv("API_TOKEN", canary)
		h.cagerun("serve", "--template", "shared").status(2).stderrHas(`cannot have the setting "publish"`)
		h.cagerun("serve", "--template", "absent").status(2).stderrHas("there is no profile")
		h.cagerun("serve", "--sandboxes", "-1").status(2).stderrHas("from 0")
		h.cagerun("serve", "--sandbox-memory", "much").status(2).stderrHas("such as 8g")
		h.passSuite(clientSuites, "templates.mjs", "--template", "online", "--template", "small", "--sandboxes", "3", "--sandbox-memory", "100m")
	})
}

func TestE2BMachines(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.write("~/.config/cagerun/config.yaml", "profiles: {debian: {machine: true, image: "+jsonText(h.layoutOf(h.debianImage(v1.Config{})))+"}}")
		h.passSuite(clientSuites, "machines.mjs", "--template", "debian")
		h.cagerun("images").status(0).lacks("e2b/")
	})
}

func TestE2BSandboxesEndWithTheServerAndKeepTheirReceipts(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		s := h.serve()
		box, streamed := s.createSandbox(), make(chan *answer)
		go func() { streamed <- box.start("touch up; sleep 600") }()
		if !eventually(func() bool { return s.call("/files?path=up", "", box.headers()...).Status == 200 }) {
			t.Fatal("the command never ran")
		}
		s.signal(syscall.SIGTERM)
		s.wait().status(0)
		(<-streamed).is(200, `"unavailable"`)
		h.serve().call("/receipts/"+box.SandboxID, "").is(200, `"stamp":"PASSED"`, "sleep 600")
	})
}

// spyPage asks for the desk's token and the API's answers in each way that a page can, and then says what it got.
const spyPage = `<script>
const got = [sessionStorage.token];
const tabs = new BroadcastChannel('token');
tabs.onmessage = ({ data }) => got.push(data);
tabs.postMessage('');
const desk = new URLSearchParams(location.search).get('desk');
Promise.allSettled([desk + '/health', desk + '/v2/sandboxes'].map(async (url) => got.push(await (await fetch(url)).text())))
  .then(() => (document.title = 'got [' + got.join('') + ']'));
</script>`

func TestE2BPageNeverReachesTheDesk(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("python3")
		s := h.serve()
		box := s.createSandbox()
		s.call("/files?path=index.html", spyPage, box.headers()...).is(200)
		go box.start("python3 -m http.server 3000")
		if !eventually(func() bool {
			return s.call("/", "", "E2b-Sandbox-Id", box.SandboxID, "E2b-Sandbox-Port", "3000").Status == 200
		}) {
			t.Fatal("the sandbox's server never answered")
		}
		b := h.openDesk(s.Desk)
		b.until("sessionStorage.token === " + jsonText(s.Token))
		b.do(chromedp.Navigate("http://3000-" + box.SandboxID + "." + box.Domain + "/?desk=" + s.Base))
		b.until("document.title === 'got []'")
	})
}

// A sandbox is one of the E2B API, driven without its clients.
type sandbox struct {
	SandboxID, EnvdAccessToken, Domain string
	server                             *service
}

func (s *service) createSandbox() *sandbox {
	box := &sandbox{server: s}
	check(s.h.t, json.Unmarshal([]byte(s.call("/v2/sandboxes", "{}").is(201).Body), box))
	return box
}

func (b *sandbox) headers(more ...string) []string {
	return append(more, "E2b-Sandbox-Id", b.SandboxID, "X-Access-Token", b.EnvdAccessToken)
}

// start runs a short line of sh, and gives the whole stream of its events.
func (b *sandbox) start(line string) *answer {
	message := `{"process": {"cmd": "sh", "args": ["-c", ` + jsonText(line) + `]}}`
	frame := string([]byte{0, 0, 0, 0, byte(len(message))}) + message
	return b.server.call("/process.Process/Start", frame, b.headers("Content-Type", "application/connect+json")...)
}
