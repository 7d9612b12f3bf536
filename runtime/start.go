package runtime

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/rootfs"
	"cagerun/runtime/enter"
	"cagerun/runtime/wire"
	"cagerun/seccomp"
)

// start prepares the cage in execution order, and tells init to run the
// command. Any error means that it never did.
func (r *run) start() (err error) {
	if r.journal, err = openJournal(r.StateDir, r.receipt.ID); err != nil {
		return err
	}
	plan, program, err := r.plan()
	if err != nil {
		return err
	}
	root, err := r.build(plan)
	if err != nil {
		return err
	}
	if r.live, err = r.openLive(root); err != nil {
		return err
	}
	command := &wire.Command{Dir: plan.Dir, UID: int64(r.id.UID), GID: int64(r.id.GID), FileSize: r.FileSize}
	if r.Step.Base != nil {
		command.UID, command.GID = int64(r.Step.UID), int64(r.Step.GID)
	}
	late := r.spawnsLate()
	if !late {
		if err := r.connect(root, command); err != nil {
			return err
		}
	}
	// Only the program waits for these, so they fill the time that init takes.
	ready := background(func() error {
		r.signals = CatchSignals()
		seccomp.Prepare()
		_, err := r.log()
		return err
	})
	defer ready() //nolint:errcheck // checked below, unless start fails first
	if err := r.confine(command, root.Steps); err != nil {
		return err
	}
	go func() {
		enter.GatherPages()
		sweep(r.StateDir)
	}()
	if late {
		if err := r.resume(plan, program); err != nil {
			return err
		}
		if err := r.connect(root, command); err != nil {
			return err
		}
	}
	pipe, err := r.spawn(command)
	if err != nil {
		return err
	}
	defer pipe.Close()
	if !late {
		if err := r.resume(plan, program); err != nil {
			return err
		}
	}
	// A run that could leave no receipt must not happen.
	if err := ready(); err != nil {
		return err
	}
	encoded, err := program.Bytes()
	if err != nil {
		return &policy.UsageError{Err: err}
	}
	if err := r.journal.begin(r.receipt, r.group().Folders(), r.network.secrets()); err != nil {
		return err
	}
	r.stdio.terminal.start()
	r.started.Store(true)
	if _, err := pipe.Write(encoded); err != nil {
		return r.whyNotStarted()
	}
	return nil
}

// connect gives the command its list of programs and its streams.
func (r *run) connect(root *rootfs.Root, command *wire.Command) (err error) {
	if command.Ruleset, err = root.Ruleset(r.programs); err != nil {
		return err
	}
	if r.stdio, err = openStdio(r.id, root.PTS, r.Request, r.network.outputFilter); err != nil {
		return err
	}
	command.Files = r.stdio.files
	if r.Report != nil {
		command.Files, r.stdio.lent = append(command.Files, int(r.Report.Fd())), append(r.stdio.lent, r.Report)
	}
	if t := r.stdio.terminal; t != nil {
		command.Terminal = []int{int(t.slave.Fd())}
	}
	return nil
}

// whyNotStarted hears init out, once the command's process has given up.
func (r *run) whyNotStarted() error {
	for m := range r.messages {
		if err := r.heard(m); err != nil {
			return err
		}
	}
	return errEndedEarly
}

// spawn has init make the command's process, and gives the pipe on which that
// waits for its program.
func (r *run) spawn(command *wire.Command) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	defer unix.Close(ends[0])
	command.Program = ends[0]
	if err := r.cage.Send(command.Message()); err != nil {
		return nil, errors.Join(r.cage.whyGone(err), unix.Close(ends[1]))
	}
	r.stdio.handedOver()
	r.messages = make(chan wire.Message, 1) // Entered comes before anyone listens
	go r.receive()
	return os.NewFile(uintptr(ends[1]), "program"), nil
}
