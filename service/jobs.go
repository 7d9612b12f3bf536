package service

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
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

// turn waits for a place among the running jobs, which done gives back.
func (j *jobs) turn(ctx context.Context, giveUp <-chan time.Time) bool {
	select {
	case j.running <- struct{}{}:
		return true
	case <-giveUp:
	case <-ctx.Done():
	}
	return false
}

func (j *jobs) done() { <-j.running }

// job waits for a turn and runs cagerun. Once started, it runs to its receipt
// even if the client leaves.
func (s *Server) job(ctx context.Context, stdin []byte, args ...string) (outcome, error) {
	if !s.jobs.turn(ctx, time.After(maxWait)) {
		return outcome{}, busy()
	}
	defer s.jobs.done()
	return s.child(context.WithoutCancel(ctx), stdin, args...)
}

func (s *Server) child(ctx context.Context, stdin []byte, args ...string) (outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, s.RunTimeout+jobGrace)
	defer cancel()
	var stdout, stderr bytes.Buffer // the child caps the cage's output
	cmd := s.command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	if err := s.start(cmd, "", false); err != nil {
		return outcome{}, err
	}
	_ = cmd.Wait() // the outcome has the status
	return outcomeOf(cmd, stdout.Bytes(), &stderr), nil
}

func outcomeOf(cmd *exec.Cmd, stdout []byte, stderr *bytes.Buffer) outcome {
	return outcome{cmd.ProcessState.ExitCode(), stdout, strings.TrimSpace(strings.ReplaceAll(stderr.String(), "cagerun: ", ""))}
}

// command prepares a child that dies with the server, and is stopped when ctx ends.
func (s *Server) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.Binary, args...)
	cmd.Args[0], cmd.Env, cmd.Dir = "cagerun", s.Env, "/"
	// Its own session keeps the terminal's Ctrl-C for the server, which drains.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopGrace
	return cmd
}

// start starts a child, with a umask if one is given, and records its receipts.
func (s *Server) start(cmd *exec.Cmd, umask string, count bool) error {
	entries, theirs, err := os.Pipe()
	if err == nil {
		defer theirs.Close()
		s.working.Go(func() { s.record(entries, count) })
		cmd.Env, cmd.ExtraFiles = append(cmd.Environ(), jobVariable+"="+umask), []*os.File{theirs}
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start a job: %w", err)
	}
	return nil
}
