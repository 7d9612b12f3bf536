package runtime

import (
	"time"

	"cagerun/policy"
	"cagerun/rootfs"
	"cagerun/runtime/cage/enter"
	"cagerun/runtime/cage/wire"
	"cagerun/runtime/limits"
	"cagerun/runtime/stdio"
	"cagerun/seccomp"
)

// start prepares the cage in execution order, and tells init to run the
// command. Any error means that it never did.
func (r *run) start() (s *supervisor, err error) {
	if r.journal, err = openJournal(r.StateDir, r.receipt.ID); err != nil {
		return nil, err
	}
	plan, program, err := r.plan()
	if err != nil {
		return nil, err
	}
	if err := r.name(); err != nil {
		return nil, err
	}
	root, err := r.build(plan)
	if err != nil {
		return nil, err
	}
	s = &supervisor{cage: r.cage, broker: r.witness.Broker, shell: r.Shell, warn: r.Warn}
	command := &wire.Command{Dir: plan.Dir, UID: int64(r.id.UID), GID: int64(r.id.GID), FileSize: r.FileSize}
	if r.Kind == BuildStep || r.policy.Machine { // a machine has no Step, and so is root
		command.UID, command.GID = int64(r.Step.UID), int64(r.Step.GID)
	}
	late := r.spawnsLate()
	if !late {
		if err := r.connect(root, command); err != nil {
			return nil, err
		}
	}
	// These are needed only when the program is sent, so they run while init works.
	signals := &s.signals // a failure sets s to nil meanwhile
	ready := background(func() error {
		*signals = stdio.CatchSignals()
		seccomp.Prepare()
		_, err := r.log()
		return err
	})
	defer ready() //nolint:errcheck // checked below, unless start fails first
	if err := r.confine(command, root); err != nil {
		return nil, err
	}
	go enter.GatherPages()
	if late {
		if err := r.resume(plan, program); err != nil {
			return nil, err
		}
		if err := r.connect(root, command); err != nil {
			return nil, err
		}
	}
	s.monitor = &limits.Monitor{
		Group: r.group(), Cage: r.cage, Judge: r.judge, Ceiling: r.ceiling.Ceiling,
		Memory: rootfs.Full, Disk: r.stage.DiskUsed, Overflow: r.output.overflow, Counts: make(chan chan<- struct{}),
	}
	r.witness.Limits = s.monitor
	pipe, err := r.cage.Spawn(command, r.witness.Listen)
	if err != nil {
		return nil, err
	}
	defer pipe.Close()
	r.streams.HandedOver()
	if !late {
		if err := r.resume(plan, program); err != nil {
			return nil, err
		}
	}
	// A run that could leave no receipt must not happen.
	if err := ready(); err != nil {
		return nil, err
	}
	program.Env = r.group().Advertise(program.Env)
	encoded, err := program.Bytes()
	if err != nil {
		return nil, &policy.UsageError{Err: err}
	}
	if err := r.journal.begin(r.receipt, r.group().Folders(), r.unrecorded()); err != nil {
		return nil, err
	}
	s.streams, s.program, r.witness.Program = r.streams, r.Command[0], r.Command[0]
	r.outputs = r.expectOutputs()
	r.streams.Start()
	r.witness.Start()
	if _, err := pipe.Write(encoded); err != nil {
		return nil, r.cage.WhyNotStarted()
	}
	if r.Lasting != nil {
		err = r.serveKeeper(s, program.Env)
	}
	if r.policy.Timeout > 0 {
		s.timeout = time.After(r.policy.Timeout)
	}
	return s, err
}

// connect gives the command its list of programs and its streams.
func (r *run) connect(root *rootfs.Root, command *wire.Command) (err error) {
	if command.Ruleset, err = root.Ruleset(r.witness.Programs); err != nil {
		return err
	}
	caller := r.caller()
	if r.Lasting != nil {
		return r.connectKeeper(root, command, caller)
	}
	if r.streams, err = stdio.Open(caller, r.id, root.PTS); err != nil {
		return err
	}
	if r.Report != nil {
		r.streams.Lend(r.Report)
	}
	command.Files, command.Terminal = r.streams.Files()
	return nil
}

// caller describes the other side of the command's streams, with the checks on what it is given.
func (r *run) caller() stdio.Caller {
	return stdio.Caller{
		Stdin: r.Stdin, Stdout: r.Stdout, Stderr: r.Stderr, Shell: r.Shell, Filter: r.network.outputFilter, Decoys: r.layout.Decoys,
		Clipboard: func(what string) { r.judge.Note(policy.Clipboard, what, "") },
	}
}
