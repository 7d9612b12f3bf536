package pid1

import (
	"fmt"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"cagerun/runtime/wire"
)

// assemble carries out one step of building the root. No step follows a link at
// the end of its target, so a dangling /etc/resolv.conf can be covered too.
func assemble(conn *wire.Conn, m wire.Message) error {
	var err error
	switch target := m.Text(0); {
	case m.Kind == wire.Attach && len(m.Files) == 1:
		err = attach(m.Files[0], target)
	case m.Kind == wire.Bind:
		err = bind(m.Text(1), target)
	case m.Kind == wire.Overlay:
		err = unix.Mount("cage", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV, m.Text(1))
	case m.Kind == wire.Enter:
		err = enter(conn, target)
	case m.Kind == wire.Pin:
		answer(m)
	default:
		return fmt.Errorf("unexpected message %d", m.Kind)
	}
	if err != nil {
		return fmt.Errorf("mount %q: %w", m.Text(0), err)
	}
	return nil
}

func attach(mount int, target string) error {
	defer unix.Close(mount)
	return unix.MoveMount(mount, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func bind(source, target string) error {
	mount, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	return attach(mount, target)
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
