package witness

import (
	"os"
	"path/filepath"
	"slices"
	"sync"

	"cagerun/internal/fspath"
	"cagerun/internal/osfile"
	"cagerun/policy"
	"cagerun/policy/access"
	"cagerun/rootfs/tripwire"
	"cagerun/seccomp"
)

// sought gives the whole access that brought a thread to path, from the call
// that it is waiting in. Without that detail it is a look at path itself. If
// the listener has judged the call already, judged is set.
func (w *Witness) sought(pid int, path string) (op access.Op, whole string, judged bool) {
	call, ok := seccomp.Waiting(pid)
	if !ok {
		return access.Peek, path, false
	}
	paths := call.Paths()
	judged = w.Listening() && (changes(paths) || call.Action() == seccomp.Connect)
	for _, p := range paths {
		if place := w.View.Resolve(pid, p.Name, p.Follow); fspath.Within(place.Path, path) {
			return p.Op, place.Path, judged
		}
	}
	return access.Peek, path, judged
}

// Missed implements tripwire.Watcher. The overlay caches ENOENT as a negative dentry, so the
// next attempt on that name, or below it, would go unseen. A secret gets an answer that is not cached.
func (w *Witness) Missed(pid int, path string) tripwire.Answer {
	if !w.started.Load() { // the supervisor is making mount points
		return tripwire.Absent
	}
	op, whole, judged := w.sought(pid, path)
	ruling := w.ruleOn(pid, op, whole, !judged)
	store := w.Layout.StoreAround(path)
	switch secret := ruling.Rule == policy.SecretPathRead || ruling.Note == policy.LoggedOut || w.Layout.InStore(whole); {
	case !w.Layout.InStore(path):
		if whole != path && (secret || w.Layout.Personal(path)) && !fspath.WithinAny(path, w.Layout.Denied) && isHostFolder(path) {
			return tripwire.Folder
		}
		if whole == path && secret && !op.Changes() && !isHostFolder(path) && osfile.Exists(path) {
			return tripwire.Phantom
		}
	case op.Changes() && ruling.Rule != "", fspath.Within(path, "/etc"):
		return tripwire.Closed
	case store.Dir && !w.absent.add(path): // Visited hears of the next attempt
		return tripwire.Closed
	case !store.Dir && !op.Changes():
		return tripwire.Phantom
	}
	return tripwire.Absent
}

func isHostFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// Visited implements tripwire.Watcher.
func (w *Witness) Visited(pid int, path string) (changes bool) {
	if !w.started.Load() {
		return false
	}
	op, whole, judged := w.sought(pid, path)
	// If the call names something inside path, Missed hears of that next, unless the miss is cached.
	if !judged && (whole == path || w.absent.holds(whole)) {
		w.judgePath(pid, op, whole)
	}
	return op.Changes() && whole == path
}

// A pathSet is a bounded set of paths, safe for concurrent use.
type pathSet struct {
	mu    sync.Mutex
	paths map[string]bool
}

// add reports whether there was room.
func (s *pathSet) add(path string) bool {
	const most = 4096
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paths == nil {
		s.paths = map[string]bool{}
	}
	if len(s.paths) < most {
		s.paths[path] = true
	}
	return s.paths[path]
}

// holds reports whether path, or a folder above it, is in the set.
func (s *pathSet) holds(path string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(path) > 1 && !s.paths[path]; path = filepath.Dir(path) {
	}
	return s.paths[path]
}

// Touched implements tripwire.Watcher.
func (w *Witness) Touched(pid int, op access.Op, path string) {
	if !w.started.Load() || op == access.Peek && w.Layout.IsHidden(path) {
		return
	}
	if op == access.Peek {
		var whole string
		var judged bool
		op, whole, judged = w.sought(pid, path)
		// If the call names something inside path, the tripwire hears of that next.
		if judged || whole != path || op == access.Read && !w.isFolder(path) {
			return
		}
	}
	w.judgePath(pid, op, path)
}

func (w *Witness) isFolder(path string) bool {
	return slices.ContainsFunc(w.Layout.Stores, func(s access.Store) bool { return s.Dir && s.Path == path })
}
