// Package pid1 is the cage's init. It assembles the mounts that the supervisor
// sends, starts the command, reaps, and reports the exact status. It holds no
// policy and no secret, and lets go of the host's files before all else.
package pid1

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"cagerun/internal/osfile"
	"cagerun/runtime/cage/parked"
	"cagerun/runtime/cage/wire"
)

// init takes over the process that libcontainer starts in the new namespaces. Its
// first message comes once libcontainer has been parked.
func init() {
	parked.TakeOver(func() {
		conn := &wire.Conn{FD: parked.Socket}
		err := serve(conn)
		_ = conn.Send(wire.Message{Kind: wire.Failed, Fields: []string{err.Error()}}) // there is nobody else to tell
		os.Exit(1)
	})
}

// serve returns only with an error. A supervisor that dies closes the socket.
func serve(conn *wire.Conn) error {
	for {
		m, err := conn.Receive()
		if err != nil {
			return err
		}
		if m.Kind == wire.Start {
			return run(conn, m)
		}
		if err := assemble(conn, m); err != nil {
			return err
		}
	}
}

func run(conn *wire.Conn, start wire.Message) error {
	c, err := wire.DecodeCommand(start)
	if err != nil {
		return err
	}
	for _, terminal := range c.Terminal {
		if err := unix.IoctlSetInt(terminal, unix.TIOCSCTTY, 0); err != nil {
			return fmt.Errorf("make the terminal the cage's: %w", err)
		}
	}
	for _, ruleset := range c.Ruleset {
		if err := allowMoves(ruleset); err != nil {
			return fmt.Errorf("allow moving files under Landlock: %w", err)
		}
	}
	// Changing from root's uid made this process undumpable, and its child's id
	// maps the host root's to write.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	pid, news, err := spawn(c, conn.FD)
	if err != nil {
		return err
	}
	if news.Kind != 0 {
		if err := conn.Send(news); err != nil {
			return err
		}
	}
	// A pipe must end when the command closes it. The terminal stays open, or
	// closing it would hang the session up.
	osfile.CloseDescriptors(c.Files...)
	_ = unix.Close(c.Program)
	go obey(conn, pid)
	if err := reap(conn, pid); err != nil {
		return err
	}
	// systemd removes a scope the moment it is empty, and the counts of kills and
	// refused forks with it. So init stays until the supervisor has read them.
	for {
		_ = unix.Pause()
	}
}

// obey carries out the supervisor's orders. When it is gone init exits, and the
// kernel kills all that is left in the namespace.
func obey(conn *wire.Conn, pid int) {
	for {
		m, err := conn.Receive()
		if err != nil {
			os.Exit(1)
		}
		// Each of these fails only when its target has gone already.
		switch m.Kind {
		case wire.Signal:
			if signal := unix.Signal(m.Number(0)); m.Number(1) == 0 || unix.Kill(-pid, signal) != nil {
				_ = unix.Kill(pid, signal)
			}
		case wire.SignalAll:
			_ = unix.Kill(int(cmp.Or(m.Number(1), -1)), unix.Signal(m.Number(0)))
		case wire.Uncover:
			_ = unix.Unmount(m.Text(0), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
			_ = conn.Send(wire.Message{Kind: wire.Uncovered})
		case wire.Pin, wire.Pair:
			answer(m)
		case wire.Connect:
			go answer(m) // it may wait for the peer
		default:
			os.Exit(1)
		}
	}
}

// rssSlack, in kilobytes, covers the kernel's counts of pages being approximate.
const rssSlack = 1024

// reap collects every process. When the command ends it kills the rest, so that
// once Exited is sent nothing can write to the workspace any more.
func reap(conn *wire.Conn, command int) error {
	var final unix.WaitStatus
	var left int64
	var cutShort []string
	for ended := false; ; {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WUNTRACED|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.ECHILD):
			var used, own unix.Rusage
			_, _ = unix.Getrusage(unix.RUSAGE_CHILDREN, &used), unix.Getrusage(unix.RUSAGE_SELF, &own) // cannot fail with these arguments
			// Until execve the command shared init's memory, and the kernel counts that as its own.
			if used.Maxrss <= own.Maxrss+rssSlack {
				used.Maxrss = 0
			}
			exited := wire.Numbers(wire.Exited, int64(final), (used.Utime.Nano()+used.Stime.Nano())/1000, used.Maxrss, left)
			exited.Fields = append(exited.Fields, cutShort...)
			return conn.Send(exited)
		case err != nil:
			return os.NewSyscallError("wait4", err)
		case ended:
			left++
		case pid != command:
		case !status.Exited() && !status.Signaled():
			if err := conn.Send(wire.Message{Kind: wire.Stopped}); err != nil {
				return err
			}
		default:
			final, ended = status, true
			if status.Exited() && unix.Kill(-1, 0) == nil {
				cutShort = running()
			}
			_ = unix.Kill(-1, unix.SIGKILL) // ESRCH if nothing is left
		}
	}
}

// running names a few of the processes beside init that have not ended, and are not ending.
func running() (names []string) {
	const most, scanned, exiting = 5, 256, 0x4 // the last is the kernel's PF_EXITING
	proc, err := os.Open("/proc")
	if err != nil {
		return nil // only a line of the report is lost
	}
	defer proc.Close()
	// The files of /proc come first. What is still running may be forking, so the rest is not waited for.
	entries, _ := proc.Readdirnames(scanned)
	for _, pid := range entries {
		if pid == "1" || pid[0] < '0' || pid[0] > '9' || len(names) == most {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + pid + "/stat") // it may have ended
		from, to := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
		var state string
		var skipped, flags int
		if _, err := fmt.Sscan(string(stat[to+1:]), &state, &skipped, &skipped, &skipped, &skipped, &skipped, &flags); err == nil && flags&exiting == 0 {
			if name := string(stat[from+1 : to]); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}
