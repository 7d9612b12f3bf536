package rootfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own limit on links in one path.
const maxLinks = 40

// A hop is a symbolic link met on the way to a path.
type hop struct{ path, target string }

// followLinks resolves an absolute path as the kernel would, asking readlink of
// each step whether it is a link. What does not exist is taken as written.
func followLinks(path string, final bool, readlink func(path string) (string, bool)) (string, []hop) {
	var hops []hop
	at, rest := "/", path
	for rest != "" {
		name, after, more := strings.Cut(rest, "/")
		next := filepath.Join(at, name)
		rest = after
		if name != "" && name != "." && name != ".." && (more || final) && len(hops) < maxLinks {
			if target, ok := readlink(next); ok {
				hops = append(hops, hop{next, target})
				if next = at; filepath.IsAbs(target) {
					next = "/"
				}
				if rest = target; more {
					rest += "/" + after
				}
			}
		}
		at = next
	}
	return at, hops
}

// A resolved path is where a name leads on the host.
type resolved struct {
	path  string
	links []hop
	node
}

type node struct {
	mode fs.FileMode
	err  error
}

func (n node) exists() bool { return n.err == nil }

// host looks at the host's files, asking the kernel about each path once.
type host struct {
	seen map[string]node
	// at, if set, says where a path is kept.
	at func(path string) string
}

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
	} else if info, err := os.Lstat(h.real(path)); err != nil {
		n.err = err
	} else {
		n.mode = info.Mode()
	}
	if h.seen == nil {
		h.seen = make(map[string]node, 256)
	}
	h.seen[path] = n
	return n
}

func (h *host) has(path ...string) bool { return h.lstat(filepath.Join(path...)).exists() }

func (h *host) resolve(path string) resolved {
	var r resolved
	r.path, r.links = followLinks(path, true, func(step string) (string, bool) {
		if h.lstat(step).mode&fs.ModeSymlink == 0 {
			return "", false
		}
		target, err := os.Readlink(h.real(step))
		return target, err == nil
	})
	if r.node = h.lstat(r.path); r.mode&fs.ModeSymlink != 0 {
		r.err = unix.ELOOP
	}
	return r
}

// read gives a small regular file's content, or nil.
func (h *host) read(path string) []byte {
	if r := h.resolve(path); !r.exists() || !r.mode.IsRegular() {
		return nil
	}
	data, _ := os.ReadFile(path) // unreadable is as good as absent
	return data
}
