package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"cagerun/policy"
	"cagerun/runtime/project"
)

func trustCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "trust [DIR|GIT_URL[#REF]]", Short: "Accept what a project's cagerun.yaml asks for, until the file changes",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	revoke := cmd.Flags().Bool("revoke", false, "take the acceptance back")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := openProject(cmd, args, &policyFlags{}, *asJSON)
		if err != nil {
			return new(outputFlags).failedStep(err)
		}
		defer p.Close()
		asks, outcome := p.Asks(), "accepted, until the file changes"
		switch {
		case *revoke:
			err, outcome = p.Revoke(), "no longer accepted"
		case p.FileName == "":
			err = policy.Usagef("%s has no %s, so there is nothing to accept", policy.Quote(p.Origin), project.FileName)
		default:
			err = p.Trust()
		}
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(struct {
				Project string   `json:"project"`
				Trusted bool     `json:"trusted"`
				Asks    []string `json:"asks"`
			}{p.Origin, !*revoke, asks})
		case len(asks) > 0:
			outcome = describeAsks(p, asks) + "\n" + outcome
		}
		for line := range strings.SplitSeq(outcome, "\n") {
			fmt.Println(policy.Printable(line))
		}
		return nil
	}
	return cmd
}
