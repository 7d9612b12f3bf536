package git

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// A Commit is a point of history.
type Commit struct {
	ID, Tree ID
	Parents  []ID
	Time     int64
}

// Root is the commit's tree as an entry; the zero Commit has an empty one.
func (c *Commit) Root() Entry { return Entry{Mode: ModeTree, ID: c.Tree} }

// Commit reads the commit that id is, or tags. Any other object, and the id "",
// give the zero Commit.
func (r *Repo) Commit(id ID) (Commit, error) {
	for id != "" {
		kind, data, err := r.Object(id) // bounded, and checked names cannot form a loop
		if err != nil || kind != "commit" && kind != "tag" {
			return Commit{}, err
		}
		c := Commit{ID: id}
		id = ""
		header, _, _ := strings.Cut(string(data), "\n\n")
		for i, line := range strings.Split(header, "\n") {
			switch key, value, _ := strings.Cut(line, " "); {
			case i == 0 && key == "object" && kind == "tag":
				id = r.ParseID(value)
			case i == 0 && key == "tree":
				c.Tree = r.ParseID(value)
			case i == 1+len(c.Parents) && key == "parent":
				c.Parents = append(c.Parents, r.ParseID(value))
			case key == "committer":
				if words := strings.Fields(value); len(words) > 2 {
					c.Time, _ = strconv.ParseInt(words[len(words)-2], 10, 64)
				}
			}
		}
		if kind == "commit" && c.Tree == "" {
			return c, fmt.Errorf("read commit %s: %w", c.ID, ErrCorrupt)
		} else if kind == "commit" {
			return c, nil
		}
	}
	return Commit{}, nil
}

// A History answers whether commits lie behind a set of tips. It reads only as
// far back as the questions need.
type History struct {
	repo    *Repo
	seen    map[ID]bool
	unread  []ID
	waiting []Commit // oldest first
}

// History starts from the given tips.
func (r *Repo) History(tips []ID) *History {
	h := &History{repo: r, seen: map[ID]bool{}}
	h.add(tips)
	return h
}

func (h *History) add(ids []ID) {
	for _, id := range ids {
		if !h.seen[id] {
			h.seen[id], h.unread = true, append(h.unread, id)
		}
	}
}

// Next gives the newest commit not yet given; the zero Commit ends the history.
func (h *History) Next() (Commit, error) {
	var read []Commit
	for _, id := range h.unread {
		c, err := h.repo.Commit(id)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a shallow clone lacks its parents
			return Commit{}, err
		}
		if c.ID != "" {
			h.seen[c.ID] = true
			read = append(read, c)
		}
	}
	// In order, a long list of tips is only appended to.
	byTime := func(a, b Commit) int { return cmp.Compare(a.Time, b.Time) }
	for _, c := range slices.SortedFunc(slices.Values(read), byTime) {
		i := sort.Search(len(h.waiting), func(i int) bool { return byTime(h.waiting[i], c) > 0 })
		h.waiting = slices.Insert(h.waiting, i, c)
	}
	h.unread = h.unread[:0]
	if len(h.waiting) == 0 {
		return Commit{}, nil
	}
	c := h.waiting[len(h.waiting)-1]
	h.waiting = h.waiting[:len(h.waiting)-1]
	h.add(c.Parents)
	return c, nil
}

// Holds reports whether c is a tip or behind one.
func (h *History) Holds(c *Commit) (bool, error) {
	const skew = 30 * 24 * 3600 // how much older than its parent a commit may claim to be
	if !h.seen[c.ID] && !h.repo.Has(c.ID) {
		return false, nil
	}
	for !h.seen[c.ID] {
		next, err := h.Next()
		if err != nil || next.ID == "" || next.Time < c.Time-skew {
			return h.seen[c.ID], err
		}
	}
	return true, nil
}
