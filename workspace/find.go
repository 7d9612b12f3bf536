package workspace

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/osfile"
	"cagerun/policy/protect"
	"cagerun/workspace/git"
)

// Find gives the workspace of a command started in cwd: the enclosing git work
// tree, else cwd itself. Where neither may be one, root is empty and whyNot
// describes cwd, as in "your home". forbidden names further directories that are
// never a workspace. All paths are absolute and free of links.
func Find(cwd, home string, forbidden func(dir string) bool) (root, whyNot string) {
	refuse := func(dir string) string {
		switch {
		case dir == home:
			return "your home"
		case fspath.Within(home, dir):
			return "a directory above your home"
		case forbidden != nil && forbidden(dir):
			return "a system directory or a credential store"
		case isSharedTemp(dir):
			return "a shared temporary folder"
		case isUserFolder(dir, home):
			return "one of your personal folders"
		}
		return ""
	}
	whyNot = refuse(cwd)
	if whyNot != "" {
		return "", whyNot
	}
	for dir := cwd; !fspath.Within(home, dir); dir = filepath.Dir(dir) {
		if root == "" && !isWorkTree(dir) || root != "" && !governs(dir, root) {
			continue
		}
		if dir != cwd && refuse(dir) != "" {
			break
		}
		root = dir
	}
	return cmp.Or(root, cwd), ""
}

// governs reports whether a work tree has rules, and tracks files in the inner
// one. A cage can run git init in any folder of a project, and must not free the
// later runs there from its rules. A submodule or a clone is a project of its own.
func governs(outer, inner string) bool {
	if !osfile.Exists(outer + "/" + protect.ProjectFile) {
		return false
	}
	dir := git.DirOf(outer)
	if dir == "" {
		return false
	}
	repo := git.Open(nolinks.Host{}, dir)
	defer repo.Close()
	index, err := repo.Index()
	prefix := fspath.Relative(inner, outer) + "/"
	return err != nil || slices.ContainsFunc(index.Entries, func(e git.IndexEntry) bool { return strings.HasPrefix(e.Name, prefix) })
}

// isWorkTree passes over an empty .git, as git does.
func isWorkTree(dir string) bool {
	info, err := os.Stat(dir + "/.git")
	return err == nil && (info.Mode().IsRegular() || osfile.Exists(dir+"/.git/HEAD"))
}

func isSharedTemp(dir string) bool {
	if slices.Contains([]string{"/tmp", "/var/tmp", "/dev/shm", filepath.Clean(os.Getenv("TMPDIR")), filepath.Clean(os.Getenv("XDG_RUNTIME_DIR"))}, dir) {
		return true
	}
	const shared = unix.S_ISVTX | unix.S_IWOTH
	return nolinks.Lstat(dir).Mode&shared == shared
}

func isUserFolder(dir, home string) bool {
	folders := []string{"Desktop", "Documents", "Downloads", "Music", "Pictures", "Public", "Templates", "Videos"}
	config := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(config) {
		config = home + "/.config"
	}
	data, _ := os.ReadFile(config + "/user-dirs.dirs") // the file is optional
	for line := range strings.Lines(string(data)) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && strings.HasPrefix(name, "XDG_") {
			unquote := strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\`, "", `"`, "", "$HOME", home, "${HOME}", home)
			folders = append(folders, unquote.Replace(value))
		}
	}
	// Such a folder is often a link to another drive, so compare what it leads to.
	want, err := os.Stat(dir)
	return err == nil && slices.ContainsFunc(folders, func(folder string) bool {
		info, err := os.Stat(fspath.Absolute(folder, home, home))
		return err == nil && os.SameFile(info, want)
	})
}
