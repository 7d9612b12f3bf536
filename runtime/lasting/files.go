package lasting

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"cagerun/internal/child"
)

// File calls are made inside the cage, and are confined and judged as a command's are.
// One that the kernel refuses gives an *fs.PathError around its errno.

// Call makes a file call that has one answer.
func (c *Cage) Call(ctx context.Context, f FileCall) (FileAnswer, error) {
	return ask[FileAnswer](ctx, c, child.Encode(f), nil)
}

func (c *Cage) change(ctx context.Context, f FileCall) error {
	_, err := c.Call(ctx, f)
	return err
}

// begin makes a file call that goes on after its answer.
func (c *Cage) begin(ctx context.Context, f FileCall) (*call, error) {
	call, err := c.call(ctx, child.Encode(f))
	if err != nil {
		return nil, err
	}
	if _, _, err := await[FileAnswer](call, nil); err != nil {
		call.close()
		return nil, err
	}
	return call, nil
}

// Open reads a regular file, until ctx ends.
func (c *Cage) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	call, err := c.begin(ctx, FileCall{Op: OpRead, Path: path})
	if err != nil {
		return nil, err
	}
	return &download{call: call}, nil
}

type download struct {
	call *call
	rest Data
	err  error
}

func (d *download) Read(into []byte) (int, error) {
	if len(d.rest) == 0 && d.err == nil {
		d.rest, _, d.err = await[Data](d.call, nil)
		if len(d.rest) == 0 && d.err == nil {
			d.err = io.EOF
		}
	}
	n := copy(into, d.rest)
	d.rest = d.rest[n:]
	return n, d.err
}

func (d *download) Close() error {
	d.call.close()
	return nil
}

// A DataWriter sends what is written to it as Data.
type DataWriter struct{ To *child.Conn }

var errNotTaken = errors.New("the other side has hung up")

func (w DataWriter) Write(data []byte) (written int, err error) {
	const most = 64 << 10
	for written < len(data) {
		part := data[written:min(len(data), written+most)]
		if w.To.Send(child.Encode(Data(part))) != nil {
			return written, errNotTaken
		}
		written += len(part)
	}
	return written, nil
}

// WriteFile makes or replaces a regular file, and the folders above it. perm is for a new file.
func (c *Cage) WriteFile(ctx context.Context, path string, from io.Reader, perm fs.FileMode) error {
	call, err := c.begin(ctx, FileCall{Op: OpWrite, Path: path, Perm: perm})
	if err != nil {
		return err
	}
	defer call.close()
	if _, err := io.Copy(DataWriter{call.Conn}, from); err != nil && !errors.Is(err, errNotTaken) {
		return err
	}
	_ = call.Send(child.Encode(Data{})) // the answer says why the cage has stopped listening
	_, _, err = await[FileAnswer](call, nil)
	return err
}

// Stat describes a path, and a link as a link.
func (c *Cage) Stat(ctx context.Context, path string) (Entry, error) {
	answer, err := c.Call(ctx, FileCall{Op: OpStat, Path: path, Deep: true})
	return append(answer.Entries, Entry{})[0], err
}

// MaxListedText bounds the names and targets of a listing. Hard links let a cage repeat a long target at no cost to itself.
const MaxListedText = 32 << 20

// List describes what a folder holds, in order of name.
func (c *Cage) List(ctx context.Context, path string) ([]Entry, error) {
	answer, err := c.Call(ctx, FileCall{Op: OpList, Path: path, Deep: true})
	return answer.Entries, err
}

// Mkdir makes a folder that is not there yet, and those above it.
func (c *Cage) Mkdir(ctx context.Context, path string, perm fs.FileMode) error {
	return c.change(ctx, FileCall{Op: OpMkdir, Path: path, Perm: perm})
}

// Remove removes a path, with all below it.
func (c *Cage) Remove(ctx context.Context, path string) error {
	return c.change(ctx, FileCall{Op: OpRemove, Path: path})
}

// Rename moves a path, and makes the folders above its new place.
func (c *Cage) Rename(ctx context.Context, from, to string) error {
	return c.change(ctx, FileCall{Op: OpRename, Path: from, Other: to})
}

// Symlink makes a link, and the folders above it.
func (c *Cage) Symlink(ctx context.Context, target, path string) error {
	return c.change(ctx, FileCall{Op: OpSymlink, Path: path, Other: target})
}

// Attributes gives a file's extended attributes whose names start with "user.".
func (c *Cage) Attributes(ctx context.Context, path string) (map[string]string, error) {
	answer, err := c.Call(ctx, FileCall{Op: OpAttributes, Path: path})
	return answer.Attributes, err
}

// SetAttribute sets an extended attribute, or removes it if value is nil.
func (c *Cage) SetAttribute(ctx context.Context, path, name string, value []byte) error {
	return c.change(ctx, FileCall{Op: OpSetAttribute, Path: path, Other: name, Value: value})
}

// A Watcher hears of the changes in a folder.
type Watcher struct{ call *call }

// Watch is in force when it returns, and until ctx ends.
func (c *Cage) Watch(ctx context.Context, dir string, recursive bool) (*Watcher, error) {
	call, err := c.begin(ctx, FileCall{Op: OpWatch, Path: dir, Deep: recursive})
	if err != nil {
		return nil, err
	}
	return &Watcher{call}, nil
}

// Next waits for a change.
func (w *Watcher) Next() (Event, error) {
	event, _, err := await[Event](w.call, nil)
	return event, err
}

// Close ends the watch, and a Next that waits.
func (w *Watcher) Close() { w.call.close() }
