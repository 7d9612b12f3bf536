package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/project"
	"cagerun/rootfs/image"
	"cagerun/rootfs/machine"
)

func imagesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "images", Short: "List, refresh and prune the cached images, snapshots and dependencies", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withImages(func(store *image.Store, _ *cobra.Command, _ []string) error {
		all := store.List()
		if *asJSON {
			return printJSON(all)
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "NAME\tDIGEST\tSIZE\tLAST USED\tKIND")
		for _, l := range all {
			kind := "cached"
			if l.Snapshot {
				kind = "snapshot"
			}
			fmt.Fprintf(table, "%s\t%.*s\t%s\t%s\t%s\n", termtext.Printable(l.Name), image.ShortDigest, l.Digest, termtext.Size(l.Size), l.LastUsed.Local().Format("2006-01-02 15:04"), kind)
		}
		return table.Flush()
	})
	cmd.AddCommand(pullCommand(), pruneCommand(), removeSnapshotCommand())
	return cmd
}

func withImages(do func(*image.Store, *cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		dir, err := stateDir()
		if err != nil {
			return err
		}
		store := image.At(dir, func(message string) { warnf("%s", message) })
		store.Progress = pullingLine()
		return do(store, cmd, args)
	}
}

func pullCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pull REF", Short: "Fetch an image, or what its tag names today, and print its digest", Args: cobra.ExactArgs(1)}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withImages(func(store *image.Store, cmd *cobra.Command, args []string) error {
		here, err := newRequest(nil)
		if err != nil {
			return err
		}
		asked := policy.Policy{Image: args[0]}
		asked.Anchor(here.Dir, here.Home)
		img, err := store.Pull(cmd.Context(), asked.Image)
		if err != nil {
			return err
		}
		defer img.Close()
		if *asJSON {
			return printJSON(map[string]string{"digest": img.Digest})
		}
		fmt.Println(img.Digest)
		return nil
	})
	return cmd
}

func pruneCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "prune", Short: "Remove the images, build steps, dependencies, checkouts and ended machines that no run is using", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	var age time.Duration
	durationFlag(cmd, &age, "unused", "", policy.ParseDuration, "only those not used for `DURATION`, such as 30d")
	cmd.RunE = withImages(func(store *image.Store, _ *cobra.Command, _ []string) error {
		cache, err := cacheDir()
		if err != nil {
			return err
		}
		state, err := stateDir()
		if err != nil {
			return err
		}
		machines := machine.Prune(state, time.Now().Add(-age))
		pruned, err := store.Prune(time.Now().Add(-age))
		checkouts, checkoutErr := project.PruneCheckouts(cache, time.Now().Add(-age))
		pruned.Removed, err = pruned.Removed+machines+checkouts, errors.Join(err, checkoutErr)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(pruned)
		}
		fmt.Printf("removed %d, kept %d in use\n", pruned.Removed, pruned.InUse)
		if pruned.Snapshots > 0 {
			fmt.Printf("kept %s; remove one with: cagerun images remove TAG\n", termtext.Counted(pruned.Snapshots, "snapshot"))
		}
		return nil
	})
	return cmd
}

// pullingLine shows on a terminal how far a download has come.
func pullingLine() func(done, total int64) {
	var next time.Time
	return func(done, total int64) {
		switch now := time.Now(); {
		case done < total && now.Before(next) || !term.IsTerminal(int(os.Stderr.Fd())):
		case done < total:
			next = now.Add(100 * time.Millisecond)
			fmt.Fprintf(os.Stderr, "\r%-50s\r", "cagerun: "+termtext.Size(done)+" of "+termtext.Size(total))
		default:
			fmt.Fprintf(os.Stderr, "\r%50s\r", "")
		}
	}
}
