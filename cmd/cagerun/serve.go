package main

import (
	"context"
	"fmt"
	"net"
	"os/signal"
	goruntime "runtime"
	"syscall"

	"github.com/spf13/cobra"

	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/service"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "serve", Short: "Serve the HTTP API, the E2B API and the stamp desk", Args: cobra.NoArgs}
	config := service.Config{Version: version, Warn: func(message string) { warnf("%s", message) }}
	jobs := &config.Jobs
	address := cmd.Flags().String("listen", "127.0.0.1:7463", "listen on `ADDRESS`: HOST:PORT, a port on loopback, or a Unix socket's path")
	cmd.Flags().StringArrayVar(&config.Hosts, "host", nil, "also answer to the host `NAME`, as behind a proxy")
	cmd.Flags().IntVar(&jobs.Running, "jobs", max(2, goruntime.NumCPU()), "run `N` jobs at once")
	cmd.Flags().IntVar(&jobs.Queued, "queue", 64, "let `N` calls wait for a turn; the rest get 429")
	cmd.Flags().IntVar(&jobs.Warm, "warm", 2, "keep `N` cages built for each kind of call")
	durationFlag(cmd, &jobs.Runs.Timeout, "timeout", "1m", policy.ParseTimeout, "stop a command of /api/run or /api/exec after this `DURATION`")
	durationFlag(cmd, &config.Drain, "drain", "", policy.ParseDuration, "when told to stop, make no more sandboxes, and give those that run this `DURATION` to end")
	sandboxes := addSandboxFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		const most = 1 << 16
		if jobs.Running < 1 || min(jobs.Queued, jobs.Warm) < 0 || max(jobs.Running, jobs.Queued, jobs.Warm) > most {
			return policy.Usagef("give --jobs from 1, and --queue and --warm from 0, up to %d", most)
		}
		// A caller gets the bare cage, with no grant from the user's configuration.
		jobs.Runs.Policy.Profile = policy.DefaultProfile
		if jobs.Checks, err = serverChecks(); err != nil {
			return err
		}
		if config.Sandboxes, err = sandboxes.config(); err != nil {
			return err
		}
		if config.StateDir, err = stateDir(); err != nil {
			return err
		}
		listeners, err := service.Listen(*address)
		if err != nil {
			return err
		}
		fragment, err := config.Inherit(listeners)
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		context.AfterFunc(ctx, stop) // a second signal ends the process
		defer stop()
		return service.New(config).Serve(ctx, listeners, func() {
			for _, l := range listeners {
				announce(l.Addr(), fragment)
			}
		})
	}
	return cmd
}

// announce prints where the service is: the one thing that goes to stdout.
func announce(address net.Addr, fragment string) {
	tcp, ok := address.(*net.TCPAddr)
	if !ok {
		fmt.Println("unix:" + termtext.Printable(address.String()))
		return
	}
	if !tcp.IP.IsLoopback() {
		warnf("%s can be reached from other machines, over plain HTTP: whoever sees the token can run code and read receipts", tcp)
	}
	if fragment == "" {
		warnf("the token is $%s; for the desk, add #token=TOKEN to the address", service.TokenVariable)
	}
	fmt.Printf("http://%s/%s\n", tcp, fragment)
}
