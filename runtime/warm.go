package runtime

import (
	"errors"
	"slices"
	"time"

	"cagerun/internal/osfile"
	"cagerun/receipt"
	"cagerun/rootfs"
	"cagerun/rootfs/plan"
	"cagerun/runtime/cage/wire"
)

// ErrUnfit says that a cage which was built ahead cannot run the command that
// came. Nothing ran, and nothing was logged.
var ErrUnfit = errors.New("the cage was built for another run")

// spawnsLate reports whether a cage that is built ahead must wait before it makes
// the command's process, which is born with its streams and its list of programs.
func (r *run) spawnsLate() bool {
	return r.Await != nil && (r.LateStreams || r.witness.Programs != nil)
}

// resume waits, with the cage built, for the command. All that plan derives
// from a command and its files is derived again here.
func (r *run) resume(plan *plan.Plan, program *wire.Program) (err error) {
	if r.Await == nil {
		return nil
	}
	if err := r.journal.pause(r.group().Folders()); err != nil {
		return err
	}
	absent := plan.AbsentFromPath(program.Env) // a cage that is built after one has appeared would show it
	if err := r.Await(); err != nil {
		return err
	}
	if now, err := readCeiling(); err != nil || now.text != r.ceiling.text || slices.ContainsFunc(absent, osfile.Exists) {
		return ErrUnfit
	}
	if err := rootfs.FillScratch(plan, r.scratchDir(), r.ScratchFiles, rootfs.Options{UID: r.id.CageUID, GID: r.id.CageGID, Idmap: r.id.Root()}); err != nil {
		return errors.Join(ErrUnfit, err)
	}
	fresh, rec, path := receipt.New(receipt.KindRun, time.Now()), r.receipt, ""
	// A lasting cage keeps its id, by which its clients find its folder.
	rec.Timestamp = fresh.Timestamp
	if r.Lasting == nil {
		var shown bool
		path, shown = plan.BuiltProgram(r.Command[0], program.Env)
		if !shown {
			return ErrUnfit
		}
		program.Args, program.Path = r.Command, execPath(r.Command[0], path)
		rec.ID, rec.Replay, rec.Command = fresh.ID, fresh.Replay, r.Command
	}
	// Landlock knows a program by its inode, which an upgrade may have replaced.
	for _, name := range r.policy.AllowCommand {
		if _, shown := plan.BuiltProgram(name, program.Env); !shown {
			return ErrUnfit
		}
	}
	if r.witness.Programs != nil {
		if r.witness.Programs, err = plan.AllowPrograms(path, r.policy.AllowCommand, program.Env); err != nil {
			return errors.Join(ErrUnfit, err)
		}
	}
	return nil
}
