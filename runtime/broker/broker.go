// Package broker makes the changes of a live command, whose trees are mounted
// read-only. It copies a trapped call's arguments once, has the guard judge the
// names that they lead to, and acts on those very names, with the command's rights,
// on a writable mount that follows no link. A call that it does not make goes on,
// so one that misled it meets EROFS.
package broker

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"cagerun/internal/identity"
	"cagerun/internal/procfs"
	"cagerun/policy/access"
	"cagerun/rootfs"
	"cagerun/rootfs/plan"
	"cagerun/rootfs/tripwire"
	"cagerun/runtime/cage"
	"cagerun/seccomp"
	"cagerun/workspace/live"
)

// A Broker serves a cage that writes straight to the host. Its exported methods work on nil.
type Broker struct {
	id   identity.Identity
	cage *cage.Cage
	view *tripwire.View
	// guard is nil, and trees is empty, if only a lasting home is the host's.
	guard *live.Live
	trees map[string]*tree // by path

	rights  *rights
	sockets sockets
	// slow counts the calls that may hold the guard's lock for long, each on a goroutine of its own.
	slow atomic.Int32
}

// A tree is the writable mount of a folder or file of the host.
type tree struct {
	path    string
	mount   int
	mountID uint64
	// root is a read-only copy of the cage's root, in which mount lies at path.
	root int
}

// New gives nil if no folder of the cage is the host's.
func New(id identity.Identity, c *cage.Cage, root *rootfs.Root) (*Broker, error) {
	if root.Live == nil {
		return nil, nil //nolint:nilnil // nothing is live
	}
	b := &Broker{id: id, cage: c, view: root.View, trees: map[string]*tree{}, sockets: sockets{own: map[fileID]int{}}}
	var err error
	if b.rights, err = newRights(id); err == nil {
		b.sockets.guarded = !rootfs.LandlockHasSockets()
		b.sockets.ownDevice, err = rootfs.OwnDevice()
	}
	return b, err
}

// Start attaches the writable mounts, once init has assembled the root, and has start make the guard.
func (b *Broker) Start(mounts *rootfs.Live, layout *access.Layout, start func(live.Mounts) (*live.Live, error)) (err error) {
	if b == nil {
		return nil
	}
	for path, mount := range mounts.Writable {
		t := &tree{path: path, mount: mount, mountID: mountID(mount, "")}
		if t.root, err = b.cage.Twin(path, mount); err != nil {
			return fmt.Errorf("mount %q for the command's changes: %w", path, err)
		}
		b.trees[path] = t
	}
	b.guard, err = start(covers{mounts, b.cage, layout})
	if err != nil || b.guard == nil {
		return err
	}
	return b.guard.Serve()
}

// mountID is 0 for what cannot be reached. It never asks a filesystem, so it cannot wait for the tripwire.
func mountID(dir int, path string) uint64 {
	var st unix.Statx_t
	_ = unix.Statx(dir, path, unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &st)
	return st.Mnt_id
}

// Pause is for a cage that has been stopped. resume must come before it goes on.
func (b *Broker) Pause() (resume func()) {
	if b == nil || b.guard == nil {
		return func() {}
	}
	return b.guard.Pause()
}

// Contested is closed when the command must be halted.
func (b *Broker) Contested() <-chan struct{} {
	if b == nil || b.guard == nil {
		return nil
	}
	return b.guard.Contested
}

// CatchUp lets a program that is about to start see all that was saved before it.
func (b *Broker) CatchUp() {
	if b != nil && b.guard != nil && b.slow.Load() == 0 {
		b.guard.CatchUp()
	}
}

// MakesOldFolder reports, at the cost of one system call, a mkdir of a folder that exists in a tree.
// npm makes more of those calls than of all others.
func (b *Broker) MakesOldFolder(paths []seccomp.Path) bool {
	if b == nil || len(paths) != 1 || paths[0].Op != access.Mkdir || strings.Contains(paths[0].Name, "/..") {
		return false
	}
	n := name{path: paths[0].Name}
	n.tree = b.treeOf(n.path)
	return n.tree != nil && unix.Fstatat(n.tree.mount, n.below(), &n.seen, unix.AT_SYMLINK_NOFOLLOW) == nil && n.seen.Mode&unix.S_IFMT == unix.S_IFDIR
}

// Change completes the answer to a call on files. Its paths, which the witness has copied, lead to places.
func (b *Broker) Change(c *seccomp.Call, paths []seccomp.Path, places []tripwire.Place, answer seccomp.Answer) seccomp.Answer {
	if b == nil {
		return answer
	}
	if len(paths) == 0 && c.SetsTimes() && b.hasOpened(c.PID, int(int32(c.Args[0]))) {
		return answer // an archiver does that to each file
	}
	op, err := c.Operation()
	switch {
	case err != nil:
		return seccomp.Result(err)
	case op.Verb == seccomp.Look, answer.Skip, answer.Errno != 0, op.Verb == seccomp.MakeDir && len(places) == 1 && places[0].Exists && places[0].Is(unix.S_IFDIR):
		return answer
	}
	r := &request{Operation: op, call: c, broker: b, source: -1}
	for i := range places {
		r.names = append(r.names, b.locate(c.PID, paths[i], &places[i]))
	}
	if op.FD >= 0 {
		r.nameDescriptor()
	}
	// A setuid bit or a device would stay on the host. The mode is in a register, which the command cannot
	// change afterwards, so this test also holds in a lasting home, where the kernel makes the call.
	switch setID := op.Mode & (unix.S_ISUID | unix.S_ISGID); {
	case setID == unix.S_ISGID && op.Verb == seccomp.SetMode && len(r.names) == 1:
		if r.names[0].tree == nil {
			return seccomp.Result(b.shareFolder(c, r.names[0].path, op.Mode))
		}
	case setID != 0, op.Mode&unix.S_IFMT == unix.S_IFCHR, op.Verb == seccomp.Move && op.Flags&unix.RENAME_WHITEOUT != 0:
		return seccomp.Answer{Errno: unix.EPERM}
	}
	if !r.inOneTree() {
		return answer
	}
	return b.perform(r)
}

// perform keeps slow work off the listener, where a signal can fail the calls that wait with EINTR.
func (b *Broker) perform(r *request) seccomp.Answer {
	if r.mayBeSlow() {
		b.slow.Add(1)
		return seccomp.Answer{Later: func() seccomp.Answer {
			defer b.slow.Add(-1)
			return r.perform()
		}}
	}
	if b.slow.Load() > 0 {
		return seccomp.Answer{Later: r.perform}
	}
	return r.perform()
}

// A name is where one path of a call leads.
type name struct {
	// path is free of links, and tree is nil unless the broker makes the changes there.
	path string
	tree *tree
	// slash says that the path was given with a final slash, and so must be a folder's.
	slash bool
	// seen is what lay there when the call was trapped.
	seen   unix.Stat_t
	absent bool
}

// below gives the name as it is passed with the tree's mount.
func (n *name) below() string {
	if n.slash {
		return "." + n.path[len(n.tree.path):] + "/"
	}
	return "." + n.path[len(n.tree.path):]
}

// treeOf is nil also where another mount of the cage lies in a tree.
func (b *Broker) treeOf(path string) *tree {
	_, below, _ := b.view.Mount(path)
	return b.trees[strings.TrimSuffix(path, below[1:])]
}

// locate finds the tree of a path. It gives none for a path that would fail on any mount, so that the
// call goes on and gets the kernel's own error.
func (b *Broker) locate(pid int, p seccomp.Path, place *tripwire.Place) name {
	spelt := strings.TrimRight(p.Name, "/")
	n := name{path: place.Path, slash: spelt != p.Name, seen: place.Stat, absent: !place.Exists}
	if last := spelt[strings.LastIndexByte(spelt, '/')+1:]; last == "." || last == ".." {
		n.slash = true
		if p.Op == access.Delete || !place.Exists {
			return n
		}
	}
	for i := 1; i < len(spelt); i++ { // "missing/../file" is not "file"
		if rest := spelt[i:]; rest == "/.." || strings.HasPrefix(rest, "/../") {
			if dir := b.view.Resolve(pid, spelt[:i], true); b.treeOf(dir.Path) != nil && (!dir.Exists || dir.Is(unix.S_IFREG)) {
				return n
			}
		}
	}
	n.tree = b.treeOf(n.path)
	return n
}

// nameDescriptor finds the name of the descriptor that a call has in place of its first path.
func (r *request) nameDescriptor() {
	if r.Verb == seccomp.MakeLink {
		r.names = append([]name{{path: procfs.FD(r.FD)}}, r.names...)
		return
	}
	r.names = nil
	if r.broker.hasOpened(r.call.PID, r.FD) {
		return
	}
	if path := r.call.PathOf(r.FD); strings.HasPrefix(path, "/") && !strings.HasSuffix(path, " (deleted)") {
		r.names = []name{{path: path, tree: r.broker.treeOf(path)}}
	}
}

// hasOpened reports a descriptor of a thread that lies on a writable mount, so that the kernel allows a call on it.
func (b *Broker) hasOpened(thread, fd int) bool {
	id := mountID(unix.AT_FDCWD, "/proc/"+strconv.Itoa(thread)+"/fd/"+strconv.Itoa(fd))
	for _, t := range b.trees {
		if t.mountID == id {
			return true
		}
	}
	return false
}

// shareFolder sets the mode of a folder outside the trees. On a folder, the setgid bit only passes its group on.
func (b *Broker) shareFolder(c *seccomp.Call, path string, mode uint32) error {
	dir, err := b.view.Open(path)
	if err != nil {
		return unix.EPERM
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if unix.Fstat(dir, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return unix.EPERM
	}
	return b.rights.as(c, plain, func() error { return unix.Chmod(procfs.FD(dir), mode) })
}

// covers implements live.Mounts: rootfs plans each mount, and init makes it.
type covers struct {
	mounts *rootfs.Live
	cage   *cage.Cage
	layout *access.Layout
}

func (c covers) pin(p rootfs.Pin, err error) error {
	if err == nil {
		err = c.cage.Pin(p)
	}
	if err != nil {
		return &os.PathError{Op: "cover", Path: p.Target, Err: err}
	}
	return nil
}

func (c covers) Cover(path string, dir, secret bool) error {
	if secret {
		c.layout.Hide(path)
	}
	return c.pin(c.mounts.Cover(path, plan.CoverOf(c.layout, path, dir)))
}

func (c covers) Replace(path string, data []byte) error { return c.pin(c.mounts.Replace(path, data)) }
func (c covers) Covers(path string) bool                { return c.mounts.Covers(path) }
func (c covers) CutOff(path string) error               { return c.pin(c.mounts.CutOff(path)) }
func (c covers) Drafts() (string, error)                { return c.mounts.Drafts() }
func (c covers) Show(path, draft string) error          { return c.pin(c.mounts.Show(path, draft), nil) }
