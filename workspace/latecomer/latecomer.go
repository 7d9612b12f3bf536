// Package latecomer keeps from a staged cage the secret files that the host makes during
// the run. It covers each as soon as inotify tells of it. A command can be quicker than
// that, so it also reports each one that the command may have opened first.
package latecomer

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/secret"
	"cagerun/workspace/change"
	"cagerun/workspace/git"
	"cagerun/workspace/scan"
	"cagerun/workspace/stage"
	"cagerun/workspace/watch"
)

// watchAfter spares the shortest runs the watches, which cost time for every folder.
// Such a run is searched when it ends, in the folders that it has entered.
const watchAfter = 25 * time.Millisecond

// usualNames are the secret files that people most often make while they work.
var usualNames = []string{
	".env", ".env.local", ".env.development", ".env.development.local", ".env.production", ".env.production.local", ".env.staging",
	".env.test", ".env.test.local", ".envrc", ".dev.vars", ".npmrc", ".pypirc", ".netrc", "secrets.yaml", "credentials.json", "terraform.tfvars",
}

// Options are what all trees of a run share.
type Options struct {
	Root, StateDir string
	// Began is when the run began, in nanoseconds since 1970.
	Began  int64
	Trees  change.Trees
	Guards change.Guards
	Judge  *policy.Judge
	Decoys *secret.Decoys
	// Granted are the paths of --allow-read and --allow-write.
	Granted []string
}

// A Watch looks after one tree that is mounted as an overlay.
type Watch struct {
	Options
	layer *stage.Layer
	// cached says that the layer can tell what was looked up.
	cached  bool
	timer   *time.Timer
	stopped atomic.Bool

	mu     sync.Mutex
	events *watch.Inotify // nil until the timer fires
	// complete says that every folder is watched, and failed that one could not be.
	complete, failed bool
	// dirs are the folders that the scan found; nil until needed.
	dirs    map[string]bool
	repos   []string
	secrets map[string]*latecomer
	covers  []*stage.Cover
}

type latecomer struct {
	guard change.Guard
	// covered is false if no stand-in could be put there.
	covered bool
	// exposed says that the real file may have been opened, and tried that its stand-in was.
	exposed, tried bool
	// fresh holds until the events from before its cover have been read.
	fresh bool
}

// Start comes when the layer is mounted, before the command starts. Stop must follow.
func Start(o Options, l *stage.Layer) *Watch {
	w := &Watch{Options: o, layer: l, repos: scan.Repositories(l.Path, l.Worktrees), secrets: map[string]*latecomer{}}
	// The folders that have a secret file are those where the next one will be.
	const maxFolders = 4
	folders := []string{l.Path}
	for _, path := range o.Guards.HiddenIn(l.Tree, o.Trees) {
		if dir := fspath.Parent(path); len(folders) < maxFolders && !slices.Contains(folders, dir) {
			folders = append(folders, dir)
		}
	}
	var paths []string
	for _, dir := range folders {
		for _, name := range usualNames {
			if _, exists := slices.BinarySearch(l.Clean, dir+"/"+name); !exists && o.Guards[dir+"/"+name] == "" {
				paths = append(paths, dir+"/"+name)
			}
		}
	}
	for _, dir := range w.repos[:min(len(w.repos), maxFolders)] {
		paths = append(paths, dir+"/config") // git replaces it by rename
	}
	w.cached = l.Remember(paths)
	w.timer = time.AfterFunc(watchAfter, w.run)
	return w
}

func (w *Watch) run() {
	w.mu.Lock()
	if !w.stopped.Load() {
		w.begin()
	}
	events := w.events
	w.mu.Unlock()
	for events != nil && events.Wait(time.Time{}) {
		w.mu.Lock()
		stopped := w.stopped.Load()
		if !stopped {
			w.drain()
		}
		w.mu.Unlock()
		if stopped {
			return
		}
	}
}

// begin watches the folders, and then finds what came before the watches.
func (w *Watch) begin() {
	events, err := watch.NewInotify()
	if err != nil {
		w.failed = true
		return
	}
	w.events = events
	for _, dir := range w.repos {
		w.hear(dir)
		w.hear(dir + "/refs")
	}
	w.complete = w.sweep(func(dir string) bool {
		w.hear(dir)
		return !w.stopped.Load()
	}) && !w.failed
	w.drain()
}

func (w *Watch) hear(dir string) {
	if w.events != nil && !w.failed && !w.stopped.Load() && w.events.Add(dir, unix.IN_MODIFY) != nil {
		w.failed = true
	}
}

// drain deals with the events so far, and then with the opens before each new cover.
func (w *Watch) drain() {
	for again := true; again; {
		var fresh []*latecomer
		for _, s := range w.secrets {
			if s.fresh {
				fresh = append(fresh, s)
			}
		}
		known, judged := len(w.secrets), map[string]bool{}
		for _, e := range w.events.Read() {
			switch s := w.secrets[e.Path]; {
			case e.Mask&unix.IN_Q_OVERFLOW != 0:
				for _, s := range w.secrets {
					s.exposed = true // the open of a real file may be among the lost events
				}
				w.sweep(func(string) bool { return true })
			case e.Mask&unix.IN_OPEN != 0:
				// An open from the moment in which the cover was put there may have reached the real file.
				if s != nil && (s.fresh || e.OfFile) {
					s.exposed = true
				} else if s != nil && s.guard == change.GuardHidden {
					s.tried = true
				}
			case e.Mask&watch.Departures != 0, judged[e.Path]:
			case e.Mask&unix.IN_ISDIR != 0:
				w.explore(e.Path)
			default:
				judged[e.Path] = true
				w.judge(e.Path)
			}
		}
		for _, s := range fresh {
			s.fresh = false
		}
		again = len(w.secrets) > known
	}
}

// cover hides those of the guarded files that are new.
func (w *Watch) cover(guards map[string]change.Guard) {
	for path, g := range guards {
		if s := w.secrets[path]; g == change.GuardSignpost || s != nil && s.covered || !w.owns(path) {
			continue
		}
		s := &latecomer{guard: g, fresh: true}
		if g == change.GuardHidden {
			w.Decoys.Add(path, change.Decoys([]string{path})[path])
			w.Decoys.Open(path) // inotify tells of an open only afterwards
		}
		c, err := w.layer.Cover(path, g, w.listener(path))
		// A folder that the overlay does not show needs no cover, for now.
		s.covered, s.exposed = err == nil, c.Late || !w.cached || w.failed && w.stopped.Load() || err != nil && !nolinks.Missing(err)
		if was := w.secrets[path]; was != nil {
			s.exposed = s.exposed || was.exposed
		}
		w.covers, w.secrets[path] = append(w.covers, c), s
	}
}

func (w *Watch) listener(path string) stage.Listener {
	if w.events == nil || w.stopped.Load() { // the command is dead
		return stage.Listener{Dir: func(int) error { return nil }, File: func(int) error { return nil }}
	}
	return stage.Listener{
		Dir:  func(fd int) error { return w.events.AddOpen(fd, fspath.Parent(path), unix.IN_OPEN) },
		File: func(fd int) error { return w.events.AddFile(fd, path) },
	}
}

// owns reports whether the cage sees a path of the host as it is, through this layer.
func (w *Watch) owns(path string) bool {
	return w.Trees.Of(path) == w.layer.Tree && w.Guards.Of(path, w.layer.Path) == ""
}

// Stop comes when the command is dead, while its layer is still mounted. It gives the
// findings on the secrets that have come, adds them to guards, and leaves no stand-in in the layer.
func (w *Watch) Stop(guards change.Guards) (found []policy.Finding, err error) {
	if w.stopped.Swap(true) {
		return nil, nil
	}
	w.timer.Stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.events != nil {
		w.drain()
		w.events.Close()
	}
	if !w.complete || w.failed {
		// After a long run the dentry cache may have forgotten what the command looked up.
		w.sweep(func(dir string) bool { return w.failed || !w.cached || w.layer.LookedUp(dir) })
	}
	paths := slices.Sorted(maps.Keys(w.secrets))
	// A checkout on the host writes its files before the index that tracks them.
	tracked := git.Tracked(nolinks.Host{}, paths, w.layer.Worktrees)
	for _, path := range paths {
		s, name := w.secrets[path], change.Display(path, w.Root)
		if slices.Contains(tracked, path) && s.guard == change.GuardHidden {
			continue
		}
		if s.covered {
			guards[path] = s.guard
		}
		f := policy.Finding{Rule: policy.ProjectSecretRead, Target: path, Hint: "--allow-read " + termtext.Quote(name)}
		if s.exposed || !s.covered && w.layer.LookedUp(path) {
			f.What = "may have read the secret file " + name + ": it was saved during the run, and could not be hidden in time"
			found = append(found, f)
		} else if decoy := w.Decoys.At(path); s.tried && decoy != nil && len(decoy.Text) > 0 { // else it was covered before it was written
			w.Judge.Record(policy.Ruling{Note: policy.Decoy, Hint: f.Hint, StandIns: decoy.StandIns}, path, "")
		} else if s.tried {
			found = append(found, f)
		}
	}
	return found, w.layer.Uncover(w.covers)
}
