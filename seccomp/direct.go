package seccomp

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// This file serves cages that write straight to a folder of the host. Nothing
// cleans up after those, and no overlay cuts off the host's sockets.

// directRules replaces the rules of calls that are otherwise allowed unseen.
func (p Profile) directRules(rules []rule) []rule {
	if !p.Direct {
		return rules
	}
	rules = slices.DeleteFunc(rules, func(r rule) bool { return r.call == "fchmod" })
	rules = append(rules, byFlags("fchmod", 1, []uint64{unix.S_ISUID, unix.S_ISGID}, fail(unix.EPERM))...)
	if !p.StreamsOnly {
		return rules
	}
	local := intIs(0, unix.AF_UNIX)
	rules = slices.DeleteFunc(rules, func(r rule) bool {
		return strings.HasPrefix(r.call, "socket") && slices.Equal(r.when, local)
	})
	// A datagram names its destination in memory, in calls that are never trapped. SOCK_RAW is a datagram too.
	const typeMask = 0xf
	for kind := range uint64(typeMask + 1) {
		action := fail(unix.EPERM)
		if kind == unix.SOCK_STREAM || kind == unix.SOCK_SEQPACKET {
			action = libseccomp.ActAllow
		}
		when := slices.Concat(local, masked(1, typeMask, kind))
		rules = append(rules, rule{"socket", action, when}, rule{"socketpair", action, when})
	}
	return rules
}

// Mode gives the mode that the call would give a file, from its registers alone.
// openat2 keeps it in memory, so known is false.
func (c *Call) Mode() (mode uint32, known bool) {
	switch name := c.spec.name; name {
	case "open", "openat":
		if flags := c.spec.paths[0].path + 1; c.Args[flags]&(unix.O_CREAT|unix.O_TMPFILE&^unix.O_DIRECTORY) != 0 {
			return uint32(c.Args[flags+1]) &^ unix.S_IFMT, true
		}
	case "creat", "chmod", "fchmodat":
		return uint32(c.Args[c.spec.paths[0].path+1]) &^ unix.S_IFMT, true
	case "mknod", "mknodat":
		return uint32(c.Args[c.spec.paths[0].path+1]), true
	case "renameat2":
		if c.Args[4]&unix.RENAME_WHITEOUT != 0 { // it leaves a device under the old name
			return unix.S_IFCHR, true
		}
	case "openat2":
		return 0, false
	}
	return 0, true
}

// Chmods reports whether the call only sets a mode.
func (c *Call) Chmods() bool { return c.spec.name == "chmod" || c.spec.name == "fchmodat" }

// OpenFlags gives the flags of a call that opens a file by its registers.
func (c *Call) OpenFlags() (flags int, ok bool) {
	switch c.spec.name {
	case "open", "openat":
		return int(int32(c.Args[c.spec.paths[0].path+1])), true
	case "creat":
		return unix.O_CREAT | unix.O_WRONLY | unix.O_TRUNC, true
	}
	return 0, false
}

// Creates reports, from its number and registers alone, whether the call can
// give a name to something other than a folder without renaming it.
func (c *Call) Creates() bool {
	if flags, ok := c.OpenFlags(); ok {
		return flags&unix.O_CREAT != 0
	}
	name := strings.TrimSuffix(c.spec.name, "at")
	return name == "mknod" || name == "symlink" || name == "link" || name == "openat2"
}

// Finished reports whether the thread has surely left the call. One that is
// running may be anywhere.
func (c *Call) Finished() bool {
	line, err := os.ReadFile(procPath(c.PID, "syscall"))
	if err != nil {
		return unix.Access(procPath(c.PID, ""), unix.F_OK) != nil
	}
	now, decoded := parseWaiting(c.PID, string(line))
	return !strings.HasPrefix(string(line), "running") && (!decoded || *now != *c)
}

// Status gives one field of the thread's status in /proc, as a number in base.
func (c *Call) Status(field string, base int) (int, error) {
	status, err := os.ReadFile(procPath(c.PID, "status"))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\n"+field+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	n, err := strconv.ParseInt(value, base, 32)
	return int(n), err
}

// Connection gives a copy of the socket and of the address of a Connect, which
// the caller can no longer change. The receiver closes the socket.
func (c *Call) Connection() (socket int, address []byte, err error) {
	const maxAddress = 128 // struct sockaddr_storage
	size := uint32(c.Args[2])
	if size > maxAddress {
		return -1, nil, unix.EINVAL
	}
	if address = c.read(c.Args[1], make([]byte, size)); len(address) != int(size) {
		return -1, nil, unix.EFAULT
	}
	leader, err := c.Status("Tgid", 10)
	if err != nil {
		return -1, nil, err
	}
	process, err := unix.PidfdOpen(leader, 0)
	if err != nil {
		return -1, nil, err
	}
	defer unix.Close(process)
	socket, err = unix.PidfdGetfd(process, int(int32(c.Args[0])), 0)
	return socket, address, err
}

// hand answers a call with the descriptor that Open gives.
func (l *Listener) hand(id uint64, a *Answer) unix.Errno {
	fd, errno := a.Open()
	if errno != 0 {
		return errno
	}
	// The kernel's struct seccomp_notif_addfd.
	add := struct {
		id                               uint64
		flags, source, target, openFlags uint32
	}{id: id, source: uint32(fd)}
	if a.CloseOnExec {
		add.openFlags = unix.O_CLOEXEC
	}
	// The caller goes on only once this copy is closed, or running the file could give ETXTBSY.
	given, errno := uintptr(0), unix.EINTR
	for errno == unix.EINTR {
		given, _, errno = unix.Syscall(unix.SYS_IOCTL, l.fd, unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(&add)))
	}
	_ = unix.Close(fd)
	if errno == 0 {
		l.send(&response{id: id, value: int64(given)})
	}
	return errno
}
