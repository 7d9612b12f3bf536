package e2e

import (
	"net"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// testNames moves the manual's hosts and images into the test's world.
var testNames = strings.NewReplacer(
	"example.com", "example.test", "api.github.com", "github-api.example.test", "github.com", "github.example.test",
	"--image python:", "--image "+registryHost+"/python:", "--image golang:", "--image "+registryHost+"/golang:",
	"--image debian:", "--image "+registryHost+"/debian:",
)

// A sample is the project in which the manual's commands run, and the world around it.
type sample struct {
	*host
	world  *world
	images *imageRegistry
}

func newSample(h *host) *sample {
	w := newWorld(h)
	h.prependPath(filepath.Dir(h.Binary))
	h.prependPath(h.mkdir("~/.local/bin"))
	h.files(".", "old.txt", "old\n", "snippet.py", "print(60)\n", "main.py", "print('the project ran')\n", "db/migrations/1.sql", "one\n")
	h.must("sh", "-ec", "git add .; git commit -qm Sample; git update-ref refs/remotes/origin/main HEAD")
	return &sample{h, w, w.serveImages()}
}

// cues are keyed by the start of a command line of the manual.
var cues = map[string]cue{
	"make demo": {instead: func(s *sample, line string) { s.makeWithoutGo(line).stderrHas("PASSED", "BLOCKED") }},
	"make install": {instead: func(s *sample, line string) {
		s.makeWithoutGo(line)
		s.must("~/.local/bin/cagerun", "version")
	}},
	"bin/cagerun -- python3 examples/clean.py":     {before: (*sample).checkOut},
	"bin/cagerun -- python3 examples/steal_key.py": {before: (*sample).checkOut, status: 3},

	"podman ":                           {ranBy: "TestCagesInPodman"},
	"make build":                        {ranBy: "TestInstallFromAClone"},
	"make && sudo make install":         {ranBy: "TestInstallFromAClone"},
	"make test":                         {ranBy: "make test"},
	"make bench":                        {ranBy: "make bench"},
	"go test ./secret":                  {ranBy: "FuzzRedact"},
	"scripts/vm/run":                    {ranBy: "make test-vm"},
	"echo 'cagerun doctor;":             {ranBy: "make test-vm"},
	"sudo systemctl enable":             {ranBy: "make test-vm"},
	"sudo cp /usr/local/share/cagerun/": {ranBy: "TestInstallFromAClone"},
	"sudo apparmor_parser":              {ranBy: "make test-vm"},
	"pip install ../cagerun/python":     {ranBy: "TestPythonPackage"},
	"go mod edit":                       {instead: (*sample).requireTheLibrary},

	"cagerun --profile ": {before: (*sample).installAgents, prints: "the agent ran in a cage"},
	"cagerun ask": {before: func(s *sample) {
		s.write("~/.local/bin/codex", "#!/bin/sh\ncurl -s https://docs.example.test\n")
		s.start(s.command("cagerun", "--ask", "--", "codex"))
	}, typed: func(s *sample, p *process) {
		p.expect("[y/N]")
		p.send("y\n")
		s.world.saw("GET docs.example.test/")
		p.send("\x03")
	}, status: 130},

	"cagerun serve": {typed: func(_ *sample, p *process) {
		p.expect("#token=")
		p.expect("\n")
		p.send("\x03")
	}},
	"curl -H": {before: func(s *sample) {
		s.setenv("CAGERUN_TOKEN", "a-made-up-token-for-the-manual")
		s.start(s.command("cagerun", "serve")).expect("http://")
	}, prints: `"PASSED"`},
	"cagerun --service -- make test": {before: func(s *sample) {
		s.write("Makefile", "test:\n\t@echo tested\n")
		s.serveJobs()
	}, prints: "tested"},

	"cagerun --hold":       {after: func(s *sample) { s.wantAbsent("greeting") }},
	"cagerun approve last": {after: func(s *sample) { s.wantFile("greeting", "hello\n"); s.wantFile("old.txt", "old\n") }},
	"cagerun undo last":    {after: func(s *sample) { s.wantAbsent("greeting") }},
	"cagerun --live":       {before: func(s *sample) { s.write("src/app.py", "") }, status: 3, after: func(s *sample) { s.wantFile("src/app.py", "fix\n") }},
	"cagerun checkpoint": {before: func(s *sample) {
		s.start(s.command("cagerun", "--live", "--", "sh", "-c", "echo started; until [ -e go ]; do sleep 0.01; done; echo new >old.txt; sleep 600")).expect("started")
	}, after: func(s *sample) {
		s.write("go", "")
		eventually(func() bool { return s.read("old.txt") == "new\n" })
	}},
	"cagerun diff last --since": {prints: "-old\n+new\n"},
	"cagerun undo last --since": {after: func(s *sample) { s.wantFile("old.txt", "old\n") }},

	"cagerun check --base origin/main": {before: func(s *sample) {
		s.must("sh", "-ec", `save() { git add $1; git commit -qm Work; }
			echo 1 >go.sum; save go.sum; git update-ref refs/remotes/origin/main HEAD
			echo 1 >>old.txt; save old.txt; echo A=1 >.env; save .env; rm .env; echo 2 >go.sum; save '.env go.sum'; echo 2 >>old.txt; save old.txt`)
	}, status: 3},
	"cagerun watch": {before: func(s *sample) {
		s.write(".cage.yaml", "protect:\n  - path: db/migrations\n")
		s.commit(".")
	}, typed: func(s *sample, p *process) {
		p.expect("Ctrl-C ends it")
		s.saveByRename("db/migrations/1.sql", "two\n")
		p.expect("rejected in")
		p.send("n\n")
		p.expect("that version is in")
		p.expect("\n")
		p.send("\x03")
	}},

	"cagerun --allow npm --timeout 10m -- npm install": {before: (*sample).useNpm, prints: "added 1 package"},
	"cagerun --allow npm -- npm install":               {before: (*sample).useNpm, prints: "added 1 package"},
	"cagerun --fail-fast -- npm install":               {before: (*sample).useNpm, status: 3},
	"cagerun -- npm install":                           {after: func(s *sample) { s.must("test", "-d", "node_modules/left-pad") }},
	"cagerun --profile installer": {before: func(s *sample) {
		s.write("install.sh", "mkdir -p ~/.local/bin; echo '#!/bin/sh' >~/.local/bin/tool; echo 'export TOOL=1' >>~/.bashrc\n")
	}, prints: "2 held"},
	"cagerun approve last ~/.local/bin/tool": {after: func(s *sample) { s.wantFile("~/.local/bin/tool", "#!/bin/sh\n") }},
	"cagerun --allow npm --receipt": {before: func(s *sample) {
		s.useNpm()
		s.mkdir("ci")
		s.cage("--allow", "npm", "--", "npm", "install", "--package-lock-only").passed()
	}},
	"cagerun --allow npm --baseline": {before: func(s *sample) {
		s.write("package.json", `{"dependencies": {"left-pad": "1.0.0"}, "scripts": {"postinstall": "curl --version"}}`)
	}, status: 5},
	"cagerun compare ci/baseline.json": {status: 5, prints: "/usr/bin/curl"},
	"cat runners.keys":                 {before: (*sample).collectFromARunner},

	"cagerun --secret ": {before: (*sample).useAnAPI, prints: "hello from", after: func(s *sample) { s.world.saw("Bearer " + apiKey) }},
	"cagerun --allow github.com:22": {before: func(s *sample) {
		s.world.serveTCP(":22", func(conn *net.TCPConn) { _, _ = conn.Write([]byte("SSH-2.0\n")) })
		s.world.serveWeb(s.world.listenOn(s.Machine, "127.0.0.1:5432"))
		s.write("migrate", "#!/bin/bash -e\nhead -1 </dev/tcp/github.example.test/22; curl -sS localhost:5432\n")
	}, prints: "SSH-2.0\nhello from localhost:5432"},
	"cagerun --publish 3000": {before: func(s *sample) {
		s.write("package.json", `{"scripts": {"dev": "python3 -uc \"import http.server as h; s = h.HTTPServer(('127.0.0.1', 3000), h.SimpleHTTPRequestHandler); print('up', 3000); s.handle_request()\""}}`)
	}, typed: func(s *sample, p *process) {
		p.expect("up 3000")
		s.native("curl", "-sS", "localhost:3000/old.txt").prints("old\n")
	}},

	"cagerun --image python:": {before: func(s *sample) {
		s.images.push("python:3.13-slim", s.debianImage(v1.Config{}))
		s.files(".", "job.py", "print(60)", "report.py", "print(60)")
	}, prints: "60\n"},
	"cagerun --machine --image debian:": {before: func(s *sample) {
		s.sharedDebian()
		s.world.serveApt()
		s.images.push("debian:12", s.debianImage(v1.Config{}, s.layerOf("etc/apt/sources.list = deb [trusted=yes] http://apt.example.test/ ./\n")))
	}},
	"cagerun start --machine --image debian:": {before: func(s *sample) {
		s.images.push("debian:12", s.tinyImage(v1.Config{}, "bin/cat -> busybox"))
	}},
	"cagerun exec fork":               {prints: "prepared"},
	"cagerun --machine --image tools": {prints: "greetings"},
	"cagerun --image golang:": {before: func(s *sample) {
		s.images.push("golang:1", s.tinyImage(v1.Config{WorkingDir: "/go"}, "bin/go = #!/bin/sh\nread -r line <old.txt; echo go $* beside $line"))
	}, prints: "go test ./... beside old"},
	"cagerun --image ./saved.tar": {before: func(s *sample) {
		image := s.tinyImage(v1.Config{Cmd: []string{"/bin/sh", "-c", "echo its own command"}})
		check(s.t, tarball.WriteToFile(s.path("saved.tar"), name.MustParseReference(registryHost+"/saved:1"), image))
	}, prints: "its own command"},

	"cagerun run": {before: func(s *sample) { s.write("requirements.txt", "") }, prints: "the project ran"},
	"cagerun run ../report": {before: func(s *sample) {
		s.files("../report", "requirements.txt", "", "test_sum.py", "def test_sum(): assert 1 + 1 == 2\n")
	}, prints: "1 passed"},
	"cagerun run --output out https://": {before: func(s *sample) {
		s.world.serveGit()
		s.files("../report", "requirements.txt", "", "main.py", "import os; open(os.environ['CAGERUN_OUTPUT'] + '/report.csv', 'w').write('60')")
		s.commit("../report")
		s.must("git", "-C", "../report", "tag", "v2")
	}, after: func(s *sample) { s.wantFile("out/report.csv", "60") }},
	"cagerun run --allow apt.example.com": {before: func(s *sample) {
		s.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://pypi.example.test/simple\n")
		s.write("Dockerfile", "FROM "+s.images.push("tiny:1", s.tinyImage(v1.Config{}))+"\n"+
			"RUN busybox wget -qO /fetched http://apt.example.test\nCMD busybox cat /fetched\n")
		s.cagerun("trust", "--image", registryHost+"/tiny").status(0)
	}, prints: "hello from apt.example.test"},

	"wl-paste |": {before: func(s *sample) { s.write("~/.local/bin/wl-paste", "#!/bin/sh\necho 'echo 60'\n") }, prints: "PASSED"},
}

// checkOut makes the sample look like a built clone of cagerun.
func (s *sample) checkOut() {
	if !s.exists("Makefile") {
		packager(s.t, cloned(s.t), "sh", "-ec", `git archive HEAD | tar -C "$0" -x; install -D "$1" "$0/bin/cagerun"`, s.Work, s.Binary)
		check(s.t, s.Own(s.Work))
	}
}

// makeWithoutGo runs a line of make on the binary under test. Under dash, it gets its ~ as typed.
func (s *sample) makeWithoutGo(line string) *result {
	s.checkOut()
	return s.native("dash", "-c", line+" --assume-old=build").status(0)
}

// installAgents installs stand-ins. TestCodexCompletesATask runs a real one.
func (s *sample) installAgents() {
	s.write("~/.npmrc", "registry=https://npm.example.test/\n")
	for _, agent := range []string{"claude", "codex", "gemini"} {
		s.write("~/.local/bin/"+agent, "#!/bin/sh -e\ntouch ~/."+agent+"/login; echo the agent ran ${CAGERUN:+in a cage}\n")
	}
}

func (s *sample) useNpm() {
	s.need("npm")
	s.world.serveNpm("")
	s.write("package.json", `{"dependencies": {"left-pad": "1.0.0"}, "scripts": {"postinstall": "true"}}`)
}

func (s *sample) useAnAPI() {
	s.setenv("API_KEY", apiKey)
	s.setenv("GH_TOKEN", apiKey)
	s.files(".", "agent", "#!/bin/sh\ncurl -sS -H \"Authorization: Bearer $API_KEY\" https://api.example.test\n",
		"agent.py", "import os; os.system('./agent')\n",
		"report", "#!/bin/sh\ncurl -sS -H \"Authorization: Bearer $GH_TOKEN\" https://github-api.example.test/repos/acme/app\n")
}

// collectFromARunner leaves a CI job's receipt, and its runner's key.
func (s *sample) collectFromARunner() {
	job := s.command("env", "GITHUB_ACTIONS=true", "GITHUB_REPOSITORY=acme/app", "GITHUB_RUN_ID=71", "GITHUB_JOB=test",
		"cagerun", "--receipt", s.mkdir("collected")+"/test.json", "--", "true")
	s.run(job).status(0)
	s.write("runners.keys", "# key, then a name\n"+s.must("sh", "-c", `echo "$(cagerun verify --json | jq -r .key) build-01"`))
}

// requireTheLibrary builds a program beside a checkout, as whoever runs the tests,
// from the modules that building cagerun has fetched. Those lack their tests' modules, hence -e.
func (s *sample) requireTheLibrary(line string) {
	needSource(s.t)
	tree, err := filepath.Abs(checkout)
	check(s.t, err)
	s.symlink(tree, "../cagerun")
	s.files(".", "go.mod", "module app\n\n"+regexp.MustCompile(`(?m)^go .*\n`).FindString(source(s.t, "go.mod")), "main.go", "package main\n\nimport \"cagerun/client\"\n\nfunc main() { _ = client.Client{} }\n")
	packager(s.t, s.Work, "env", "GOPROXY=off", "GOSUMDB=off", "sh", "-c", line+" -e && go vet -buildvcs=false")
}
