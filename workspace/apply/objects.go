package apply

import (
	"slices"
	"strings"

	"cagerun/internal/fspath"
	"cagerun/internal/inuse"
	"cagerun/internal/nolinks"
	"cagerun/workspace/change"
	"cagerun/workspace/git"
)

// spareObjects leaves a run's git objects out of an undo in each repository that has been used since: a commit
// of the user's may rest on what the run only staged. It gives the repositories whose objects are to leave.
func (c *Changes) spareObjects(chosen []bool) (unused []string) {
	own := c.byName(chosen)
	used := map[string]bool{}
	for i := range c.Entries {
		e := &c.Entries[i]
		cut := strings.LastIndex(e.Name(), "/objects/")
		if cut < 0 || !chosen[i] || e.Old.Exists() || e.IsDir() {
			continue
		}
		dir := e.Name()[:cut]
		if _, known := used[dir]; !known {
			used[dir] = false
			if git.IsDir(nolinks.Host{}, dir) {
				used[dir] = c.usedSince(dir, func(path string, n *nolinks.Node) bool { return own[path] != nil && backward.expects(own[path], n) })
				if !used[dir] {
					unused = append(unused, dir)
				}
			}
		}
		chosen[i] = !used[dir]
	}
	return unused
}

// returnObjects brings back the objects that an undo has just taken from those repositories, if git was at work there
// meanwhile. No lock keeps it from giving the run's commit a branch or a tag. A git that starts now cannot find that commit.
func (c *Changes) returnObjects(repositories []string, chosen []bool) error {
	if len(repositories) == 0 {
		return nil
	}
	// Processes come first: one that ends in between has then left its files.
	atWork, own := inuse.WorkingDirs("git"), c.byName(chosen)
	for _, dir := range repositories {
		running := slices.ContainsFunc(atWork, func(at string) bool {
			return fspath.Within(at, string(c.Root)) || fspath.Within(at, fspath.Parent(dir))
		})
		if !git.IsDir(nolinks.Host{}, dir) || !running && !c.usedSince(dir, func(path string, _ *nolinks.Node) bool { return own[path] != nil }) {
			continue
		}
		c.say("git is at work in %s, so the run's objects stay there", change.Display(dir, string(c.Root)))
		for i := range c.Entries {
			if e := &c.Entries[i]; chosen[i] && !e.Old.Exists() && fspath.Within(e.Name(), dir+"/objects") {
				c.states[i] = applying
			}
		}
	}
	if !slices.Contains(c.states, applying) {
		return nil
	}
	if err := c.saveJournal(true); err != nil {
		return err
	}
	m := c.newMover(forward, true) // git may have made some of them anew
	if err := m.run(); err != nil {
		return err
	}
	return c.settle(direction{before: undone, during: applying, after: Applied}, m.failed)
}

func (c *Changes) byName(chosen []bool) map[string]*change.Entry {
	named := map[string]*change.Entry{}
	for i := range c.Entries {
		if chosen[i] {
			named[c.Entries[i].Name()] = &c.Entries[i]
		}
	}
	return named
}

// usedSince reports whether a file of a git directory, objects aside, has been changed since the run began, and not by cagerun.
func (c *Changes) usedSince(dir string, ours func(path string, n *nolinks.Node) bool) (used bool) {
	nolinks.Walk(dir, func(path string, n nolinks.Node) bool {
		used = used || !n.IsDir() && n.Ctime > c.Began && !ours(path, &n)
		return !used && path != dir+"/objects"
	})
	return used
}
