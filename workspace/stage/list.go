package stage

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/statedir"
	"cagerun/policy"
	"cagerun/workspace/change"
)

// A lister compares one layer with the host. Its cost is that of what changed,
// but for a copy, which it must go through whole.
type lister struct {
	*Layer
	entries []change.Entry
	// tooDeep says that some changes were left out.
	tooDeep bool
	host    nolinks.Cursor
	layer   *nolinks.Survey
	// manifest is nil for an overlay.
	manifest map[string]copied
	// scanned are the host's directories as the run began; nil until needed.
	scanned map[string]nolinks.Node
}

// Entries lists what the dead command has changed in the layers.
func (layers Layers) Entries(report func(policy.Finding)) ([]change.Entry, error) {
	var entries []change.Entry
	for _, layer := range layers {
		l := &lister{Layer: layer, entries: entries}
		if err := l.list(); err != nil {
			return nil, err
		}
		entries = l.entries
		if l.tooDeep {
			report(policy.Finding{Rule: policy.Incomplete, Target: fmt.Sprintf("changes over %d folders deep, or with a path over %d bytes, are left out", maxDepth, nolinks.MaxPath)})
		}
	}
	return entries, nil
}

// A level is what a lister knows of one directory.
type level struct {
	path string
	// onHost says that the host has a directory here.
	onHost bool
	// opaque says that the layer holds all that the cage saw here.
	opaque bool
	// busy says that the host added or removed a name here during the run.
	busy bool
	// swapped says that the host put another directory here during the run.
	swapped bool
}

func (l *lister) list() error {
	defer l.host.Close()
	if l.Copied {
		rows, err := statedir.ReadJSON[[]copied](change.Part(l.run.Dir, "manifest", l.Index))
		if err != nil {
			return err
		}
		l.manifest = make(map[string]copied, len(rows))
		for _, row := range rows {
			l.manifest[string(row.Path)] = row
		}
	}
	if l.madeAt != "" {
		delete(l.manifest, l.Path)
		if err := l.collect(); err != nil {
			return err
		}
	}
	const usualDepth = 32
	l.layer = nolinks.NewSurvey(l.upper, usualDepth)
	if !l.Copied {
		l.entries = slices.Grow(l.entries, l.layer.Count+1)
	}
	old, top := nolinks.Lstat(l.Base), nolinks.Lstat(l.upper)
	if !old.IsDir() {
		return l.below(level{path: l.Base, busy: true, swapped: true})
	}
	root := level{path: l.Base, onHost: true, opaque: l.Copied, busy: l.busySince(&old), swapped: old.Inode != l.Top.Inode}
	if l.Base != l.Path {
		return l.below(root)
	}
	return l.directory(root, old, top)
}

func (l *lister) add(path string, old, now nolinks.Node, conflict bool) {
	if old.CoarseTimes() && old.Ctime > l.run.Began-coarsest {
		_ = old.FillHash(path) // the times would not show an edit that comes before the approval
	}
	l.entries = append(l.entries, change.Entry{
		Path: change.Exact(path), Tree: l.Index, Old: old, New: now, Conflict: conflict, Guard: l.run.Guards.Of(path, l.Path), OldAt: path, NewAt: l.at(path),
	})
}

// directory lists a directory of the layer and what it holds.
func (l *lister) directory(at level, old, now nolinks.Node) error {
	index := len(l.entries)
	l.add(at.path, old, now, false)
	if err := l.below(at); err != nil {
		return err
	}
	e, empty := &l.entries[index], len(l.entries) == index+1
	if old.Exists() && !fspath.Within(at.path, l.Path) { // the host made this parent of a new grant during the run
		e.New, now = old, old
	}
	wasCopied := l.manifest[at.path].Dir
	if old.Ctime > l.run.Began && !old.SameMode(&now) {
		if was := l.asItBegan(at.path); !was.Exists() || was.SameMode(&now) {
			e.New.Mode = old.Mode // the host changed the mode, and the command did not
		} else {
			e.Conflict = !was.SameMode(&old)
		}
	}
	e.Quiet = e.Old.SameMode(&e.New) || !old.Exists() && !empty
	if old.Ctime > l.run.Began {
		e.New.Mtime = old.Mtime
	}
	const slack = int64(time.Second)
	e.Incidental = e.Quiet && (e.New.Mtime == old.Mtime || now.Mtime > l.run.Began-slack && now.Mtime < time.Now().UnixNano()+slack)
	if empty && (e.Quiet && e.New.Mtime == old.Mtime || !old.Exists() && wasCopied) {
		l.entries = l.entries[:index]
	}
	return nil
}

func (l *lister) below(at level) error {
	if len(at.path) > nolinks.MaxPath || strings.Count(at.path, "/") > maxDepth {
		l.tooDeep = true
		return nil
	}
	items, err := l.layer.ReadDir(l.at(at.path))
	if err != nil {
		return err
	}
	for _, it := range items {
		if err := l.item(at, filepath.Join(at.path, it.Name), it.Node); err != nil {
			return err
		}
	}
	if !at.opaque || !at.onHost {
		return nil
	}
	for _, name := range (nolinks.Host{}).Names(at.path) {
		_, kept := slices.BinarySearchFunc(items, name, func(it nolinks.Item, name string) int { return strings.Compare(it.Name, name) })
		path := filepath.Join(at.path, name)
		if _, wasCopied := l.manifest[path]; !kept && (l.manifest == nil || wasCopied) {
			if err := l.item(at, path, nolinks.Node{}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lister) item(in level, path string, now nolinks.Node) (err error) {
	made, wasCopied := l.manifest[path]
	if wasCopied && !now.IsDir() && made.Inode == now.Inode && made.Ctime == now.Ctime {
		l.spare = append(l.spare, l.at(path)[len(l.run.Dir):])
		return nil
	}
	var old nolinks.Node
	if in.onHost {
		if old, err = l.host.Stat(path); err != nil {
			return err
		}
	}
	switch now.Format() {
	case unix.S_IFDIR, unix.S_IFREG, unix.S_IFLNK, unix.S_IFIFO:
	default: // a whiteout is a deletion; sockets and devices are never kept
		now = nolinks.Node{}
	}
	absent := !old.Exists()
	if old.Exists() && (!now.Exists() || old.IsDir() != now.IsDir()) {
		if err := l.deleted(path, old, in.swapped); err != nil {
			return err
		}
		old = nolinks.Node{}
	}
	switch {
	case now.IsDir():
		at := level{path: path, onHost: old.Exists(), busy: in.busy, swapped: in.swapped}
		if at.onHost {
			at.opaque = in.opaque || isOpaque(l.at(path))
			at.busy = l.busySince(&old)
			at.swapped = at.swapped || at.busy && l.swappedIn(path, &old, l.beganOnHost(path))
		}
		return l.directory(at, old, now)
	case old.Exists():
		l.add(path, old, now, in.swapped || l.changedOnHost(path, &old))
	case now.Exists():
		l.add(path, old, now, absent && in.busy && (l.vanished(path) || l.beganOnHost(path)))
	}
	return nil
}

// asItBegan gives the inode and mode that a directory had, where they are known.
func (l *lister) asItBegan(dir string) nolinks.Node {
	if dir == l.Base {
		return l.Top
	}
	if l.scanned == nil {
		l.scanned = make(map[string]nolinks.Node, len(l.Dirs))
		for _, d := range l.Dirs {
			l.scanned[d.Path] = nolinks.Node{Inode: d.Inode, Mode: d.Mode}
		}
	}
	return l.scanned[dir]
}

// swappedIn reports whether a directory whose ctime has moved may have come
// during the run. The files in one that was renamed into place keep their old ctimes.
func (l *lister) swappedIn(dir string, n *nolinks.Node, seen bool) bool {
	if was := l.asItBegan(dir); was.Exists() {
		return was.Inode != n.Inode
	}
	return !seen
}

// beganOnHost reports whether the layer's file or directory began as the host's.
func (l *lister) beganOnHost(path string) bool {
	if l.manifest != nil {
		made, ok := l.manifest[path]
		return ok && !made.Invented
	}
	_, copiedUp := overlayAttribute(l.at(path), "origin")
	return copiedUp
}

// deleted lists the removal of all that the host has at a path.
func (l *lister) deleted(path string, old nolinks.Node, swapped bool) error {
	index := len(l.entries)
	l.add(path, old, nolinks.Node{}, !old.IsDir() && (swapped || l.changedOnHost(path, &old)))
	if !old.IsDir() || l.run.Guards[path] != "" {
		return nil
	}
	items, err := nolinks.ReadDir(path)
	if err != nil {
		return nolinks.IgnoreUnreadable(err)
	}
	swapped = swapped || l.busySince(&old) && l.swappedIn(path, &old, false)
	l.entries[index].Quiet = len(items) > 0
	for _, it := range items {
		if err := l.deleted(path+"/"+it.Name, it.Node, swapped); err != nil {
			return err
		}
	}
	return nil
}

// maxDepth is how many folders deep a change may lie. Each costs a look at every directory above it.
const maxDepth = 256
