package git

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Tree lists a tree in order of name. The tree "" is empty.
func (r *Repo) Tree(id ID) ([]Entry, error) {
	const maxKept = 4096
	if entries, ok := r.trees[id]; ok || id == "" {
		return entries, r.spend(0)
	}
	if id == ID(r.hasher("tree", 0).Sum(nil)) { // git knows it without storing it
		return nil, nil
	}
	kind, data, err := r.Object(id)
	if err != nil {
		return nil, err
	}
	entries, ok := r.parseTree(data)
	if kind != "tree" || !ok {
		return nil, fmt.Errorf("read tree %s: %w", id, ErrCorrupt)
	}
	if r.trees == nil || len(r.trees) > maxKept {
		r.trees = map[ID][]Entry{}
	}
	r.trees[id] = entries
	return entries, nil
}

func (r *Repo) parseTree(data []byte) (entries []Entry, ok bool) {
	for len(data) > 0 {
		head, rest, _ := bytes.Cut(data, []byte{0})
		modeText, name, _ := strings.Cut(string(head), " ")
		mode, err := strconv.ParseUint(modeText, 8, 32)
		if err != nil || len(rest) < r.idSize || !isSegment(name) {
			return nil, false
		}
		entries, data = append(entries, Entry{name, uint32(mode), ID(rest[:r.idSize])}), rest[r.idSize:]
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	// A name given twice could show us one content and git another.
	distinct := slices.CompactFunc(entries, func(a, b Entry) bool { return a.Name == b.Name })
	return distinct, len(distinct) == len(entries)
}

func isSegment(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}

func find(entries []Entry, name string) Entry {
	if i, ok := slices.BinarySearchFunc(entries, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) }); ok {
		return entries[i]
	}
	return Entry{}
}

// subtree is the tree that an entry names, or none.
func (e Entry) subtree() ID {
	if e.isTree() {
		return e.ID
	}
	return ""
}

// leaf is the entry, unless it is a tree.
func (e Entry) leaf() Entry {
	if e.isTree() {
		return Entry{}
	}
	return e
}

// Lookup finds a path below a tree; "." is the tree itself.
func (r *Repo) Lookup(tree ID, name string) (Entry, error) {
	e := Entry{Mode: ModeTree, ID: tree}
	if name == "." {
		return e, nil
	}
	for segment := range strings.SplitSeq(name, "/") {
		entries, err := r.Tree(e.subtree())
		if err != nil {
			return Entry{}, err
		}
		e = find(entries, segment)
	}
	return e, nil
}

// Diff visits each file below dir that differs between two entries, with its
// path and what it is afterwards. Either entry may be a tree, a file or missing.
func (r *Repo) Diff(dir string, before, after Entry, visit func(name string, after Entry) error) error {
	const maxPath = 4096
	if before.Same(after) {
		return nil
	}
	if len(dir) > maxPath {
		return ErrTooLarge
	}
	if !before.leaf().Same(after.leaf()) {
		if err := visit(dir, after.leaf()); err != nil {
			return err
		}
	}
	was, err := r.Tree(before.subtree())
	if err != nil {
		return err
	}
	is, err := r.Tree(after.subtree())
	if err == nil {
		err = r.spend(32 * (len(was) + len(is)))
	}
	for err == nil && len(was)+len(is) > 0 {
		var a, b Entry
		switch {
		case len(is) == 0 || len(was) > 0 && was[0].Name < is[0].Name:
			a, was = was[0], was[1:]
		case len(was) == 0 || is[0].Name < was[0].Name:
			b, is = is[0], is[1:]
		default:
			a, was, b, is = was[0], was[1:], is[0], is[1:]
		}
		if !a.Same(b) {
			err = r.Diff(path.Join(dir, max(a.Name, b.Name)), a, b, visit)
		}
	}
	return err
}

// Reach adds to seen a tree and the objects below it, each with whether it is a tree.
func (r *Repo) Reach(tree ID, seen map[ID]bool) error {
	for queue := []ID{tree}; len(queue) > 0; queue = queue[1:] {
		if seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		entries, err := r.Tree(queue[0])
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.isTree() {
				queue = append(queue, e.ID)
			} else if !seen[e.ID] {
				seen[e.ID] = false
			}
		}
	}
	return nil
}
