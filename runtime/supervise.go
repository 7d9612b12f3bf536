package runtime

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/runtime/broker"
	"cagerun/runtime/cage"
	"cagerun/runtime/cage/wire"
	"cagerun/runtime/control"
	"cagerun/runtime/limits"
	"cagerun/runtime/stdio"
)

// A supervisor follows a command from its start to its end: it passes signals on,
// and holds the command to its limits.
type supervisor struct {
	cage    *cage.Cage
	monitor *limits.Monitor
	broker  *broker.Broker
	streams *stdio.Streams
	shell   stdio.Shell
	signals <-chan os.Signal
	timeout <-chan time.Time
	program string
	warn    func(string)
	// These are nil unless the cage is a lasting one.
	keeping *keeping
	work    <-chan func()
	woke    <-chan struct{}

	status unix.WaitStatus
	usage  receipt.Usage
}

// wait returns, unless it fails, when no process of the command is left.
func (s *supervisor) wait(ctx context.Context, diskInterval time.Duration) error {
	const firstLook = 10 * time.Millisecond
	// One timer serves all limits, because waking is most of what an idle cage costs.
	began, look := time.Now(), time.NewTimer(firstLook)
	cancelled, contested := ctx.Done(), s.broker.Contested()
	var resting *time.Timer // set while a lasting cage is not looked at
	for {
		select {
		case m, open := <-s.cage.Messages:
			if !open {
				s.lostInit()
				return nil
			}
			if err := s.heard(m); err != nil || m.Kind == wire.Exited {
				s.usage.WallMS = time.Since(began).Milliseconds()
				return err
			}
		case signal := <-s.signals:
			s.forward(signal)
		case <-s.timeout:
			s.monitor.Hit(policy.TimeLimit)
		case <-contested:
			contested = nil
			s.halt()
		case <-look.C:
			alone := s.keeping.alone()
			if next := s.monitor.Look(); alone {
				resting = time.AfterFunc(time.Second, shrink)
			} else {
				look.Reset(min(diskInterval, next))
			}
		case <-s.woke:
			if resting != nil {
				resting.Stop()
				resting = nil
				look.Reset(firstLook)
			}
		case work := <-s.work:
			work()
		case counted := <-s.monitor.Counts:
			s.monitor.Count(counted)
		case <-cancelled:
			cancelled = nil
			s.cage.KillAll()
		}
	}
}

func (s *supervisor) heard(m wire.Message) error {
	switch m.Kind {
	case wire.Stopped:
		s.suspend()
	case wire.NoExec:
		s.notExecuted(unix.Errno(m.Number(0)))
	case wire.Exited:
		if s.status == 0 {
			s.status = unix.WaitStatus(m.Number(0))
		}
		for _, name := range m.Fields[min(4, len(m.Fields)):] {
			s.monitor.Judge.Note(policy.CutShort, name, "")
		}
		s.usage.CPUMS = m.Number(1) / 1000
		s.monitor.LastLook(m.Number(2)<<10, m.Number(3))
	default:
		return cage.Unwelcome(m)
	}
	return nil
}

func (s *supervisor) notExecuted(errno unix.Errno) {
	code, why := stdio.NotExecuted(s.program, errno)
	s.status = unix.WaitStatus(code << 8)
	s.warn(why)
}

// lostInit handles an init that ended without a message. The kernel has then
// killed the rest of its pid namespace.
func (s *supervisor) lostInit() {
	s.cage.Kill()
	<-s.cage.Ended()
	s.status = unix.WaitStatus(unix.SIGKILL)
	s.monitor.LastLook(0, 0)
	incomplete(s.monitor.Judge, "the cage's init was killed")
}

// halt ends a live command that keeps trying a protected path, and gives it time to end by itself.
func (s *supervisor) halt() {
	const patience = 2 * time.Second
	if s.monitor.Reason == "" {
		s.monitor.Reason = receipt.Halted
		s.cage.SignalAll(unix.SIGTERM)
		time.AfterFunc(patience, s.cage.KillAll)
	}
}

// forward passes a signal on to the command. A lasting cage has no one command, and takes it as its own.
func (s *supervisor) forward(signal os.Signal) {
	switch number, _ := signal.(unix.Signal); {
	case s.keeping == nil:
		s.streams.Forward(number, s.cage.Signal)
	case stdio.Ends(number):
		s.keeping.Stop(control.Grace, receipt.Stopped)
	}
}

// shrink gives spare memory back, unless there is so little that the collector's own tables would
// take more. It asks the kernel, because runtime.ReadMemStats fills those tables too.
func shrink() {
	const small = 4 << 20
	statm, _ := os.ReadFile("/proc/self/statm") // without it nothing is given back
	var mapped, resident, shared int
	if _, err := fmt.Sscan(string(statm), &mapped, &resident, &shared); err == nil && (resident-shared)*os.Getpagesize() > small {
		debug.FreeOSMemory()
	}
}

// suspend stops cagerun when the command has stopped, so that the caller's shell gets
// its prompt back. No limit is watched meanwhile, so the whole cage is stopped too.
func (s *supervisor) suspend() {
	if s.keeping != nil {
		if !s.keeping.suspended {
			s.cage.Signal(unix.SIGCONT, false) // no call could begin without the keeper
		}
		return
	}
	if !s.streams.MaySuspend() {
		return // nobody is there to continue it, and the time limit must still run
	}
	s.cage.SignalAll(unix.SIGSTOP)
	resume := s.broker.Pause()
	s.streams.Suspend(s.shell)
	resume()
	s.streams.Resize()
	s.cage.SignalAll(unix.SIGCONT)
}

// drain waits for the command's last output to be read. It gives that up if the
// command was ended from outside, its time is up, or a signal asks.
func (s *supervisor) drain() error {
	giveUp, drained := make(chan struct{}), make(chan struct{})
	defer close(drained)
	go func() {
		defer close(giveUp)
		for s.monitor.Reason == "" && !s.status.Signaled() {
			select {
			case <-s.timeout:
				return
			case signal := <-s.signals:
				if number, _ := signal.(unix.Signal); stdio.Ends(number) {
					return
				}
			case <-drained:
				return
			}
		}
	}()
	return s.streams.Close(giveUp)
}

// exit says how the command ended, and gives its status as a shell would.
func (s *supervisor) exit() (receipt.Exit, int) {
	exit, own := receipt.Exit{Reason: receipt.Exited}, s.status.ExitStatus()
	if s.status.Signaled() {
		name := unix.SignalName(s.status.Signal())
		if name == "" {
			name = fmt.Sprintf("SIG%d", s.status.Signal())
		}
		exit.Signal, exit.Reason, own = &name, receipt.Signalled, 128+int(s.status.Signal())
	} else {
		exit.Code = &own
	}
	if why := s.monitor.Reason; why != "" && why != receipt.Signalled {
		exit.Reason = why
	}
	return exit, own
}
