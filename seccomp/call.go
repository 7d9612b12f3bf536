package seccomp

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/procfs"
	"cagerun/policy/access"
)

// A Call is a system call that a thread of the cage is waiting in. All that it
// reads from the thread is hostile, and may have changed by the time it is used.
type Call struct {
	PID  int // the thread, in the supervisor's pid namespace
	Args [6]uint64
	spec *witnessed
	// listener and id are set for a call that was trapped.
	listener *Listener
	id       uint64
	// refused is why the kernel has kept the thread's memory from the supervisor, if it has.
	refused error
}

var decodable = sync.OnceValue(func() map[int32]*witnessed {
	all := slices.Concat(changing(), looking(), direct())
	byNumber := make(map[int32]*witnessed, len(all))
	for i := range all {
		if nr, ok := number(all[i].name); ok {
			byNumber[int32(nr)] = &all[i]
		}
	}
	return byNumber
})

// Prepare does ahead the work that the first trapped call would wait for.
func Prepare() { decodable() }

// Waiting finds the call that a thread is in, if it is one that names a path. The thread must
// be one whose request the caller has yet to answer, so that it is sure to fall asleep.
func Waiting(pid int) (*Call, bool) {
	const yields = 100
	var buf [256]byte
	// The kernel shows the call only of a sleeping thread. On a busy host, one that has sent its request
	// can wait any time for a processor to fall asleep on, and to give up would lose its attempt.
	for tries := 0; ; tries++ {
		fd, err := unix.Open(procPath(pid, "syscall"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, false
		}
		n, err := unix.Read(fd, buf[:])
		_ = unix.Close(fd)
		if err != nil {
			return nil, false
		}
		if line := string(buf[:n]); !strings.HasPrefix(line, "running") {
			return parseWaiting(pid, line)
		}
		if tries < yields {
			_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		} else {
			time.Sleep(time.Millisecond)
		}
	}
}

// parseWaiting reads a line of /proc/PID/syscall: the number, then six arguments.
func parseWaiting(pid int, line string) (*Call, bool) {
	var args [6]uint64
	fields := strings.Fields(line)
	if len(fields) <= len(args) {
		return nil, false
	}
	nr, err := strconv.ParseInt(fields[0], 10, 32)
	for i := 0; i < len(args) && err == nil; i++ {
		args[i], err = strconv.ParseUint(fields[i+1], 0, 64)
	}
	if err != nil {
		return nil, false
	}
	return Decode(pid, int32(nr), args)
}

// Action says what kind of call it is.
func (c *Call) Action() Action { return c.spec.action }

// A Path is one name that a call passes.
type Path struct {
	// Name is absolute, but as the caller spelt it: links and dots remain.
	Name   string
	Op     access.Op
	Follow bool
	// AlsoReads marks an open for both reading and writing.
	AlsoReads bool
	// MustExist marks an open for writing that would not make the file.
	MustExist bool
}

// Paths decodes the call's paths, in order. It gives none if one is unreadable
// or the call only names a descriptor.
func (c *Call) Paths() []Path {
	paths := make([]Path, 0, len(c.spec.paths))
	for _, arg := range c.spec.paths {
		p := Path{Op: arg.op, Follow: arg.follow}
		if arg.flags != none && c.Args[arg.flags]&(unix.AT_SYMLINK_NOFOLLOW|unix.AT_SYMLINK_FOLLOW) != 0 {
			p.Follow = !arg.follow
		}
		if c.spec.action == Open {
			c.decodeOpen(&p, c.Args[arg.path+1])
		}
		if p.Op == access.Stat && !p.Follow {
			p.Op = access.Peek
		}
		var ok bool
		if p.Name, ok = c.name(arg); !ok {
			if len(paths) == 0 && c.spec.action == Link && c.bareDescriptor() >= 0 {
				continue
			}
			return nil
		}
		paths = append(paths, p)
	}
	return paths
}

func (c *Call) decodeOpen(p *Path, flags uint64) {
	if c.spec.name == "openat2" { // the flags open struct open_how
		var how [8]byte
		c.read(flags, how[:])
		flags = binary.NativeEndian.Uint64(how[:])
	}
	const exclusive = unix.O_CREAT | unix.O_EXCL
	p.Follow = flags&unix.O_NOFOLLOW == 0 && flags&exclusive != exclusive
	switch {
	case flags&unix.O_PATH != 0:
		p.Op = access.Stat
	case flags&union(writeFlags) != 0:
		p.Op, p.AlsoReads = access.Write, flags&unix.O_ACCMODE != unix.O_WRONLY && flags&unix.O_TRUNC == 0
		p.MustExist = flags&(unix.O_CREAT|unix.O_TMPFILE) == 0
	case flags&unix.O_DIRECTORY != 0:
		p.Op = access.Stat // listing is a call of its own
	}
}

func (c *Call) name(arg pathArg) (string, bool) {
	name := ""
	if arg.path != none {
		var whole bool
		name, whole = c.text(c.Args[arg.path], unix.PathMax)
		if !whole || name == "" && c.spec.action != Exec {
			return "", false
		}
	}
	dirfd := int32(unix.AT_FDCWD)
	if arg.dirfd != none {
		dirfd = int32(c.Args[arg.dirfd])
	}
	return c.absolute(dirfd, name)
}

func (c *Call) absolute(dirfd int32, name string) (string, bool) {
	if strings.HasPrefix(name, "/") {
		return name, true
	}
	dir := c.PathOf(int(dirfd))
	if name != "" {
		name = "/" + name
	}
	return dir + name, strings.HasPrefix(dir, "/")
}

// PathOf names one of the caller's descriptors, or its working directory for AT_FDCWD; empty if it cannot.
func (c *Call) PathOf(fd int) string {
	if fd == unix.AT_FDCWD {
		return ProcLink(c.PID, "cwd")
	}
	path, err := os.Readlink(procPath(c.PID, "fd/"+strconv.Itoa(fd)))
	if errors.Is(err, unix.EACCES) { // /proc/PID/fd of a process that is not dumpable is root's
		if own, err := c.Descriptor(fd); err == nil {
			path, _ = os.Readlink(procfs.FD(own))
			_ = unix.Close(own)
		}
	}
	return path
}

// Swaps reports whether a Rename exchanges its paths, and so moves both.
func (c *Call) Swaps() bool { return c.spec.name == "renameat2" && c.Args[4]&unix.RENAME_EXCHANGE != 0 }

// SetsTimes reports whether the call changes nothing but a file's times.
func (c *Call) SetsTimes() bool { return strings.Contains(c.spec.name, "utime") }

// MakesSymlink reports whether the call makes a symbolic link.
func (c *Call) MakesSymlink() bool { return strings.HasPrefix(c.spec.name, "symlink") }

// ForeignOwner reports whether a Chown names an id other than root's.
func (c *Call) ForeignOwner() bool {
	first := 1
	if len(c.spec.paths) > 0 {
		first = c.spec.paths[0].path + 1
	}
	return int32(c.Args[first]) > 0 || int32(c.Args[first+1]) > 0
}

// Address decodes where a Connect leads: an internet address, or a Unix
// socket's absolute path or "@" and abstract name.
func (c *Call) Address() (inet netip.AddrPort, local string) {
	raw := c.read(c.Args[1], make([]byte, min(uint32(c.Args[2]), unix.SizeofSockaddrAny)))
	inet, local = ParseAddress(raw)
	if local != "" && local[0] != 0 {
		local, _ = c.absolute(unix.AT_FDCWD, local)
	} else if local != "" {
		local = "@" + local[1:]
	}
	return inet, local
}

// ParseAddress decodes a struct sockaddr. An abstract name starts with a NUL.
func ParseAddress(raw []byte) (inet netip.AddrPort, local string) {
	if len(raw) < 3 {
		return inet, ""
	}
	switch family := binary.NativeEndian.Uint16(raw); {
	case family == unix.AF_INET && len(raw) >= 8:
		inet = netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:8])), binary.BigEndian.Uint16(raw[2:]))
	case family == unix.AF_INET6 && len(raw) >= 24:
		inet = netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])).Unmap(), binary.BigEndian.Uint16(raw[2:]))
	case family == unix.AF_UNIX && raw[2] == 0:
		local = string(raw[2:])
	case family == unix.AF_UNIX:
		local = unix.ByteSliceToString(raw[2:])
	}
	return inet, local
}

// ProcLink reads one of a thread's links in /proc, such as "exe"; empty if it
// cannot. Reading a link never enters the filesystem that it points to.
func ProcLink(pid int, name string) string {
	target, _ := os.Readlink(procPath(pid, name))
	return target
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// Decode gives the call of that number and arguments, if it is one that a witness knows.
func Decode(pid int, nr int32, args [6]uint64) (*Call, bool) {
	spec := decodable()[nr]
	return &Call{PID: pid, Args: args, spec: spec}, spec != nil
}
