package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/runtime/stdio"
	"cagerun/workspace"
	"cagerun/workspace/watch"
)

// maxRejections is how often a path is asked about and rejected before it is restored unasked.
const maxRejections = 3

func watchCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "watch", Short: "Guard this project with no cage: accept or reject each protected change", Args: cobra.NoArgs}
	var patience time.Duration
	durationFlag(cmd, &patience, "decision-timeout", "20s", policy.ParseTimeout, "reject a change after this `DURATION` of silence")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if !atTerminal(stdio.OwnShell{}) {
			return policy.Usagef("watch needs a terminal to ask at; without one, use 'cagerun --live -- CMD' or 'cagerun check'")
		}
		o := workspace.Options{Warn: func(message string) { warnf("%s", message) }}
		if o.Root, o.Home, err = projectRoot(); err != nil {
			return err
		}
		if o.StateDir, err = stateDir(); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
		defer stop()
		w, err := workspace.OpenWatch(o)
		if err != nil {
			return err
		}
		defer w.Close()
		warnf("watching %s, with %s; Ctrl-C ends it", o.Root, termtext.Counted(w.Guarded(), "protected file"))
		return decideEach(ctx, w, newQuestioner(), patience, *asJSON)
	}
	return cmd
}

// A decision is what watch prints as JSON, one a line.
type decision struct {
	*watch.Watched
	Outcome string `json:"outcome"`
	Kept    string `json:"kept,omitempty"`
}

func decideEach(ctx context.Context, w *watch.Watch, q questioner, patience time.Duration, asJSON bool) error {
	rejections := map[string]int{}
	for {
		change, err := w.Next(ctx)
		if change == nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		d, what := decision{Watched: change}, fmt.Sprintf("%s was %s (%s)", change.Path, change.Kind, change.Rule)
		switch {
		case !change.Revert:
			d.Outcome = "reported"
		case rejections[change.Path] >= maxRejections:
			d.Outcome = "restored"
		case q.yes(ctx, fmt.Sprintf("%s. Accept it? [y/N, rejected in %s] ", what, patience), patience):
			d.Outcome = "accepted"
			w.Accept(change)
		default:
			d.Outcome = "rejected"
		}
		if change.Revert && d.Outcome != "accepted" {
			rejections[change.Path]++
			if d.Kept, err = w.Reject(change); err != nil {
				warnf("could not restore %s: %v", change.Path, err)
				continue
			}
		}
		if err := printDecision(d, what, asJSON); err != nil {
			return err
		}
	}
}

func printDecision(d decision, what string, asJSON bool) (err error) {
	line := d.Outcome + ": " + what
	if d.Kept != "" {
		line += "; that version is in " + d.Kept
	}
	if asJSON {
		data, _ := json.Marshal(d) // strings always marshal
		line = string(data)
	} else {
		line = termtext.Printable(line)
	}
	_, err = fmt.Println(line)
	return err
}

// A questioner gives the lines typed at the terminal.
type questioner chan string

// newQuestioner reads standard input until the program ends.
func newQuestioner() questioner {
	lines := make(questioner)
	go func() {
		defer close(lines)
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			select {
			case lines <- in.Text():
			case <-time.After(10 * time.Millisecond): // no question is open, so the typed line is dropped
			}
		}
	}()
	return lines
}

// yes asks a question. Silence is no, and so is what was typed beforehand.
func (q questioner) yes(ctx context.Context, question string, patience time.Duration) bool {
	_ = unix.IoctlSetInt(unix.Stdin, unix.TCFLSH, unix.TCIFLUSH)
	fmt.Fprint(os.Stderr, termtext.Printable(question))
	select {
	case line := <-q:
		answer := strings.ToLower(strings.TrimSpace(line))
		return answer == "y" || answer == "yes" || answer == "a" || answer == "accept"
	case <-ctx.Done():
	case <-time.After(patience):
	}
	fmt.Fprintln(os.Stderr)
	return false
}
