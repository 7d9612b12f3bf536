// Package inuse tells whether another process would lose data if a file were
// replaced. The kernel answers for the caller's own files on a local filesystem. Of
// any other file it tells only the locks.
package inuse

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/nolinks"
)

// Busy reports whether a process has the regular file at p open for writing, also
// through a mapping, or holds a lock on it. A file that is only being read is not busy.
func Busy(p nolinks.Place) bool {
	fd, err := unix.Openat(p.Dir, p.Name, nolinks.ReadFlags, 0)
	if err != nil {
		return errors.Is(err, unix.EWOULDBLOCK) // another holds a write lease, as Samba does for a client
	}
	defer unix.Close(fd) // closing also releases the lease or the lock
	return !Alone(fd) && (Written(fd) || locked(fd))
}

// Alone reports whether fd is certainly the only open description of its file. The kernel
// grants a write lease only then; see F_SETLEASE(2const).
func Alone(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // there may be none
	return err == nil
}

// At is Busy for a path.
func At(path string) bool {
	var c nolinks.Cursor
	defer c.Close()
	p, err := c.At(path)
	return err == nil && Busy(p)
}

// Written reports whether any process has open for writing the file that fd has open for reading.
func Written(fd int) bool {
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); !errors.Is(err, unix.EAGAIN) {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // there is none on another user's file
		return false
	}
	// These refuse every lease that their server has not delegated.
	var st unix.Statfs_t
	return unix.Fstatfs(fd, &st) != nil || !slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}, uint32(st.Type))
}

func locked(fd int) bool {
	whole := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &whole) == nil && whole.Type != unix.F_UNLCK ||
		errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// Users names a process that uses each file, such as "python3 (pid 4012)", where
// /proc tells. From a user namespace it shows only the holders of locks.
func Users(paths []string) map[string]string {
	users, byInode := map[string]string{}, map[string]string{}
	for _, path := range paths {
		byInode[strconv.FormatUint(nolinks.Lstat(path).Inode, 10)] = path
	}
	name := func(path, pid string) {
		if program, err := os.ReadFile("/proc/" + pid + "/comm"); err == nil && path != "" && users[path] == "" {
			users[path] = fmt.Sprintf("%s (pid %s)", bytes.TrimSpace(program), pid)
		}
	}
	locks, _ := os.ReadFile("/proc/locks") // without it, the process stays unnamed
	for line := range strings.Lines(string(locks)) {
		if f := strings.Fields(line); len(f) == 8 { // see proc_locks(5); a waiter has one field more
			name(byInode[f[5][strings.LastIndexByte(f[5], ':')+1:]], f[4])
		}
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*") // only a bad pattern fails
	for _, link := range descriptors {
		// The link is read and never followed: it may lead into a FUSE filesystem that hangs.
		if target, _ := os.Readlink(link); slices.Contains(paths, target) && nolinks.Lstat(link).Mode&unix.S_IWUSR != 0 {
			name(target, strings.Split(link, "/")[2])
		}
	}
	return users
}

// WorkingDirs gives the current folder of each process of a program, where /proc tells.
func WorkingDirs(program string) (dirs []string) {
	processes, _ := filepath.Glob("/proc/[0-9]*") // only a bad pattern fails
	for _, process := range processes {
		if name, _ := os.ReadFile(process + "/comm"); string(name) == program+"\n" { // it may have ended
			if dir, err := os.Readlink(process + "/cwd"); err == nil {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}
