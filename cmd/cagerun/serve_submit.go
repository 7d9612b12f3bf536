package main

import (
	"fmt"
	"os"
	"os/user"
	"slices"

	"github.com/spf13/cobra"

	"cagerun/service"
)

// offerService adds --service to the commands that build a cage. The job gets
// the same command line, and knows that it is the job.
func offerService(root *cobra.Command) {
	isJob := service.BecomeJob()
	for _, cmd := range append([]*cobra.Command{root}, root.Commands()...) {
		if cmd != root && !slices.Contains([]string{"run", "vet", "replay"}, cmd.Name()) {
			continue
		}
		here, asked := cmd.RunE, cmd.Flags().Bool("service", false, "run as a job of your cagerun service")
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if !*asked || isJob {
				return here(cmd, args)
			}
			socket, err := serviceSocket()
			if err != nil {
				return err
			}
			status, err := service.Submit(socket, os.Args[1:])
			if err != nil {
				return err
			}
			return exitStatus(status)
		}
	}
}

// serviceSocket is where cagerun@.socket listens, unless the user names another place.
func serviceSocket() (string, error) {
	if path := os.Getenv("CAGERUN_SOCKET"); path != "" {
		return path, nil
	}
	u, err := user.Current()
	if err != nil {
		return "", fmt.Errorf("find the service's socket: %w; set CAGERUN_SOCKET", err)
	}
	return "/run/cagerun/" + u.Username + ".sock", nil
}
