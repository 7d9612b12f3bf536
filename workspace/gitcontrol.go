package workspace

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"cagerun/policy"
	"cagerun/workspace/git"
)

var gitControl = policy.Class{Rule: policy.GitControl, Revert: true}

// hookNames are git's hooks, for a core.hooksPath that is the work tree itself.
const hookNames = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg post-commit " +
	"pre-rebase post-checkout post-merge pre-push reference-transaction pre-auto-gc post-rewrite post-index-change sendemail-validate"

// findGitControls lists the paths outside git directories that git runs or obeys:
// the active core.hooksPath, included configuration, and where linked hooks lead.
func (r *review) findGitControls() []string {
	var controls []string
	var global []policy.GitSetting
	read := func(path string) []policy.GitSetting {
		settings, included := r.readGitConfig(path, 0)
		controls = append(controls, routes(path)[1:]...)
		for _, file := range included {
			controls = append(controls, routes(file)...)
		}
		return settings
	}
	for _, path := range r.globalGitFiles() {
		global = append(global, read(path)...)
	}
	hooks := func(dir string, chain []string) {
		controls = append(controls, chain...)
		for _, name := range (hostFiles{}).Names(dir) {
			if !strings.HasSuffix(name, ".sample") {
				controls = append(controls, routes(dir + "/" + name)[1:]...)
			}
		}
	}
	for _, t := range r.trees {
		for _, worktree := range t.worktrees {
			dir, ok := git.Locate(hostFiles{}, worktree)
			if !ok {
				continue
			}
			common := git.Open(hostFiles{}, dir).Common
			chain := routes(common + "/hooks")
			hooks(chain[len(chain)-1], chain[1:])
			// Any of them may be the active one, by a condition that we do not evaluate.
			for _, s := range slices.Concat(global, read(common+"/config"), read(dir+"/config.worktree")) {
				if s.Section != "core" || s.Key != "hookspath" || s.Value == "" {
					continue
				}
				if chain = routes(policy.Absolute(s.Value, worktree, r.Home)); !policy.Within(worktree, chain[0]) {
					hooks(chain[len(chain)-1], chain)
					continue
				}
				for name := range strings.FieldsSeq(hookNames) {
					controls = append(controls, routes(chain[0]+"/"+name)...)
				}
			}
		}
	}
	return slices.DeleteFunc(controls, func(path string) bool {
		return !slices.ContainsFunc(r.trees, func(t *tree) bool { return policy.Within(path, t.path) || policy.Within(t.path, path) })
	})
}

// gitDirAt reports whether git would take dir for a git directory, before and
// after the run. It need not be named .git: a bare repository hidden in a project
// runs its commands for whoever enters it.
func (r *review) gitDirAt(dir string) (before, after bool) {
	known, ok := r.isGitDir[dir]
	if !ok {
		e := r.final[dir]
		fresh := e != nil && e.New.isDir() && !e.Old.exists()
		known[0] = !fresh && lstat(dir+"/HEAD").exists() && git.IsDir(hostFiles{}, dir)
		known[1] = (known[0] || slices.ContainsFunc(r.named[dir], isGitMarker)) && git.IsDir(afterFiles{r}, dir)
		r.isGitDir[dir] = known
	}
	return known[0], known[1]
}

func isGitMarker(name string) bool {
	return slices.ContainsFunc([]string{"HEAD", "objects", "refs", "commondir"}, func(marker string) bool { return strings.EqualFold(name, marker) })
}

// gitDirsAbove lists, innermost first, the git directories that hold a path.
func (r *review) gitDirsAbove(path string) []string {
	var dirs []string
	for dir := parentOf(path); dir != ""; dir = parentOf(dir) {
		if before, after := r.gitDirAt(dir); before || after || strings.EqualFold(filepath.Base(dir), ".git") {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// checkGitControl reverts an entry that changes what git runs, or where it goes.
func (r *review) checkGitControl(e *entry) error {
	path := e.path()
	if strings.EqualFold(filepath.Base(path), ".git") && !e.isDir() && e.New.exists() && !r.harmlessGitFile(e) {
		e.raise(gitControl)
	}
	for _, dir := range r.gitDirsAbove(path) {
		before, after := r.gitDirAt(dir)
		inside := relative(path, dir)
		switch role := policy.GitRoleOf(inside, e.pathKind()); {
		case before && !after && !e.New.exists():
			e.Guard = "" // it goes with its repository, which checkRepositories answers for
		case role == policy.GitConfig:
			if harmless, err := r.checkGitConfig(e, dir); err != nil {
				return err
			} else if !harmless {
				e.raise(gitControl)
			}
		case role == policy.GitPointer && r.harmlessPointer(e, dir), role == policy.GitTodo && r.harmlessTodo(e):
		case role != policy.GitData, e.New.exists() && !e.New.hasContent() && !e.New.isDir(),
			after && !before && isGitMarker(inside) && !e.Old.exists() && wakesControl(dir):
			e.raise(gitControl)
		}
	}
	return nil
}

// wakesControl reports whether a directory that becomes a git directory already
// holds something for git to run, as an earlier run could have left there.
func wakesControl(dir string) bool {
	return slices.ContainsFunc(hostFiles{}.Names(dir), func(name string) bool {
		return policy.GitRoleOf(name, policy.File) != policy.GitData && lstat(dir+"/"+name).exists() && !isEmptyDir(dir+"/"+name)
	})
}

func isEmptyDir(path string) bool { return lstat(path).isDir() && len(hostFiles{}.Names(path)) == 0 }

// staged reports whether all changes to a path pass through this review.
func (r *review) staged(path string) bool {
	t := r.treeOf(path)
	return t != nil && t.role != roleCache
}

// harmlessGitFile accepts a new .git file that names a git directory of this run,
// as git worktree add and git submodule add write.
func (r *review) harmlessGitFile(e *entry) bool {
	target, ok := git.Pointer(afterFiles{r}, e.path(), "gitdir: ")
	_, after := r.gitDirAt(target)
	return ok && !e.Old.exists() && r.staged(target) && after
}

func (r *review) harmlessPointer(e *entry, dir string) bool {
	files := afterFiles{r}
	target, ok := git.Pointer(files, e.path(), "")
	switch filepath.Base(e.path()) {
	case "commondir":
		return ok && !e.Old.exists() && parentOf(dir) == target+"/worktrees"
	case "gitdir": // git worktree repair and remove write where it points
		return ok && (r.staged(target) && !e.Old.exists() || r.staged(target) && r.changed(target) != nil || !e.Old.exists() && len(routes(target)) == 1 && !lstat(parentOf(target)).exists())
	case "alternates":
		return e.New.isFile() && !e.Old.exists() && !slices.ContainsFunc(git.Alternates(files, e.path()), func(dir string) bool { return !r.staged(dir) })
	}
	return false
}

func (r *review) harmlessTodo(e *entry) bool {
	data, err := readContent(r.source(e), &e.New, policy.MaxYAML)
	return err == nil && policy.HarmlessGitTodo(data)
}

// checkGitConfig judges a configuration file by what changed in it. Where the
// cage saw it without credentials, it puts them back.
func (r *review) checkGitConfig(e *entry, dir string) (harmless bool, err error) {
	const maxConfig = 1 << 20
	old, oldErr := readContent(e.path(), &e.Old, maxConfig)
	now, nowErr := readContent(r.source(e), &e.New, maxConfig)
	if e.Guard == guardScrubbed {
		now = restoreCredentials(old, now)
	}
	before, beforeErr := policy.ParseGitConfig(old)
	after, afterErr := policy.ParseGitConfig(now)
	_, _, submodule := strings.Cut(dir, "/modules/")
	switch {
	case oldErr != nil || nowErr != nil || beforeErr != nil || afterErr != nil || e.New.exists() && !e.New.isFile(),
		!policy.HarmlessGitConfig(before, after, func(worktree string) bool {
			// A submodule's checkout lies in the project; nothing else is moved.
			target := git.Resolve(dir, worktree)
			_, _, inGit := policy.CutGitDir(target)
			return submodule && r.staged(target) && !inGit && len(routes(target)) == 1 && r.pointsBack(target, dir)
		}):
		return false, nil
	case e.Guard != guardScrubbed:
		return true, nil
	}
	if !e.New.isFile() || e.New.linked() { // another name of it would carry the credentials into the tree
		return false, nil
	}
	e.Guard = ""
	return true, rewriteInLayer(r.source(e), &e.New, now)
}

// pointsBack reports whether a work tree names dir as its git directory, before or afterwards.
func (r *review) pointsBack(worktree, dir string) bool {
	return slices.ContainsFunc([]git.Files{hostFiles{}, afterFiles{r}}, func(files git.Files) bool {
		target, _ := git.Pointer(files, worktree+"/.git", "gitdir: ")
		return target == dir
	})
}

// restoreCredentials carries the edits that the command made to the scrubbed file
// over to the real one. Where the result would show the next cage anything but
// what this one wrote, it gives edited as it is, and so without credentials.
func restoreCredentials(original, edited []byte) []byte {
	shown := policy.ScrubLines(original)
	edits := udiff.Lines(string(bytes.Join(shown, nil)), string(edited))
	var merged []byte
	offset, skipTo := 0, 0
	insert := func() {
		for ; len(edits) > 0 && edits[0].Start <= offset; edits = edits[1:] {
			merged, skipTo = append(merged, edits[0].New...), edits[0].End
		}
	}
	for i, line := range slices.Collect(bytes.Lines(original)) {
		if len(shown[i]) > 0 { // a dropped line stays with the one before it
			insert()
		}
		if offset >= skipTo || len(shown[i]) == 0 {
			merged = append(merged, line...)
		}
		offset += len(shown[i])
	}
	insert()
	if !bytes.Equal(policy.ScrubCredentials(merged), edited) {
		return edited
	}
	return merged
}

func rewriteInLayer(path string, n *node, data []byte) error {
	if err := replaceFile(path, data, false); err != nil {
		return err
	}
	var c cursor
	defer c.close()
	if err := c.dress(path, n, nil); err != nil {
		return err
	}
	*n = lstat(path)
	return n.hash(path)
}
