package service

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/runtime/wire"
)

// A client of --service posts to jobPath, and is switched to these messages
// when its turn has come.
const jobPath = "/api/job"

const (
	// From the client.
	jobStart  wire.Kind = iota + 1 // directory, its inode, umask, number of arguments, arguments, environment; stdio
	jobSignal                      // number
	// From the service.
	jobExited // status
	jobFailed // why it did not start
)

// attach runs a job on a client's own streams. The call lasts as long as the job.
func (s *Server) attach(w http.ResponseWriter, r *http.Request) error {
	// The job takes any flag, which a token's holder may not give.
	if _, local := r.Context().Value(peerKey{}).(bool); !local {
		return refuse(http.StatusForbidden, "jobs are taken only on a Unix socket")
	}
	s.working.Add(1)
	defer s.working.Done()
	control := http.NewResponseController(w)
	if err := control.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	if !s.jobs.turn(r.Context(), nil) {
		return busy()
	}
	defer s.jobs.done()
	conn, _, err := control.Hijack()
	if err != nil {
		return err
	}
	socket, err := detach(conn)
	if err != nil {
		return nil //nolint:nilerr // the client sees the connection end
	}
	defer socket.Close()
	client := &wire.Conn{FD: int(socket.Fd())}
	if _, err := socket.WriteString("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: cagerun-job\r\n\r\n"); err == nil {
		_ = client.Send(s.runAttached(context.WithoutCancel(r.Context()), client)) // a client that has gone away is no error
	}
	return nil
}

// detach closes a Unix connection, and gives its socket as a file.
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

func (s *Server) runAttached(ctx context.Context, client *wire.Conn) wire.Message {
	stopReading := func() { _ = unix.Shutdown(client.FD, unix.SHUT_RD) }
	silent := time.AfterFunc(bodyTimeout, stopReading)
	cmd, err := s.startAttached(ctx, client)
	if silent.Stop(); err != nil {
		return wire.Message{Kind: jobFailed, Fields: []string{err.Error()}}
	}
	listened := make(chan struct{})
	go func() {
		defer close(listened)
		// A job whose client was killed ends as it would have without the service.
		defer cmd.Process.Kill() //nolint:errcheck // it may have ended
		for {
			m, err := client.Receive()
			if closeAll(adopt(m.Files)); err != nil || m.Kind != jobSignal {
				return
			}
			_ = cmd.Process.Signal(syscall.Signal(m.Number(0)))
		}
	}()
	_ = cmd.Wait() // the status says it all
	stopReading()
	<-listened
	status := cmd.ProcessState.ExitCode()
	if ended, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && ended.Signaled() {
		status = 128 + int(ended.Signal())
	}
	return wire.Numbers(jobExited, int64(status))
}

func (s *Server) startAttached(ctx context.Context, client *wire.Conn) (*exec.Cmd, error) {
	const fixed = 4
	m, err := client.Receive()
	stdio := adopt(m.Files)
	defer closeAll(stdio)
	args := m.Number(3)
	if err != nil || m.Kind != jobStart || len(stdio) != 3 || args < 1 || args > int64(len(m.Fields)-fixed) {
		return nil, errors.New("the job is malformed; restart the service if cagerun was upgraded")
	}
	dir := m.Text(0)
	if inode(dir) != m.Text(1) {
		return nil, fmt.Errorf("the service does not see the same folder at %q, as with a private /tmp or in a container; run from a shared one, or without --service", dir)
	}
	cmd := s.command(ctx, m.Fields[fixed:fixed+args]...)
	cmd.Dir, cmd.Env = dir, m.Fields[fixed+args:]
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdio[0], stdio[1], stdio[2]
	return cmd, s.start(cmd, m.Text(2), true)
}

// inode tells folders of the same name apart. It is empty if there is none.
func inode(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return ""
	}
	return fmt.Sprint(st.Dev, ":", st.Ino)
}

func adopt(descriptors []int) (files []*os.File) {
	for _, fd := range descriptors {
		files = append(files, os.NewFile(uintptr(fd), "stdio"))
	}
	return files
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
