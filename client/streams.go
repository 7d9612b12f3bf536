package client

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"reflect"
	"sync/atomic"
)

// feed gives cmd its input, and a function that says why that was cut short. Left to
// exec, a reader that never ends would keep Run from returning, even when cancelled.
func feed(cmd *exec.Cmd, from io.Reader) (failure func() error) {
	input := &watchedReader{Reader: from}
	if _, isFile := from.(*os.File); isFile || from == nil {
		cmd.Stdin = from
	} else if to, err := cmd.StdinPipe(); err != nil {
		cmd.Err = err
	} else {
		go func() {
			_, _ = io.Copy(to, input) // the command need not read it all
			_ = to.Close()
		}()
	}
	return input.failure
}

// A watchedReader remembers its error.
type watchedReader struct {
	io.Reader
	err atomic.Pointer[error]
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err.Store(&err)
	}
	return n, err
}

func (w *watchedReader) failure() error {
	if err := w.err.Load(); err != nil {
		return *err
	}
	return nil
}

func sameWriter(a, b io.Writer) bool {
	return a != nil && reflect.ValueOf(a).Comparable() && a == b
}

// A tail passes a stream on, and keeps its end.
type tail struct {
	also io.Writer
	last []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const keep = 4096
	t.last = append(t.last, p[max(0, len(p)-keep):]...)
	t.last = t.last[max(0, len(t.last)-keep):]
	if t.also == nil {
		return len(p), nil
	}
	return t.also.Write(p)
}
