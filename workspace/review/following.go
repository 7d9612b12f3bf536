package review

import (
	"slices"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/policy/protect"
	"cagerun/workspace/change"
)

// Git writes the files of a checkout before it moves HEAD. So a live run asks twice: of each
// protected file whether the old history has it, and at the end whether HEAD has followed.

// MayFollowHead reports whether a change of that class at a path could be a part of a checkout.
func (y *OnDisk) MayFollowHead(path string, class protect.Class) bool {
	t := y.Trees.Of(path)
	return y.Repo != "" && y.mayFollowHead(&change.Entry{Path: change.Exact(path), Tree: t.Index, Class: class, Guard: y.Guards.Of(path, t.Path)})
}

// A History is what the workspace's repository holds apart from a running command's changes.
type History struct{ review *review }

// OpenHistory takes those changes. Close releases it, and works on nil.
func OpenHistory(rules *Rules, entries []change.Entry) *History {
	return &History{newReview(rules, entries)}
}

// Close releases the repository.
func (h *History) Close() {
	if h != nil {
		h.review.closeProjects()
	}
}

// Holds reports whether a commit has, at path, the file that lies at content.
func (h *History) Holds(path, content string, n *nolinks.Node) bool {
	if h == nil || !n.IsFile() {
		return false
	}
	p := h.review.past()
	return p != nil && p.holds(fspath.Relative(path, h.review.Root), p.entryOf(content, n))
}

// Unfollowed gives those of a dead command's changes that could have been a part of a checkout, and are none.
func Unfollowed(rules *Rules, entries []change.Entry) []change.Entry {
	r := newReview(rules, entries)
	defer r.closeProjects()
	r.classify()
	r.adoptFiles()
	r.admitTemplateCopies()
	return slices.DeleteFunc(slices.Clone(r.entries), func(e change.Entry) bool { return e.Dropped || !r.mayFollowHead(&e) })
}
