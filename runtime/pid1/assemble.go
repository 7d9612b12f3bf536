package pid1

import (
	"fmt"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"cagerun/runtime/wire"
)

// assemble carries out one step of building the root.
func assemble(conn *wire.Conn, m wire.Message) error {
	switch m.Kind { //nolint:exhaustive // the others come later, or from init
	case wire.Mount:
		step := m.Step()
		defer unix.Close(step.Mount)
		return step.Take()
	case wire.Enter:
		if err := enter(conn, m.Text(0)); err != nil {
			return fmt.Errorf("enter the root: %w", err)
		}
	case wire.Pin:
		answer(m)
	default:
		return fmt.Errorf("unexpected message %d", m.Kind)
	}
	return nil
}

// enter mounts root over "/" and moves into it. That saves pivot_root's unmount,
// and is as safe: libcontainer has already left the host's root behind, and what
// lies underneath holds only the cage's own layers.
func enter(conn *wire.Conn, root string) error {
	proc, err := unix.Open("/proc", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(proc)
	if err := unix.Chdir(root); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return conn.Send(wire.Message{Kind: wire.Entered, Files: []int{proc}})
}

// allowMoves lifts Landlock's default ban on moving files between folders. Only
// init can name the finished root.
func allowMoves(ruleset int) error {
	root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	return landlock.LandlockAddPathBeneathRule(ruleset, &landlock.PathBeneathAttr{AllowedAccess: landlock.AccessFSRefer, ParentFd: root}, 0)
}
