// Package witness turns what the seccomp listener and the tripwire hear into findings
// and answers. It reads paths from a thread that may change them, so a command that
// races it can lose a line of the report. It cannot open the cage: the mounts decide.
package witness

import (
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"cagerun/internal/identity"
	"cagerun/policy"
	"cagerun/policy/access"
	"cagerun/rootfs/plan"
	"cagerun/rootfs/tripwire"
	"cagerun/runtime/broker"
	"cagerun/seccomp"
)

// A Witness answers for one cage. Its fields are fixed once Start is called.
type Witness struct {
	ID     identity.Identity
	Layout *access.Layout
	Judge  *policy.Judge
	// Program is the command's first word. Programs is nil unless --allow-command lists them.
	Program  string
	Programs *plan.Programs
	// RealTrees says that the workspace is the user's own tree, and no overlay.
	RealTrees bool

	View     View
	Tripwire *tripwire.Tripwire // nil without /dev/fuse
	Broker   *broker.Broker     // nil unless the cage can write straight to the host
	Cage     Cage
	Network  Network
	Stage    Stage
	Limits   Limits

	Warn func(string)
	// Observe, if set, hears of each change and execution while its caller waits.
	Observe func(Event)

	fresh        freshDirs
	started      atomic.Bool
	blinded      atomic.Bool
	absent       pathSet  // the names in stores that the overlay has cached as missing
	contained    sync.Map // from an executable and a text to whether it holds that
	commandLines commandLines
	errands      errands
	listener     atomic.Pointer[seccomp.Listener]
}

// A View looks at the cage's files from outside; see tripwire.View.
type View interface {
	Resolve(pid int, name string, follow bool) tripwire.Place
	List(path string) []os.DirEntry
}

// A Cage is the running cage; see cage.Cage.
type Cage interface {
	PID() int
	Proc() string
	Uncover(path string)
}

// A Network is the cage's gateway.
type Network interface {
	// Pending gives the work that must be done before the command gets a socket.
	Pending() []func()
	Connecting(addr netip.AddrPort, process func() string)
}

// A Stage holds the trees that the command may change.
type Stage interface {
	Touching(path string)
	BeforeWrite(path string)
	BeforeRename(path string)
	BeforeLink(path string, inode uint64) bool
	IsHostsObject(path string) bool
	Allocate(size int64) (overLimit bool, lowOnSpace func() policy.Finding)
	MayPush(dir string) error
}

// Limits watches what the command uses; see limits.Monitor.
type Limits interface {
	AwaitCount()
	Exceeded(rule policy.Rule)
}

// Start marks the moment from which lookups are the command's, and no longer those of building the cage.
func (w *Witness) Start() { w.started.Store(true) }

// Listen takes over the seccomp listener, and gives the loop that answers it.
func (w *Witness) Listen(file *os.File) (serve func()) {
	l := seccomp.NewListener(file, w)
	w.listener.Store(l)
	return func() {
		if err := l.Serve(); err != nil {
			w.Judge.Find(policy.Finding{Rule: policy.Incomplete, Target: err.Error()})
		}
	}
}

// Listening reports whether the cage got a listener. Another program may hold the only one.
func (w *Witness) Listening() bool { return w.listener.Load() != nil }

// Stop waits for the call that is being witnessed. None is heard after it.
func (w *Witness) Stop() {
	if l := w.listener.Load(); l != nil {
		l.Close()
	}
}

// An Event is a change or an execution that the witness saw, allowed or not.
type Event struct {
	access.Attempt
	// Existed says whether the path was there before the call.
	Existed bool
	// Argv is set when the path is being executed.
	Argv []string
}

// executable names the program of a thread. Until its first execve succeeds,
// the command is still a copy of init.
func (w *Witness) executable(pid int) string {
	if exe := seccomp.ProcLink(pid, "exe"); exe != seccomp.ProcLink(w.Cage.PID(), "exe") {
		return exe
	}
	return w.Program
}

// judgePath files what an access amounts to, and reports whether it is a finding.
func (w *Witness) judgePath(pid int, op access.Op, path string) bool {
	return w.ruleOn(pid, op, path, true).Rule != ""
}

// ruleOn gives what an access amounts to, and files that if record is set.
func (w *Witness) ruleOn(pid int, op access.Op, path string, record bool) policy.Ruling {
	if w.Layout.Ordinary(op, path) || !record && !w.Layout.InStore(path) {
		return policy.Ruling{}
	}
	a := access.Attempt{Op: op, Path: path, Process: w.executable(pid)}
	a.Describe = sync.OnceValue(func() *access.Process { return w.describe(pid, a.Process) })
	ruling := w.Layout.Judge(a)
	if ruling.Note == policy.Decoy {
		w.Layout.Decoys.Open(path)
	}
	if record {
		w.Judge.Record(ruling, path, a.Process)
	}
	return ruling
}

func (w *Witness) observe(pid int, op access.Op, place tripwire.Place, argv []string) {
	if op.Changes() && place.Exists {
		w.Stage.Touching(place.Path)
	}
	if w.Observe != nil && (op.Changes() || argv != nil) {
		w.Observe(Event{Attempt: access.Attempt{Op: op, Path: place.Path, Process: w.executable(pid)}, Existed: place.Exists, Argv: argv})
	}
}
