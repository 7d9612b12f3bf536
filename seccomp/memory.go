package seccomp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Bounds on what is read from a caller.
const (
	pageSize    = 4096 // the smallest; no read crosses such a boundary
	word        = 8
	maxArgs     = 64
	maxEnv      = 512
	maxArgBytes = 2048 // for a whole command line
)

// read copies from the caller's memory, and gives how much it got.
func (c *Call) read(addr uint64, into []byte) []byte {
	if len(into) == 0 || addr == 0 {
		return nil
	}
	local := []unix.Iovec{{Base: unsafe.SliceData(into), Len: uint64(len(into))}}
	n, err := unix.ProcessVMReadv(c.PID, local, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(into)}}, 0)
	if err == nil {
		return into[:n]
	}
	// A bad address fails the call itself, and a thread that has died makes none.
	if !errors.Is(err, unix.EFAULT) && !errors.Is(err, unix.ESRCH) {
		c.refused = err
	}
	return nil
}

// Undecoded says why the call's arguments could not be read; nil if all that was asked for could.
// The kernel refuses that under Yama's level 3, and for a program that its user may run but not read.
func (c *Call) Undecoded() error { return c.refused }

// text reads a C string of at most limit bytes; whole is false if it is longer
// or unreadable.
func (c *Call) text(addr uint64, limit int) (s string, whole bool) {
	var buf [256]byte
	var all []byte
	for len(all) < limit {
		chunk := c.read(addr, buf[:min(len(buf), limit-len(all), int(pageSize-addr%pageSize))])
		if len(chunk) == 0 {
			break
		}
		if end := bytes.IndexByte(chunk, 0); end >= 0 {
			return string(all) + string(chunk[:end]), true
		}
		all, addr = append(all, chunk...), addr+uint64(len(chunk))
	}
	return string(all), false
}

// Passes reports whether the environment of an Exec has the entry.
func (c *Call) Passes(entry string) bool {
	for pointers := c.read(c.Args[c.spec.paths[0].path+2], make([]byte, maxEnv*word)); len(pointers) >= word; pointers = pointers[word:] {
		addr := binary.NativeEndian.Uint64(pointers)
		if addr == 0 {
			break
		}
		if text, whole := c.text(addr, len(entry)+1); whole && text == entry {
			return true
		}
	}
	return false
}

// Argv gives the command line of an Exec; a long one ends in "...".
func (c *Call) Argv() []string {
	pointers := c.read(c.Args[c.spec.paths[0].path+1], make([]byte, maxArgs*word))
	argv, room := []string{}, maxArgBytes
	for ; len(pointers) >= word; pointers = pointers[word:] {
		addr := binary.NativeEndian.Uint64(pointers)
		if addr == 0 {
			return argv
		}
		arg, whole := c.text(addr, room)
		if !whole {
			// Half a secret would no longer be recognised and redacted.
			break
		}
		argv, room = append(argv, arg), room-len(arg)
	}
	return append(argv, "...")
}

// exactly copies size bytes, or fails as the kernel would.
func (c *Call) exactly(addr uint64, size int) ([]byte, error) {
	if data := c.read(addr, make([]byte, size)); len(data) == size {
		return data, nil
	}
	return nil, unix.EFAULT
}
