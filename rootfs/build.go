// Package rootfs makes the mounts of a plan, and the Landlock ruleset that goes
// with them. It does not decide what a cage sees: package plan does.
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

	"golang.org/x/sys/unix"

	"cagerun/internal/assembly"
	"cagerun/internal/osfile"
	"cagerun/policy/access"
	"cagerun/rootfs/plan"
	"cagerun/rootfs/tripwire"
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
	Tripwire *tripwire.Tripwire
}

// A Root is a plan made into mounts. It lasts as long as the process.
type Root struct {
	// Steps are what is left for init to do.
	Steps []assembly.Step
	View  *tripwire.View
	// PTS is the cage's own pseudo-terminal filesystem.
	PTS int
	// Live is nil unless the cage can write straight to the host.
	Live *Live

	sockets []string // the lent ones, on the bench
}

type builder struct {
	base    *plan.Base
	entries []plan.Entry
	Options
	root   Root
	maps   idmaps
	made   map[string]bool   // folders in the cage's tmpfs
	layers map[string]string // a read-only overlay's top layer, by its path in the cage
	serial int
	mounts []string // the host's mount points
	bound  []string // the host's folders that the cage has as they are, with their submounts
	// image and imageCopy are where the base shows on the bench, once it is needed.
	image, imageCopy string
}

// Build prepares every mount of the plan on the bench.
func Build(p *plan.Plan, o Options) (*Root, error) {
	entries, err := p.Finish()
	if err != nil {
		return nil, err
	}
	b := &builder{base: p.Base(), entries: entries, Options: o, maps: idmaps{cage: o.UID}, made: map[string]bool{store: true}, layers: map[string]string{}}
	defer b.maps.close()
	if o.Tripwire != nil {
		o.Tripwire.Watch(p.Watched())
	}
	if err := b.startRoot(); err != nil {
		return nil, err
	}
	for _, e := range entries {
		if err := b.place(e.Path, e); err != nil {
			return nil, err
		}
	}
	if !b.base.IsMachine() { // there an opaque folder would hide the image
		b.spareTripwire()
	}
	// The broker needs the very mounts of a live tree that the cage has, not copies, so init assembles those.
	if b.root.Live == nil {
		if err := b.assemble(); err != nil {
			return nil, err
		}
		if b.base.IsMachine() {
			unlockWork(b.base.Layer + "/work")
		}
	}
	// devpts is attached as it is too: ttyname(3) finds no name for a terminal opened through another mount.
	b.root.PTS, err = assembly.NewMount("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=0666", "mode=0620", "max=1024")
	if err != nil {
		return nil, err
	}
	b.attach("/dev/pts", b.root.PTS, false)
	b.bind("/proc", "/proc")
	if osfile.HasEntry("/proc/keys") { // it names the keys in the user's keyrings
		b.bind("/proc/keys", NewRoot+"/dev/null")
	}
	return &b.root, nil
}

// startRoot mounts the cage's tmpfs and adds the steps that make the empty root.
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
	if b.root.View, err = tripwire.NewView(upper); err != nil {
		return err
	}
	if b.base.Building() {
		return b.startLayer()
	}
	if b.base.IsMachine() {
		return b.startMachine(mount)
	}
	b.root.Steps = []assembly.Step{{Target: initStore, Mount: mount}, {Target: NewRoot, Source: initStore + "/upper"}}
	if b.Tripwire != nil {
		b.root.Steps = append(b.root.Steps[:1], assembly.Step{Target: initWire, Mount: b.Tripwire.Mount}, assembly.Step{
			Target:  NewRoot,
			Options: overlayOptions + "lowerdir=" + initWire + "/" + tripwire.WireRoot + ",upperdir=" + initStore + "/upper,workdir=" + initStore + "/work",
		})
	}
	return nil
}

// spareTripwire sets overlay.opaque on the upper folders that the tripwire lacks, which saves
// a FUSE lookup for each. Before Linux 6.6 tmpfs has no user xattrs, and only that saving is lost.
func (b *builder) spareTripwire() {
	for dir := range b.made {
		if path, ok := strings.CutPrefix(dir, upper); ok && b.Tripwire != nil && path != "" && !b.Tripwire.Needs(path) &&
			(filepath.Dir(path) == "/" || b.Tripwire.Needs(filepath.Dir(path))) {
			_ = unix.Setxattr(dir, "user.overlay.opaque", []byte("y"), 0)
		}
	}
}

func (b *builder) place(path string, e plan.Entry) error {
	if e.Witnessed && b.Tripwire != nil {
		b.Tripwire.Offer(path, e.Data)
		return nil
	}
	where := upper + path
	if at := e.In; at != "" {
		if e.Kind == plan.Cover && !e.Dir && at == "/etc" && b.layers[at] != "" {
			e = plan.Entry{Kind: plan.Link, Data: []byte(access.ClosedDir + path)}
		}
		where = ""
		if b.layers[at] != "" && e.Kind != plan.Cover {
			where = b.layers[at] + path[len(at):]
		}
	}
	switch {
	case where != "":
		if err := b.create(where, e); err != nil || !e.Kind.Mounted() {
			return err
		}
	case e.Kind == plan.File && !osfile.HasEntry(path):
		return nil // there is no mount point, and the host has no such file either
	}
	return b.mount(path, e)
}

// create makes an entry, or the point that it will be mounted on, in the cage's tmpfs.
func (b *builder) create(where string, e plan.Entry) error {
	if e.Dir {
		return b.mkdir(where, e.Mode)
	}
	err := b.mkdir(filepath.Dir(where), 0)
	switch {
	case err != nil:
	case e.Kind == plan.Link:
		err = os.Symlink(string(e.Data), where)
	case e.Decoy != nil:
		err = cmp.Or(osfile.WriteNew(openUnpolled, where, e.Decoy.Text, 0o600), os.Chtimes(where, e.Decoy.Modified, e.Decoy.Modified))
	default:
		err = osfile.WriteNew(openUnpolled, where, e.Data, cmp.Or(e.Mode, 0o600))
	}
	return cmp.Or(err, b.own(where))
}

// openUnpolled is os.OpenFile without Go's poller, whose descriptor is not in the
// table of the thread that assembles the root.
func openUnpolled(path string, flag int, mode fs.FileMode) (*os.File, error) {
	fd, err := unix.Open(path, flag|unix.O_CLOEXEC, uint32(mode))
	if err != nil {
		return nil, &os.PathError{Op: "create", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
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

// attach adds the step for a detached mount. The view looks into it only if it
// can hold a link.
func (b *builder) attach(path string, mount int, dir bool) {
	b.root.Steps = append(b.root.Steps, assembly.Step{Target: NewRoot + path, Mount: mount})
	if !dir {
		mount = tripwire.Opaque
	}
	b.root.View.Add(path, mount, dir)
}

func (b *builder) bind(path, source string) {
	b.root.Steps = append(b.root.Steps, assembly.Step{Target: NewRoot + path, Source: source})
	b.root.View.Add(path, tripwire.Opaque, false)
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

func (b *builder) mount(path string, e plan.Entry) error {
	switch e.Kind {
	case plan.System:
		if LandlockHasSockets() || slices.Contains(plan.KernelTrees, path) {
			return b.attachClone(path, path, attrReadOnly, e.Dir)
		}
		return b.mountReadOnly(path, e)
	case plan.Device:
		return b.attachClone(path, path, attrDevice, false)
	case plan.Private:
		return b.attachClone(path, upper+path, attrWritable, true)
	case plan.ReadOnly, plan.Granted:
		return b.mountReadOnly(path, e)
	case plan.Staged:
		return b.mountTree(path, e)
	case plan.Lent:
		return b.mountLent(path, e)
	case plan.Image, plan.ImageCopy:
		return b.mountImage(path, e)
	case plan.Hole:
		return b.mountHole(path)
	case plan.Cover:
		if b.Tripwire != nil {
			b.bind(path, initWire+"/"+b.wireCover(path, &e))
			return nil
		}
		e.Mode = closed
	case plan.Folder, plan.Link, plan.File:
	}
	source := b.spare(store)
	if err := b.create(source, e); err != nil {
		return err
	}
	return b.attachClone(path, source, attrReadOnly, false)
}

// closed is the mode of a cover without a tripwire: no permission at all. A decoy has a mode of its own.
const closed = fs.ModeSticky

// wireCover has the tripwire serve a cover, and gives its name there.
func (b *builder) wireCover(path string, e *plan.Entry) string {
	switch {
	case e.Decoy != nil:
		return b.Tripwire.CoverWith(path, e.Decoy.Text, e.Decoy.Modified)
	case e.Absent:
		return b.Tripwire.CoverAbsent(path)
	case e.Store:
		return b.Tripwire.CoverStore(path, e.Dir)
	}
	return b.Tripwire.Cover(path, e.Dir)
}

// mountHole binds a folder of the throwaway root aside before the mount above hides it, then back on top.
func (b *builder) mountHole(path string) error {
	if err := b.mkdir(upper+path, 0o700); err != nil {
		return err
	}
	root := slices.IndexFunc(b.root.Steps, func(s assembly.Step) bool { return s.Target == NewRoot })
	b.root.Steps = slices.Insert(b.root.Steps, root+1, assembly.Step{Target: initHold, Source: NewRoot + path})
	b.bind(path, initHold)
	dir, err := unix.Open(upper+path, unix.O_PATH|unix.O_CLOEXEC, 0)
	b.root.View.Add(path, dir, false)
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

// Thrown gives the place where the supervisor finds a path of the throwaway root.
func Thrown(path string) string { return upper + path }

// FillScratch adds files to the scratch workspace at path after Build, before
// anything has run in the cage.
func FillScratch(p *plan.Plan, path string, files map[string][]byte, o Options) error {
	if err := p.Scratch(path, files); err != nil {
		return err
	}
	b := &builder{Options: o, made: map[string]bool{upper + path: true}}
	for name, data := range files {
		if err := b.create(filepath.Join(upper, path, name), plan.Entry{Kind: plan.File, Data: data, Mode: 0o755}); err != nil {
			return err
		}
	}
	return nil
}
