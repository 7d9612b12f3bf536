// Package assembly makes the mounts that put a cage's root together, in the
// supervisor or in init. It checks nothing: rootfs chooses the steps.
package assembly

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// A Step is one mount at Target: it attaches Mount, binds Source, or mounts an
// overlay with Options. Paths are in the antechamber.
type Step struct {
	Target          string
	Mount           int // a descriptor, if Source and Options are empty
	Source, Options string
}

// Attaches reports whether the step needs its descriptor.
func (s Step) Attaches() bool { return s.Source == "" && s.Options == "" }

// Take makes the mount. Attaching and binding follow no link at the end of the
// target, so a dangling /etc/resolv.conf can be covered too.
func (s Step) Take() (err error) {
	switch {
	case s.Attaches():
		err = attach(s.Mount, s.Target)
	case s.Source != "":
		err = bind(s.Source, s.Target)
	default:
		err = unix.Mount("cage", s.Target, "overlay", unix.MS_NOSUID|unix.MS_NODEV, s.Options)
	}
	if err != nil {
		return fmt.Errorf("mount %q: %w", s.Target, err)
	}
	return nil
}

func attach(mount int, target string) error {
	return unix.MoveMount(mount, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func bind(source, target string) error {
	mount, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	return attach(mount, target)
}
