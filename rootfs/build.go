package rootfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"cagerun/internal/assembly"

	"golang.org/x/sys/unix"
)

// Options are the facts of a run that its mounts depend on.
type Options struct {
	// UID and GID are the ids that the cage runs as, outside it.
	UID, GID int
	// Idmap is set when those are not the caller's: the caller is root.
	Idmap bool
	// Size bounds the cage's own memory-backed folders.
	Size int64
	// Tripwire is nil where there is no /dev/fuse.
	Tripwire *Tripwire
}

// A Root is a plan made into mounts. It lasts as long as the process.
type Root struct {
	// Steps are what is left for init to do.
	Steps []assembly.Step
	View  *View
	// PTS is the cage's own pseudo-terminal filesystem.
	PTS int
	// Live is nil unless the cage can write straight to the host.
	Live *Live
}

type builder struct {
	*Plan
	Options
	root   Root
	maps   idmaps
	made   map[string]bool   // folders in the store
	layers map[string]string // a read-only overlay's top layer, by its path in the cage
	serial int
	mounts []string // the host's mount points
	bound  []string // the host's folders that the cage has as they are, with their submounts
	// image and imageCopy are where the base shows on the bench, once it is needed.
	image, imageCopy string
}

// Build prepares every mount of the plan on the bench.
func (p *Plan) Build(o Options) (*Root, error) {
	b := &builder{Plan: p, Options: o, maps: idmaps{cage: o.UID}, made: map[string]bool{store: true}, layers: map[string]string{}}
	defer b.maps.close()
	paths, err := p.finish()
	if err != nil {
		return nil, err
	}
	if o.Tripwire != nil {
		o.Tripwire.watch(p.watched(paths))
	}
	if err := b.startRoot(); err != nil {
		return nil, err
	}
	for _, path := range paths {
		if err := b.place(path, p.entries[path]); err != nil {
			return nil, err
		}
	}
	b.spareTripwire()
	// A live tree is opened and pinned through the very mount that the cage has.
	if b.root.Live == nil {
		if err := b.assemble(); err != nil {
			return nil, err
		}
	}
	// So is the terminal, or it would have no name there.
	b.root.PTS, err = newMount("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=0666", "mode=0620", "max=1024")
	if err != nil {
		return nil, err
	}
	b.attach("/dev/pts", b.root.PTS, false)
	b.bind("/proc", "/proc")
	if p.host.has("/proc/keys") { // it names the keys in the user's keyrings
		b.bind("/proc/keys", NewRoot+"/dev/null")
	}
	return &b.root, nil
}

// startRoot mounts the store and lays the steps that make the empty root.
func (b *builder) startRoot() error {
	if err := os.Mkdir(store, 0o755); err != nil {
		return err
	}
	const bytesPerFile = 4096
	options := fmt.Sprintf("mode=755,size=%d,nr_inodes=%d,uid=%d,gid=%d", b.Size, max(b.Size/bytesPerFile, 4096), b.UID, b.GID)
	if err := unix.Mount("cage", store, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mount the cage's memory: %w", err)
	}
	if err := errors.Join(b.mkdir(upper, 0), b.mkdir(store+"/work", 0)); err != nil {
		return err
	}
	mount, err := clone(store, attrWritable, nil)
	if err != nil {
		return err
	}
	if b.root.View, err = newView(upper); err != nil {
		return err
	}
	if b.caller.Base.building() {
		return b.startLayer()
	}
	b.root.Steps = []assembly.Step{{Target: initStore, Mount: mount}, {Target: NewRoot, Source: initStore + "/upper"}}
	if b.Tripwire != nil {
		b.root.Steps = append(b.root.Steps[:1], assembly.Step{Target: initWire, Mount: b.Tripwire.mount}, assembly.Step{
			Target:  NewRoot,
			Options: overlayOptions + "lowerdir=" + initWire + "/" + wireRoot + ",upperdir=" + initStore + "/upper,workdir=" + initStore + "/work",
		})
	}
	return nil
}

// spareTripwire marks as opaque the folders that the tripwire would only deny
// having, which saves a round trip for each. Before Linux 6.6 tmpfs takes
// no such mark, and the answers are the same.
func (b *builder) spareTripwire() {
	for dir := range b.made {
		if path, ok := strings.CutPrefix(dir, upper); ok && b.Tripwire != nil && path != "" && !b.Tripwire.Needs(path) &&
			(filepath.Dir(path) == "/" || b.Tripwire.Needs(filepath.Dir(path))) {
			_ = unix.Setxattr(dir, "user.overlay.opaque", []byte("y"), 0)
		}
	}
}

func (b *builder) place(path string, e entry) error {
	at, above, mounted := b.mountOver(filepath.Dir(path))
	where := upper + path
	if mounted && above.kind != private && above.kind != hole {
		if e.kind == cover && !e.dir && at == "/etc" && b.layers[at] != "" {
			e = entry{kind: link, data: []byte(closedDir + path)}
		}
		if where = ""; b.layers[at] != "" && e.kind != cover {
			where = b.layers[at] + path[len(at):]
		}
	}
	switch {
	case where != "":
		if err := b.create(where, e); err != nil || e.kind < system {
			return err
		}
	case e.kind == file && !b.host.has(path):
		return nil // a mount needs something to lie on, and the cage cannot miss what the host lacks
	}
	return b.mount(path, e)
}

// create makes an entry, or the point that it will be mounted on, in the store.
func (b *builder) create(where string, e entry) error {
	if e.dir {
		return b.mkdir(where, e.mode)
	}
	err := b.mkdir(filepath.Dir(where), 0)
	switch {
	case err != nil:
	case e.kind == link:
		err = os.Symlink(string(e.data), where)
	default:
		err = writeNew(where, e.data, cmp.Or(e.mode, 0o600))
	}
	return cmp.Or(err, b.own(where))
}

func writeNew(path string, data []byte, mode fs.FileMode) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(mode))
	if err != nil {
		return &os.PathError{Op: "create", Path: path, Err: err}
	}
	f := os.NewFile(uintptr(fd), path)
	if len(data) > 0 {
		_, err = f.Write(data)
	}
	return errors.Join(err, f.Close())
}

func (b *builder) mkdir(where string, mode fs.FileMode) error {
	if b.made[where] {
		return nil
	}
	b.made[where] = true
	if err := b.mkdir(filepath.Dir(where), 0); err != nil {
		return err
	}
	return cmp.Or(makeDir(where, cmp.Or(mode, 0o755)), b.own(where))
}

func (b *builder) own(where string) error {
	if !b.Idmap {
		return nil
	}
	return os.Lchown(where, b.UID, b.GID)
}

// spare gives an unused name in dir.
func (b *builder) spare(dir string) string {
	b.serial++
	return dir + "/" + strconv.Itoa(b.serial)
}

// attach lays the step for a detached mount. The view looks into it only if it
// can hold a link.
func (b *builder) attach(path string, mount int, dir bool) {
	b.root.Steps = append(b.root.Steps, assembly.Step{Target: NewRoot + path, Mount: mount})
	if !dir {
		mount = opaque
	}
	b.root.View.mounts[path], b.root.View.attached[path] = mount, dir
}

func (b *builder) bind(path, source string) {
	b.root.Steps = append(b.root.Steps, assembly.Step{Target: NewRoot + path, Source: source})
	b.root.View.mounts[path] = opaque
}

func (b *builder) attachClone(path, source string, attrs uint64, dir bool) error {
	mount, err := clone(source, attrs, nil)
	if err != nil {
		return err
	}
	b.attach(path, mount, dir)
	if dir && source == path {
		b.bound = append(b.bound, path)
	}
	return nil
}

func (b *builder) mount(path string, e entry) error {
	switch e.kind {
	case system:
		if LandlockHasSockets() || slices.Contains(kernelTrees, path) {
			return b.attachClone(path, path, attrReadOnly, e.dir)
		}
		return b.mountReadOnly(path, e)
	case device:
		return b.attachClone(path, path, attrDevice, false)
	case private:
		return b.attachClone(path, upper+path, attrWritable, true)
	case readOnly, granted:
		return b.mountReadOnly(path, e)
	case staged:
		return b.mountTree(path, e)
	case lent:
		return b.mountLent(path, e)
	case image, imageCopy:
		return b.mountImage(path, e)
	case hole:
		return b.mountHole(path)
	case cover:
		if b.Tripwire != nil {
			b.bind(path, initWire+"/"+b.Tripwire.cover(path, e.dir))
			return nil
		}
		e.mode = fs.ModeSticky // and no permission at all
	case folder, link, file:
	}
	source := b.spare(store)
	if err := b.create(source, e); err != nil {
		return err
	}
	return b.attachClone(path, source, attrReadOnly, false)
}

// mountHole takes hold of the throwaway folder before the mount above hides it.
func (b *builder) mountHole(path string) error {
	if err := b.mkdir(upper+path, 0o700); err != nil {
		return err
	}
	root := slices.IndexFunc(b.root.Steps, func(s assembly.Step) bool { return s.Target == NewRoot })
	b.root.Steps = slices.Insert(b.root.Steps, root+1, assembly.Step{Target: initHold, Source: NewRoot + path})
	b.bind(path, initHold)
	dir, err := unix.Open(upper+path, unix.O_PATH|unix.O_CLOEXEC, 0)
	b.root.View.mounts[path] = dir
	return err
}

// ShowCgroups gives the steps that show the command its own cgroups, read-only,
// from which runtimes size their heaps and thread pools. dirs maps each place
// in the cage to its folder.
func ShowCgroups(dirs map[string]string) ([]assembly.Step, error) {
	var steps []assembly.Step
	for at, dir := range dirs {
		mount, err := clone(dir, attrReadOnly, nil)
		if err = cmp.Or(err, os.MkdirAll(upper+at, 0o755)); err != nil {
			return nil, err
		}
		steps = append(steps, assembly.Step{Target: NewRoot + at, Mount: mount})
	}
	return steps, nil
}

// Full reports whether the cage's own memory-backed folders have no room left,
// and how much they hold.
func Full() (used int64, full bool) {
	var st unix.Statfs_t
	if unix.Statfs(store, &st) != nil {
		return 0, false
	}
	return int64(st.Blocks-st.Bfree) * st.Bsize, st.Bfree == 0 || st.Ffree == 0
}

// Files gives a private folder of the cage, such as a scratch workspace. Links
// in it cannot lead out.
func Files(path string) (*os.Root, error) {
	root, err := os.OpenRoot(upper)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenRoot(path[1:])
}
