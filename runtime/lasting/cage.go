// Package lasting drives a cage that outlasts its commands, through the control socket of its
// supervisor. It confines and judges nothing: the supervisor does, as for any run.
package lasting

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/child"
	"cagerun/internal/procfs"
	"cagerun/internal/statedir"
)

// Socket is the control socket's name in the run's folder.
const Socket = "calls"

// ErrEnded is the error of any call on a cage that has ended, or ends during it.
var ErrEnded = errors.New("the cage has ended")

// A Cage is a lasting cage. Any number of goroutines may use it.
type Cage struct {
	// ID is that of its receipt.
	ID  string
	dir string
}

// At gives the cage whose receipt will have the id.
func At(stateDir, id string) *Cage {
	return &Cage{ID: id, dir: filepath.Join(stateDir, statedir.Active, id)}
}

// A call is one connection.
type call struct {
	*child.Conn
	socket *net.UnixConn
	// failed gives the error for a connection that has ended.
	failed func() error
	// release frees the call from its context.
	release func() bool
}

// call connects, and sends the first message. The end of ctx hangs up.
func (c *Cage) call(ctx context.Context, first child.Message) (*call, error) {
	socket, err := c.connect()
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, ErrEnded
	} else if err != nil {
		return nil, fmt.Errorf("reach the cage %s: %w", c.ID, err)
	}
	conn := child.NewPolledConn(socket)
	_ = conn.Send(first) // the answer reports a failure
	return &call{conn, socket, func() error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return ErrEnded
	}, context.AfterFunc(ctx, conn.Close)}, nil
}

// connect names the socket through a descriptor, since sun_path holds only 108 bytes.
func (c *Cage) connect() (*net.UnixConn, error) {
	fd, err := unix.Open(filepath.Join(c.dir, Socket), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open", err)
	}
	defer unix.Close(fd)
	return net.DialUnix("unix", nil, &net.UnixAddr{Name: procfs.FD(fd), Net: "unix"})
}

func (c *call) close() {
	c.release()
	c.Close()
}

// await reads messages until one holds a T, and gives the others to hear, if that is set.
func await[T any](c *call, hear func(child.Message)) (value T, files []int, err error) {
	for {
		m, err := c.Receive()
		if err != nil {
			return value, nil, c.failed()
		}
		if value, ok := child.Decode[T](m); ok {
			return value, m.Files, nil
		}
		if refusal, ok := child.Decode[Refusal](m); ok {
			return value, nil, refusal.err()
		}
		if hear != nil {
			hear(m)
		}
	}
}

// ask makes a call that has one answer.
func ask[T any](ctx context.Context, c *Cage, first child.Message, hear func(child.Message)) (value T, err error) {
	call, err := c.call(ctx, first)
	if err != nil {
		return value, err
	}
	defer call.close()
	value, _, err = await[T](call, hear)
	return value, err
}

// Dial connects to a TCP port on the cage's loopback. ctx bounds only the connecting.
func (c *Cage) Dial(ctx context.Context, port int) (net.Conn, error) {
	if port < 1 || port > math.MaxUint16 {
		return nil, fmt.Errorf("%d is no port", port)
	}
	call, err := c.call(ctx, child.Encode(Dial{uint16(port)}))
	if err != nil {
		return nil, err
	}
	if _, _, err := await[Done](call, nil); err != nil {
		call.close()
		return nil, err
	}
	call.release()
	return call.socket, nil
}

// Metrics measures the cage.
func (c *Cage) Metrics(ctx context.Context) (Metrics, error) {
	return ask[Metrics](ctx, c, child.Encode(Measure{}), nil)
}

// SetTimeout has the cage stopped after d, or never if that is 0, in place of the last such call.
// That is no finding, and it cannot lift the time limit of the policy.
func (c *Cage) SetTimeout(ctx context.Context, d time.Duration) error {
	_, err := ask[Done](ctx, c, child.Encode(SetTimeout{d}), nil)
	return err
}

// What Ask can have the supervisor of a lasting machine do. Only it knows the granted secrets.
const (
	// SnapshotChore takes a tag. It answers with the digest, then a line for each file that it left out.
	SnapshotChore = "snapshot"
	// TransientSnapshotChore is the same without the wait for the drive, for a snapshot that ends with its server.
	TransientSnapshotChore = "transient-snapshot"
	// SecretFilesChore answers with the machine.PathKey of each file that holds a granted secret, one a line.
	SecretFilesChore = "secret-files"
)

// Ask has the supervisor do a chore while every process of the cage is suspended.
func (c *Cage) Ask(ctx context.Context, chore, argument string) (string, error) {
	done, err := ask[Done](ctx, c, child.Encode(Chore{chore, argument}), nil)
	return done.Answer, err
}

// Stop ends the cage, and returns when its receipt is logged. Its processes first get
// SIGTERM and up to grace, unless that is 0.
func (c *Cage) Stop(ctx context.Context, grace time.Duration) (*Ending, error) {
	return c.StopAndHear(ctx, grace, func(string) {})
}

// StopAndHear is Stop, and gives warn the lines that no command's caller has seen.
func (c *Cage) StopAndHear(ctx context.Context, grace time.Duration, warn func(string)) (*Ending, error) {
	ending, err := ask[Ending](ctx, c, child.Encode(Stop{grace}), warnings(warn))
	if err != nil {
		return nil, err
	}
	return &ending, nil
}

// warnings hears only Warnings.
func warnings(warn func(string)) func(child.Message) {
	return func(m child.Message) {
		if w, ok := child.Decode[Warning](m); ok {
			warn(w.Text)
		}
	}
}
