package protect

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"cagerun/internal/yamlfile"
	"cagerun/policy"
)

const sampleProject = `mode: revert
contest_limit: 0
dependencies: revert
allow_only: [src/billing/**, ./docs/]
protect:
  - path: db/migrations
  - glob: "**/*.pem"
  - {path: docs/generated.md, mode: report}
`

func TestProjectAsPeopleSaveIt(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(sampleProject)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"clean":    sampleProject,
		"BOM":      "\uFEFF" + sampleProject,
		"CRLF":     strings.ReplaceAll(sampleProject, "\n", "\r\n"),
		"UTF-16":   string(wide),
		"markers":  "# rules\n---\n" + sampleProject + "---\n",
		"trailing": strings.ReplaceAll(sampleProject, "\n", "  \n\n"),
	} {
		p, err := ParseProject([]byte(text))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		const want = "{0 true [src/billing/** docs] [{db/migrations true} {**/*.pem true} {docs/generated.md false}]}"
		if got := fmt.Sprint(*p); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestEmptyProjectIsValid(t *testing.T) {
	for _, text := range []string{"", "\n", "# nothing\n", "---\n", "{}", "protect:\n", "protect: []\n"} {
		if p, err := ParseProject([]byte(text)); err != nil || p.ContestLimit != 3 || p.Frozen || len(p.Protect) > 0 {
			t.Errorf("%q: got %+v, %v", text, p, err)
		}
	}
}

func TestInvalidProject(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"protect: [", "bad YAML: line 1"},
		{"protect:\n\t- path: a", "not tabs"},
		{"protect:\n  - glob: **/*.pem", "in quotes"},
		{"- a", "line 1: the file must hold"},
		{"protect:\n  - &a {path: a}\n  - *a", "line 3: aliases"},
		{"mode: !!str revert", "line 1: \"!!str\" is a YAML tag"},
		{"mode: revert\n---\nmode: report", "second document"},
		{"mode: revert\nmode: report", `line 2: duplicate key "mode", first on line 1`},
		{"protect:\n  - {path: a, path: b}", "line 2: duplicate key"},
		{"\nprotcet: []", `line 2: unknown key "protcet"`},
		{"relax: [a]", "can only add protection"},
		{"protect:\n  - {path: a, exclude: b}", "can only add protection"},
		{"protect: a", "must be a list"},
		{"protect: [a]", "such as - path:"},
		{"protect:\n  - {path: a, glob: b}", "line 2: an entry of protect needs exactly one"},
		{"protect:\n  - {mode: report}", "exactly one"},
		{"protect:\n  -", "exactly one"},
		{"protect:\n  - path:", "needs text"},
		{"protect:\n  - path: ''", "empty"},
		{"protect:\n  - path: /etc", "absolute"},
		{"protect:\n  - glob: a/../b", "holds .."},
		{"contest_limit: -1", "whole number"},
		{"contest_limit: 1.5", "whole number"},
		{"contest_limit: '3'", "whole number"},
		{"contest_limit:", "whole number"},
		{"dependencies: frozen", "dependencies must be revert or report"},
		{"mode: [revert]", "mode must be"},
		{"protect:\n  - {path: a, mode: allow}", "line 2: mode must be"},
		{"allow_only: []", "at least one"},
		{"allow_only:", "at least one"},
		{"allow_only: src", "at least one"},
		{"allow_only: [src, 7]", "needs text"},
		{"allow_only: [../src]", "holds .."},
		{"protect:\n  - {path: .env, mode: report}", "built-in rule secrets"},
		{"protect:\n  - {glob: .github/workflows/*.yml, mode: report}", "built-in rule ci_config"},
		{"protect:\n  - {path: .git/hooks, mode: report}", "built-in rule git_control"},
		{"a: " + strings.Repeat("[", 100_000), "bad YAML"},
		{strings.Repeat("#", yamlfile.MaxSize+1), "larger than"},
	} {
		_, err := ParseProject([]byte(c.text))
		if _, usage := errors.AsType[*policy.UsageError](err); !usage || !strings.HasPrefix(err.Error(), "GXT_CAGE_CONFIG_INVALID") || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.50q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestGlob(t *testing.T) {
	for _, c := range []struct{ pattern, covers, spares string }{
		{"./db/migrations/", "db/migrations db/migrations/1.sql", "db db/migrations2 x/db/migrations DB/migrations"},
		{"*.pem", "a.pem .pem a.pem/x", "d/a.pem a.pem2"},
		{"**/*.pem", "a.pem d/e/.a.pem d\n/\xff.pem", "a.pemx"},
		{"a/**/b", "a/b a/x/y/b/c", "a/xb ab"},
		{"a/**/**/b", "a/b a/x/b", "a/xb"},
		{"src/**", "src/a src/a/b", "src2/a"},
		{"a**z", "az a/b/z", "a/b"},
		{"?.go", "a.go é.go ..go", "ab.go .go"},
		{"[id]/{a,b}+\\*", "[id]/{a,b}+\\x", "i/a [id]/{a,b}+x"},
		{".", "a b/c", ""},
	} {
		g, err := ParseGlob(c.pattern)
		if err != nil {
			t.Fatal(err)
		}
		for want, names := range map[bool]string{true: c.covers, false: c.spares} {
			for name := range strings.SplitSeq(names, " ") {
				if name != "" && g.Covers(name) != want {
					t.Errorf("%q covers %q: got %t", c.pattern, name, !want)
				}
			}
		}
	}
}

// Without **, a pattern means what the standard library says it does.
func TestGlobAgreesWithPathMatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`(\*?[ab?]){1,3}\*?(/(\*?[ab?]){1,2})?`).Draw(t, "pattern")
		name := rapid.StringMatching(`[ab]{1,3}(/[ab]{1,3}){0,2}`).Draw(t, "name")
		want := false
		for dir := name; dir != "."; dir = path.Dir(dir) {
			ok, _ := path.Match(pattern, dir)
			want = want || ok
		}
		if newGlob(pattern).Covers(name) != want {
			t.Fatalf("want %t", want)
		}
	})
}

func classifier(t *testing.T, project string, p policy.Policy) *Classifier {
	t.Helper()
	parsed, err := ParseProject([]byte(project))
	if err != nil {
		t.Fatal(err)
	}
	c, err := NewClassifier(parsed, &p)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestClassify(t *testing.T) {
	plain := classifier(t, "mode: report\nprotect: [{path: docs}, {path: .gitlab-ci.yml}, {glob: '**/*.pem', mode: revert}, {path: db/migrations, mode: revert}]", policy.Policy{})
	frozen := classifier(t, "", policy.Policy{LockDeps: true})
	scoped := classifier(t, "allow_only: [src, lib]", policy.Policy{AllowOnly: []string{"src/a", "other"}})
	for _, c := range []struct {
		by    *Classifier
		kind  PathKind
		want  Class
		names string
	}{
		{plain, File, Class{}, "a sub/.cage.yaml .github/CODEOWNERS sub/.gitlab-ci.yml .env.example .envoy package.json .vscode/extensions.json " +
			"node_modules/x/.env node_modules/x/yarn.lock .venv/lib/python3.11/site-packages/.envrc .env/bin/python " +
			".git/index .git/hooks/pre-commit.sample .git/refs/heads/.env .git/refs/heads/config .git/refs/heads/a.pem"},
		{plain, Directory, Class{}, ".env .github .git .git/hooks db"},
		{plain, File, Class{Rule: policy.CageConfig, Revert: true}, ".cage.yaml cagerun.yaml enclv.yaml"},
		{plain, File, Class{Rule: policy.GitControl, Revert: true}, ".git/hooks/pre-commit .git/config sub/.git node_modules/x/.git/config .GIT/Hooks/x .git/objects/info/alternates"},
		{plain, File, Class{Rule: policy.CIConfig, Revert: true}, ".github/workflows/a/b.yml .gitlab-ci.yml .circleci/config.yml azure-pipelines.yml"},
		{plain, File, Class{Rule: policy.Secrets, Revert: true}, ".env a/b/.env.local docs/.env .env.dist .env.example.local .env.samples"},
		{plain, File, Class{}, ".env.example .env.sample a/.env.template .env.local.example"},
		{plain, File, Class{Rule: policy.ToolConfig, Revert: true}, ".envrc a/.mcp.json .vscode/tasks.json .vscode/settings.json .claude/hooks/a.sh .codex/config.toml"},
		{plain, File, Class{Rule: policy.CageProtect, Revert: true}, "db/migrations/1.sql docs/a.pem node_modules/a.pem"},
		{plain, File, Class{Rule: policy.CageProtect}, "docs/a.md"},
		{plain, File, Class{Rule: policy.Lockfile}, "go.sum web/package-lock.json"},
		{plain, Link, Class{Rule: policy.CIConfig, Revert: true}, ".github"},
		{plain, Link, Class{Rule: policy.ToolConfig, Revert: true}, ".vscode a/.claude"},
		{plain, Link, Class{Rule: policy.CageProtect, Revert: true}, "db"},
		{plain, Link, Class{Rule: policy.GitControl, Revert: true}, ".git .git/hooks .git/refs"},
		{plain, Link, Class{}, "current db/latest"},
		{frozen, File, Class{Rule: policy.Lockfile, Revert: true}, "go.sum a/Cargo.lock"},
		{frozen, File, Class{Rule: policy.DependencyManifest, Revert: true}, "package.json a/requirements-dev.txt go.mod"},
		{frozen, File, Class{}, "vendor/x/go.mod node_modules/x/package.json requirements.in"},
		{scoped, File, Class{}, "src/a/x ignored .git/index"},
		{scoped, File, Class{Rule: policy.OutOfScope, Revert: true}, "src/b lib/x other go.sum .git/info/exclude"},
	} {
		for name := range strings.FieldsSeq(c.names) {
			if got := c.by.Classify(name, c.kind, func() bool { return name == "ignored" }); got != c.want {
				t.Errorf("%s: got %+v, want %+v", name, got, c.want)
			}
		}
	}
}

func TestOverride(t *testing.T) {
	c := classifier(t, "protect: [{path: db}, {path: docs, mode: report}]", policy.Policy{})
	for _, name := range []string{".cage.yaml", ".git/hooks/pre-commit", ".git", "src/a", "docs/a", "go.sum", "."} {
		if err := c.Override(name); err == nil || !strings.HasPrefix(err.Error(), "GXT_CAGE_OVERRIDE_INVALID") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := c.Override("db/sub"); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]Class{
		"db/sub/1.sql":       {Rule: policy.CageProtect, Overridden: true},
		"db/sub2":            {Rule: policy.CageProtect, Revert: true},
		"db/sub/.git/config": {Rule: policy.GitControl, Revert: true},
	} {
		if got := c.Classify(name, File, nil); got != want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// No project file, however odd, weakens a built-in rule.
func FuzzParseProject(f *testing.F) {
	f.Add([]byte(sampleProject), "db/migrations/1.sql")
	f.Add([]byte("mode: report\nprotect: [{glob: '**'}]"), ".env")
	f.Fuzz(func(t *testing.T, data []byte, name string) {
		project, err := ParseProject(data)
		if name = path.Clean("/" + name)[1:]; err != nil || name == "" {
			return
		}
		c, err := NewClassifier(project, &policy.Policy{})
		if err != nil {
			t.Fatal(err)
		}
		for _, kind := range []PathKind{File, Directory, Link} {
			if floor, got := (&Classifier{}).Classify(name, kind, nil), c.Classify(name, kind, nil); floor.Revert && got != floor {
				t.Fatalf("%q: %+v became %+v", name, floor, got)
			}
		}
	})
}
