package review

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"cagerun/internal/fspath"
	"cagerun/internal/gitconfig"
	"cagerun/internal/nolinks"
	"cagerun/internal/termtext"
	"cagerun/internal/trust"
	"cagerun/internal/yamlfile"
	"cagerun/policy"
	"cagerun/policy/protect"
	"cagerun/workspace/change"
	"cagerun/workspace/git"
)

// Rules is all that a run's changes are judged by, beside the changes themselves.
type Rules struct {
	// Root is the workspace, and Repo its git directory; either may be "".
	Root, Repo string
	// Git is the user, whose settings say what git runs and ignores.
	Git gitconfig.User
	// Trees are the places whose changes are judged. Package caches are none.
	Trees  change.Trees
	Guards change.Guards
	// StateDir holds the lists of unjudged commits. Without it, no checkout is excused.
	StateDir string
	// Network says whether the command could fetch from elsewhere.
	Network bool
	// Project is the text of .cage.yaml.
	Project []byte
	// Index, if not nil, is the index of Repo as the run found it.
	Index *os.File
	// Began is when the run began, in nanoseconds since 1970, and LogMark the end of HEAD's reflog then.
	Began   int64
	LogMark uint64

	// Overrides are the absolute paths that Override has accepted.
	Overrides  []string
	classifier *protect.Classifier
	// trusting has the rules of each tree that holds an accepted run file, by the tree's path.
	trusting map[string]*protect.Classifier
	// readable are the paths of --allow-read.
	readable []string
}

// Compile joins the project's rules with those of the run. It comes before any other use.
func (r *Rules) Compile(p *policy.Policy) error {
	r.readable = p.AllowRead
	project, err := protect.ParseProject(r.Project)
	if err == nil {
		r.classifier, err = protect.NewClassifier(project, p)
	}
	if err == nil && r.StateDir != "" && len(r.Trees) > 0 {
		r.protectTrusted()
	}
	return err
}

func (r *Rules) protectTrusted() {
	r.trusting = map[string]*protect.Classifier{}
	for _, dir := range trust.Folders(r.StateDir) {
		// A record outlives its file.
		if t := r.Trees.Of(dir); t != nil && (nolinks.Lstat(dir+"/"+protect.RunFile).Exists() || nolinks.Lstat(dir+"/"+protect.OtherRunFile).Exists()) {
			r.trusting[t.Path] = r.Of(t).Trusting(t.RuleName(dir))
		}
	}
}

// Of gives the rules on names in a tree: outside the project, only the built-in ones.
func (r *Rules) Of(t *change.Tree) *protect.Classifier {
	if rules := r.trusting[t.Path]; rules != nil {
		return rules
	}
	if t.Role == change.RoleProject {
		return r.classifier
	}
	return r.classifier.BuiltIn()
}

// ReadProject reads the .cage.yaml of a workspace, if there are both. It may be a link, as in a monorepo.
func ReadProject(root string) ([]byte, error) {
	if root == "" {
		return nil, nil
	}
	path := filepath.Join(root, protect.ProjectFile)
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if errors.Is(err, fs.ErrNotExist) && !nolinks.Lstat(path).Exists() {
		return nil, nil
	} else if err != nil {
		return nil, protect.InvalidProject(err)
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, protect.InvalidProject(nolinks.ErrNotRegular)
	}
	data, err := git.ReadAll(f, yamlfile.MaxSize)
	if errors.Is(err, git.ErrTooLarge) {
		err = errors.New("the file is larger than " + termtext.Size(yamlfile.MaxSize))
	}
	if err != nil {
		return nil, protect.InvalidProject(err)
	}
	return data, nil
}

// Announce says, before the command starts, where the rules are not the usual ones.
func (r *Rules) Announce(warn func(string)) {
	if r.Project != nil && r.Repo != "" && !r.projectCommitted() {
		warn("warning: " + protect.ProjectFile + " is untracked or has uncommitted changes; it applies as it is on disk")
	}
	for _, path := range r.Overrides {
		warn("OVERRIDE " + change.Display(path, r.Root) + ": changes to it will be kept in this run")
	}
}

// projectCommitted reports whether HEAD holds .cage.yaml as it is on disk.
func (r *Rules) projectCommitted() bool {
	repo := git.Open(nolinks.Host{}, r.Repo)
	defer repo.Close()
	head, _ := repo.Commit(repo.Head()) // what cannot be read is not committed
	committed, _ := repo.Lookup(head.Tree, protect.ProjectFile)
	if committed.Mode == git.ModeLink {
		return true
	}
	return isStoredAs(repo, r.Project, committed.ID)
}

// isStoredAs reports whether a text is that of a blob. With core.autocrlf, git stores other line ends than it checks out.
func isStoredAs(repo *git.Repo, text []byte, blob git.ID) bool {
	return slices.ContainsFunc([][]byte{text, bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))}, func(data []byte) bool {
		id, err := repo.BlobID(bytes.NewReader(data), int64(len(data)))
		return err == nil && id == blob
	})
}

// Protects names the rule that keeps a file of the cage's from being written at
// path other than by Finish; "" if none does. A scope does not count: the user
// chose the place.
func (r *Rules) Protects(path string) policy.Rule {
	rules, name := &protect.Classifier{}, path[1:]
	if t := r.Trees.Of(path); t != nil && t.Role == change.RoleProject {
		rules, name = r.Of(t), t.RuleName(path)
	}
	if class := rules.Classify(name, protect.File, always); class.Revert {
		return class.Rule
	}
	if g := r.Guards.Of(path, "/"); g != "" && g != change.GuardMount {
		return policy.Secrets
	}
	return ""
}

// Override accepts one --allow-override. A relative path starts at the working
// directory or, as the paths in a receipt do, at the workspace root.
func (r *Rules) Override(typed, cwd string) error {
	err := protect.InvalidOverride(typed, "it is not in the workspace or under --allow-write")
	for _, dir := range []string{r.Root, cwd} {
		path := fspath.Absolute(typed, dir, r.Git.Home)
		t := r.Trees.Of(path)
		if dir == "" && !filepath.IsAbs(path) || t == nil {
			continue
		}
		switch r.Guards.Of(path, t.Path) {
		case change.GuardHidden, change.GuardScrubbed, change.GuardSignpost:
			if _, _, inGit := protect.CutGitDir(path); !inGit {
				return protect.InvalidOverride(typed, "the cage does not see this file's secrets, so a change would destroy them; add --allow-read %s", termtext.Quote(typed))
			}
		case change.GuardDenied, change.GuardClosed, change.GuardPrivate:
			return protect.InvalidOverride(typed, "it is hidden from the cage")
		case change.GuardMount, change.GuardLog:
		}
		if err = r.Of(t).Override(t.RuleName(path)); err == nil {
			r.Overrides = append(r.Overrides, path)
			return nil
		}
	}
	return err
}
