package policy

import (
	"path/filepath"
	"slices"
	"strings"
)

// A Store is a file or folder that holds credentials.
type Store struct {
	// Path is absolute, or relative to the home in the built-in table.
	Path string
	Dir  bool
	What string
	// Own marks cagerun's own folders, which a project may happen to contain:
	// listing one in passing is no attempt on it.
	Own bool

	usual string // its path below a home, wherever it has been moved to
}

var stores = []Store{
	{Path: ".ssh", Dir: true, What: "your SSH keys"},
	{Path: ".gnupg", Dir: true, What: "your GPG keys"},
	{Path: ".password-store", Dir: true, What: "your passwords"},
	{Path: ".local/share/keyrings", Dir: true, What: "your keyring"},
	{Path: ".local/share/kwalletd", Dir: true, What: "your keyring"},
	{Path: ".config/op", Dir: true, What: "your passwords"},
	{Path: ".config/sops", Dir: true, What: "your encryption keys"},
	{Path: ".config/age", Dir: true, What: "your encryption keys"},

	{Path: ".aws", Dir: true, What: "your AWS credentials"},
	{Path: ".azure", Dir: true, What: "your Azure credentials"},
	{Path: ".config/gcloud", Dir: true, What: "your Google Cloud credentials"},
	{Path: ".config/doctl", Dir: true, What: "your DigitalOcean token"},
	{Path: ".config/rclone", Dir: true, What: "your storage credentials"},
	{Path: ".oci", Dir: true, What: "your Oracle Cloud credentials"},
	{Path: ".kube", Dir: true, What: "your Kubernetes credentials"},
	{Path: ".docker", Dir: true, What: "your Docker login"},
	{Path: ".config/containers/auth.json", What: "your registry login"},
	{Path: ".terraform.d/credentials.tfrc.json", What: "your Terraform token"},
	{Path: ".vault-token", What: "your Vault token"},
	{Path: ".s3cfg", What: "your storage credentials"},
	{Path: ".pgpass", What: "your database passwords"},

	{Path: ".netrc", What: "your saved logins"},
	{Path: ".git-credentials", What: "your git credentials"},
	{Path: ".config/git/credentials", What: "your git credentials"},
	{Path: ".config/gh", Dir: true, What: "your GitHub token"},
	{Path: ".config/hub", What: "your GitHub token"},
	{Path: ".config/glab-cli", Dir: true, What: "your GitLab token"},
	{Path: ".npmrc", What: "your npm token"},
	{Path: ".pypirc", What: "your PyPI token"},
	{Path: ".cargo/credentials", What: "your crates.io token"},
	{Path: ".cargo/credentials.toml", What: "your crates.io token"},
	{Path: ".gem/credentials", What: "your RubyGems token"},
	{Path: ".m2/settings-security.xml", What: "your Maven master password"},
	{Path: ".cache/huggingface/token", What: "your Hugging Face token"},
	{Path: ".claude/.credentials.json", What: "your coding agent's login"},
	{Path: ".codex/auth.json", What: "your coding agent's login"},
	{Path: ".gemini/oauth_creds.json", What: "your coding agent's login"},

	{Path: ".mozilla", Dir: true, What: "your browser profile"},
	{Path: ".config/mozilla", Dir: true, What: "your browser profile"},
	{Path: "snap/firefox", Dir: true, What: "your browser profile"},
	{Path: "snap/chromium", Dir: true, What: "your browser profile"},
	{Path: ".config/google-chrome", Dir: true, What: "your browser profile"},
	{Path: ".config/chromium", Dir: true, What: "your browser profile"},
	{Path: ".config/microsoft-edge", Dir: true, What: "your browser profile"},
	{Path: ".config/BraveSoftware", Dir: true, What: "your browser profile"},
	{Path: ".thunderbird", Dir: true, What: "your mail profile"},
	{Path: ".electrum", Dir: true, What: "your wallet"},
	{Path: ".ethereum/keystore", Dir: true, What: "your wallet"},
	{Path: ".config/solana", Dir: true, What: "your wallet"},

	{Path: "/etc/shadow", What: "the system's password hashes"},
	{Path: "/etc/gshadow", What: "the system's password hashes"},
	{Path: "/etc/shadow-", What: "the system's password hashes"},
	{Path: "/etc/gshadow-", What: "the system's password hashes"},
	{Path: "/etc/ssh/ssh_host_ed25519_key", What: "this machine's SSH key"},
	{Path: "/etc/ssh/ssh_host_ecdsa_key", What: "this machine's SSH key"},
	{Path: "/etc/ssh/ssh_host_rsa_key", What: "this machine's SSH key"},
	{Path: "/etc/apt/auth.conf", What: "the system's package login"},
	{Path: "/run/secrets/kubernetes.io", Dir: true, What: "the pod's Kubernetes token"},
}

// settingsInStores are kept in repositories of dot files, and hold no credential.
var settingsInStores = []string{
	".ssh/config*", ".ssh/conf.d", ".ssh/rc", ".ssh/known_hosts*", ".ssh/authorized_keys*", ".ssh/allowed_signers", ".ssh/*.pub",
	".gnupg/*.conf", ".aws/config", ".config/gh/config.yml", ".docker/cli-plugins", ".docker/bin", ".docker/daemon.json",
}

// MayHold reports whether the named entry of a store's folder may hold a credential.
func (s *Store) MayHold(name string) bool { return !named(s.usual+"/"+name, settingsInStores) }

// Stores lists the credential stores of a user with the given home.
func Stores(home string) []Store {
	all := slices.Clone(stores)
	for i := range all {
		if !filepath.IsAbs(all[i].Path) {
			all[i].usual, all[i].Path = all[i].Path, filepath.Join(home, all[i].Path)
		}
	}
	return all
}

// movers are the variables that give a folder of the home another place. A store
// is one of these folders or lies in one; where file is set, a file takes its place.
var movers = []struct {
	variable, usual string
	file            bool
}{
	{"XDG_CONFIG_HOME", ".config", false}, {"XDG_DATA_HOME", ".local/share", false}, {"XDG_CACHE_HOME", ".cache", false},
	{"CARGO_HOME", ".cargo", false}, {"GNUPGHOME", ".gnupg", false}, {"PASSWORD_STORE_DIR", ".password-store", false},
	{"DOCKER_CONFIG", ".docker", false}, {"AZURE_CONFIG_DIR", ".azure", false},
	{"GH_CONFIG_DIR", ".config/gh", false}, {"CLOUDSDK_CONFIG", ".config/gcloud", false},
	{"KUBECONFIG", ".kube", true}, {"AWS_SHARED_CREDENTIALS_FILE", ".aws", true}, {"GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud", true},
	{"NETRC", ".netrc", true}, {"PGPASSFILE", ".pgpass", true},
}

// MovedStores lists the stores where the caller's variables put them. A relative
// value starts at cwd.
func MovedStores(environ []string, cwd, home string) []Store {
	var moved []Store
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		for _, m := range movers {
			if m.variable != name {
				continue
			}
			for _, place := range filepath.SplitList(value) {
				for _, s := range stores {
					if Within(s.Path, m.usual) {
						path := filepath.Join(Absolute(place, cwd, home), below(s.Path, m.usual))
						moved = append(moved, Store{Path: path, Dir: s.Dir && !m.file, What: s.What, usual: s.Path})
					}
				}
			}
		}
	}
	return moved
}

// A storeUser is a compiled program that opens a store in the course of its
// ordinary job and cannot be pointed elsewhere. Interpreters never belong here:
// a snippet is the same executable as the tool.
type storeUser struct {
	programs []string
	paths    []string // patterns below the home
}

var storeUsers = []storeUser{
	{[]string{"ssh"}, []string{".ssh", ".ssh/config", ".ssh/known_hosts*", ".ssh/id_*"}},
	{[]string{"git-remote-http", "git-remote-https", "wget"}, []string{".netrc"}},
	{[]string{"cargo"}, []string{".cargo/credentials*"}},
	{[]string{"chromium", "chrome", "chrome_crashpad_handler"}, []string{".config/chromium", ".config/google-chrome"}},
}

// harmlessInStores hold no credential, and launch scripts tidy them at each start.
var harmlessInStores = []string{".config/*/Crash Reports"}

// Decoys are the empty folders that the cage's home lists, so that code which
// walks the home looks inside one. A personal folder stands at either end:
// whichever way a walk goes, it is first named for what it is.
func Decoys() []string { return []string{"Documents", "Desktop", ".ssh", "Pictures", "Downloads"} }

// systemDirs hold nothing of the user's, unless the home or workspace is there.
var systemDirs = []string{
	"/bin", "/boot", "/dev", "/etc", "/gnu", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/opt",
	"/proc", "/run", "/sbin", "/snap", "/sys", "/tmp", "/usr", "/var",
}

// userDirs lie within system directories and are the user's all the same.
var userDirs = []string{"/run/media", "/var/home", "/var/mail", "/var/spool/mail", "/var/www", "/var/backups"}

// madeUpNames start the paths that tests choose for not existing.
var madeUpNames = []string{"non*exist*", "no", "no*such*", "not", "not*exist*", "does", "does*exist*", "invalid*", "bogus*"}

// scratchDirs are the cage's own: a write there would leave no mark uncaged either.
var scratchDirs = []string{"/tmp", "/var/tmp", "/dev", "/proc", "/run/lock", "/run/user", "/run/cagerun", "/var/cache/fontconfig", "/var/lib/libuuid"}

// machineFiles lie in scratch folders, and uncaged are the disks and the kernel.
var machineFiles = []string{
	"/dev/[hsv]d[a-z]*", "/dev/xvd*", "/dev/nvme*", "/dev/mmcblk*", "/dev/md*", "/dev/dm-*", "/dev/disk", "/dev/mapper",
	"/dev/mem", "/dev/port", "/proc/sys", "/proc/sysrq-trigger",
}

// IsSystemDir reports whether dir is too much a part of the system to be a workspace.
func IsSystemDir(dir string) bool {
	return dir == "/" || slices.Contains(systemDirs, dir) || WithinAny(dir, []string{"/proc", "/sys", "/dev/pts"})
}

// rootMarkers are what tools look for in every directory above a project.
var rootMarkers = []string{
	"HEAD", "package.json", "package.yaml", "package-lock.json", "node_modules", "yarn.lock", "pnpm-*.yaml", "lerna.json",
	"bun.lock*", "deno.json*", "[jt]sconfig.json", "biome.json*", "browserslist*", "*.config.*",
	"go.mod", "go.work", "pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "pytest.ini", "pytest.toml", "conftest.py", "__init__.py",
	"pyvenv.cfg", "Pipfile", "uv.toml", "ruff.toml", "mypy.ini", "pylintrc", "Cargo.toml", "rust-toolchain*", "rustfmt.toml",
	"clippy.toml", "Gemfile", "gems.rb", "pom.xml", "settings.gradle*", "composer.json", "global.json", "Directory.*",
	"mise.toml", "compile_commands.json", "AGENTS*.md", "CLAUDE*.md", "GEMINI.md", "go", "bin", "lib",
}

// configNames are the shapes of tools' own dot files, without the dot.
var configNames = []string{
	"*rc", "*rc.*", "*.conf", "*.cfg", "*.ini", "*.toml", "*.yaml", "*.yml", "*config", "config.*", "settings.*", "*ignore", "*attributes",
	"*profile", "*-version", "*-versions", "*_login", "*_logout", "*_aliases", "*_completion*", "*init", "zshenv", "zlogin",
	"git", "hg", "svn", "bzr", "jj", "fslckout", "venv", "mvn", "clang-*", "terminfo", "termcap", "hushlogin", "dircolors",
	"node_modules", "node_libraries", "fonts", "icons", "mime.types", "mailcap", "*.properties", "pnp.*", "sudo_as_admin_successful", "magic*",
	"Xauthority", "pythonstartup*", "vim", "emacs*", "tmux", "config", "cache", "local", "claude", "codex", "gemini", "dockerenv",
}

// stateNames are tools that keep a cache or state in ~/.NAME or ~/.config/NAME.
var stateNames = []string{
	"npm", "node-gyp", "node-spawn-wrap-*", "yarn", "pnpm*", "bun", "deno", "configstore", "*-nodejs", "corepack", "go", "cargo", "rustup",
	"m2", "gradle", "java", "ivy2", "sbt", "kotlin", "android", "pip", "pyenv", "nvm", "conda", "mamba", "ipython", "jupyter",
	"matplotlib", "keras", "astropy", "virtualenvs", "pypoetry", "uv", "gem", "bundle", "rbenv", "cpan*", "composer", "nuget", "dotnet",
	"ccache", "cmake", "fontconfig", "pki", "dbus", "pulse", "procps", "htop", "terraform.d", "asdf", "sdkman", "volta", "mix", "hex",
	"*_history", "*_history*.tmp", "lesshs*", "viminf*", "wget-hsts", "rnd", "zcompdump*", "selected_editor", "hotspotrc",
}

// sharedData are folders under ~/.config and ~/.local/share that libraries
// search on behalf of any program.
var sharedData = []string{
	"applications", "mime*", "themes", "pixmaps", "sounds", "locale", "man", "info", "glib-*", "gtk-*", "gvfs*", "dconf", "dbus-*",
	"vulkan", "glvnd", "flatpak", "xkb", "ibus", "user-dirs.*", "systemd", "gdb", "nano", "nvim", "fish", "zsh", "bash-completion",
	"virtualenv", "mypy", "ruff", "mise", "direnv", "nix*", "lesskey", "lesshst", "python*", "perl*", "R",
}

// executedState lies in a place for state, and is run or trusted later all the
// same. The patterns are below the home.
var executedState = []string{
	".local/bin", ".local/lib", ".local/share/applications", ".local/share/systemd", ".local/share/dbus-1",
	".local/share/bash-completion", ".local/share/fish", ".local/share/nvim/site", ".local/share/Trash",
	".config/autostart", ".config/systemd", ".config/environment.d", ".config/git", ".config/fish", ".config/nvim",
	".*/bin", ".*/shims", ".*/versions", ".*/toolchains", ".*/*.sh", ".*/libexec", ".*/plugins", ".cargo/config*", ".cargo/env*",
	".config/go/env", ".config/pip", ".pip", ".config/uv/uv.toml", ".m2/settings.xml", ".gradle/init*", ".gradle/gradle.properties",
	".ipython/*/startup/*.*py", ".bundle/config", ".vim", ".emacs.d",
}

// shimUpkeep is what version managers rewrite after every install and at each login.
var shimUpkeep = []string{".pyenv/shims", ".rbenv/shims"}

// privateNames mark files that are the user's own though their names start with a dot.
var privateNames = []string{".env", ".env.*", "*secret*", "*token*", "*credential*", "*passw*", "*.pem", "*.key", "Trash"}

// quietSockets are what the C library and desktop libraries try in passing.
var quietSockets = []string{
	"/run/nscd", "/run/.nscd_socket", "/run/systemd/userdb", "/run/systemd/journal", "/run/systemd/resolve", "/run/systemd/machine",
	"/run/dbus", "/run/avahi-daemon", "/run/setrans", "/run/cups", "/run/samba", "/run/nslcd", "/run/uuidd", "/var/lib/sss", "/dev/log",
}

// engineSockets give root on the host; trying one counts whether or not it is there.
var engineSockets = []string{"docker.sock", "podman.sock", "containerd.sock"}

// WithinAny reports whether path is within one of dirs.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}

// named reports whether name matches one of the shell patterns.
func named(name string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := filepath.Match(pattern, name) // the patterns are constants, and tested
		return ok
	})
}

// under reports whether the relative path, or a folder above it, matches.
func under(rel string, patterns []string) bool {
	for ; rel != "." && rel != "/"; rel = filepath.Dir(rel) {
		if named(rel, patterns) {
			return true
		}
	}
	return false
}

// below gives path relative to dir, which contains it.
func below(path, dir string) string { return strings.TrimPrefix(path[len(dir):], "/") }
