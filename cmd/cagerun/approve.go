package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"cagerun/internal/termtext"
	"cagerun/receipt"
	"cagerun/workspace/decide"
)

func approveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "approve ID [PATH...]", Short: "Apply the changes that a run left waiting, or some of them",
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: completeReceipt,
	}
	asJSON := jsonFlag(cmd)
	overwrite := overwriteFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		r, err := findToChange(args[0], receipt.KindCheck)
		if errors.Is(err, receipt.ErrTampered) {
			warnf("refused: %v", err)
			return exitStatus(statusBlocked)
		} else if err != nil {
			return err
		}
		return deciding(func(d *decide.Decider) error {
			approval, err := d.Approve(r, args[1:], *overwrite)
			switch {
			case err != nil:
				return refusal(r, err)
			case *asJSON:
				return printJSON(approval.Record.JSON())
			}
			_, err = fmt.Println(approvalLine(approval))
			return err
		})
	}
	return cmd
}

func overwriteFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("overwrite", false, "also replace files that changed outside the cage; undo returns them")
}

// refusal explains why a run was not approved.
func refusal(r *receipt.Receipt, err error) error {
	if _, blocked := errors.AsType[*decide.BlockedError](err); !blocked {
		return conflictStatus(err, "approve other paths by name, or replace these too with: cagerun approve --overwrite "+r.ID)
	}
	warnf("refused: %v", err)
	if len(r.Changes) > 0 {
		warnf("read its changes with: cagerun diff %s", r.ID)
	}
	return exitStatus(statusBlocked)
}

func approvalLine(a decide.Approval) string {
	line := fmt.Sprintf("approved %s: applied %s", a.Record.Approves, termtext.Counted(a.Applied, "change"))
	if a.Applied == 0 {
		line = "approved " + a.Record.Approves + ": no change was waiting"
	}
	if a.Waiting > 0 {
		line += fmt.Sprintf(", %d still waiting", a.Waiting)
	}
	return line
}
