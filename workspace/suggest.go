package workspace

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/osfile"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/policy/protect"
	"cagerun/workspace/review"
)

// Suggest proposes entries for the .cage.yaml of the workspace at root.
func Suggest(root string) ([]protect.Suggestion, error) {
	text, err := review.ReadProject(root)
	if err != nil {
		return nil, err
	}
	project, err := protect.ParseProject(text)
	if err != nil {
		return nil, err
	}
	suggester := protect.NewSuggester(project)
	for queue := []string{root}; len(queue) > 0; queue = queue[1:] {
		entries, err := nolinks.List(queue[0])
		if nolinks.IgnoreUnreadable(err) != nil && !nolinks.Missing(err) {
			return nil, err
		}
		for _, e := range entries {
			if suggester.Add(fspath.Relative(e.Path, root), e.Format == unix.S_IFDIR) {
				queue = append(queue, e.Path)
			}
		}
	}
	return suggester.Suggestions(), nil
}

// SaveSuggestions writes them beside .cage.yaml, and gives the path. It never
// writes through a link, which could lead to .cage.yaml itself.
func SaveSuggestions(root string, text []byte, force bool) (string, error) {
	path := root + "/" + protect.ProjectFile + ".suggested"
	if force {
		_ = unix.Unlink(path) // if it stays, the open says so
	}
	err := osfile.WriteNew(os.OpenFile, path, text, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return "", policy.Usagef("GXT_CAGE_SUGGEST_EXISTS: %s exists; remove it, or replace it with --force", termtext.Quote(path))
	} else if err != nil {
		return "", &policy.UsageError{Err: err}
	}
	return path, nil
}
