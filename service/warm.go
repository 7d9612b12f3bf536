package service

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"time"
)

// StatusUnfit is the exit status of a warm child that could not take its
// request, and ran nothing.
const StatusUnfit = 75

const (
	// warmLife bounds how old a warm cage's view of the host can be.
	warmLife = 5 * time.Minute
	// warmRetry is the pause after a warm cage could not be built.
	warmRetry = 5 * time.Second
)

// A pool is the children that wait, with their cages built, for a RunRequest.
// Such a child prints an empty line when it is ready, reads one request, and
// prints the reply as a line. It leaves if its input ends first.
type pool struct {
	offers      chan *warmChild
	ready, used atomic.Int64
	// dismiss sends the present children away; only Serve's goroutine has it.
	dismiss context.CancelFunc
}

type warmChild struct {
	request chan []byte
	// reply is closed empty if the request was not run.
	reply chan outcome
	stop  func()
}

// fillPool replaces the pool's children, and keeps it full until ctx ends.
func (s *Server) fillPool(ctx context.Context) {
	if s.pool.dismiss != nil {
		s.pool.dismiss()
	}
	ctx, s.pool.dismiss = context.WithCancel(ctx)
	for range s.Warm {
		s.working.Go(func() {
			for ctx.Err() == nil {
				if !s.keepWarm(ctx) { // calls go the cold way meanwhile, which reports the cause
					select {
					case <-time.After(warmRetry):
					case <-ctx.Done():
					}
				}
			}
		})
	}
}

// keepWarm sees one child through its life, and reports whether it got ready.
func (s *Server) keepWarm(ctx context.Context) bool {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	var stderr bytes.Buffer
	cmd := s.command(life, JobCommand, "warm", s.RunTimeout.String())
	cmd.Stderr = &stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if inErr != nil || outErr != nil || s.start(cmd, "", false) != nil {
		return false
	}
	overdue := time.AfterFunc(jobGrace, end)
	defer overdue.Stop()
	lines := bufio.NewReader(stdout)
	_, err := lines.ReadByte()
	var line []byte
	spoke := make(chan struct{})
	go func() {
		defer close(spoke)
		line, _ = lines.ReadBytes('\n') // a cut reply is no JSON
	}()

	var child *warmChild
	if overdue.Stop(); err == nil {
		child = s.pool.offer(ctx, spoke, end)
	}
	overdue.Reset(s.RunTimeout + jobGrace)
	delivered := child != nil && send(stdin, <-child.request)
	_ = stdin.Close()
	<-spoke
	if child != nil && len(line) > 0 { // the caller need not wait for the cage to be taken down
		s.pool.used.Add(1)
		child.reply <- outcome{stdout: line}
	}
	_ = cmd.Wait() // the outcome has the status
	if child != nil {
		if o := outcomeOf(cmd, nil, &stderr); len(line) == 0 && delivered && o.status != StatusUnfit {
			child.reply <- o
		}
		close(child.reply)
	}
	return err == nil
}

func send(to io.Writer, request []byte) bool {
	_, err := to.Write(request)
	return err == nil
}

// offer waits for a call to take a child. It gives nil once the child has gone
// or should go.
func (p *pool) offer(ctx context.Context, gone <-chan struct{}, stop func()) *warmChild {
	p.ready.Add(1)
	defer p.ready.Add(-1)
	child := &warmChild{make(chan []byte), make(chan outcome, 1), stop}
	select {
	case p.offers <- child:
		return child
	case <-gone:
	case <-ctx.Done():
	case <-time.After(warmLife):
	}
	return nil
}

// scratchRun runs a request in a warm cage if one is ready and fits, else in a new one.
func (s *Server) scratchRun(ctx context.Context, request []byte) (outcome, error) {
	if !s.jobs.turn(ctx, time.After(maxWait)) {
		return outcome{}, busy()
	}
	defer s.jobs.done()
	return s.warmOrCold(context.WithoutCancel(ctx), request)
}

// warmOrCold is scratchRun for a caller that has its turn. The end of ctx stops the command.
func (s *Server) warmOrCold(ctx context.Context, request []byte) (outcome, error) {
	select {
	case child := <-s.pool.offers:
		defer context.AfterFunc(ctx, child.stop)()
		child.request <- request
		if o, ran := <-child.reply; ran {
			return o, nil
		}
	default:
	}
	return s.child(ctx, request, JobCommand, "run", s.RunTimeout.String())
}
