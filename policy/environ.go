package policy

import (
	"maps"
	"slices"
	"strings"

	"cagerun/secret"
)

// passedVariables reach the cage as they are: they describe the terminal, the
// language, and where toolchains are. None conventionally holds a secret.
var passedVariables = []string{
	"PATH", "SHELL", "TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "COLUMNS", "LINES", "EDITOR", "VISUAL", "PAGER",
	"LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME", "LOCALE_ARCHIVE",
	"TZ", "CI", "SOURCE_DATE_EPOCH", "XDG_CACHE_HOME", "DEBIAN_FRONTEND",
	"PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYTHONUNBUFFERED",
	"PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "PYTHONUTF8", "PYTHONIOENCODING", "NVM_DIR", "NVM_BIN", "NODE_ENV",
	"RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "CARGO_HOME", "RUST_BACKTRACE", "RUSTFLAGS", "JAVA_HOME", "RBENV_ROOT", "RBENV_VERSION",
	"GOROOT", "GOPATH", "GOCACHE", "GOMODCACHE", "GOFLAGS", "GOTOOLCHAIN", "GOOS", "GOARCH", "GOPRIVATE", "GONOSUMDB", "GONOPROXY", "GOSUMDB",
	"CGO_ENABLED", "CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS",
	"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
	"ANTHROPIC_MODEL", "GEMINI_MODEL", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GENAI_USE_GCA",
}

// These list the folders in which tools look for modules, and for libraries and
// headers. They are passed too.
var (
	moduleVariables  = []string{"PYTHONPATH", "MYPYPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "CLASSPATH"}
	libraryVariables = []string{
		"LD_LIBRARY_PATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CMAKE_PREFIX_PATH",
		"ACLOCAL_PATH", "GEM_HOME", "GEM_PATH", "R_LIBS", "R_LIBS_USER",
	}
)

// SearchPath reports whether a variable lists folders that tools search, and
// whether those are as often whole projects as installed libraries.
func SearchPath(variable string) (searched, ofProjects bool) {
	ofProjects = slices.Contains(moduleVariables, variable)
	return ofProjects || slices.Contains(libraryVariables, variable), ofProjects
}

// namesService reports whether a variable says which registry, mirror or API server
// a tool is to use. Those pass without their credentials: were they dropped, the tool
// would turn to its default server, and send that what was meant for the other.
func namesService(name, value string) bool {
	name = strings.ToUpper(name)
	exact := []string{
		"GOPROXY", "GOINSECURE", "PIP_TRUSTED_HOST", "PIP_FIND_LINKS", "PIP_NO_INDEX", "UV_FIND_LINKS", "UV_INDEX_STRATEGY", "UV_INSECURE_HOST",
		"CARGO_REGISTRY_DEFAULT", "RUSTUP_DIST_SERVER", "RUSTUP_UPDATE_ROOT", "CONDA_CHANNELS", "CONDA_CHANNEL_ALIAS", "PLAYWRIGHT_DOWNLOAD_HOST",
		"HF_ENDPOINT", "AWS_ENDPOINT_URL", "AZURE_OPENAI_ENDPOINT", "OLLAMA_HOST",
		"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", // these may name a folder
	}
	ends := []string{"_INDEX", "_INDEX_URL", "_REGISTRY", ":REGISTRY", "_REGISTRY_SERVER", "_REGISTRY_URL", "_MIRROR", "_BASE_URL", "_API_BASE"}
	return slices.Contains(exact, name) || strings.HasPrefix(name, "CARGO_REGISTRIES_") && strings.HasSuffix(name, "_PROTOCOL") ||
		strings.Contains(value, "://") && (strings.HasPrefix(name, "BUNDLE_MIRROR__") || slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix(name, end) }))
}

// optsOut reports whether a variable is a switch for a tool's telemetry, update check or offline mode.
// Were it dropped, the tool would go to the network against the user's wish.
func optsOut(name, value string) bool {
	name = strings.ToUpper(name)
	topics := []string{"TELEMETRY", "ANALYTICS", "METRICS", "UPDATE", "UPGRADE", "VERSION_CHECK", "OFFLINE", "DISABLE_NETWORK"}
	return slices.Contains([]string{"0", "1", "true", "false", "yes", "no", "on", "off"}, strings.ToLower(value)) &&
		slices.ContainsFunc(topics, func(topic string) bool { return strings.Contains(name, topic) })
}

// fixedVariables mark the cage, and turn off the update checks and telemetry
// that would otherwise be network findings.
var fixedVariables = []string{
	"CAGERUN=1", "GANTRY_CAGE_SESSION=1",
	"DO_NOT_TRACK=1", "CHECKPOINT_DISABLE=1", "NO_UPDATE_NOTIFIER=1", "PIP_DISABLE_PIP_VERSION_CHECK=1",
	"NPM_CONFIG_UPDATE_NOTIFIER=false", "NPM_CONFIG_AUDIT=false", "NPM_CONFIG_FUND=false", "YARN_ENABLE_TELEMETRY=0",
	"DENO_NO_UPDATE_CHECK=1", "NEXT_TELEMETRY_DISABLED=1", "NG_CLI_ANALYTICS=false", "DOTNET_CLI_TELEMETRY_OPTOUT=1",
	"GH_NO_UPDATE_NOTIFIER=1", "HF_HUB_DISABLE_TELEMETRY=1", "HOMEBREW_NO_ANALYTICS=1",
	"HF_HUB_DISABLE_UPDATE_CHECK=1", "GLAB_CHECK_UPDATE=false", "PDM_CHECK_UPDATE=false",
	"ASTRO_TELEMETRY_DISABLED=1", "NUXT_TELEMETRY_DISABLED=1", "GATSBY_TELEMETRY_DISABLED=1", "STORYBOOK_DISABLE_TELEMETRY=1",
	"VERCEL_TELEMETRY_DISABLED=1", "WRANGLER_SEND_METRICS=false", "AZURE_CORE_COLLECT_TELEMETRY=0", "SAM_CLI_TELEMETRY=0",
	"PULUMI_SKIP_UPDATE_CHECK=true", "DVC_NO_ANALYTICS=1", "POWERSHELL_TELEMETRY_OPTOUT=1", "NO_UPDATE_CHECK=1",
}

// JavaOptions is read by every JVM. Its values add up, so that a grant keeps
// what the cage has set.
const JavaOptions = "JAVA_TOOL_OPTIONS"

// Environ builds the command's environment from the caller's, what the cage
// sets, and the --env grants; later sources win.
func (p *Policy) Environ(caller, cage []string) ([]string, error) {
	env := map[string]string{"PATH": "/usr/local/bin:/usr/bin:/bin"}
	for _, entry := range caller {
		name, value, _ := strings.Cut(entry, "=")
		if searched, _ := SearchPath(name); searched || slices.Contains(passedVariables, name) || optsOut(name, value) {
			env[name] = value
		} else if namesService(name, value) {
			env[name] = string(secret.ScrubCredentials([]byte(value)))
		}
	}
	set := func(name, value string) {
		if name == JavaOptions && env[name] != "" {
			value = env[name] + " " + value
		}
		env[name] = value
	}
	for _, entry := range slices.Concat(fixedVariables, cage) {
		name, value, _ := strings.Cut(entry, "=")
		set(name, value)
	}
	for _, grant := range p.Env {
		name, value, given := strings.Cut(grant, "=")
		if name == "" || strings.ContainsAny(name, " \t\r\n") {
			return nil, Usagef("--env: %q is not a variable's name; give NAME or NAME=VALUE", name)
		}
		if !given {
			value, given = Getenv(caller, name)
		}
		if given {
			set(name, value)
		}
	}
	entries := slices.Sorted(maps.Keys(env))
	for i, name := range entries {
		entries[i] = name + "=" + env[name]
	}
	return entries, nil
}

// Getenv looks name up in a list of NAME=VALUE entries.
func Getenv(environ []string, name string) (string, bool) {
	for _, entry := range environ {
		if n, value, _ := strings.Cut(entry, "="); n == name {
			return value, true
		}
	}
	return "", false
}

// An Environment is a list of NAME=VALUE entries.
type Environment []string

// First gives the value of the first of the variables that is set and not empty.
func (e Environment) First(names ...string) string {
	for _, name := range names {
		if value, _ := Getenv(e, name); value != "" {
			return value
		}
	}
	return ""
}
