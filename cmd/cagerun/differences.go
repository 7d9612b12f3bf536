package main

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"cagerun/internal/fspath"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/workspace/change"
)

// printDifferences says what the command wanted and the cage withheld or threw away, each
// with its flag. A login, a cache and variables are named only if the command failed.
func printDifferences(out io.Writer, r *receipt.Receipt) {
	const most = 5
	failed := r.Exit.Code == nil || *r.Exit.Code != 0
	var lines, hints []string
	// What most likely changed the result comes first.
	for _, kind := range []policy.NoteKind{policy.ThrownAway, policy.NotShown, policy.Errand, policy.LoggedOut, policy.FeatureTest, policy.Probe, policy.LeftOut} {
		for _, n := range r.Notes {
			if n.Kind != kind || !failed && kind != policy.ThrownAway && kind != policy.NotShown && kind != policy.Errand {
				continue
			}
			line := difference(&n)
			if line != "" && !slices.Contains(hints, n.Hint) && (len(lines) < most || kind == policy.LeftOut) {
				lines, hints = append(lines, line), append(hints, n.Hint)
			}
		}
	}
	for _, line := range slices.Concat(lines, standIns(r), unseenChanges(r), cutShort(r)) {
		fmt.Fprintf(out, "cagerun: %s\n", termtext.Printable(line))
	}
}

// standIns says in one line how many values of the decoys that the command opened were made up.
func standIns(r *receipt.Receipt) []string {
	const most = 3
	var names, flags []string
	values := 0
	for _, n := range r.Notes {
		if name := change.Display(n.Target, r.Workspace); n.Kind == policy.Decoy && n.StandIns > 0 && !slices.Contains(names, name) {
			names, values = append(names, name), values+n.StandIns
			flags = append(flags, "--allow-read "+termtext.Quote(change.Display(n.Target, r.Directory)))
		}
	}
	if len(names) > most {
		names, flags = append(names[:most], fmt.Sprintf("and %d more", len(names)-most)), append(flags[:most], "and so on")
	}
	switch files := strings.Join(names, ", "); values {
	case 0:
		return nil
	case 1:
		return []string{fmt.Sprintf("1 value in %s was a stand-in; give the real one with: %s", files, flags[0])}
	default:
		return []string{fmt.Sprintf("%d values in %s were stand-ins; give the real ones with: %s", values, files, strings.Join(flags, " "))}
	}
}

// unseenChanges says what the user would not learn from git.
func unseenChanges(r *receipt.Receipt) (lines []string) {
	const most = 5
	var paths []string
	for _, n := range r.Notes {
		if n.Kind == policy.Unseen {
			paths = append(paths, n.Target)
		}
		if n.Kind == policy.Unlisted && len(lines) < most {
			lines = append(lines, "the command opened "+n.Target+" for writing, but another program seems to have changed it, so that is not listed")
		}
		if n.Kind == policy.EditKept && len(lines) < most {
			file := change.Display(fspath.Absolute(n.Target, r.Workspace, ""), r.Directory)
			lines = append(lines, fmt.Sprintf("the command changed %s after you had; get your version back with: cagerun undo %s %s %s", n.Target, r.ID, n.Hint, termtext.Quote(file)))
		}
		if n.Kind == policy.HooksOff {
			lines = append(lines, "the git hooks in "+n.Target+" are left off; to turn them on, run outside the cage: npx husky")
		}
	}
	if len(paths) > most {
		paths = append(paths[:most], "and more")
	}
	if len(paths) > 0 {
		lines = append(lines, fmt.Sprintf("git will not show the changes to %s; see them with: cagerun diff %s", strings.Join(paths, ", "), r.ID))
	}
	return lines
}

// cutShort names the processes that ended with the run, if any did.
func cutShort(r *receipt.Receipt) []string {
	var names []string
	for _, n := range r.Notes {
		if n.Kind == policy.CutShort {
			names = append(names, termtext.Quote(n.Target))
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []string{"ended what was still running: " + strings.Join(names, ", ") + "; to keep a cage running between commands, use: cagerun start NAME"}
}

// difference words a note; "" if it tells of no difference.
func difference(n *policy.Note) string {
	const mostNames = 12
	program := filepath.Base(n.Process)
	switch {
	case n.Kind == policy.FeatureTest && strings.HasPrefix(n.Target, "clone") && n.Target != "clone3" && fspath.Named(program, []string{"*chrom*", "electron", "msedge", "brave"}):
		return program + " cannot start its own sandbox inside the cage; give it the switch --no-sandbox"
	case n.Hint == "":
		return ""
	case n.Kind == policy.ThrownAway:
		return fmt.Sprintf("what was written to %s is thrown away; keep it with: %s", n.Target, n.Hint)
	case n.Kind == policy.Errand:
		return fmt.Sprintf("the command succeeded without %s, which it looked up by itself; allow with: %s", n.Target, n.Hint)
	case n.Kind == policy.LoggedOut:
		return fmt.Sprintf("%s ran without the login in %s; allow with: %s", program, n.Target, n.Hint)
	case n.Kind == policy.LeftOut:
		names := strings.Fields(n.Target)
		if len(names) > mostNames {
			names = append(names[:mostNames], fmt.Sprintf("and %d more", len(names)-mostNames))
		}
		return fmt.Sprintf("variables left out: %s; pass one with: %s", strings.Join(names, " "), n.Hint)
	default:
		return fmt.Sprintf("%s looked for %s, which the cage lacks; allow with: %s", program, n.Target, n.Hint)
	}
}
