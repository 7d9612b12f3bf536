package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/runtime"
	"cagerun/workspace/apply"
	"cagerun/workspace/decide"
)

func salvageCommand(c *caller) *cobra.Command {
	cmd := &cobra.Command{
		Use: "salvage ID [PATH...]", Short: "Take your work out of a BLOCKED run, after asking at a terminal",
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: completeReceipt,
	}
	asJSON := jsonFlag(cmd)
	overwrite := overwriteFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		r, err := runOf(findToChange(args[0]))
		if err != nil {
			return tamperedStatus(err)
		}
		ceiling, err := runtime.Ceiling()
		if err != nil {
			return err
		}
		return deciding(func(d *decide.Decider) error {
			record, err := d.Salvage(decide.Salvaging{Run: r, Typed: args[1:], Overwrite: *overwrite, Ceiling: ceiling,
				Confirm: func(taken, left []apply.Difference) error { return c.confirmSalvage(r, taken, left) }})
			switch {
			case err != nil:
				return conflictStatus(err, "salvage other paths by name, or replace these too with: cagerun salvage --overwrite "+r.ID)
			case *asJSON:
				return printJSON(record.JSON())
			}
			_, err = fmt.Printf("salvaged %s of %s, which stays BLOCKED; take them back with: cagerun undo %[2]s\n",
				termtext.Counted(len(record.Changes)+record.Dropped.Changes, "change"), r.ID)
			return err
		})
	}
	return cmd
}

func (c *caller) confirmSalvage(r *receipt.Receipt, taken, left []apply.Difference) error {
	fmt.Fprintf(os.Stderr, "%s %s: %s\n", stampWord(os.Stderr, r.Stamp), r.ID, termtext.Printable(r.Explanation))
	printFindings(os.Stderr, r)
	fmt.Fprintln(os.Stderr, "\nTo be taken:")
	printStat(os.Stderr, taken, len(taken), false)
	if len(left) > 0 {
		fmt.Fprintln(os.Stderr, "\nLeft out, because they are protected, may hold a secret, or run unasked and were not named:")
		printStat(os.Stderr, left, len(left), false)
	}
	if c.isClient || !atTerminal(c.shell) {
		return policy.Usagef("salvage asks a person, so it needs a terminal; nothing was moved")
	}
	if !agrees("\nThe command that wrote these was BLOCKED. Move them into the tree?") {
		warnf("nothing was moved")
		return exitStatus(1)
	}
	return nil
}

// printSalvageLine names salvage after a run whose work it could take.
func printSalvageLine(out *os.File, r *receipt.Receipt) {
	if r.Stamp != policy.Blocked || !slices.ContainsFunc(r.Changes, func(c receipt.Change) bool { return c.Outcome == receipt.Withheld && c.Rule == nil }) {
		return
	}
	if ceiling, err := runtime.Ceiling(); err == nil && ceiling.AdmitsSalvage() {
		fmt.Fprintf(out, "  to keep the work all the same: cagerun salvage %s\n", r.ID)
	}
}
