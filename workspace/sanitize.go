package workspace

import (
	"errors"
	"strings"

	"cagerun/internal/procfs"

	"golang.org/x/sys/unix"
)

// sanitize readies the new file of an entry for the user's tree: no setuid or
// setgid bit and none of the command's extended attributes, but the attributes of
// the file that it replaces. When root started the run it gets that file's owner,
// or else the tree's.
func (r *review) sanitize(e *entry, layer *cursor) error {
	if r.Owner != nil {
		was, like := Owner{int(e.New.UID), int(e.New.GID)}, e.Old
		if !like.exists() {
			like.UID, like.GID = r.trees[e.Tree].top.UID, r.groupIn(parentOf(e.path()), r.trees[e.Tree])
		}
		e.New.UID, e.New.GID = like.UID, like.GID
		if owner := (Owner{int(like.UID), int(like.GID)}); was != owner && !e.New.isDir() {
			p, err := layer.at(r.source(e))
			if err == nil {
				err = p.chown(&owner)
			}
			if err != nil {
				return err
			}
		}
	}
	privileged := e.New.Mode&(unix.S_ISUID|unix.S_ISGID) != 0
	e.New.Mode &= unix.S_IFMT | permissions
	if e.New.isDir() { // the mover makes it anew, or cleans it
		return nil
	}
	p, err := layer.at(r.source(e))
	if err != nil {
		return err
	}
	if err := p.stripAttributes(); err != nil {
		return err
	}
	if e.Old.isFile() && e.New.isFile() && len(e.path()) < unix.PathMax && copyAttributes(p.shortPath(), e.path()) || privileged {
		return p.dress(&e.New, nil)
	}
	return nil
}

func (p place) stripAttributes() error {
	path := p.shortPath()
	for _, name := range attributeNames(path) {
		// A security module's label is its own, and may not be removable.
		if err := unix.Lremovexattr(path, name); err != nil && (name == capabilities || !strings.HasPrefix(name, "security.")) {
			return p.wrap("remove an attribute of", err)
		}
	}
	return nil
}

// groupIn gives the group of a new file in dir: the tree's, unless a setgid
// directory hands down its own.
func (r *review) groupIn(dir string, t *tree) uint32 {
	gid, ok := r.groups[dir]
	if ok {
		return gid
	}
	switch n := lstat(dir); {
	case n.isDir() && n.Mode&unix.S_ISGID != 0:
		gid = n.GID
	case n.isDir() || len(dir) <= len(t.base):
		gid = t.top.GID
	default:
		gid = r.groupIn(parentOf(dir), t)
	}
	r.groups[dir] = gid
	return gid
}

const capabilities = "security.capability"

// shortPath names a place for the calls that take no directory descriptor.
func (p place) shortPath() string {
	if path := p.parent + "/" + p.name; len(path) < unix.PathMax {
		return path
	}
	return procfs.FD(p.dir) + "/" + p.name
}

// maxAttribute is the kernel's XATTR_SIZE_MAX and XATTR_LIST_MAX.
const maxAttribute = 64 << 10

func attributeNames(path string) []string {
	var small [256]byte
	buf := small[:]
	n, err := unix.Llistxattr(path, buf)
	if errors.Is(err, unix.ERANGE) {
		buf = make([]byte, maxAttribute)
		n, _ = unix.Llistxattr(path, buf)
	}
	return strings.FieldsFunc(string(buf[:max(n, 0)]), func(r rune) bool { return r == 0 })
}

// copyAttributes carries over what the filesystem and our ids allow, but no
// capabilities, which were granted to other content. It reports whether it set any.
func copyAttributes(to, from string) (set bool) {
	for _, name := range attributeNames(from) {
		buf := make([]byte, maxAttribute)
		if n, err := unix.Lgetxattr(from, name, buf); err == nil && name != capabilities {
			set = unix.Lsetxattr(to, name, buf[:n], 0) == nil || set
		}
	}
	return set
}
