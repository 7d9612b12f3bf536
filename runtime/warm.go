package runtime

import (
	"errors"
	"time"

	"cagerun/receipt"
	"cagerun/rootfs"
	"cagerun/runtime/wire"
)

// ErrUnfit says that a cage which was built ahead cannot run the command that
// came. Nothing ran, and nothing was logged.
var ErrUnfit = errors.New("the cage was built for another run")

// resume waits, with the cage built, for the command. All that plan derives
// from a command and its files is derived again here.
func (r *run) resume(plan *rootfs.Plan, program *wire.Program) (err error) {
	if r.Await == nil {
		return nil
	}
	if err := r.journal.pause(r.group().Folders()); err != nil {
		return err
	}
	if r.Command, r.Scratch, err = r.Await(); err != nil {
		return err
	}
	if now, err := readCeiling(); err != nil || now.text != r.ceiling.text || r.programs != nil {
		return ErrUnfit
	}
	if err := plan.FillScratch(ScratchDir, r.Scratch, rootfs.Options{UID: r.id.cageUID, GID: r.id.cageGID, Idmap: r.id.root()}); err != nil {
		return errors.Join(ErrUnfit, err)
	}
	path, shown := plan.BuiltProgram(r.Command[0], program.Env)
	if !shown {
		return ErrUnfit
	}
	program.Args, program.Path = r.Command, r.execPath(path)
	fresh, rec := receipt.New(receipt.KindRun, time.Now()), r.receipt
	rec.ID, rec.Timestamp, rec.Replay, rec.Command = fresh.ID, fresh.Timestamp, fresh.Replay, r.Command
	return nil
}
