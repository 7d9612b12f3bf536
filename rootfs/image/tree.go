// Package image keeps root filesystems: it pulls and verifies OCI images,
// unpacks them without privilege, and caches the trees by content. Nothing in
// an image can make it write outside the tree. It does not check signatures,
// and keeps no owner, device, setuid bit or extended attribute.
package image

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"cagerun/internal/statedir"

	"golang.org/x/sys/unix"
)

// A Store is the cache of one user. Any number of processes may share it.
type Store struct {
	Dir string
	// Warn prints one line for the user. Progress, if set, hears how a download goes.
	Warn     func(string)
	Progress func(done, total int64)
}

// At gives the store of a state folder, which no cage can reach.
func At(stateDir string, warn func(string)) *Store {
	return &Store{Dir: filepath.Join(stateDir, statedir.Images), Warn: warn}
}

// The store's folders.
const (
	treesDir   = "trees"   // KEY/root and KEY/seal.json
	draftsDir  = "drafts"  // trees being made or removed
	recordsDir = "records" // an image's tree and configuration, by digest
	mountsDir  = "mounts"  // the folders of RUN --mount=type=cache
	namesDir   = "names"   // the digest that a name was last found to have
)

// format is the version of every file in the store. One of another version is
// a cache miss.
const format = 1

// A Tree is a finished folder, which is never changed. Prune leaves it alone
// until Close.
type Tree struct {
	Key, Root string
	lock      *os.File
}

// A seal describes a finished tree.
type seal struct {
	Version int `json:"version"`
	// Boot is the last boot in which the tree was known to be whole.
	Boot string `json:"boot"`
	usage
}

type usage struct {
	Bytes int64 `json:"bytes"`
	Files int64 `json:"files"`
}

// Key names a tree after all that its content depends on.
func Key(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// Each tree has two locks: bytes of one file, so that none is left to clean up.
const (
	making = iota
	using
)

func (s *Store) lock(key string, role int64, kind int16, command int) (*os.File, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(s.Dir, "locks"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(key))
	span := unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint64(sum[:])>>3)<<1 + role, Len: 1}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.FcntlFlock(file.Fd(), command, &span)
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("lock the image cache: %w", err)
	}
	return file, nil
}

// Tree opens a cached tree, or fails with fs.ErrNotExist.
func (s *Store) Tree(key string) (*Tree, error) {
	lock, err := s.lock(key, using, unix.F_RDLCK, unix.F_OFD_SETLKW)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(s.Dir, treesDir, key)
	t := &Tree{Key: key, Root: filepath.Join(dir, "root"), lock: lock}
	if !t.whole() {
		t.Close()
		return nil, fs.ErrNotExist
	}
	_ = os.Chtimes(dir, time.Time{}, time.Now()) // only Prune's order depends on it
	return t, nil
}

// whole checks the seal. Only snapshots are synced: for other trees that would
// cost more than unpacking them. So each is measured once after a boot, since a power cut
// leaves files missing or short.
func (t *Tree) whole() bool {
	var was seal
	if !readJSON(sealPath(t.Root), &was) || was.Version != format {
		return false
	}
	if was.Boot == bootID() {
		return true
	}
	is, err := measure(t.Root, nil)
	return err == nil && is == was.usage && writeJSON(sealPath(t.Root), seal{format, bootID(), is}, true) == nil
}

func sealPath(root string) string { return filepath.Join(filepath.Dir(root), "seal.json") }

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without /proc no cage starts either
	return string(id)
}

// measure counts a tree, and shows each entry to visit if that is set.
func measure(root string, visit func(path string, info fs.FileInfo) error) (usage, error) {
	var u usage
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		u.Files++
		if info.Mode().IsRegular() {
			u.Bytes += info.Size()
		}
		if visit != nil {
			return visit(path, info)
		}
		return nil
	})
	return u, err
}

// Close lets the tree be pruned. It works on nil.
func (t *Tree) Close() {
	if t != nil {
		_ = t.lock.Close()
	}
}

// Forgotten is how long what is cached may lie unused before it makes room.
const Forgotten = 30 * 24 * time.Hour

// Make gives the tree of that key, and has fill make it first if the cache
// lacks it. A second maker waits for the first. Whatever fill leaves after an
// error or a crash is never used.
func (s *Store) Make(key string, fill func(*Draft) error) (*Tree, error) {
	if t, err := s.Tree(key); !errors.Is(err, fs.ErrNotExist) {
		return t, err
	}
	_, _ = s.Prune(time.Now().Add(-Forgotten)) // it is tried again with the next tree
	lock, err := s.lock(key, making, unix.F_WRLCK, unix.F_OFD_SETLKW)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if t, err := s.Tree(key); !errors.Is(err, fs.ErrNotExist) {
		return t, err
	}
	dir, final := filepath.Join(s.Dir, draftsDir, key), filepath.Join(s.Dir, treesDir, key)
	defer os.RemoveAll(dir) //nolint:errcheck // the next sweep tries again
	d := &Draft{Root: filepath.Join(dir, "root"), Scratch: filepath.Join(dir, "scratch")}
	defer d.leaveParent()
	if err := errors.Join(os.RemoveAll(dir), os.RemoveAll(final), os.MkdirAll(d.Scratch, 0o700),
		os.Mkdir(d.Root, 0o700), os.Chmod(d.Root, 0o755), os.MkdirAll(filepath.Dir(final), 0o700)); err != nil {
		return nil, err
	}
	if err := fill(d); err != nil {
		return nil, err
	}
	size, err := measure(d.Root, disarm)
	if err == nil {
		err = errors.Join(os.RemoveAll(d.Scratch), writeJSON(sealPath(d.Root), seal{format, bootID(), size}, false))
	}
	if err == nil {
		err = os.Rename(dir, final)
	}
	if err != nil {
		return nil, fmt.Errorf("cache a tree: %w", err)
	}
	return s.Tree(key)
}

// Reclaim takes back a folder that a cage has filled.
func Reclaim(dir string) error {
	_, err := measure(dir, disarm)
	return err
}

// disarm takes back an entry that a cage may have written.
func disarm(path string, info fs.FileInfo) error {
	if uid := os.Geteuid(); uid == 0 && statOf(info).Uid != 0 {
		if err := os.Lchown(path, uid, os.Getegid()); err != nil {
			return err
		}
	}
	if info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
		return os.Chmod(path, info.Mode().Perm())
	}
	return nil
}

// sweep removes the drafts whose maker died.
func (s *Store) sweep() {
	drafts, _ := os.ReadDir(filepath.Join(s.Dir, draftsDir)) // a new store has none
	for _, draft := range drafts {
		if lock, err := s.lock(draft.Name(), making, unix.F_WRLCK, unix.F_OFD_SETLK); err == nil {
			_ = os.RemoveAll(filepath.Join(s.Dir, draftsDir, draft.Name())) // the next sweep tries again
			_ = lock.Close()
		}
	}
}

func readJSON[T seal | record | alias](path string, value *T) bool {
	var err error
	*value, err = statedir.ReadJSON[T](path)
	return err == nil
}

func writeJSON[T seal | record | alias](path string, value T, durable bool) error {
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), statedir.WriteJSON(path, value, durable))
}
