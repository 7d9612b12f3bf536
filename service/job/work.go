package job

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"cagerun/internal/child"
	"cagerun/internal/osfile"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/runtime"
	"cagerun/runtime/stdio"
	"cagerun/vet"
)

// settle is how long a child leaves the processors to whoever reads its answer,
// before it takes its cage down and the next one is built.
const settle = 2 * time.Millisecond

// Handlers gives the child's side of each role. here describes a run from this
// process's directory and environment; execute runs a cagerun command line.
func Handlers(here func() (*runtime.Request, error), execute func(*Parent, []string) int) []child.Handler {
	return []child.Handler{
		orderRole.Handle(func(conn *child.Conn, o order) (Answer, error) {
			req, err := here()
			if err != nil {
				return Answer{}, err
			}
			return (&work{parent: &Parent{conn: conn}, req: req, order: o}).do()
		}),
		commandRole.Handle(func(conn *child.Conn, c commandLine) (Exit, error) {
			syscall.Umask(c.Umask)
			return Exit(execute(&Parent{conn: conn}, c.Args)), nil
		}),
		doctorRole.Handle(func(*child.Conn, struct{}) (runtime.Checkup, error) {
			req, err := here()
			if err != nil {
				return runtime.Checkup{}, err
			}
			return *runtime.Doctor(context.Background(), req), nil
		}),
		onSelection(Approve, here, (*selected).approve),
		onSelection(Discard, here, (*selected).discard),
		onSelection(Undo, here, (*selected).undo),
		onSelection(reviewRole, here, (*selected).review),
		onSelection(diffRole, here, (*selected).diff),
	}
}

// A Parent is the service as its child sees it. It is also the stdio.Shell of the
// child's client. Its methods report no error: a child is killed when either has gone.
type Parent struct {
	conn   *child.Conn
	asking sync.Mutex // one question at a time
}

// Logged tells the service of a receipt that this process has stored.
func (p *Parent) Logged(r *receipt.Receipt) {
	_ = p.conn.Send(child.Encode(Logged{r.ID, r.Kind, r.Stamp, r.Rule}))
}

func (p *Parent) warn(text string) { _ = p.conn.Send(child.Encode(warning{text})) }

func (p *Parent) ask(question child.Message) reply {
	p.asking.Lock()
	defer p.asking.Unlock()
	_ = p.conn.Send(question)
	m, _ := p.conn.Receive()
	r, _ := child.Decode[reply](m)
	return r
}

// Place implements stdio.Shell.
func (p *Parent) Place(int) stdio.Place { return p.ask(child.Encode(askPlace{})).Place }

// Stop implements stdio.Shell.
func (p *Parent) Stop(wholeJob bool) { p.ask(child.Encode(askStop{wholeJob})) }

// work is the child's state for one order.
type work struct {
	parent         *Parent
	req            *runtime.Request
	order          order
	stdout, stderr stdio.Capture
	streams        []*os.File
}

func (w *work) do() (Answer, error) {
	d, req := &w.order.Design, w.req
	req.Policy, req.DefaultTimeout, req.DefaultMemory, req.Done = d.Policy, d.Timeout, d.Memory, w.answerEarly
	req.Warn, req.Logged, req.Pulling, req.TellFindings = w.parent.warn, w.parent.Logged, nil, d.TellFindings
	if d.Attached {
		syscall.Umask(d.Umask)
		req.Shell = w.parent
	}
	perform := w.run
	if d.Language != "" {
		perform = w.check
	} else if d.Lasting {
		perform, req.Done = w.keep, nil
	}
	req.ScratchAt = d.ScratchAt
	if !d.InProject && d.Language == "" {
		req.Kind = runtime.Scratch
	}
	switch result, err := perform(); {
	case errors.Is(err, runtime.ErrUnfit):
		return Answer{Unfit: true}, nil
	case err != nil && result != nil && result.Receipt.JSON() != nil:
		return w.answer(result, err.Error()), nil
	case err == nil && d.Lasting:
		return w.answer(result, ""), nil
	default: // without an error, answerEarly has sent the answer
		return Answer{}, err
	}
}

// awaitTask waits for the task. The service dismisses a warm child by hanging up.
func (w *work) awaitTask() (Task, error) {
	if w.order.Ahead {
		_ = w.parent.conn.Send(child.Encode(built{})) // Receive reports a service that has gone
	}
	m, err := w.parent.conn.Receive()
	t, ok := child.Decode[Task](m)
	if !ok {
		return t, errors.Join(runtime.ErrUnfit, err)
	}
	w.streams = adopt(m.Files)
	return t, nil
}

func (w *work) check() (*runtime.Result, error) {
	d := &w.order.Design
	return vet.CheckLater(context.Background(), w.req, d.Language, d.Model, func() (string, error) {
		t, err := w.awaitTask()
		return t.Input, err
	})
}

func (w *work) run() (*runtime.Result, error) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	req := w.req
	req.Judge = policy.NewJudge(req.Policy.Profile, nil)
	w.stdout.Overflow = func() {
		req.Judge.Find(stdio.OutputFinding())
		stop()
	}
	w.stderr.Overflow = w.stdout.Overflow
	stdin, feed := io.Pipe()
	req.Stdin, req.Stdout, req.Stderr, req.LateStreams = stdin, &w.stdout, &w.stderr, w.order.Design.Attached
	if w.order.Ahead {
		req.Command, req.Await = []string{"sh"}, func() error { return w.takeTask(feed) }
	} else if err := w.takeTask(feed); err != nil {
		return nil, err
	}
	return runtime.Run(ctx, req)
}

// takeTask waits for the task, and puts it into the request.
func (w *work) takeTask(stdin io.WriteCloser) error {
	t, err := w.awaitTask()
	if err != nil {
		return err
	}
	w.req.Command, w.req.ScratchFiles, w.req.Collect = t.Command, t.Files, t.Collect
	if w.streams != nil {
		w.req.Stdin, w.req.Stdout, w.req.Stderr = w.streams[0], w.streams[1], w.streams[2]
		return nil
	}
	go func() {
		_, _ = io.WriteString(stdin, t.Input) // the command need not read it
		_ = stdin.Close()
	}()
	return nil
}

// answerEarly spares the caller the wait for the cage to be taken down.
func (w *work) answerEarly(result *runtime.Result) {
	osfile.CloseAll(w.streams...)
	_ = w.parent.conn.Send(child.Encode(w.answer(result, ""))) // if nobody listens, the log still has the receipt
	time.Sleep(settle)
}

func (w *work) answer(result *runtime.Result, failure string) Answer {
	return Answer{Receipt: result.Receipt.JSON(), Own: result.Own, Output: Output{w.stdout.String(), w.stderr.String(), result.Files}, Failure: failure}
}

func adopt(descriptors []int) (files []*os.File) {
	for _, fd := range descriptors {
		files = append(files, os.NewFile(uintptr(fd), "stdio"))
	}
	return files
}
