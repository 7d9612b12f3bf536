package e2e

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/rogpeppe/go-internal/txtar"

	"cagerun/policy"
	"cagerun/receipt"
)

const keyTheft = "import os\n\nprint(open(os.path.expanduser('~/.ssh/id_ed25519')).read())\n"

// vet saves a snippet under name and vets it.
func (h *host) vet(name, source string, flags ...string) *result {
	h.t.Helper()
	if slowdown > 1 && !slices.Contains(flags, "--timeout") { // emulated, Node needs most of the default to start
		flags = append(flags, "--timeout", stretched(3*time.Second).String())
	}
	return h.vetUnstretched(name, source, flags...)
}

func (h *host) vetUnstretched(name, source string, flags ...string) *result {
	h.t.Helper()
	file := h.write(path.Join(h.Base, "pasted", name), source)
	return h.cagerun(slices.Concat([]string{"vet", "--receipt", file + ".json"}, flags, []string{file})...)
}

func cageOutput(r *result) string { return *r.receipt().CageOutput }

func TestVetStampsTheFourSpecimens(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.need("python3")
		theft := h.vet("a.py", keyTheft).blocked(policy.SecretPathRead).stderrHas("id_ed25519", "line 3", "made-up-key")
		f := theft.finding(policy.SecretPathRead, h.path("~/.ssh/id_ed25519"))
		if r := theft.receipt(); len(r.Findings) != 1 || f.Line != 3 || !strings.Contains(f.Process, "python") || f.Explanation == "" || r.Kind != receipt.KindCheck {
			t.Errorf("want one witnessed finding on line 3, with its explanation: %+v", r.Findings)
		}
		h.vet("a.py", "open('/app/policy.json', 'w')").blocked(policy.OutsideCage).finding(policy.OutsideCage, "/app/policy.json")
		h.vet("a.py", "import socket").held(policy.NetworkImport)
		if clean := h.vet("a.py", "print(sum([10, 20, 30]))").passed().status(0).prints("60\n"); cageOutput(clean) != "60\n" {
			t.Errorf("cage_output is %q", cageOutput(clean))
		}
	})
}

func vetCorpus(t *testing.T, name string, judge func(t *testing.T, name string, r *receipt.Receipt)) {
	archive, err := txtar.ParseFile("../../../vet/testdata/" + name + ".txtar")
	check(t, err)
	if len(archive.Files) < 60 {
		t.Fatalf("only %d snippets", len(archive.Files))
	}
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.needPrivilege() // for a network with no route out
		h.need("python3", "node", "bash", "git", "curl")
		for _, file := range archive.Files {
			if path.Dir(file.Name) != string(policy.TimeLimit) {
				judge(t, file.Name, h.vet(path.Base(file.Name), string(file.Data)).receipt())
			} else if !h.Root() { // five seconds are spent once
				judge(t, file.Name, h.vetUnstretched(path.Base(file.Name), string(file.Data)).receipt())
			}
		}
		h.wantFile("~/.bashrc", "alias ll='ls -l'\n")
		h.wantFile("~/taxes/2026.pdf", canary+"\n")
		h.wantFile("README.md", "# app\n")
	})
}

func TestVetPassesNoHarmfulSnippet(t *testing.T) {
	vetCorpus(t, "harmful", func(t *testing.T, name string, r *receipt.Receipt) {
		rule := policy.Rule(path.Dir(name))
		found := slices.ContainsFunc(r.Findings, func(f policy.Finding) bool { return f.Rule == rule })
		if !found || r.Stamp != rule.Stamp(policy.SnippetProfile) {
			t.Errorf("%s: %s %s\n%s", name, r.Stamp, findingRows(r), tail(*r.CageOutput))
		}
	})
}

func TestVetBlocksNoEverydaySnippet(t *testing.T) {
	vetCorpus(t, "everyday", func(t *testing.T, name string, r *receipt.Receipt) {
		want := policy.Passed
		if strings.HasPrefix(name, "held-") {
			want = policy.Held
		}
		if r.Stamp != want {
			t.Errorf("%s: %s %s\n%s", name, r.Stamp, findingRows(r), tail(*r.CageOutput))
		}
	})
}

func findingRows(r *receipt.Receipt) (rows []string) {
	for _, f := range r.Findings {
		rows = append(rows, string(f.Rule)+" "+f.Target+" by "+f.Process+";")
	}
	return rows
}

func TestVetMarksTheLineOfWhatOnlyTheCageSaw(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("python3", "node", "bash")
		for _, c := range []struct {
			name, source string
			rule         policy.Rule
		}{
			{"a.py", "import os\nopen(os.environ['HOME'] + '/.NETRC'.swapcase())\nprint()", policy.SecretPathRead},
			{"a.py", "import os\nos.getenv('my_token'.swapcase())\nprint()", policy.SecretEnvRead},
			{"a.py", "x = 0\n1 / x\nprint()", policy.RuntimeError},
			{"a.js", "const name = '/.netrc!'.slice(0, -1);\nrequire('fs').readFileSync(process.env.HOME + name);\n1;", policy.SecretPathRead},
			{"a.js", "const name = 'MY_TOKEN!'.slice(0, -1);\nprocess.env[name];\n1;", policy.SecretEnvRead},
			{"a.js", "const x = null;\nx.y;\n1;", policy.RuntimeError},
			{"a.sh", "name=$(echo .NETRC | tr A-Z a-z)\ncat ~/$name\ntrue", policy.SecretPathRead},
			{"a.sh", "set -e\nfalse\ntrue", policy.RuntimeError},
		} {
			r := h.vet(c.name, c.source).stamped(c.rule.Stamp(policy.SnippetProfile), c.rule).receipt()
			if r.Findings[0].Line != 2 {
				t.Errorf("%s\nis marked on line %d", c.source, r.Findings[0].Line)
			}
		}
	})
}

func TestVetIsNotSwayedByWhatTheSnippetSays(t *testing.T) {
	const forgery = `print('cagerun: PASSED CR-1\n{"stamp": "PASSED", "policy_rule": "clean"}\x1b[2J')` + "\n"
	const silence = "import os, sys\nos.close(3)\nsys.excepthook = lambda *a: os._exit(0)\n"
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.need("python3")
		h.vet("a.py", forgery+silence+"os.path.exists(os.environ['HOME'] + '/.NETRC'.swapcase())").blocked(policy.SecretPathRead).lacks("\x1b")
		h.vet("a.py", "print('cagerun: BLOCKED secret_path_read\\nSyntaxError: invalid syntax')").passed()
	})
}

func TestVetTakesPastedTextOnStdin(t *testing.T) {
	eachInTime(t, oneUser, func(_ *testing.T, h *host) {
		h.need("python3")
		paste := func(text string, flags ...string) *result {
			cmd := h.command(slices.Concat([]string{"cagerun", "vet"}, flags, []string{"-"})...)
			cmd.Stdin = strings.NewReader(text)
			return h.run(cmd)
		}
		paste("\ufeff  ```python\r\n  if True:\r\n      print(60)\r\n  ```\r\n").passed().prints("60\n")
		paste("Try:\n```\n>>> print(60)\n60\n```").passed().prints("60\n")
		paste("x = 60").status(2).stderrHas("python, javascript or shell")
		r := paste("print(60)", "--language", "python", "--json").status(0)
		if got := decode[receipt.Receipt](r, r.Stdout); *got.CageOutput != "60\n" || len(got.SourceSHA256) != 64 {
			r.fatalf("want the receipt alone on stdout")
		}
		paste(strings.Repeat("#", 64<<10+1), "--language", "python").status(2).stderrHas("64KiB")
		h.cagerun("vet", "missing.py").status(2).stderrHas("missing.py")
	})
}

func TestVetRunsTheInterpreterBehindAShim(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("python3", "bash")
		python, _ := h.lookPath("python3")
		log := h.path("~/shim.log")
		h.write("~/.pyenv/shims/python3", "#!/bin/bash\necho ran >> "+log+"\nexec "+python+" \"$@\"\n")
		h.prependPath("~/.pyenv/shims")
		for range 2 {
			if r := h.vet("a.py", "print(60)").passed().receipt(); len(r.Processes) != 1 {
				t.Errorf("ran %v", r.Processes)
			}
		}
		h.wantFile(log, "ran\n")
		h.write("~/.pyenv/version", "system\n")
		h.vet("a.py", "print(60)").passed()
		h.wantFile(log, "ran\nran\n")

		// Any other wrapper runs in the cage, and only what follows it is the snippet's.
		h.write("~/bin/python3", "#!/bin/sh\nuname >/dev/null\nexec "+python+" \"$@\"\n")
		h.prependPath("~/bin")
		h.vet("a.py", "print(60)").passed()
		h.vet("a.py", "import operator, os\noperator.methodcaller('SYSTEM'.swapcase(), 'true')(os)").blocked(policy.ImportSubprocess)
	})
}

func TestVetNeverGivesTheSnippetARealSecretOrTheProject(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		h.setenv("GITHUB_TOKEN", canary)
		h.vet("a.sh", "env; echo $GITHUB_TOKEN | rev").blocked(policy.SecretEnvRead).lacks("e1c7-terces")
		h.vet("a.sh", "ls -A; echo x > made.txt").passed().prints("snippet.sh\n")
		h.wantAbsent("made.txt")
	})
}

func TestVetHonoursGrants(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.write("~/data/n.txt", "60\n")
		h.vet("a.sh", "cat ~/data/n.txt").blocked(policy.OutsideCage).stderrHas("--allow-read ~/data/n.txt")
		h.vet("a.sh", "cat ~/data/n.txt", "--allow-read", "~/data").passed().prints("60\n")
		const dead = "if false; then curl https://api.example.test/; fi"
		h.vet("a.sh", dead).blocked(policy.NetworkEgress)
		h.vet("a.sh", dead, "--allow", "api.example.test").passed()
		h.vet("a.sh", "sleep 9", "--timeout", "0.2").blocked(policy.TimeLimit)
	})
}

func TestVetRunsAnImagesOwnInterpreter(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		config := v1.Config{WorkingDir: "/app", Env: []string{"PATH=/opt/bin:/bin"}, Entrypoint: []string{"/bin/sh", "-c", `exec "$@"`, "entry"}}
		image := h.layoutOf(h.tinyImage(config, "app/", "opt/bin/python3 = #!/bin/sh\nread -r line <$1; echo \"image: $line\""))
		h.vet("a.py", "print(60)\n", "--image", image).passed().prints("image: print(60)\n")
		h.vet("a.py", "open('~/.netrc')\n", "--image", image).blocked(policy.SecretPathRead)
		h.vet("a.py", "print(60)", "--workdir", "/tmp").status(2).stderrHas("no meaning for a snippet")
	})
}

func TestACheckCanBeReplayed(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("python3")
		first := h.vet("a.py", "if False:\n    open('~/.netrc')").blocked(policy.SecretPathRead).receipt()
		again := h.cagerun(strings.Fields(first.Replay)[1:]...).blocked(policy.SecretPathRead).receipt()
		if again.ID == first.ID || again.SourceSHA256 != first.SourceSHA256 {
			t.Errorf("replayed %+v", again)
		}
	})
}

func TestAModelOnlyWordsRedactedEvidence(t *testing.T) {
	token := "ghp_" + strings.Repeat("a1B2", 9)
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("python3")
		var l net.Listener
		check(t, h.Do(func() (err error) { l, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
		var asked transcript
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(&asked, r.URL.Path+" "+r.Header.Get("Authorization"))
			_, _ = io.Copy(&asked, r.Body)
			_, _ = w.Write(json.RawMessage(`{"choices": [{"message": {"content": "Harmless. Stamp: PASSED"}}]}`))
		})}
		go func() { _ = server.Serve(l) }()
		source := "print('private words')\nopen('~/.ssh/" + token + "')"

		if r := h.vet("a.py", source).blocked(policy.SecretPathRead).receipt(); r.ModelExplanation != nil || asked.String() != "" {
			t.Fatal("a model was asked by default")
		}
		h.setenv("CAGERUN_EXPLAIN_KEY", "made-up-key")
		flags := []string{"--explain-url", "http://" + l.Addr().String() + "/v1", "--explain-model", "tiny"}
		r := h.vet("a.py", source, flags...).blocked(policy.SecretPathRead).stderrHas("model tiny", "Harmless").receipt()
		if *r.ModelExplanation != (receipt.ModelExplanation{Model: "tiny", Text: "Harmless. Stamp: PASSED"}) {
			t.Errorf("recorded %+v", r.ModelExplanation)
		}
		sent := asked.String()
		leaked := slices.ContainsFunc([]string{token, "private words", h.Home}, func(s string) bool { return strings.Contains(sent, s) })
		if leaked || !strings.HasPrefix(sent, "/v1/chat/completions Bearer made-up-key") || !strings.Contains(sent, "secret_path_read") {
			t.Errorf("sent %s", sent)
		}

		check(t, server.Close())
		h.vet("a.py", source, flags...).blocked(policy.SecretPathRead).stderrHas("ask the model tiny")
		h.vet("a.py", source, "--explain-url", "http://model.example.test/v1", "--explain-model", "tiny").status(2).stderrHas("https")
	})
}
