package main

import (
	"cmp"
	"encoding/json"
	"os"
	goruntime "runtime"
	"time"

	"github.com/spf13/cobra"

	"cagerun/policy"
	"cagerun/service"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mcp", Short: "Serve the Model Context Protocol on stdio, under the policy given here", Args: cobra.NoArgs,
		Example: "  cagerun mcp --allow pip --timeout 5m\n  cagerun mcp --project --hold",
	}
	flags := addPolicyFlags(cmd)
	inProject := cmd.Flags().Bool("project", false, "run commands in this folder's workspace, not in an empty one")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		req, err := newRequest(nil)
		if err != nil {
			return err
		}
		p, err := flags.policy(req.Dir, req.Home, req.ConfigDir)
		if err != nil {
			return err
		}
		config := service.Config{
			Binary: "/proc/self/exe", Env: req.Environ, Version: version,
			Warm: 1, Jobs: max(2, goruntime.NumCPU()), Queue: 64, RunTimeout: cmp.Or(p.Timeout, time.Minute),
		}
		if config.Log, err = auditLog(); err != nil {
			return err
		}
		// Left as "last", the baseline would follow the model's own runs.
		if earlier, err := config.Log.Lookup(p.Baseline); err == nil {
			p.Baseline = earlier.ID
		}
		return service.New(config).ServeMCP(cmd.Context(), service.Grant{
			Policy: p, Profile: p.Profile, OptionalSecrets: p.OptionalSecrets, Dir: req.Dir, InProject: *inProject,
		})
	}
	return cmd
}

// toolJob is one call of the run tool, in a process of its own.
func toolJob(cmd *cobra.Command, args []string) error {
	var job service.ToolJob
	if err := json.NewDecoder(os.Stdin).Decode(&job); err != nil {
		return policy.Usagef("read the request: %w", err)
	}
	if err := os.Chdir(job.Dir); err != nil {
		return err
	}
	req, err := scratchRequest(args[0])
	if err != nil {
		return err
	}
	job.Policy.Profile, job.Policy.OptionalSecrets, job.Request.InProject = job.Profile, job.OptionalSecrets, job.InProject
	req.Policy = job.Policy
	reply, err := job.Request.Run(cmd.Context(), req)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(reply)
}
