package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/termtext"
	"cagerun/receipt"
	"cagerun/rootfs"
	"cagerun/runtime/cage"
	"cagerun/runtime/cage/wire"
	"cagerun/runtime/control"
	"cagerun/runtime/keeper"
	"cagerun/runtime/lasting"
	"cagerun/runtime/limits"
	"cagerun/runtime/stdio"
)

// Lasting makes a run a lasting cage. It has no Command and no streams: its commands
// come through package lasting, and it ends when it is stopped, or meets a limit.
type Lasting struct {
	// Name is what the command line calls it. It may be empty.
	Name string
	// Idle stops it after so long without a call; 0 never does.
	Idle time.Duration
	// Ready hears the receipt's id once calls are taken. Until then Warn is used; from then on, clients hear its lines.
	Ready func(id string)
}

// A keeping is what the supervisor of a lasting cage has beyond any other's. It is the
// control.Run of its server. The methods that a plain run reaches work on nil.
type keeping struct {
	*Lasting
	cage     *cage.Cage
	keeper   *keeper.Keeper
	config   control.Config
	server   atomic.Pointer[control.Server]
	commands commandList
	forget   func() // frees the name of a cage that could not be built
	chores   map[string]control.Chore
	// supervisor is used only through inLoop.
	supervisor *supervisor
	// choring is held for each chore. suspended is true during one, and only the loop uses it.
	choring   sync.Mutex
	suspended bool

	work chan func()
	woke chan struct{}
	over chan struct{} // closed when the supervisor's loop has ended

	why                 atomic.Pointer[receipt.Reason] // of the first Stop
	killOnce, closeOnce sync.Once
}

// connectKeeper is connect for a lasting cage, whose first process has only the keeper's socket.
func (r *run) connectKeeper(root *rootfs.Root, command *wire.Command, guard stdio.Caller) (err error) {
	k := r.keeping
	var theirs *os.File
	if k.keeper, theirs, err = keeper.New(r.cage.SignalOne); err != nil {
		return err
	}
	k.config = control.Config{
		ID: r.id, Keeper: k.keeper, PTS: root.PTS, Dir: command.Dir, Output: guard, Visit: r.network.visit, Idle: k.Idle, Run: k,
	}
	if !r.scratch() {
		k.config.Workspace = r.layout.Workspace
	}
	r.streams = new(stdio.Streams)
	r.streams.Lend(theirs)
	command.Files, _ = r.streams.Files()
	return nil
}

// serveKeeper takes calls, once the cage's first process has been told to become the keeper.
func (r *run) serveKeeper(s *supervisor, env []string) error {
	k := r.keeping
	// Until init says so, a process with the commands' ids shares its memory, and a command could write to that.
	if m, open := <-r.cage.Messages; open && m.Kind != wire.Keeping {
		return cage.Unwelcome(m)
	} else if !open {
		return r.cage.WhyNotStarted()
	}
	k.cage, k.supervisor, k.chores, k.config.Env, k.commands.journal = r.cage, s, r.chores(), env, r.journal
	s.keeping, s.work, s.woke = k, k.work, k.woke
	server, err := control.Listen(r.journal.lock, k.config)
	if err != nil {
		return err
	}
	k.server.Store(server)
	k.Ready(r.receipt.ID)
	return nil
}

// newKeeping gives nil for a plain run. It has req warn through the cage's clients, once there can be some.
func newKeeping(req *Request, rec *receipt.Receipt) *keeping {
	if req.Lasting == nil {
		return nil
	}
	k, warn := &keeping{Lasting: req.Lasting, forget: func() {}, work: make(chan func()), woke: make(chan struct{}, 1), over: make(chan struct{})}, req.Warn
	req.Warn = func(line string) {
		if server := k.server.Load(); server != nil {
			server.Say(line)
		} else {
			warn(line)
		}
	}
	rec.Lasting = &receipt.Lasting{Name: k.Name}
	req.Command = []string{"sh"} // for the plan, which shows a command's installation
	return k
}

// LastingCommand stands for the command of a lasting cage, in its receipt and in cagerun.yaml.
// The first word is also what a finding calls the maker of a file call.
func LastingCommand(name string) []string { return strings.Fields("cagerun start " + name) }

// name has a lasting cage take its name, once its folder is locked.
func (r *run) name() error {
	if r.Lasting == nil {
		return nil
	}
	name := r.Lasting.Name
	r.Command = LastingCommand(name)
	r.receipt.Command = r.Command
	if name == "" {
		return nil
	}
	r.keeping.forget = func() { lasting.Forget(r.StateDir, name, r.receipt.ID) }
	return lasting.Claim(r.StateDir, name, r.receipt.ID)
}

// inLoop has the supervisor's loop call f, so that the cage cannot be taken down meanwhile.
func (k *keeping) inLoop(f func() error) error {
	done := make(chan error, 1)
	select {
	case k.work <- func() { done <- f() }:
		return <-done
	case <-k.over:
		return lasting.ErrEnded
	}
}

// Wake implements control.Run.
func (k *keeping) Wake() {
	select {
	case k.woke <- struct{}{}:
	default:
	}
}

// alone reports whether the keeper is the only process, and no call is in progress.
// Nothing can then grow until Wake, so the supervisor need not look.
func (k *keeping) alone() bool {
	return k != nil && !k.server.Load().Busy() && limits.Alone(k.cage.Proc())
}

// Ran implements control.Run. A command that is refused a process often exits at once, between two looks.
func (k *keeping) Ran(args []string) func(lasting.Exit) {
	record, monitor := k.commands.add(args), k.supervisor.monitor
	return func(exit lasting.Exit) {
		record(exit)
		if exit.Code != 0 && monitor.Group.WhyNoCgroup != nil {
			_ = k.inLoop(func() error { // after the cage's end, LastLook has counted
				monitor.Count(make(chan struct{}))
				return nil
			})
		}
	}
}

// Measure implements control.Run.
func (k *keeping) Measure() (m lasting.Metrics, err error) {
	err = k.inLoop(func() error {
		monitor := k.supervisor.monitor
		u, l := monitor.Usage(), &monitor.Group.Limits
		m = lasting.Metrics{CPU: u.CPU, CPUs: u.CPUs, Memory: u.Memory, MemoryLimit: l.Memory, Disk: u.Disk, DiskLimit: l.Disk}
		return nil
	})
	return m, err
}

// Do implements control.Run. A command can have a timer continue it, so a chore must
// check what it has copied, and not rely on the cage's files standing still.
func (k *keeping) Do(name, argument string) (answer string, err error) {
	chore := k.chores[name]
	if chore == nil {
		return "", fmt.Errorf("this cage cannot do %s", termtext.Quote(name))
	}
	k.choring.Lock()
	defer k.choring.Unlock()
	defer k.inLoop(k.resume) //nolint:errcheck // a cage that has ended needs none
	const patience = 10 * time.Second
	suspended := false
	k.until(patience, func() bool {
		err = k.inLoop(func() error {
			k.suspended = true
			k.cage.SignalAll(unix.SIGSTOP)
			suspended = limits.Suspended(k.cage.Proc())
			return nil
		})
		return suspended
	})
	if !suspended {
		return "", cmp.Or(err, errors.New("the cage's processes could not be suspended"))
	}
	// The loop watches the limits meanwhile. If it ends the cage, close waits for this call, so the files stay.
	return chore(argument)
}

func (k *keeping) resume() error {
	k.suspended = false
	k.cage.SignalAll(unix.SIGCONT)
	return nil
}

// until reports whether a condition has come true in time, while the cage lives.
func (k *keeping) until(patience time.Duration, condition func() bool) bool {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 20*time.Millisecond) {
		select {
		case <-k.over:
			return false
		case <-time.After(pause):
		}
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Stop implements control.Run. The keeper and its helpers block SIGTERM.
func (k *keeping) Stop(grace time.Duration, why receipt.Reason) {
	k.why.CompareAndSwap(nil, &why)
	go func() {
		if grace > 0 {
			k.afterChores(func() {
				k.cage.SignalAll(unix.SIGTERM)
				k.cage.SignalAll(unix.SIGCONT)
			})
			k.until(grace, func() bool { return limits.Alone(k.cage.Proc()) })
		}
		k.afterChores(func() { k.killOnce.Do(k.cage.KillAll) })
	}()
}

// afterChores has the loop call f when no chore runs, unless all is over by then.
func (k *keeping) afterChores(f func()) {
	k.choring.Lock()
	defer k.choring.Unlock()
	_ = k.inLoop(func() error {
		f()
		return nil
	})
}

// close ends every call but a Stop. No process of the cage is left.
func (k *keeping) close() {
	if k == nil || k.server.Load() == nil {
		return
	}
	k.closeOnce.Do(func() {
		close(k.over)
		k.server.Load().Close()
	})
}

// record completes the receipt. That its keeper was killed is the ordinary end of a cage that was stopped.
func (k *keeping) record(result *Result) {
	if k == nil {
		return
	}
	rec := result.Receipt
	rec.Lasting.Commands, rec.Lasting.Dropped = k.commands.all()
	if why := k.why.Load(); why != nil && k.supervisor.monitor.Reason == "" {
		rec.Exit, result.Own = receipt.Exit{Code: new(0), Reason: *why}, 0
	}
}

// finish tells those who stopped the cage how it ended, once nothing of it is left.
func (k *keeping) finish(result *Result, err error) {
	if k == nil {
		return
	}
	if k.server.Load() == nil {
		k.forget()
		return
	}
	var ending lasting.Ending
	if result != nil {
		ending.Receipt = result.Receipt.JSON()
	}
	if err != nil {
		ending.Failure = err.Error()
	}
	k.server.Load().Finish(ending)
}
