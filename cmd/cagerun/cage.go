package main

import "github.com/spf13/cobra"

func cageCommand() *cobra.Command {
	return &cobra.Command{Use: "cagerun [flags] -- CMD [ARG...]"}
}
