package plan

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/secret"
)

// A resolved path is where a name leads on the host.
type resolved struct {
	path  string
	links []fspath.Link
	node
}

type node struct {
	mode fs.FileMode
	uid  int
	err  error
}

func (n node) exists() bool { return n.err == nil }

// host looks at the host's files, asking the kernel about each path once.
type host struct {
	seen map[string]node
	dirs map[string]resolved
	// names are the entries of the indexed folders, in lower case.
	names map[string]map[string]bool
	// at, if set, says where a path is kept.
	at func(path string) string
}

func (h *host) forget() { h.seen, h.dirs, h.names = nil, nil, nil }

func (h *host) real(path string) string {
	if h.at == nil {
		return path
	}
	return h.at(path)
}

func (h *host) lstat(path string) node {
	n, ok := h.seen[path]
	if ok {
		return n
	}
	if parent, ok := h.seen[filepath.Dir(path)]; ok && !parent.exists() {
		n = parent
	} else if names, ok := h.names[filepath.Dir(path)]; ok && !names[strings.ToLower(filepath.Base(path))] {
		n.err = fs.ErrNotExist
	} else if info, err := os.Lstat(h.real(path)); err != nil {
		n.err = err
	} else {
		n.mode, n.uid = info.Mode(), int(info.Sys().(*syscall.Stat_t).Uid)
	}
	if h.seen == nil {
		h.seen = make(map[string]node, 256)
	}
	h.seen[path] = n
	return n
}

func (h *host) has(path ...string) bool { return h.lstat(filepath.Join(path...)).exists() }

// resolve follows the links in an absolute path. Most paths share their folder with
// others, so each folder is resolved once.
func (h *host) resolve(path string) resolved {
	dir, name := filepath.Split(path)
	if len(dir) < 2 || name == "" || name == "." || name == ".." {
		return h.follow(path)
	}
	r, known := h.dirs[dir]
	if !known {
		r = h.resolve(dir[:len(dir)-1])
		if h.dirs == nil {
			h.dirs = map[string]resolved{}
		}
		h.dirs[dir] = r
	}
	if len(r.links) == 0 && r.path == dir[:len(dir)-1] {
		if n := h.lstat(path); n.mode&fs.ModeSymlink == 0 {
			return resolved{path: path, node: n}
		}
	}
	return h.follow(path)
}

func (h *host) follow(path string) resolved {
	var r resolved
	r.path, r.links = fspath.Follow(path, true, func(step string) (string, bool) {
		if h.lstat(step).mode&fs.ModeSymlink == 0 {
			return "", false
		}
		target, err := os.Readlink(h.real(step))
		return target, err == nil
	})
	r.node = h.lstat(r.path)
	if r.mode&fs.ModeSymlink != 0 || len(r.links) == fspath.MaxLinks {
		r.err = unix.ELOOP
	}
	return r
}

// read gives a small regular file's content, or nil.
func (h *host) read(path string) []byte {
	r := h.resolve(path)
	if !r.exists() || !r.mode.IsRegular() {
		return nil
	}
	data, _ := os.ReadFile(h.real(r.path)) // unreadable is as good as absent
	return data
}

// list gives the entries of a link-free folder. What the caller cannot list, no cage can.
func (h *host) list(dir string) []os.DirEntry {
	entries, _ := os.ReadDir(h.real(dir))
	return entries
}

func (h *host) listNames(dir string) (names []string) {
	for _, e := range h.list(dir) {
		names = append(names, e.Name())
	}
	return names
}

// index lists a folder in which many names will be sought, so that a miss costs no lstat(2).
func (h *host) index(dir string) {
	const most = 1024 // beyond that, the listing costs more than it saves
	f, err := os.OpenFile(h.real(dir), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer f.Close()
	all, err := f.Readdirnames(most)
	if err != nil || len(all) == most {
		return
	}
	if h.names == nil {
		h.names = map[string]map[string]bool{}
	}
	h.names[dir] = make(map[string]bool, len(all))
	for _, name := range all {
		h.names[dir][strings.ToLower(name)] = true // the filesystem may fold case
	}
}

// head gives the first bytes of a regular file, and nil for anything else. It
// keeps nothing, so the witness may call it while the cage runs.
func (h *host) head(path string) []byte {
	if info, err := os.Stat(h.real(path)); err != nil || !info.Mode().IsRegular() {
		return nil // opening a device can have effects
	}
	f, err := os.OpenFile(h.real(path), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, secret.MaxJudged)) // unreadable is as good as empty
	return data
}
