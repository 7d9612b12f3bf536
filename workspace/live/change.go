package live

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/policy/protect"
	"cagerun/workspace/review"
)

// An Action is what a Change does to its path.
type Action int

// The actions.
const (
	Open     Action = iota // with the Flags of open(2), one of which writes or creates
	Truncate               //
	Create                 // of the type in Mode
	Link                   // one more name for From, or for a nameless file
	Rename                 // From to Path, with the Flags of renameat2(2)
	Remove                 //
	Chmod                  // to Mode
	Annotate               // an extended attribute
	Touch                  // times or owner, which are never listed
	Nameless               // an O_TMPFILE in the folder
	Probe                  // whether it may be written
)

// A Change is one call of the command's. Its paths lie in one tree, and hold no link before their last name.
type Change struct {
	Action     Action
	Path, From string
	Flags      int
	Mode       uint32
	// Absent says that nothing was at Path a moment ago, which saves a stat. Make fails if something is there now.
	Absent bool
	// Target is that of a new symbolic link.
	Target string
	// Make makes the call, while no other can be made. For an Open it gives the file's inode.
	Make func(Target) (inode uint64, err error)
	// Alone reports, after an Open, whether no other descriptor of the file is open. It may be nil.
	Alone func() bool
}

// on gives the call, to be made on a file that has been judged.
func (c *Change) on(at *file) func() error {
	return func() error {
		_, err := c.Make(Target{Inode: at.Inode})
		return err
	}
}

// A Target is what Make must act on.
type Target struct {
	// Inode is that of the file which was judged at Path, or 0 if there was none.
	Inode uint64
	// Draft, if set, is the file to use in place of Path.
	Draft string
}

var (
	// ErrNoChange says that a call changes nothing, so that the kernel can answer it on the read-only mount.
	ErrNoChange = errors.New("the call changes nothing")
	// ErrReplaced is Make's error when the host has changed what lies at Path since it was judged.
	ErrReplaced = errors.New("the file has been replaced")
)

// Change judges a call, saves what it would destroy, and has it made. A refusal is EROFS, with a finding.
func (l *Live) Change(c *Change) error {
	const tries = 8
	l.mu.Lock()
	defer l.mu.Unlock()
	for range tries {
		if l.stopped || l.ended {
			return unix.EROFS
		}
		l.drain()
		if err := l.change(c); !errors.Is(err, ErrReplaced) {
			return err
		}
		c.Absent = false
	}
	return unix.EBUSY
}

// A file is a path, and what lies there before a call.
type file struct {
	path string
	nolinks.Node
}

func fileAt(path string) (file, error) {
	var tree nolinks.Cursor
	defer tree.Close()
	n, err := tree.Stat(path)
	return file{path, n}, err
}

func (l *Live) change(c *Change) error {
	at := file{path: c.Path}
	if !c.Absent || l.records[c.Path] != nil {
		var err error
		if at, err = fileAt(c.Path); err != nil {
			return err
		}
	}
	switch d := l.drafts[c.Path]; {
	case c.Action == Rename:
		return l.rename(c, at)
	case d != nil && (d.lazy || d.open > 0):
		return l.changeDraft(c, d, at)
	case c.Action == Open:
		return l.open(c, at)
	case c.Action == Remove:
		return l.remove(c, at)
	case at.Exists() == (c.Action == Create || c.Action == Link):
		return ErrNoChange // EEXIST or ENOENT
	case !at.Exists():
		return l.create(c, at)
	}
	return l.alter(c, at)
}

func (l *Live) open(c *Change, at file) error {
	const exclusive = unix.O_CREAT | unix.O_EXCL
	switch {
	case !at.Exists() && c.Flags&unix.O_CREAT != 0:
		return l.create(c, at)
	case !at.IsFile(), c.Flags&exclusive == exclusive, c.Flags&(unix.O_ACCMODE|unix.O_TRUNC) == 0:
		return ErrNoChange
	}
	class := l.protection(&at)
	if !class.Revert && !l.byContent(at.path) {
		return l.write(c, at)
	}
	// Only the new content shows whether the file would change, and whether git would run anything for it, so the
	// command writes a draft. Once a draft of the file has been refused, it gets EROFS, so that it learns of that.
	replaces := c.Flags&unix.O_TRUNC != 0 || c.Flags&(unix.O_ACCMODE|unix.O_APPEND) == unix.O_WRONLY
	// A draft starts as a copy. Where case is folded, a hidden file has names that only its cover gives away.
	hidden := l.guardOf(at.path) != "" || l.mounts.Covers(at.path)
	if (replaces && l.refusals[at.path] == 0 || !class.Revert) && at.Size <= maxDraft && !hidden {
		return l.openDraft(c, at, false)
	}
	if !class.Revert {
		class = review.GitControl
	}
	return l.refuse(at.path, class)
}

// alter makes a call on a file that exists, and keeps its name.
func (l *Live) alter(c *Change, at file) error {
	class := protect.Class{}
	if c.Action != Nameless {
		class = l.protection(&at)
	}
	switch {
	case c.Action == Chmod && c.Mode&unix.S_ISGID != 0 && !at.IsDir():
		return unix.EPERM
	case !class.Revert && c.Action == Truncate && l.byContent(at.path):
		return l.refuse(at.path, review.GitControl)
	case !class.Revert && c.Action != Touch && c.Action != Nameless && c.Action != Probe:
		return l.write(c, at)
	case !class.Revert:
		return c.on(&at)()
	case c.Action == Probe:
		return unix.EROFS
	case c.Action == Touch, c.Action == Chmod && c.Mode == at.Mode&0o7777:
		return nil // as in a staged run, that is no change, and the file keeps its times
	}
	return l.refuse(at.path, class)
}

// write changes a file in place, and so under every one of its names.
func (l *Live) write(c *Change, at file) error {
	// The kernel clears a setuid bit on write(2), but not on a write through a shared mapping.
	if at.IsFile() && at.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 && (c.Action == Open || c.Action == Truncate) {
		return unix.EPERM
	}
	names := []file{at}
	for _, path := range l.otherNames(&at) {
		other := file{path, at.Node}
		if class := l.protection(&other); class.Revert {
			return l.refuse(path, class)
		} else if l.byContent(path) {
			return l.refuse(path, review.GitControl)
		}
		names = append(names, other)
	}
	// Whether the command writes to a file that it has only opened is not known yet.
	onlyOpens := c.Action == Open && c.Flags&unix.O_TRUNC == 0
	var alone func() bool
	if r := l.records[at.path]; onlyOpens && followed(at.path) && (r == nil || r.last().Opened || r.last().Span < len(l.checkpoints)) {
		l.recount(at.path)
		alone = c.Alone
		if now := nolinks.Lstat(at.path); now.Inode == at.Inode { // the host may have written it until now
			names[0].Node = now
		}
	}
	// The writable mount has no covers. A filesystem that folds case has many names for a hidden file.
	if l.mounts.Covers(at.path) {
		return unix.EROFS
	}
	if c.Action == Truncate || c.Action == Open && !onlyOpens {
		l.keepEdit(&at)
	}
	var saved step
	for i := range names {
		l.save(&saved, &names[i], false)
	}
	if err := l.attempt(saved, func() error { return keepListable(&at, c.on(&at)) }); err != nil {
		return err
	}
	for i := range names {
		l.made(names[i].path, at.Inode, !onlyOpens || i > 0)
	}
	if c.Action == Open {
		l.opened(at.path, c.Flags, alone)
	}
	return nil
}

// keepListable takes back a change of mode or ACL that closes a folder to the supervisor, as it can if the
// folder's group is not the user's own. The next run would not find the secret files in it.
func keepListable(at *file, call func() error) error {
	var tree nolinks.Cursor
	defer tree.Close()
	listable := func() bool {
		_, err := nolinks.ReadDir(at.path)
		return !errors.Is(err, fs.ErrPermission)
	}
	if !at.IsDir() || int(at.GID) == os.Getegid() || !listable() {
		return call()
	}
	if err := call(); err != nil || listable() {
		return err
	}
	p, err := tree.At(at.path)
	if err == nil {
		err = p.Chmod(at.Mode & 0o7777)
	}
	return cmp.Or(err, error(unix.EPERM))
}

// create makes a new name.
func (l *Live) create(c *Change, at file) error {
	made := nolinks.Node{Mode: c.Mode & unix.S_IFMT}
	switch {
	case c.Action == Link && c.From != "":
		from, err := fileAt(c.From)
		if err != nil || !from.Exists() {
			return ErrNoChange
		}
		if l.protection(&from).Revert || l.byContent(from.path) || l.mounts.Covers(from.path) {
			return unix.EXDEV // cp and git then make a copy
		}
		made = from.Node
	case c.Action != Create:
		made.Mode = unix.S_IFREG
	}
	moves := []move{{to: at.path, Node: made}}
	if c.Action == Open && filepath.Base(at.path) == "commondir" && (l.byContent(at.path) || l.completes(at.path)) {
		return l.openCommondir(c, at)
	}
	if class := l.admission(c, at.path, &made); class.Revert && (!made.IsDir() || !l.inCheckout(at.path, class)) {
		if c.Action == Open && l.inCheckout(at.path, class) {
			return l.openDraft(c, at, false)
		}
		if c.Action == Open && l.hasTemplate(at.path, class) {
			return l.openTemplateCopy(c, at)
		}
		if lazy := l.isTemporary(c, class); lazy || c.Action == Open && l.mayBeExcused(at.path, class) {
			return l.openDraft(c, at, lazy)
		}
		return l.refuse(at.path, class)
	}
	moves, err := l.judgeGitDirs(moves)
	if err != nil {
		return err
	}
	var saved step
	l.save(&saved, &at, false)
	var inode uint64
	if err := l.withGitFilesOut(moves, func() (err error) { inode, err = c.Make(Target{}); return err }); err != nil {
		l.abandon(saved.paths)
		return err
	}
	if inode == 0 {
		inode = nolinks.Lstat(at.path).Inode
		if inode == 0 && made.Format() == unix.S_IFSOCK {
			l.must(errors.New("a socket is not where it was bound"))
		}
	}
	l.made(at.path, inode, true)
	l.expect(at.path)
	switch {
	case c.Action == Open:
		l.opened(at.path, c.Flags, nil)
	case made.IsDir():
		l.hear(at.path, 0)
		l.hearReadsNearTop(at.path)
	case c.Action == Link && c.From == "":
		if n := nolinks.Lstat(at.path); n.Linked() { // the descriptor's file had a name, which is not known
			l.hardLinks = nil
		}
	case c.Action == Link:
		l.addName(&made, c.From, at.path)
	}
	l.afterGitMarker(at.path)
	return nil
}

// missing gives the error for a call on a file that does not exist. If its folder is missing too, the
// kernel can answer: it reports that before EROFS. For a missing last name it would say EROFS.
func missing(paths ...string) error {
	for _, path := range paths {
		if !nolinks.Lstat(fspath.Parent(path)).IsDir() {
			return ErrNoChange
		}
	}
	return unix.ENOENT
}

func (l *Live) remove(c *Change, at file) error {
	if l.drafts[at.path] != nil && !at.Exists() { // the draft has not reached the tree yet
		l.discard(at.path)
		return nil
	}
	switch {
	case !at.Exists():
		return missing(at.path)
	case at.IsDir() != (c.Flags&unix.AT_REMOVEDIR != 0): // programs try unlink to learn that it is a folder
		if at.IsDir() {
			return unix.EISDIR
		}
		return unix.ENOTDIR
	}
	if class := l.removal(&at); class.Revert && !l.checksOut(at.path, &at, class) {
		if l.isHook(&at, class) {
			l.newDraft(at.path, true) // installers remove a hook, and write it again as it was
			return nil
		}
		return l.refuse(at.path, class)
	}
	if l.isMountPoint(at.path) {
		return unix.EBUSY
	}
	l.beforeMarkerGoes(&at)
	l.keepEdit(&at)
	var saved step
	l.save(&saved, &at, true)
	if err := l.attempt(saved, c.on(&at)); err != nil {
		return err
	}
	l.made(at.path, 0, true)
	return nil
}

// save notes a path before a call changes it; see ledger.save.
func (l *Live) save(added *step, at *file, unlinks bool) {
	if filepath.Base(at.path) == ".gitignore" && !l.isNew(fspath.Parent(at.path)) {
		l.disk.ReadIgnores(at.path)
	}
	if followed(at.path) {
		// inotify merges two identical events in a row. An IN_MODIFY between them keeps two closes apart.
		l.hear(fspath.Parent(at.path), unix.IN_CLOSE_WRITE|unix.IN_MODIFY)
	}
	l.ledger.save(added, at, unlinks)
}
