package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"cagerun/internal/nolinks"
	"cagerun/internal/statedir"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/workspace/apply"
)

func pruneStateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "prune [ID...]", Short: "Show what the state folder keeps, and free some of it", ValidArgsFunction: completeReceipt,
		Long: "Show what the state folder keeps. With an ID, delete all that is kept of that run's changes.\nChanges that wait for approval go only by their ID.",
	}
	asJSON := jsonFlag(cmd)
	undo := cmd.Flags().Bool("undo", false, "free undo data and withheld changes")
	caches := cmd.Flags().Bool("caches", false, "free what runs added to package caches")
	receipts := cmd.Flags().Bool("receipts", false, "delete the sealed files of the receipt log; the rest still verifies")
	var unused time.Duration
	durationFlag(cmd, &unused, "unused", "", policy.ParseDuration, "with --undo, --caches or --receipts, only what was not used for `DURATION`, such as 7d")
	cmd.RunE = func(cmd *cobra.Command, refs []string) error {
		state, err := stateDir()
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("unused") && !*undo && !*caches && !*receipts {
			return policy.Usagef("--unused narrows --undo, --caches or --receipts; give one of them too")
		}
		items, named := apply.Inventory(state), map[string]bool{}
		for _, ref := range refs {
			id, err := keptID(ref, items)
			if err != nil {
				return tamperedStatus(err)
			}
			named[id] = true
		}
		result, failed := pruned{Kept: []apply.Item{}, Freed: []apply.Item{}}, false
		for _, item := range items {
			asked := named[item.Name] || (*undo && item.Kind == apply.KeptUndo || *caches && item.Kind == apply.KeptCache) && time.Since(item.Used) >= unused
			if !asked {
				result.Kept = append(result.Kept, item)
			} else if err := item.Free(); err != nil {
				warnf("kept %s: %v", item.Name, err)
				result.Kept, failed = append(result.Kept, item), true
			} else {
				result.Freed = append(result.Freed, item)
			}
		}
		if *receipts {
			if result.Log, err = pruneLog(state, time.Now().Add(-unused), result.Kept); err != nil {
				return tamperedStatus(err)
			}
		}
		if *asJSON {
			err = printJSON(result)
		} else {
			err = result.print(state, len(refs) > 0 || *undo || *caches)
		}
		if err == nil && failed {
			return exitStatus(statusConflict)
		}
		return err
	}
	return cmd
}

// pruneLog keeps the receipt of each run whose changes are kept: approve and undo trust nothing else.
func pruneLog(state string, before time.Time, kept []apply.Item) (*receipt.Pruned, error) {
	needed := map[string]bool{}
	for _, item := range kept {
		needed[item.Name] = true
	}
	p, err := receipt.At(state).Prune(before, func(id string) bool { return needed[id] })
	if errors.Is(err, receipt.ErrTampered) {
		err = fmt.Errorf("no receipt was deleted: %w; 'cagerun verify' says where", err)
	}
	return &p, err
}

// keptID gives the id of a run whose changes are kept. The whole id needs no receipt: the log may have been replaced.
func keptID(ref string, items []apply.Item) (string, error) {
	has := func(id string) bool {
		return slices.ContainsFunc(items, func(item apply.Item) bool { return item.Name == id && item.Kind != apply.KeptCache })
	}
	if has(ref) {
		return ref, nil
	}
	r, err := runOf(findToChange(ref))
	if err != nil {
		return "", err
	}
	if !has(r.ID) {
		return "", policy.Usagef("nothing is kept of %s; 'cagerun prune' lists what is", r.ID)
	}
	return r.ID, nil
}

// pruned is what prune prints as JSON.
type pruned struct {
	Kept  []apply.Item    `json:"kept"`
	Freed []apply.Item    `json:"freed"`
	Log   *receipt.Pruned `json:"log,omitempty"`
}

func sizeOfItems(items []apply.Item) string {
	var size int64
	for _, item := range items {
		size += item.Size
	}
	return termtext.Size(size)
}

func (p *pruned) print(state string, freeing bool) error {
	if p.Log != nil {
		showf("freed %s in %s", termtext.Size(p.Log.Size), termtext.Counted(p.Log.Receipts, "receipt"))
		if p.Log.Needed != "" {
			showf("later ones stay while the changes of %s are kept; free those with: cagerun prune %[1]s", p.Log.Needed)
		}
		if !freeing {
			return nil
		}
	}
	if freeing {
		showf("freed %s in %s; changes and caches still take %s", sizeOfItems(p.Freed), termtext.Counted(len(p.Freed), "item"), sizeOfItems(p.Kept))
		return nil
	}
	const largest = 30
	log, table := receipt.At(state), tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KIND\tSIZE\tLAST USED\tNAME\tPROJECT\tCOMMAND")
	slices.SortStableFunc(p.Kept, func(a, b apply.Item) int { return cmp.Compare(b.Size, a.Size) })
	for _, item := range p.Kept[:min(len(p.Kept), largest)] {
		command := ""
		if r, err := log.Lookup(item.Name); err == nil {
			command = fmt.Sprintf("%.60s", subject(r))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", item.Kind, termtext.Size(item.Size), item.Used.Format("2006-01-02 15:04"),
			termtext.Printable(item.Name), termtext.Printable(item.Project), command)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if rest := p.Kept[min(len(p.Kept), largest):]; len(rest) > 0 {
		showf("and %d smaller ones, of %s; --json lists all", len(rest), sizeOfItems(rest))
	}
	state, _ = filepath.EvalSymlinks(state) // a missing state folder gives sizes of zero
	sizeOf := func(name string) string {
		return termtext.Size(nolinks.SizeOf(filepath.Join(state, name), math.MaxInt64))
	}
	showf("changes and caches take %s; free them with --undo, --caches or an ID", sizeOfItems(p.Kept))
	showf("images and snapshots take %s and ended machines %s (see: cagerun images prune), lasting homes %s, and receipts %s",
		sizeOf(statedir.Images), sizeOf(statedir.Machines), sizeOf(statedir.Homes), sizeOf(statedir.Receipts))
	return nil
}
