package main

import (
	"os"

	"github.com/spf13/cobra"

	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/runtime"
)

func replayCommand(c *caller) *cobra.Command {
	cmd := &cobra.Command{
		Use: "replay ID", Short: "Run a receipt's command again under its policy, apply nothing, and say what differs",
		Args: cobra.ExactArgs(1), ValidArgsFunction: completeReceipt,
	}
	out := addOutputFlags(cmd, c)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		earlier, err := findReceipt(args[0])
		if err != nil {
			return err
		}
		if earlier.Kind == receipt.KindCheck {
			return out.replayCheck(cmd.Context(), earlier)
		}
		if earlier.Kind != receipt.KindRun {
			return policy.Usagef("%s is a record of kind %s, and only a run or a check can be replayed", earlier.ID, earlier.Kind)
		}
		asked, err := earlier.Invocation()
		if err != nil {
			return err
		}
		scratch := earlier.Tier.Workspace == "scratch"
		if _, err := os.Stat(asked.Directory); err != nil && !scratch {
			return policy.Usagef("replay %s where it ran: %w", earlier.ID, err)
		}
		req, err := c.request(asked.Command)
		if err != nil {
			return err
		}
		req.Dir, req.Policy, req.Kind = asked.Directory, asked.Policy, runtime.DryRun
		if scratch { // its directory was never the host's
			req.Dir, req.Kind = "/", runtime.ScratchDryRun
		}
		result, err := out.run(cmd.Context(), req)
		if err != nil {
			return err
		}
		return out.endReplay(earlier, result)
	}
	out.offerService(cmd)
	return cmd
}

func (o *outputFlags) endReplay(earlier *receipt.Receipt, result *runtime.Result) error {
	if err := o.printDifferences(earlier, result.Receipt); err != nil {
		return err
	}
	return exitStatus(result.Status())
}

func (o *outputFlags) printDifferences(earlier, later *receipt.Receipt) error {
	differences := receipt.Compare(earlier, later)
	switch {
	case o.json:
		return writeJSON(os.Stderr, map[string][]receipt.Difference{"differences": differences})
	case len(differences) > 0:
		warnf("differs from %s (- then, + now):", earlier.ID)
	case !o.quiet:
		warnf("no difference from %s", earlier.ID)
	}
	listDifferences(os.Stderr, differences)
	return nil
}
