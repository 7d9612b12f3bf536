// Package child is the one way in which cagerun starts another cagerun process.
// The parent names a Role and sends its typed input over a socket; the child
// answers with the role's typed output, or a Failure. Either may send other
// messages meanwhile. The package confines nothing: that is each role's own job.
package child

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A child is started as `cagerun child ROLE`, with its socket as parentFD.
const (
	argument = "child"
	parentFD = 3
)

// A Role is one kind of work for a child, which takes an In and gives an Out.
// Its value is the name that ps shows. Declare it as a constant.
type Role[In, Out any] string

// Call has a new child do the work. The end of ctx stops the child.
func (r Role[In, Out]) Call(ctx context.Context, o Options, in In) (out Out, err error) {
	p, err := r.Start(o, in)
	if err != nil {
		return out, err
	}
	defer p.Close()
	defer context.AfterFunc(ctx, p.Stop)()
	return Await[Out](p, func(Message) {})
}

// Start starts a child, and sends it its input.
func (r Role[In, Out]) Start(o Options, in In) (*Process, error) {
	p, err := start(string(r), o)
	if err != nil {
		return nil, fmt.Errorf("start a cagerun child process: %w", err)
	}
	_ = p.Send(Encode(in)) // if the child has died already, Await reports that
	return p, nil
}

// Await reads a child's messages until one holds a T, and gives the earlier ones
// to hear. The error is a *Failure or a *Died.
func Await[T any](p *Process, hear func(Message)) (T, error) {
	for {
		m, err := p.Receive()
		value, ok := Decode[T](m)
		if ok {
			return value, nil
		}
		if failure, ok := Decode[Failure](m); ok {
			return value, &failure
		}
		if err != nil || Is[T](m) {
			p.Stop() // in case it still runs, after a malformed message
			status := p.Status()
			return value, &Died{status, string(p.stderr)}
		}
		hear(m)
	}
}

// A Failure is the error that a child's work returned.
type Failure struct {
	Text string
	// Status is that error's ExitStatus, or 0 if it has none.
	Status int
}

// A StatusError is an error that says which exit status cagerun gives for it.
type StatusError interface {
	error
	ExitStatus() int
}

// IsUsage reports whether err is a mistake that is the caller's to fix, for which cagerun exits 2.
func IsUsage(err error) bool {
	e, ok := errors.AsType[StatusError](err)
	return ok && e.ExitStatus() == 2
}

// Fail makes the Failure that carries err to another process.
func Fail(err error) Failure {
	f := Failure{Text: err.Error()}
	if e, ok := errors.AsType[StatusError](err); ok {
		f.Status = e.ExitStatus()
	}
	return f
}

func (f *Failure) Error() string { return f.Text }

// ExitStatus implements StatusError.
func (f *Failure) ExitStatus() int { return f.Status }

// A Handler is the child's side of a role.
type Handler struct {
	role string
	work func(parent *Conn, input Message) (Message, error)
}

// Handle pairs a role with its work. To let the parent go on sooner, work may
// itself send the Out before it returns.
func (r Role[In, Out]) Handle(work func(parent *Conn, in In) (Out, error)) Handler {
	return Handler{string(r), func(parent *Conn, input Message) (Message, error) {
		in, ok := Decode[In](input)
		if !ok {
			return Message{}, fmt.Errorf("the input of the child process %q is malformed", r)
		}
		out, err := work(parent, in)
		return Encode(out), err
	}}
}

// Serve returns at once unless this process was started as a child in one of the
// handlers' roles. If it was, Serve does that work and exits. Call it first in
// main, and in the TestMain of a package whose tests start children.
func Serve(handlers ...Handler) {
	for _, h := range handlers {
		if len(os.Args) != 3 || os.Args[1] != argument || os.Args[2] != h.role {
			continue
		}
		if _, err := unix.GetsockoptInt(parentFD, unix.SOL_SOCKET, unix.SO_TYPE); err != nil {
			return // not started by a cagerun: fall through to the usage error
		}
		unix.CloseOnExec(parentFD)
		parent := NewConn(os.NewFile(parentFD, "parent"))
		m, err := parent.Receive()
		if err == nil {
			m, err = h.work(parent, m)
		}
		if err != nil {
			m = Encode(Fail(err))
		}
		_ = parent.Send(m) // the parent may have stopped listening
		os.Exit(0)
	}
}
