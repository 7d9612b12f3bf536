package protect

import (
	"path"
	"slices"
	"strings"

	"cagerun/internal/fspath"
	"cagerun/policy"
	"cagerun/secret"
)

// PathKind is what lies at a path. Rules on names pass over directories, and a
// link also answers for the paths that lead through it.
type PathKind int

// The kinds of path.
const (
	File PathKind = iota
	Directory
	Link
)

// The two names of the file that says how to run a project.
const (
	RunFile      = "cagerun.yaml"
	OtherRunFile = "enclv.yaml"
)

// The built-in rules as tables. Each item covers what lies below it.
var (
	cageFiles = []string{ProjectFile, RunFile, OtherRunFile}
	// A copy of cagerun's own action runs outside the cage, in the job's next step.
	ciFiles = []string{".github/workflows", ".github/actions/cagerun", ".gitlab-ci.yml", ".circleci", "azure-pipelines.yml"}
	// envTemplates end the names of .env files that no tool loads unasked. Symfony does load .env.dist.
	envTemplates = []string{".example", ".sample", ".template"}
	// toolFiles count at any depth: a tool obeys them wherever it is started.
	toolFiles = []string{
		".envrc", ".mcp.json",
		".vscode/tasks.json", ".vscode/settings.json", ".vscode/mcp.json",
		".zed/settings.json", ".zed/tasks.json",
		".claude/settings.json", ".claude/settings.local.json", ".claude/hooks",
		".codex/config.toml", ".codex/hooks.json", ".codex/hooks",
		".gemini/settings.json", ".gemini/hooks",
		".cursor/mcp.json", ".cursor/hooks.json", ".cursor/hooks",
	}
	lockfiles = []string{
		"package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb", "Cargo.lock",
		"poetry.lock", "Pipfile.lock", "uv.lock", "go.sum", "Gemfile.lock", "composer.lock",
	}
	manifests = []string{"package.json", "pyproject.toml", "Pipfile", "Cargo.toml", "go.mod", "Gemfile", "composer.json"}
)

// floorRule names the built-in rule that reverts a path, if one does.
func (c *Classifier) floorRule(name string, kind PathKind) policy.Rule {
	switch {
	case touches(name, kind, cageFiles):
		return policy.CageConfig
	case touches(name, kind, ciFiles):
		return policy.CIConfig
	case name[0] != '.' && !strings.Contains(name, "/."):
		return "" // all the rest have a segment that starts with a dot
	}
	if _, inside, ok := CutGitDir(name); ok {
		if inside == "" && kind != Directory || GitRoleOf(inside, kind) != GitData {
			return policy.GitControl
		}
		return ""
	}
	base := path.Base(name)
	switch {
	case Installed(name):
		return ""
	case kind != Directory && secret.IsEnvFile(base) && !slices.Contains(envTemplates, path.Ext(base)) && !c.withoutSecrets:
		return policy.Secrets
	case slices.ContainsFunc(toolFiles, func(item string) bool {
		return hasSegments(name, item) || kind == Link && path.Dir(item) == base
	}):
		return policy.ToolConfig
	}
	return ""
}

// touches reports whether a path lies in one of items, or is a link on the way to one.
func touches(name string, kind PathKind, items []string) bool {
	return slices.ContainsFunc(items, func(item string) bool { return fspath.Within(name, item) || kind == Link && fspath.Within(item, name) })
}

// hasSegments reports whether part occurs in name as whole segments.
func hasSegments(name, part string) bool {
	return strings.Contains(name, part) && strings.Contains("/"+name+"/", "/"+part+"/")
}

// Installed reports whether a path lies among installed dependencies. It goes by
// the path alone: a marker file such as pyvenv.cfg could be planted beside a secret.
func Installed(name string) bool {
	return hasSegments(name, "node_modules") || hasSegments(name, "site-packages")
}

func isManifest(name string) bool {
	base := path.Base(name)
	return (slices.Contains(manifests, base) || strings.HasPrefix(base, "requirements") && strings.HasSuffix(base, ".txt")) &&
		!hasSegments(name, "vendor")
}

// Generated reports whether a relative path is, or lies in, a folder that a package
// manager or a build fills.
func Generated(name string) bool {
	for dir := range strings.SplitSeq(name, "/") {
		switch dir {
		case "vendor", "bower_components", "Pods", ".venv", "venv", ".tox", ".nox", ".yarn", ".pnpm-store", ".gradle", ".terraform", ".dart_tool",
			"build", "_build", ".build", "dist", "target", "obj", "coverage", "__pycache__", ".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache",
			".next", ".nuxt", ".output", ".svelte-kit", ".angular", ".turbo", ".nx", ".parcel-cache", "node_modules", "site-packages":
			return true
		}
		if strings.HasPrefix(dir, "cmake-build-") {
			return true
		}
	}
	return false
}
