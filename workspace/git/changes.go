package git

import (
	"errors"
	"io/fs"
	"slices"
)

// A Step is a commit with those of its parents that the repository has.
type Step struct {
	Commit
	Before []Commit
}

// Cut reports whether a parent is missing, as at the edge of a shallow clone.
func (s *Step) Cut() bool { return len(s.Before) < len(s.Parents) }

// Since gives, from tip backwards, the commits that known does not hold. It
// leaves out those in seen, and adds to it.
func (r *Repo) Since(tip ID, known *History, seen map[ID]bool) ([]Step, error) {
	var steps []Step
	for queue := []ID{tip}; len(queue) > 0; queue = queue[1:] {
		if seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		commit, err := r.Commit(queue[0])
		if err != nil {
			return nil, err
		}
		if old, err := known.Holds(&commit); err != nil {
			return nil, err
		} else if old || commit.ID == "" {
			continue
		}
		step := Step{Commit: commit}
		for _, id := range commit.Parents {
			if parent, err := r.Commit(id); err == nil {
				step.Before, queue = append(step.Before, parent), append(queue, id)
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
		steps = append(steps, step)
	}
	return steps, nil
}

// Changes visits each file that a step's commit holds otherwise than its first
// parent. merged says whether another parent holds it just so.
func (r *Repo) Changes(s *Step, visit func(name string, now Entry, merged func() bool)) error {
	first, others := Commit{}, s.Before
	if len(others) > 0 {
		first, others = others[0], others[1:]
	}
	return r.Diff(".", first.Root(), s.Root(), func(name string, now Entry) error {
		visit(name, now, func() bool { return slices.ContainsFunc(others, func(p Commit) bool { return r.Holds(&p, name, now) }) })
		return nil
	})
}

// Holds reports whether a commit has just this at a path.
func (r *Repo) Holds(commit *Commit, name string, now Entry) bool {
	e, err := r.Lookup(commit.Tree, name)
	if e.Mode == ModeTree && now.Mode != ModeTree {
		e = Entry{}
	}
	return err == nil && e.Same(now)
}
