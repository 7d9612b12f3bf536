package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/osfile"
	"cagerun/rootfs/plan"
)

var errSubmounts = errors.New("another filesystem is mounted inside it")

// hasSubmounts reports whether something is mounted below dir. An overlay of such a folder
// fails with EINVAL in a user namespace, and for root silently lacks the submounts.
func (b *builder) hasSubmounts(dir string) (bool, error) {
	if b.mounts == nil {
		mounts, err := mountinfo.GetMounts(nil)
		if err != nil {
			return false, err
		}
		for _, m := range mounts {
			b.mounts = append(b.mounts, m.Mountpoint)
		}
	}
	return slices.ContainsFunc(b.mounts, func(at string) bool { return at != dir && fspath.Within(at, dir) }), nil
}

// overlay mounts layers on the bench, and gives that place.
func (b *builder) overlay(lower []string, upper, work string) (string, error) {
	at := b.spare(bench)
	if err := os.Mkdir(at, 0o700); err != nil {
		return "", err
	}
	return at, mountOverlay(at, lower, upper, work)
}

// mapped gives a place where dir shows with idmap applied; without one, dir itself.
func (b *builder) mapped(dir string, idmap *os.File) (string, error) {
	if idmap == nil {
		return dir, nil
	}
	mount, err := clone(dir, attrWritable, idmap)
	if err != nil {
		return "", err
	}
	defer unix.Close(mount)
	at := b.spare(bench)
	if err := os.Mkdir(at, 0o700); err != nil {
		return "", err
	}
	return at, unix.MoveMount(mount, "", unix.AT_FDCWD, at, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func (b *builder) idmapFor(path string) (*os.File, error) {
	if !b.Idmap {
		return nil, nil //nolint:nilnil // no mapping is needed
	}
	return b.maps.of(path)
}

// mountReadOnly shows a folder through an overlay: a socket or FIFO of the host
// would still work through a read-only bind.
func (b *builder) mountReadOnly(path string, e plan.Entry) error {
	var idmap *os.File
	var err error
	if e.Kind == plan.Granted {
		if idmap, err = b.idmapFor(path); err != nil {
			return err
		}
	}
	if !e.Dir {
		return b.bindFile(path, idmap)
	}
	nested, err := b.hasSubmounts(path)
	if err != nil {
		return err
	}
	err = errSubmounts
	if !nested {
		err = b.overlayHost(path, idmap, e.Writable)
	}
	if errors.Is(err, unix.EINVAL) && idmap != nil { // before Linux 5.19 no layer may be idmapped; without it, less is readable
		err = b.overlayHost(path, nil, e.Writable)
	}
	switch {
	case err == nil:
		return nil
	case nested && (e.Kind == plan.Granted || !LandlockHasSockets() || len(b.newFiles(path)) > 0): // such as a container's /etc
		return b.split(path, e.Kind)
	case e.Kind != plan.Granted:
		return b.attachClone(path, path, attrReadOnly, true)
	}
	return fmt.Errorf("grant %q: %w", path, err)
}

// bindFile falls back on the file's own permissions where the filesystem has no
// id mapping; that can only show less.
func (b *builder) bindFile(path string, idmap *os.File) error {
	mount, err := clone(path, attrReadOnly, idmap)
	if err != nil {
		return b.attachClone(path, path, attrReadOnly, false)
	}
	b.attach(path, mount, false)
	return nil
}

// overlayHost shows a folder of the host under a layer of the cage's memory. That takes
// the files that the plan provides and, if writable is set, the command's changes.
func (b *builder) overlayHost(path string, idmap *os.File, writable bool) error {
	lower, err := b.mapped(path, idmap)
	if err != nil {
		lower = path // as in bindFile
	}
	top := b.spare(store)
	layers, changes, work, attrs, mode := []string{top, lower}, "", "", uint64(attrReadOnly), fs.FileMode(0)
	if writable {
		// The top of an overlay has the upper layer's mode, and gpg warns of a home that others can read.
		layers, changes, work, attrs, mode = layers[1:], top, b.spare(store), attrWritable, 0o700
		if err := b.mkdir(work, 0); err != nil {
			return err
		}
	}
	if err := b.mkdir(top, mode); err != nil {
		return err
	}
	at, err := b.overlay(layers, changes, work)
	if err != nil {
		return err
	}
	b.layers[path] = top
	return b.attachClone(path, at, attrs, true)
}

// split shows a folder with submounts entry by entry, each through its own overlay.
func (b *builder) split(path string, k plan.Kind) error {
	children, err := os.ReadDir(path)
	if err != nil {
		return fmt.Errorf("show %q: %w", path, err)
	}
	frame := b.spare(store)
	if err := b.mkdir(frame, 0); err != nil {
		return err
	}
	if err := b.attachClone(path, frame, attrReadOnly, true); err != nil {
		return err
	}
	for _, e := range b.newFiles(path) {
		if err := b.create(filepath.Join(frame, filepath.Base(e.Path)), e); err != nil {
			return err
		}
	}
	for _, child := range children {
		name := filepath.Join(path, child.Name())
		info, err := os.Lstat(name)
		if err != nil {
			continue // it has just gone, or is not the caller's to see
		}
		e := plan.Entry{Kind: k, Dir: info.IsDir()}
		switch {
		case info.Mode().Type() == fs.ModeSymlink:
			target, _ := os.Readlink(name)
			e = plan.Entry{Kind: plan.Link, Data: []byte(target)}
		case !e.Dir && !info.Mode().IsRegular():
			continue
		case e.Dir && !b.mayList(name, info.Mode(), k):
			e = plan.Entry{Kind: plan.Folder, Dir: true, Mode: fs.ModeSticky} // and no permission at all
		}
		err = b.create(filepath.Join(frame, child.Name()), e)
		if err == nil && e.Kind == k {
			err = b.mountReadOnly(name, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// newFiles gives the files that the plan provides in dir and the host lacks, so that a bind has no mount
// point for them. Without its resolv.conf, a cage's lookups would miss the gateway, and go unrecorded.
func (b *builder) newFiles(dir string) (files []plan.Entry) {
	for _, e := range b.entries {
		if e.Kind == plan.File && filepath.Dir(e.Path) == dir && !osfile.HasEntry(e.Path) {
			files = append(files, e)
		}
	}
	return files
}

// mayList reports whether the cage's user may look into a folder. The folder's mode
// would not stop it: the top of an overlay takes the mode of the top layer.
func (b *builder) mayList(dir string, mode fs.FileMode, k plan.Kind) bool {
	if b.Idmap {
		return k == plan.Granted || mode&0o005 == 0o005
	}
	return unix.Access(dir, unix.R_OK|unix.X_OK) == nil
}

// mountTree stages a tree. Where its layers cannot be mounted it takes a copy,
// and never the real tree.
func (b *builder) mountTree(path string, e plan.Entry) error {
	t := e.Tree
	if t.Live != "" {
		return b.mountLive(path, t.Live, e.Dir)
	}
	if t.Bind == "" {
		err := b.overlayTree(path, t)
		if err == nil {
			return nil
		}
		var copyErr error
		if t.Bind, copyErr = t.Copy(); copyErr != nil {
			return fmt.Errorf("stage %q: %w; copying it instead: %w", path, err, copyErr)
		}
	}
	return b.attachClone(path, t.Bind, attrsOf(t), e.Dir)
}

func (b *builder) overlayTree(path string, t *plan.Tree) error {
	original := t.Lower[len(t.Lower)-1]
	if nested, err := b.hasSubmounts(original); err != nil || nested {
		return errors.Join(err, errSubmounts)
	}
	idmap, err := b.idmapFor(original)
	if err != nil {
		return err
	}
	// The upper and work folders must share one mount.
	layers := append([]string{filepath.Dir(t.Upper)}, t.Lower...)
	for i := range layers {
		if layers[i], err = b.mapped(layers[i], idmap); err != nil {
			return err
		}
	}
	at, err := b.overlay(layers[1:], filepath.Join(layers[0], filepath.Base(t.Upper)), filepath.Join(layers[0], filepath.Base(t.Work)))
	if err != nil {
		return err
	}
	dir, err := os.Open(at)
	if err != nil {
		return err
	}
	t.Mounted(dir)
	return b.attachClone(path, at, attrsOf(t), true)
}

func attrsOf(t *plan.Tree) uint64 {
	if t.ReadOnly {
		return attrReadOnly
	}
	return attrWritable
}
