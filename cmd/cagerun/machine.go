package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cagerun/internal/fspath"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/rootfs/image"
	"cagerun/rootfs/machine"
	"cagerun/runtime"
	"cagerun/runtime/lasting"
	"cagerun/workspace/apply"
)

func snapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "snapshot NAME TAG", Short: "Keep a machine's files as an image, for --image TAG",
		Long: "Keep a machine's files as an image, for --image TAG.\nNAME is a lasting cage, or the id of a machine that has ended, or last.",
		Args: cobra.ExactArgs(2), ValidArgsFunction: completeCage,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withImages(func(store *image.Store, cmd *cobra.Command, args []string) error {
		if err := store.CheckTag(args[1]); err != nil {
			return err
		}
		s, err := snapshot(cmd.Context(), store, args[0], args[1])
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(s)
		}
		for _, path := range s.LeftOut {
			warnf("not in the snapshot, for holding a granted secret or being mostly holes: %s", termtext.Quote(path))
		}
		_, err = fmt.Println(s.Digest)
		return err
	})
	return cmd
}

// runningCageOf gives the lasting cage that a name or a whole id stands for, and its receipt so far; nil if none runs.
func runningCageOf(ref string) (*lasting.Cage, *receipt.Receipt) {
	state, _ := stateDir() // without one, nothing runs
	id := idOfCage(ref)
	for _, r := range runtime.Running(state) {
		if r.ID == id && r.Lasting != nil {
			return lasting.At(state, id), r
		}
	}
	return nil, nil
}

func snapshot(ctx context.Context, store *image.Store, ref, tag string) (s machine.Snapshot, err error) {
	if cage, r := runningCageOf(ref); cage != nil {
		if !r.Policy.Settings.Machine {
			return s, policy.Usagef("%s is no machine; start it with --machine and --image", termtext.Quote(ref))
		}
		answer, err := cage.Ask(ctx, lasting.SnapshotChore, tag)
		lines := strings.Split(answer, "\n")
		return machine.Snapshot{Digest: lines[0], LeftOut: lines[1:]}, explainEnd(ref, err)
	}
	r, err := runOf(findToChange(idOfCage(ref), receipt.KindRun))
	if errors.Is(err, receipt.ErrNotFound) {
		return s, policy.Usagef("%s is no running cage and no receipt; for a machine that was stopped, give its id, or last", termtext.Quote(ref))
	} else if err != nil {
		return s, tamperedStatus(err)
	}
	if !r.Policy.Settings.Machine {
		return s, policy.Usagef("%s was no machine; run it with --machine and --image", r.ID)
	}
	kept, err := openMachine(r)
	if errors.Is(err, machine.ErrGone) {
		err = policy.Usagef("%s: %w; run it again", r.ID, err)
	}
	if err != nil {
		return s, err
	}
	defer kept.Close()
	return kept.Snapshot(store, tag, nil, true)
}

// openMachine opens the files that the machine of a run wrote, and says if any are missing.
func openMachine(r *receipt.Receipt) (*machine.Kept, error) {
	state, err := stateDir()
	if err != nil {
		return nil, err
	}
	kept, err := machine.Open(state, r.ID, image.At(state, nil))
	if err == nil && kept.Withheld > 0 {
		warnf("%s of the machine held a granted secret, and went when it ended", termtext.Counted(kept.Withheld, "file"))
	}
	return kept, err
}

func removeSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "remove TAG...", Short: "Remove snapshots", Args: cobra.MinimumNArgs(1)}
	cmd.RunE = withImages(func(store *image.Store, _ *cobra.Command, tags []string) (err error) {
		for _, tag := range tags {
			failed := store.RemoveSnapshot(tag)
			if errors.Is(failed, fs.ErrNotExist) {
				failed = policy.Usagef("no snapshot is called %s; 'cagerun images' lists them, and 'cagerun images prune' removes other images", termtext.Quote(tag))
			}
			err = errors.Join(err, failed)
		}
		return err
	})
	return cmd
}

// A machineDiff is the part of diff that shows a machine's own files. Its zero value shows none.
type machineDiff struct {
	kept    *machine.Kept
	changes []machine.Change
}

// openMachineDiff takes the typed paths that name changes of a machine, and gives the others.
func openMachineDiff(r *receipt.Receipt, typed []string) (m machineDiff, others []string, err error) {
	inMachine := func(path string) bool {
		return filepath.IsAbs(path) && !fspath.Within(filepath.Clean(path), receipt.Original(r.Workspace))
	}
	if !r.Policy.Settings.Machine || len(typed) > 0 && !slices.ContainsFunc(typed, inMachine) {
		return m, typed, nil
	}
	m.kept, err = openMachine(r)
	if errors.Is(err, machine.ErrGone) {
		warnf("%v, so only the other changes of %s are shown", err, r.ID)
		return m, typed, nil
	} else if err != nil {
		return m, nil, err
	}
	m.changes = m.kept.Changes()
	return m, m.narrow(typed, inMachine), nil
}

// openRunningDiff shows what a lasting machine has written so far. Its workspace is reviewed only when it stops.
func openRunningDiff(ctx context.Context, state string, cage *lasting.Cage, r *receipt.Receipt, typed []string) (diff differ, done func(), err error) {
	answer, err := cage.Ask(ctx, lasting.SecretFilesChore, "")
	var m machineDiff
	if err == nil {
		m.kept, err = machine.OpenRunning(state, r.ID, r.ImageDigest, image.At(state, nil))
	}
	if err != nil {
		return nil, nil, err
	}
	secret := strings.Fields(answer)
	slices.Sort(secret)
	m.changes = slices.DeleteFunc(m.kept.Changes(), func(c machine.Change) bool {
		_, found := slices.BinarySearch(secret, machine.PathKey(c.Path))
		return found
	})
	if len(secret) > 0 {
		warnf("not shown, for holding a granted secret: %s", termtext.Counted(len(secret), "file"))
	}
	if others := m.narrow(typed, filepath.IsAbs); len(others) > 0 {
		m.close()
		return nil, nil, policy.Usagef("the machine has not changed %s; give absolute paths, as diff --stat lists them", termtext.Quote(others[0]))
	}
	if r.Tier.Workspace == "staged" || r.Tier.Workspace == "copy" {
		warnf("it is still running, so these are only the machine's own files; the workspace's follow after: cagerun stop %s", cageName(r))
	}
	return m.after(nil), m.close, nil
}

// narrow keeps the changes at or below the typed paths, if there are any, and gives the paths that name none.
func (m *machineDiff) narrow(typed []string, inMachine func(string) bool) (others []string) {
	var taken []string
	for _, path := range typed {
		clean := filepath.Clean(path)
		if inMachine(path) && slices.ContainsFunc(m.changes, func(c machine.Change) bool { return fspath.Within(c.Path, clean) }) {
			taken = append(taken, clean)
		} else {
			others = append(others, path)
		}
	}
	m.changes = slices.DeleteFunc(m.changes, func(c machine.Change) bool { return len(typed) > 0 && !fspath.WithinAny(c.Path, taken) })
	return others
}

// after gives the machine's changes after those of first, which may be nil.
func (m machineDiff) after(first differ) differ {
	return func(w io.Writer) (all []apply.Difference, err error) {
		all = []apply.Difference{}
		if first != nil {
			all, err = first(w)
		}
		for _, c := range m.changes {
			if err != nil {
				break
			}
			d, differs, failed := apply.DiffMachine(w, c.Path, c.Before, c.After)
			err = failed
			if differs {
				all = append(all, d)
			}
		}
		return all, err
	}
}

func (m machineDiff) close() {
	if m.kept != nil {
		m.kept.Close()
	}
}
