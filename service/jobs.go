package service

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	// maxWait bounds the time in the queue.
	maxWait = 10 * time.Second
	// jobGrace is what a job may take beyond its command's own time limit.
	jobGrace = 30 * time.Second
	// stopGrace is the time that a stopped job gets to write its receipt.
	stopGrace = 5 * time.Second
)

// jobs bounds how many calls hold a body, and how many of those have a child.
type jobs struct{ admitted, running places }

// places is a semaphore.
type places chan struct{}

func newJobs(running, queued int) *jobs {
	return &jobs{make(places, running+queued), make(places, running)}
}

func busy() error {
	return refuse(http.StatusTooManyRequests, "the service is busy; try again in a moment")
}

// bound lets a call be answered only while it holds a place.
func (p places) bound(answer handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		select {
		case p <- struct{}{}:
			defer func() { <-p }()
			return answer(w, r)
		default:
			return busy()
		}
	}
}

// An outcome is how a child ended.
type outcome struct {
	status int
	stdout []byte
	// message is what it said on stderr.
	message string
}

// failure is the error for a child that gave no answer.
func (o outcome) failure() error {
	const statusUsage = 2
	if o.status == statusUsage {
		return refuse(http.StatusBadRequest, "%s", o.message)
	}
	return fmt.Errorf("the job ended with status %d: %s", o.status, cmp.Or(o.message, "no message"))
}

// job waits for a turn and runs cagerun. Once started, it runs to its receipt
// even if the client leaves.
func (s *Server) job(ctx context.Context, stdin []byte, args ...string) (outcome, error) {
	select {
	case s.jobs.running <- struct{}{}:
		defer func() { <-s.jobs.running }()
	case <-time.After(maxWait):
		return outcome{}, busy()
	case <-ctx.Done():
		return outcome{}, busy()
	}
	return s.child(context.WithoutCancel(ctx), stdin, args...)
}

func (s *Server) child(ctx context.Context, stdin []byte, args ...string) (outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, s.RunTimeout+jobGrace)
	defer cancel()
	var stdout, stderr bytes.Buffer // the child caps the cage's output
	cmd := exec.CommandContext(ctx, s.Binary, args...)
	cmd.Args[0], cmd.Env, cmd.Dir = "cagerun", s.Env, "/"
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	// Its own session keeps the terminal's Ctrl-C for the server, which drains.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopGrace
	if err := cmd.Run(); cmd.ProcessState == nil {
		return outcome{}, fmt.Errorf("start a job: %w", err)
	}
	message := strings.TrimSpace(strings.ReplaceAll(stderr.String(), "cagerun: ", ""))
	return outcome{cmd.ProcessState.ExitCode(), stdout.Bytes(), message}, nil
}
