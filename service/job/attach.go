package job

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/child"
	"cagerun/internal/osfile"
	"cagerun/policy"
)

const (
	// Path is where a client of --service posts. When its turn has come, the
	// connection is upgraded to protocol, the messages of message.go.
	Path     = "/api/job"
	protocol = "cagerun-job/2"
	// submitTimeout bounds how long a client that has its turn may stay silent.
	submitTimeout = 30 * time.Second
)

var errMalformed = errors.New("the job is malformed; restart the service if cagerun was upgraded")

// Attach runs a job on a client's own streams, in its turn. The call lasts as long as
// the job. The job may have any flag, so the caller must have checked that the
// client is this user, on a Unix socket.
func (r *Runner) Attach(w http.ResponseWriter, request *http.Request) error {
	if request.Header.Get("Upgrade") != protocol {
		return policy.Usagef("%w", errMalformed)
	}
	r.children.Add(1) // an HTTP server's Shutdown does not wait for a hijacked connection
	defer r.children.Done()
	control := http.NewResponseController(w)
	if err := control.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	return r.Queue.InTurn(request.Context(), nil, func() error {
		conn, _, err := control.Hijack()
		if err != nil {
			return err
		}
		socket, err := detach(conn)
		if err != nil {
			return nil //nolint:nilerr // the client sees the connection end
		}
		defer socket.Close()
		if _, err := socket.WriteString("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + protocol + "\r\n\r\n"); err == nil {
			r.serveClient(&client{conn: child.NewConn(socket)})
		}
		return nil
	})
}

// detach closes a Unix connection, and gives its socket as a blocking file.
func detach(conn net.Conn) (*os.File, error) {
	defer conn.Close()
	local, _ := conn.(*net.UnixConn)
	socket, err := local.File()
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(int(socket.Fd()), false); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// A client is the service's end of one --service.
type client struct {
	conn *child.Conn

	mu  sync.Mutex
	job *child.Process
	// signal is the last one that the client sent. A job that starts later gets it too.
	signal syscall.Signal
}

func (r *Runner) serveClient(cl *client) {
	stopReading := func() { _ = unix.Shutdown(cl.conn.FD(), unix.SHUT_RD) }
	silent := time.AfterFunc(submitTimeout, stopReading)
	first, _ := cl.conn.Receive() // a broken one is malformed
	silent.Stop()
	streams := adopt(first.Files)
	defer osfile.CloseAll(streams...)
	var listening sync.WaitGroup
	defer listening.Wait()
	defer stopReading()
	listening.Go(cl.listen)

	last, err := r.runFor(cl, first, streams)
	if died, ok := errors.AsType[*child.Died](err); ok {
		last = child.Encode(*died)
	} else if err != nil {
		last = child.Encode(child.Fail(err))
	}
	cl.tell(last)
}

// runFor runs what a client submits, and gives the last message for that client.
func (r *Runner) runFor(cl *client, first child.Message, streams []*os.File) (last child.Message, _ error) {
	s, ok := child.Decode[submission](first)
	if !ok || len(streams) != 3 {
		return last, errMalformed
	}
	d := &s.Design
	if inode(d.Dir) != s.Inode {
		return last, fmt.Errorf("the service does not see the same folder at %q, as with a private /tmp or in a container; run from a shared one, or without --service", d.Dir)
	}
	if s.Args == nil {
		a, err := r.perform(d, child.Encode(s.Task, first.Files...), cl.hold, cl.tell)
		return child.Encode(a), err
	}
	o := d.options()
	o.Stdin, o.Stdout, o.Stderr = streams[0], streams[1], streams[2]
	p, err := start(r, commandRole, o, commandLine{s.Args, d.Umask})
	if err != nil {
		return last, err
	}
	defer p.Close()
	defer cl.hold(p)()
	osfile.CloseAll(streams...) // so that a pipe's other end sees it close when the job closes it
	status, err := await[Exit](r, p, cl.tell)
	<-p.Gone
	return child.Encode(status), err
}

func (cl *client) tell(m child.Message) { _ = cl.conn.Send(m) } // a client that has gone away is no error

// hold makes p the job that gets the client's signals and replies, until release is called.
func (cl *client) hold(p *child.Process) (release func()) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.job = p
	if p != nil && cl.signal != 0 {
		p.Signal(cl.signal)
	}
	return func() { cl.hold(nil) }
}

// listen passes the client's signals and replies to its job. When the client has
// gone, the job is killed: it must not outlive a client that was killed.
func (cl *client) listen() {
	for open := true; open; {
		m, _ := cl.conn.Receive() // after an error it is neither a signal nor a reply
		osfile.CloseAll(adopt(m.Files)...)
		m.Files = nil
		s, isSignal := child.Decode[signalled](m)
		open = isSignal || child.Is[reply](m)
		if !open {
			s.Signal = syscall.SIGKILL
		}
		cl.mu.Lock()
		cl.signal = cmp.Or(s.Signal, cl.signal)
		if cl.job != nil && s.Signal != 0 {
			cl.job.Signal(s.Signal)
		} else if cl.job != nil {
			_ = cl.job.Send(m) // fails only if the job has ended
		}
		cl.mu.Unlock()
	}
}

// inode tells folders of the same name apart. It is empty if there is none.
func inode(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return ""
	}
	return fmt.Sprint(st.Dev, ":", st.Ino)
}
