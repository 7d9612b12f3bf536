// Package cages holds the lasting cages of cagerun's own API and of its MCP server, and
// runs a command in one as a single call. Each has the policy that the server gives a run.
package cages

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"cagerun/internal/osfile"
	"cagerun/policy"
	"cagerun/runtime"
	"cagerun/runtime/control"
	"cagerun/runtime/lasting"
	"cagerun/runtime/stdio"
	"cagerun/service/job"
)

const (
	most        = 64
	idle        = 15 * time.Minute
	longestLife = 24 * time.Hour
)

// ErrNotRunning is the error for a cage that a Holder does not have.
var ErrNotRunning = errors.New("no such cage is running; if it has ended, its receipt has the same id")

// A Holder holds the cages of one server. Its owner must Close it.
type Holder struct {
	jobs    *job.Runner
	running *job.Roster[*job.Held]
}

// NewHolder makes a holder whose cages are children of jobs.
func NewHolder(jobs *job.Runner) *Holder {
	return &Holder{jobs, job.NewRoster[*job.Held](most, control.Grace)}
}

// Close stops every cage, and waits for their receipts.
func (h *Holder) Close() { h.running.Close() }

// A Start asks for a cage. Its time limit is on its whole life.
type Start struct {
	Limits job.Limits `json:"limits,omitzero"`
}

// A Name names a cage by the id that its receipt will have.
type Name struct {
	ID string `json:"cage_id"`
}

// Start starts a cage. ctx bounds only that.
func (h *Holder) Start(ctx context.Context, start Start) (Name, error) {
	setup, err := start.Limits.Narrow(h.jobs.Runs, cmp.Or(h.jobs.Runs.Policy.Timeout, longestLife))
	if err != nil {
		return Name{}, err
	}
	setup.Timeout, setup.Idle, setup.TellFindings = 0, idle, true
	cage, err := h.running.Start(func() (*job.Lasting, error) { return h.jobs.Create(ctx, setup) }, nil)
	if errors.Is(err, job.ErrFull) {
		return Name{}, fmt.Errorf("%w; stop one", err)
	} else if err != nil {
		return Name{}, err
	}
	h.running.Add(cage, cage.ID, cage)
	return Name{cage.ID}, nil
}

// Stop ends a cage, and waits for its receipt.
func (h *Holder) Stop(name Name) (*job.Answer, error) {
	cage, ok := h.running.Find(name.ID)
	if !ok {
		return nil, ErrNotRunning
	}
	cage.Kill()
	return cage.Answer()
}

// An Exec is a command for a cage. Of its limits only the time is its own.
type Exec struct {
	Name
	job.Request
}

// An Ending says how an Exec ended.
type Ending struct {
	Status   int  `json:"status" jsonschema:"the command's own, as a shell gives it"`
	TimedOut bool `json:"timed_out"`
	Cut      bool `json:"cut" jsonschema:"output past its limit ended the command, or files past theirs were left out"`
	// Notices are cagerun's own lines, such as the first finding of each rule.
	Notices []string `json:"notices" jsonschema:"what cagerun has said since the last command; the stamp comes from stop"`
}

// Exec writes the files, runs the command, and collects. The end of ctx kills the command's process group.
func (h *Holder) Exec(ctx context.Context, e *Exec) (end Ending, out job.Output, err error) {
	task, err := e.Task()
	if err != nil {
		return end, out, err
	}
	if task.Limits != (job.Limits{Seconds: task.Limits.Seconds}) {
		return end, out, policy.Usagef("a command in a lasting cage has only its own timeout_seconds; give the other limits when you start the cage")
	}
	timeout, err := task.Limits.Within(h.jobs.Runs.Timeout)
	if err != nil {
		return end, out, err
	}
	cage, ok := h.running.Find(e.ID)
	if !ok {
		return end, out, ErrNotRunning
	}
	end, out, err = perform(ctx, cage.Cage, task, timeout)
	if errors.Is(err, lasting.ErrEnded) {
		<-cage.Done() // so that the receipt is there to be read
		err = ErrNotRunning
	}
	return end, out, err
}

func perform(ctx context.Context, cage *lasting.Cage, task *job.Task, timeout time.Duration) (end Ending, out job.Output, err error) {
	for _, name := range slices.Sorted(maps.Keys(task.Files)) {
		if err := cage.WriteFile(ctx, name, bytes.NewReader(task.Files[name]), 0o755); errors.Is(err, lasting.ErrEnded) {
			return end, out, err
		} else if err != nil {
			return end, out, policy.Usagef("the command did not run: %w", err)
		}
	}
	if end, out, err = capture(ctx, cage, task, timeout); err != nil {
		return end, out, err
	}
	var cut bool
	out.Files, cut, err = runtime.Collect(task.Collect, func(name string) (io.ReadCloser, error) { return cage.Open(ctx, name) })
	end.Cut = end.Cut || cut
	return end, out, err
}

var errCut = errors.New("too much output")

func capture(parent context.Context, cage *lasting.Cage, task *job.Task, timeout time.Duration) (Ending, job.Output, error) {
	timed, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	ctx, cut := context.WithCancelCause(timed)
	defer cut(nil)
	var outputs [2]stdio.Capture
	var theirs [3]*os.File
	var copying sync.WaitGroup
	var err error
	for i := range theirs {
		r, w, pipeErr := os.Pipe()
		err = errors.Join(err, pipeErr)
		if pipeErr != nil {
			break
		}
		if i == 0 {
			theirs[i] = r
			copying.Go(func() {
				defer w.Close()
				_, _ = io.WriteString(w, task.Input) // the command need not read it
			})
			continue
		}
		theirs[i], outputs[i-1].Overflow = w, func() { cut(errCut) }
		copying.Go(func() {
			defer r.Close()
			_, _ = io.Copy(&outputs[i-1], r) // neither fails
		})
	}
	end, exit := Ending{Notices: []string{}}, lasting.Exit{}
	if err == nil {
		exit, err = cage.Run(ctx, lasting.Command{Args: task.Command}, theirs, func(line string) { end.Notices = append(end.Notices, line) })
	}
	osfile.CloseAll(theirs[:]...)
	copying.Wait() // the supervisor closes its copies when the command has ended
	end.Cut, end.TimedOut = outputs[0].Cut() || outputs[1].Cut(), err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded)
	if err != nil && parent.Err() == nil && (end.Cut || end.TimedOut) {
		exit, err = lasting.Killed(), nil
	}
	end.Status = exit.Code
	if err != nil {
		err = fmt.Errorf("run the command: %w", err)
	}
	return end, job.Output{Stdout: outputs[0].String(), Stderr: outputs[1].String()}, err
}
