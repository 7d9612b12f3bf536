package image

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// A census is what a layer knows of the paths that it has touched. It keeps
// their hashes, since a path may take 4 KiB and cost the layer a few bytes.
type census struct {
	seed maphash.Seed
	// own has the paths that the layer made. True marks a folder with nothing else left in it.
	own map[uint64]bool
}

// claim records a path and the folders above it.
func (c *census) claim(at string) {
	for ; ; at = filepath.Dir(at) {
		key := maphash.String(c.seed, at)
		if _, known := c.own[key]; known {
			return
		}
		c.own[key] = false
	}
}

// Unpack lays a layer, a plain tar stream, over the draft.
func (d *Draft) Unpack(layer io.Reader) error {
	in := readAhead(layer)
	defer in.stop()
	// A whiteout hides only what the layers below hold, wherever it stands in its own.
	seen := &census{maphash.MakeSeed(), map[uint64]bool{}}
	for archive := tar.NewReader(in); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var at string
		switch {
		case err != nil:
		case h.Typeflag == tar.TypeXGlobalHeader:
			err = d.spend(0)
		case strings.HasPrefix(path.Base(h.Name), whiteout):
			err = cmp.Or(d.spend(h.Size), d.whiteOut(h.Name, seen))
		default:
			at, err = d.put(h, archive)
			seen.claim(at)
		}
		if err != nil {
			return err
		}
	}
}

// Names that remove: .wh.NAME that one, and the opaque mark all in its folder.
const (
	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
)

func (d *Draft) whiteOut(name string, seen *census) error {
	name, err := clean(name)
	if err != nil {
		return err
	}
	dir, base := path.Split(name)
	target := strings.TrimPrefix(base, whiteout)
	if target == "" || target == "." || target == ".." {
		return fmt.Errorf("the whiteout %q names no file", name)
	}
	if err := d.enter(dir); errors.Is(err, unix.ENOTDIR) {
		return nil // a file has replaced its folder
	} else if err != nil {
		return fmt.Errorf("remove %q: %w", name, err)
	}
	defer d.leaveParent()
	if base == opaque {
		seen.claim(d.parent.Name())
		return seen.removeInherited(d.parent.Name())
	}
	return seen.removeInherited(filepath.Join(d.parent.Name(), target))
}

func (c *census) removeInherited(at string) error {
	key := maphash.String(c.seed, at)
	swept, own := c.own[key]
	if !own {
		return os.RemoveAll(at)
	}
	if info, err := os.Lstat(at); swept || err != nil || !info.IsDir() {
		return nil //nolint:nilerr // this layer made it, and nothing lies below
	}
	c.own[key] = true
	children, err := os.ReadDir(at)
	for _, child := range children {
		err = errors.Join(err, c.removeInherited(filepath.Join(at, child.Name())))
	}
	return err
}
