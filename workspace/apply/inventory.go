package apply

import (
	"cmp"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/nolinks"
	"cagerun/internal/statedir"
	"cagerun/workspace/stage"
)

// What the state folder keeps, by what may become of it.
const (
	KeptWaiting = "waiting" // changes that approve could still apply, undone ones too
	KeptUndo    = "undo"    // undo data, and withheld changes
	KeptCache   = "cache"   // one workspace's additions to one package cache
)

// An Item is one thing that the state folder keeps.
type Item struct {
	Kind string `json:"kind"`
	// Name is a run's id, or the path of a package cache.
	Name string `json:"name"`
	// Project is the workspace, where that is known.
	Project string    `json:"project"`
	Size    int64     `json:"size"`
	Used    time.Time `json:"last_used"`

	dir string
}

// Inventory measures the kept changes and caches, each oldest first.
func Inventory(stateDir string) (items []Item) {
	stateDir, _ = filepath.EvalSymlinks(stateDir) // a missing state folder has nothing to list
	add := func(k kept, kind, name, project string) {
		items = append(items, Item{kind, name, project, nolinks.SizeOf(k.path, math.MaxInt64), time.Now().Add(-k.age).Truncate(time.Second), k.path})
	}
	for _, k := range oldestFirst(filepath.Join(stateDir, statedir.Changes)) {
		c, kind := &Changes{dir: k.path}, KeptUndo
		// A plan that cannot be read counts as waiting, so that only its id frees it.
		if err := c.read(); err != nil && !nolinks.Missing(err) || c.Waiting() > 0 || c.CachesWait || slices.Contains(c.states, applying) || slices.Contains(c.states, undoing) {
			kind = KeptWaiting
		}
		add(k, kind, filepath.Base(k.path), string(c.Root))
	}
	for _, k := range oldestFirst(filepath.Join(stateDir, statedir.Caches)) {
		of := stage.KeptFor(k.path)
		add(k, KeptCache, cmp.Or(string(of.Cache), filepath.Base(k.path)), string(of.Workspace))
	}
	return items
}

// FreeRun removes whatever is kept of one run's changes.
func FreeRun(stateDir, id string) error {
	item := Item{dir: filepath.Join(stateDir, statedir.Changes, id)}
	if err := item.Free(); !nolinks.Missing(err) {
		return err
	}
	return nil
}

// Free removes an item, unless a cagerun is using it or has died while moving it.
func (item *Item) Free() error {
	lock, err := statedir.LockDir(item.dir, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another cagerun is using it")
	} else if err != nil {
		return err
	}
	defer lock.Close()
	if j, _ := statedir.ReadJSON[journal](item.dir + "/journal.json"); strings.ContainsAny(j.States, string([]State{applying, undoing})) { // a cache has no journal
		return errors.New("its changes are moved in part; approve or undo it first")
	}
	return removeKept(item.dir)
}
