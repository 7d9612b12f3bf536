package client

import (
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// namedPipe makes a pipe that a job of the service can open too. Unlike a file,
// a cage that may write to the temporary folder cannot forge what comes out of it.
// Call received once, after the writer has ended; it also removes the pipe.
func namedPipe() (path string, received func() []byte, err error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp(parent, "cagerun-client-")
	if err != nil {
		return "", nil, err
	}
	path = filepath.Join(dir, "receipt")
	var out, held *os.File
	release := func() { _, _, _ = held.Close(), out.Close(), os.RemoveAll(dir) } // a nil file closes harmlessly
	if err = syscall.Mkfifo(path, 0o600); err == nil {
		out, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	if err == nil { // with no writer yet, a read would find the end at once
		held, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		release()
		return "", nil, err
	}
	data := make(chan []byte)
	go func() {
		all, _ := io.ReadAll(out) // a cut receipt is no JSON
		data <- all
	}()
	return path, func() []byte {
		defer release()
		_ = held.Close()
		return <-data
	}, nil
}
