package witness

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/osfile"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/policy/access"
	"cagerun/rootfs"
	"cagerun/rootfs/tripwire"
	"cagerun/seccomp"
)

// Refused implements seccomp.Witness.
func (w *Witness) Refused(pid int, call string, featureTest bool) {
	ruling := policy.Ruling{Rule: policy.ForbiddenSyscall}
	if featureTest {
		ruling = policy.Ruling{Note: policy.FeatureTest}
	}
	w.Judge.Record(ruling, call, w.executable(pid))
}

// Called implements seccomp.Witness.
func (w *Witness) Called(c *seccomp.Call) seccomp.Answer {
	answer := w.answer(c)
	if err := c.Undecoded(); err != nil {
		w.blinded.Store(true)
		w.Judge.Find(policy.Finding{Rule: policy.Incomplete, Target: "the kernel would not show the system calls of a process (" + err.Error() + ")"})
	}
	return answer
}

// Blinded reports whether the arguments of some call could not be read.
func (w *Witness) Blinded() bool { return w.blinded.Load() }

func (w *Witness) answer(c *seccomp.Call) seccomp.Answer {
	switch c.Action() {
	case seccomp.Socket:
		return seccomp.Answer{First: w.Network.Pending()}
	case seccomp.Connect:
		if w.connecting(c) {
			return seccomp.Answer{Errno: unix.ECONNREFUSED}
		}
		return w.Broker.Connect(c)
	case seccomp.Allocate:
		return w.allocating(c.Args[1], int64(c.Args[3]))
	case seccomp.Memfd:
		flags := int(uint32(c.Args[1]))
		fd, err := rootfs.Unexecutable(flags)
		if err != nil {
			return seccomp.Result(err)
		}
		return c.Return(fd, flags&unix.MFD_CLOEXEC != 0)
	case seccomp.Bind:
		return w.Broker.Bind(c)
	case seccomp.Pair:
		return w.Broker.Pair(c)
	case seccomp.Confine:
		return w.Broker.Confine(c)
	case seccomp.Thread:
		return seccomp.Answer{First: []func(){w.Limits.AwaitCount}}
	case seccomp.Limit:
		return w.limiting(c)
	case seccomp.Exec:
		w.Broker.CatchUp()
		return w.executing(c)
	case seccomp.Touch, seccomp.Open, seccomp.Rename, seccomp.Link, seccomp.Chown:
	}
	return w.touching(c)
}

// touching judges each path of a call, and readies the place for a change.
func (w *Witness) touching(c *seccomp.Call) seccomp.Answer {
	paths := c.Paths()
	if w.Broker == nil && w.Tripwire != nil && len(paths) > 0 && !changes(paths) {
		return seccomp.Answer{} // the tripwire hears of it, if it is a miss
	}
	if w.answersAtOnce(c, paths) {
		return seccomp.Answer{}
	}
	if w.Broker.MakesOldFolder(paths) {
		return seccomp.Answer{Errno: unix.EEXIST}
	}
	var places []tripwire.Place
	// Root has one id in the cage, so chown to another would fail, and with it tar and cp -a.
	answer := seccomp.Answer{Skip: c.Action() == seccomp.Chown && w.ID.Root() && c.ForeignOwner()}
	for _, p := range paths {
		place := w.View.Resolve(c.PID, p.Name, p.Follow)
		places = append(places, place)
		if p.Op == access.Mkdir && (place.Exists || w.Layout.LeadsIn(place.Path)) {
			continue // mkdir -p tries every folder on the way
		}
		if w.Layout.OnlyRootMakes(p.Op, place.Path) {
			w.judgePath(c.PID, p.Op, place.Path)
			return seccomp.Answer{Errno: unix.EACCES}
		}
		if !p.Op.Changes() && place.Exists && !place.Is(unix.S_IFDIR) && slices.Contains(w.Layout.Denied, place.Path) {
			w.judgePath(c.PID, p.Op, place.Path)
			return seccomp.Answer{Errno: unix.ENOENT} // without a tripwire, its cover could only refuse
		}
		if p.MustExist && !place.Exists && w.Layout.OnlySeeks(place.Path, p.AlsoReads) {
			p.Op = access.Read
		}
		w.observe(c.PID, p.Op, place, nil)
		found := w.judgePath(c.PID, p.Op, place.Path)
		if found || !place.Exists {
			answer.Skip = false
		}
		if !found && p.Op.Changes() && p.Name != place.Path {
			w.changingThroughLink(c.PID, filepath.Clean(p.Name), place.Path)
		}
		if p.Op == access.Delete && c.Action() == seccomp.Touch && w.keptWhenEmpty(place.Path) {
			answer.Skip = true // the overlay would make the folder opaque when it is made again, and hide the tripwire below it
		}
		// In a real tree a cover must stay: the secret itself lies under it.
		if !w.RealTrees && p.Op.Changes() && slices.Contains(w.Layout.Hidden, place.Path) {
			if p.AlsoReads {
				w.judgePath(c.PID, access.Read, place.Path)
			}
			// The change lands on the stand-in, and is judged like any other. No open is heard from here on.
			w.Layout.Decoys.Open(place.Path)
			answer.First = append(answer.First, func() { w.Cage.Uncover(place.Path) })
		} else if place.Exists {
			w.stageBefore(c, p.Op, &place, &answer)
		}
	}
	w.trackFresh(c, paths, places)
	return w.Broker.Change(c, paths, places, answer)
}

// changingThroughLink tells of a change that one of the user's links leads out of the
// workspace, to a place that is thrown away. The name led to path.
func (w *Witness) changingThroughLink(pid int, name, path string) {
	l := w.Layout
	if !fspath.Within(name, l.Workspace) || !l.ThrowsAway(path) || nolinks.Resolve(name) != path {
		return
	}
	for name != l.Workspace && !fspath.Within(nolinks.Resolve(filepath.Dir(name)), l.Workspace) {
		name = filepath.Dir(name)
	}
	w.Judge.Record(l.ThrownAway(nolinks.Resolve(name)), path, w.executable(pid))
}

// limiting keeps the command from setting init's limits, which the kernel allows to
// anyone with the same ids. Short of descriptors, init could not cover a secret again.
func (w *Witness) limiting(c *seccomp.Call) seccomp.Answer {
	target := int(int32(c.Args[0]))
	switch name := strconv.Itoa(target); {
	case target == 0, c.Args[2] == 0: // the caller's own, or only a reading
	case !osfile.Exists(w.Cage.Proc() + "/" + name): // init's next thread could get this number
		return seccomp.Answer{Errno: unix.ESRCH}
	case osfile.Exists(w.Cage.Proc() + "/1/task/" + name):
		return seccomp.Answer{Errno: unix.EPERM}
	}
	return seccomp.Answer{}
}

// keptWhenEmpty reports whether rmdir of path should succeed without effect: the tripwire
// needs that folder and all in it. With anything else in it, rmdir must give ENOTEMPTY.
func (w *Witness) keptWhenEmpty(path string) bool {
	return w.Tripwire.Needs(path) && !slices.ContainsFunc(w.View.List(path), func(e os.DirEntry) bool { return !w.Tripwire.Needs(path + "/" + e.Name()) })
}

func changes(paths []seccomp.Path) bool {
	return slices.ContainsFunc(paths, func(p seccomp.Path) bool { return p.Op.Changes() })
}

// executing records a program. Landlock is what refuses any other, but for the
// dynamic loader, which it must allow: that one is refused only here.
func (w *Witness) executing(c *seccomp.Call) seccomp.Answer {
	paths := c.Paths()
	if len(paths) == 0 {
		return seccomp.Answer{}
	}
	place := w.View.Resolve(c.PID, paths[0].Name, true)
	if w.Tripwire == nil {
		w.judgePath(c.PID, access.Stat, place.Path)
	}
	anonymous := strings.HasSuffix(place.Path, " (deleted)")
	if !place.Exists && !anonymous || place.Is(unix.S_IFDIR) {
		return seccomp.Answer{} // a search of the PATH
	}
	argv := c.Argv()
	if !w.Programs.Allows(place.Path, argv) {
		applet := w.Programs.Applet(place.Path, argv)
		ruling := policy.Ruling{Rule: policy.ForbiddenCommand, Hint: "--allow-command " + termtext.Quote(cmp.Or(applet, paths[0].Name))}
		w.Judge.Record(ruling, strings.TrimSpace(place.Path+" "+applet), w.executable(c.PID))
		return seccomp.Answer{Errno: unix.EACCES}
	}
	if w.refusesPush(c.PID, argv) {
		return seccomp.Answer{Errno: unix.EPERM}
	}
	if access.ExportsKeys(place.Path, argv, c.Passes) {
		keys := access.Attempt{Op: access.Read, Path: w.Layout.Home + "/.gnupg", Process: place.Path}
		w.Judge.Record(w.Layout.Judge(keys), keys.Path, keys.Process)
	}
	w.Judge.Record(w.Layout.SignsLoggedOut(place.Path, argv, c.Passes), "", place.Path)
	w.Judge.Ran(argv)
	w.Judge.Executed(place.Path)
	w.Layout.Ran(argv)
	w.commandLines.add(c.PID, place.Path, argv)
	w.observe(c.PID, access.Read, place, argv)
	return seccomp.Answer{}
}

// connecting names an attempt on one of the host's Unix sockets, and reports
// whether the cage can see that socket. The mounts and Landlock are what refuse
// it; failing the call as well covers a bound system folder on an older kernel.
func (w *Witness) connecting(c *seccomp.Call) (seen bool) {
	inet, local := c.Address()
	var onHost bool
	switch {
	case inet.IsValid():
		if inet.Port() == dnsPort {
			w.lookingUp(c.PID)
		}
		w.Network.Connecting(inet, func() string { return w.executable(c.PID) })
		return false
	case strings.HasPrefix(local, "@"):
		onHost = boundOnHost(" " + local)
		if !onHost {
			return false
		}
	case local == "":
		return false
	default:
		place := w.View.Resolve(c.PID, local, true)
		var st unix.Stat_t
		local = place.Path
		// A stat in /proc could follow a link into the tripwire, which this process serves.
		onHost = !fspath.Within(local, "/proc") && unix.Stat(local, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFSOCK
		seen = place.Is(unix.S_IFSOCK)
		if seen && (!onHost || place.Stat.Ctim != st.Ctim || w.Broker.Owns(&place.Stat)) {
			return false // the cage's own
		}
		seen = seen || onHost && place.Exists && place.Stat.Mode == 0 // in a submount, which the view does not enter
		// A client tries its server's old socket before it starts a new server. Uncaged it would reach nothing either.
		onHost = onHost && (!fspath.Within(local, "/tmp") || !w.Layout.ThrowsAway(local) || boundOnHost(filepath.Base(local)))
	}
	ruling := w.Layout.JudgeSocket(local, onHost)
	w.Judge.Record(ruling, local, w.executable(c.PID))
	return seen && !fspath.WithinAny(local, w.Layout.Writable)
}

// boundOnHost reports whether a Unix socket in the host's network namespace has an address that ends so.
func boundOnHost(end string) bool {
	sockets, _ := os.ReadFile("/proc/self/net/unix") // without it the attempt is a note
	return strings.Contains(string(sockets), end+"\n")
}

// refusesPush stops the program that packs a push, whatever the transport and
// however git was started. It guards against mistakes: a program can also speak
// git's protocol itself.
func (w *Witness) refusesPush(pid int, argv []string) bool {
	if len(argv) < 5 || !slices.Equal(argv[1:5], []string{"pack-objects", "--all-progress-implied", "--revs", "--stdout"}) {
		return false
	}
	err := w.Stage.MayPush(seccomp.ProcLink(pid, "cwd"))
	if err != nil {
		w.Warn("refused a git push: " + err.Error())
	}
	return err != nil
}

// stageBefore readies the overlay at an existing place for what a call is about to do to it.
func (w *Witness) stageBefore(c *seccomp.Call, op access.Op, place *tripwire.Place, answer *seccomp.Answer) {
	switch path := place.Path; {
	case c.Action() == seccomp.Rename:
		if op != access.Delete && !c.Swaps() {
			return
		}
		if !place.Is(unix.S_IFDIR) {
			w.Stage.BeforeRename(path)
		} else { // it may take long
			answer.First = append(answer.First, func() { w.Stage.BeforeRename(path) })
		}
	case c.Action() == seccomp.Link:
		if op == access.Read && !w.Stage.BeforeLink(path, place.Stat.Ino) {
			answer.Errno = unix.EXDEV
		}
	case c.SetsTimes() && w.Stage.IsHostsObject(path):
		answer.Skip = true // the overlay would copy a whole pack up
	case op == access.Write && !place.Is(unix.S_IFCHR):
		w.Stage.BeforeWrite(path)
	}
}

// allocating refuses a fallocate that would pass the disk limit, or take the drive's reserve, at once.
func (w *Witness) allocating(mode uint64, size int64) seccomp.Answer {
	if mode&(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_COLLAPSE_RANGE) != 0 {
		return seccomp.Answer{}
	}
	switch overLimit, lowOnSpace := w.Stage.Allocate(size); {
	case lowOnSpace != nil:
		return seccomp.Answer{Errno: unix.ENOSPC, First: []func(){func() { w.Judge.Find(lowOnSpace()) }}}
	case overLimit:
		w.Limits.Exceeded(policy.DiskLimit)
		return seccomp.Answer{Errno: unix.ENOSPC}
	}
	return seccomp.Answer{}
}
