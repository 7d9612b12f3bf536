package service

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"cagerun/runtime/wire"
)

// Submit has the service at a Unix socket run cagerun with args, on this
// process's streams, directory, environment, umask and signals. It gives the
// job's exit status.
func Submit(path string, args []string) (int, error) {
	dir, err := os.Getwd()
	if err != nil {
		return 0, fmt.Errorf("find the working directory: %w", err)
	}
	socket, err := awaitTurn(path)
	if err != nil {
		return 0, err
	}
	defer socket.Close()
	service := &wire.Conn{FD: int(socket.Fd())}

	stdin := os.Stdin
	// The job is outside the terminal's job control, and would take another's keys.
	if group, err := unix.IoctlGetInt(0, unix.TIOCGPGRP); err == nil && group != unix.Getpgrp() {
		if stdin, err = os.Open(os.DevNull); err != nil {
			return 0, err
		}
		defer stdin.Close()
	}
	modes, _ := term.GetState(int(stdin.Fd())) // nil without a terminal
	caught := make(chan os.Signal, 32)
	for _, s := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH} {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	umask := unix.Umask(0o077)
	err = service.Send(wire.Message{
		Kind:   jobStart,
		Fields: slices.Concat([]string{dir, inode("."), strconv.Itoa(umask), strconv.Itoa(len(args))}, args, os.Environ()),
		Files:  []int{int(stdin.Fd()), 1, 2},
	})
	if err != nil {
		return 0, fmt.Errorf("hand the job to the service: %w", err)
	}
	go func() {
		for s := range caught {
			number, _ := s.(unix.Signal)
			_ = service.Send(wire.Numbers(jobSignal, int64(number))) // Receive reports a lost service
		}
	}()
	switch m, err := service.Receive(); {
	case err == nil && m.Kind == jobExited:
		return int(m.Number(0)), nil
	case err == nil:
		return 0, errors.New(m.Text(0))
	}
	if modes != nil {
		_ = term.Restore(int(stdin.Fd()), modes) // fails only if the terminal has gone
	}
	return 0, errors.New("the service ended during the job, and its cage with it; the next run records it as interrupted")
}

// awaitTurn gives a connection on which the service waits for the job.
func awaitTurn(path string) (*os.File, error) {
	// The environment is about to go there, secrets and all.
	var st unix.Stat_t
	if unix.Stat(path, &st) == nil && int(st.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s is another user's socket, and only that user may use it", path)
	}
	conn, err := net.Dial("unix", path)
	if err != nil {
		return nil, fmt.Errorf("reach the service: %w; have it started with 'systemctl enable --now cagerun@USER.socket', or set CAGERUN_SOCKET", err)
	}
	socket, err := detach(conn)
	if err != nil {
		return nil, err
	}
	if err := askForTurn(socket); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

func askForTurn(socket io.ReadWriter) error {
	var response *http.Response
	_, err := io.WriteString(socket, "POST "+jobPath+" HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: cagerun-job\r\n\r\n")
	if err == nil {
		response, err = http.ReadResponse(bufio.NewReader(socket), nil)
	}
	if err != nil {
		return fmt.Errorf("the service ended before it took the job: %w; its log says why", err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	refused := struct{ Error string }{response.Status}
	_ = json.NewDecoder(response.Body).Decode(&refused) // else the status has to do
	return errors.New(refused.Error)
}
