package apply

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"cagerun/internal/nolinks"
	"cagerun/workspace/change"
	"cagerun/workspace/git"
)

// A spared describes a repository in which an apply or undo leaves some refs alone, because the host has moved
// them.
type spared struct {
	*change.Repository
	// moved are those that the host has moved, and left all that stay as they are.
	moved, left []*change.Ref
	// entries are the files that stay as they are.
	entries []int
}

// spareRefs removes from the choice each entry that could lose a commit: a ref that is not where the move
// expects it, with its reflog, and the index and HEAD of a work tree that has it checked out.
func (c *Changes) spareRefs(d direction, chosen []bool) (all []spared) {
	for i := range c.Repositories {
		if s := c.spareIn(&c.Repositories[i], d, chosen); len(s.entries) > 0 {
			all = append(all, s)
		}
	}
	return all
}

// A gitFile is a chosen entry in a git directory.
type gitFile struct {
	index int
	part  change.GitPart
	ref   string
	// stale says that the host has changed the file.
	stale bool
}

func (c *Changes) spareIn(repo *change.Repository, d direction, chosen []bool) spared {
	s := spared{Repository: repo}
	var files []gitFile
	touched, table, staleTable := map[string]bool{}, false, false
	for i := range c.Entries {
		e := &c.Entries[i]
		if part, ref := repo.Part(e.Name()); chosen[i] && part != change.GitOther && !e.IsDir() {
			f := gitFile{index: i, part: part, ref: ref}
			if part != change.GitObjects {
				now := nolinks.Lstat(e.Name())
				f.stale = !d.expects(e, &now)
			}
			files = append(files, f)
			touched[ref] = touched[ref] || part == change.GitRef || part == change.GitHead || part == change.GitIndex
			table, staleTable = table || part == change.GitTable, staleTable || part == change.GitTable && f.stale
		}
	}
	if len(files) == 0 {
		return s
	}
	now := git.Open(nolinks.Host{}, string(repo.Dir)).Positions()
	stays := map[string]bool{}
	for i := range repo.Refs {
		r := &repo.Refs[i]
		stale := slices.ContainsFunc(files, func(f gitFile) bool { return f.stale && f.part == change.GitRef && f.ref == string(r.Name) })
		if (touched[string(r.Name)] || table && r.Old != r.New) && (stale || hasMoved(repo, r, d, now)) {
			s.moved, stays[string(r.Name)] = append(s.moved, r), true
		}
	}
	// One file holds many refs, and cannot be moved in part.
	whole := staleTable || table && len(stays) > 0
	// A branch that is checked out goes with its work tree's index, or stays with it.
	for range 2 {
		for head, at := range now {
			if at.Branch != "" && (stays[head] || stays[at.Branch]) {
				stays[head], stays[at.Branch] = true, true
			}
		}
	}
	for i := range repo.Refs {
		if r := &repo.Refs[i]; r.Old != r.New && (whole || stays[string(r.Name)]) && (table || touched[string(r.Name)]) {
			s.left = append(s.left, r)
		}
	}
	for _, f := range files {
		_, to := d.sides(&c.Entries[f.index])
		var spare bool
		switch f.part {
		case change.GitObjects: // a ref that stays may need any of the objects
			spare = (whole || len(stays) > 0) && !to.Exists()
		case change.GitIndex:
			spare = whole || stays[f.ref]
		default: // a reflog to which the host has added is not replaced
			spare = whole || stays[f.ref] || f.stale
		}
		if spare {
			chosen[f.index], s.entries = false, append(s.entries, f.index)
		}
	}
	return s
}

// hasMoved reports whether the host has moved a ref, or checked it out, since the side that a move starts from.
func hasMoved(repo *change.Repository, r *change.Ref, d direction, now map[string]git.Position) bool {
	from := func(r *change.Ref) git.Position {
		if d == forward {
			return r.Old
		}
		return r.New
	}
	if r.Moved || now[string(r.Name)] != from(r) {
		return true
	}
	for head, at := range now {
		if at.Branch == string(r.Name) && !slices.ContainsFunc(repo.Refs, func(h change.Ref) bool { return string(h.Name) == head && from(&h).Branch == at.Branch }) {
			return true
		}
	}
	return false
}

// branchOff gives the run's commits on the refs that stayed a branch of their own, and says so.
func (c *Changes) branchOff(d direction, all []spared) error {
	for _, s := range all {
		repo := git.Open(nolinks.Host{}, string(s.Dir))
		defer repo.Close()
		var tips, branches []string
		for _, r := range s.left {
			if tip := repo.ParseID(r.Tip); tip != "" && repo.Has(tip) && !slices.Contains(tips, r.Tip) {
				name, err := c.branchAt(repo, tip)
				if err != nil {
					return fmt.Errorf("keep the run's commit %s on a branch: %w; make one with: git branch NAME %[1]s", r.Tip, err)
				}
				tips, branches = append(tips, r.Tip), append(branches, name)
			}
		}
		if len(s.moved)+len(s.left) > 0 {
			c.say("%s", c.wordSpared(&s, branches))
		}
		for _, i := range s.entries {
			if d == forward {
				c.states[i] = discarded
			}
		}
	}
	if len(all) == 0 || d == backward {
		return nil
	}
	return c.saveJournal(false)
}

// branchAt makes the branch cagerun/ID, or the first of cagerun/ID-2 and so on that is free.
func (c *Changes) branchAt(repo *git.Repo, tip git.ID) (string, error) {
	now, top := repo.Positions(), nolinks.Lstat(repo.Common)
	run, _, _ := strings.Cut(filepath.Base(c.dir), ".") // the changes since a checkpoint have a suffix
	for n := 1; ; n++ {
		name := strings.TrimSuffix(fmt.Sprintf("cagerun/%s-%d", run, n), "-1")
		switch now["refs/heads/"+name].Object {
		case "":
			return name, repo.CreateBranch(name, tip, top.Owner(c.AsRoot))
		case tip.String():
			return name, nil
		}
	}
}

func (c *Changes) wordSpared(s *spared, branches []string) string {
	line := "other refs have changed outside the cage, so git's refs stay as they are"
	// Name a branch if there is one: users know it better than the HEAD that moved with it.
	if i := slices.IndexFunc(s.moved, func(r *change.Ref) bool { return !r.IsHead() }); len(s.moved) > 0 {
		line = s.moved[max(i, 0)].Words() + " has changed outside the cage, and stays where it is"
	}
	if dir := change.Display(string(s.Dir), string(c.Root)); dir != ".git" {
		line = "in " + dir + ", " + line
	}
	if len(branches) > 0 {
		line += "; the run's commits are on the branch " + strings.Join(branches, " and ")
	}
	return line
}
