// Package osfile has the everyday operations on files that package os lacks. Like
// those of os, they follow links on the way to a file: for a path that a cage
// could have made, use nolinks.
package osfile

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Exists reports whether path leads to a file. A dangling link does not.
func Exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

// HasEntry reports whether anything has that name, even a dangling link.
func HasEntry(path string) bool { return unix.Lstat(path, new(unix.Stat_t)) == nil }

// An Opener is os.OpenFile, or that method of an os.Root.
type Opener func(name string, flag int, mode fs.FileMode) (*os.File, error)

// WriteNew makes a file that holds data. It never opens what exists, which might be a
// link, a FIFO or another file's hard link: the error is then fs.ErrExist.
func WriteNew(open Opener, name string, data []byte, mode fs.FileMode) error {
	file, err := open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		_, err = file.Write(data)
	}
	return errors.Join(err, file.Close())
}

// CloseAll closes files in which no write can be lost, so it reports nothing.
// An *os.File may be nil, or closed already.
func CloseAll[F io.Closer](files ...F) {
	for _, file := range files {
		_ = file.Close()
	}
}

// CloseDescriptors is CloseAll for bare descriptors, each of which must be open.
func CloseDescriptors(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
