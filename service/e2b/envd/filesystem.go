package envd

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strconv"
	"sync"
	"syscall"
	"time"

	"cagerun/internal/termtext"
	"cagerun/runtime/lasting"
	"cagerun/service/e2b/reply"
	"cagerun/service/sandbox"
)

// maxEntries bounds one listing.
const maxEntries = 100_000

// filesystem is the service filesystem.Filesystem of one sandbox.
type filesystem struct {
	box *sandbox.Sandbox

	mu       sync.Mutex
	watchers map[string]*watcher
}

type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

type pathRequest struct{ Path string }

type entryResponse struct {
	Entry *entry `json:"entry"`
	// isFolder is also true of a link to one.
	isFolder bool
}

func (f *filesystem) describe(ctx context.Context, name string, e *lasting.Entry) *entry {
	kind := "" // the clients leave a pipe or a socket out of a list
	switch e.Mode.Type() {
	case 0:
		kind = "FILE_TYPE_FILE"
	case fs.ModeDir:
		kind = "FILE_TYPE_DIRECTORY"
	case fs.ModeSymlink:
		kind = "FILE_TYPE_SYMLINK"
	}
	metadata := metadataOf(ctx, f.box, name)
	if sizeOf(metadata) > maxMetadata { // no call has set that, and watchers would keep it for each event
		metadata = nil
	}
	return &entry{
		Name: path.Base(name), Type: kind, Path: name, Size: e.Size, Mode: uint32(e.Mode.Perm()), Permissions: e.Mode.String(),
		Owner: f.nameOf(e.UID, os.Getuid()), Group: f.nameOf(e.GID, os.Getgid()), ModifiedTime: time.Unix(0, e.Modified).UTC(), SymlinkTarget: e.Target,
		Metadata: metadata,
	}
}

// nameOf names an owner. Outside a machine, a command has the server's own ids.
func (f *filesystem) nameOf(id, own int) string {
	switch {
	case id == own && !f.box.Policy.Machine:
		return "user"
	case id == 0:
		return "root"
	}
	return strconv.Itoa(id)
}

func (f *filesystem) stat(ctx context.Context, in *pathRequest) (*entryResponse, error) {
	name := Absolute(in.Path)
	e, err := f.box.Stat(ctx, name)
	if errors.Is(err, syscall.ENOTDIR) { // the clients' exists() asks this, and takes only one error for no
		err = reply.Refuse(http.StatusNotFound, "%v", err)
	}
	return &entryResponse{f.describe(ctx, name, &e), e.Mode.IsDir() || e.TargetMode.IsDir()}, err
}

type listRequest struct {
	Path  string
	Depth uint32
}

type listing struct {
	Entries []*entry `json:"entries"`
	// count and text, the size of paths, targets and metadata, include the entries that wait in the folders above.
	count, text int
}

func (l *listing) grow(count, text int) error {
	l.count, l.text = l.count+count, l.text+text
	if l.count > maxEntries || l.text > lasting.MaxListedText {
		return reply.Refuse(http.StatusTooManyRequests, "the listing is over %d entries or %s; ask for less depth", maxEntries, termtext.Size(lasting.MaxListedText))
	}
	return nil
}

func (f *filesystem) list(ctx context.Context, in *listRequest) (*listing, error) {
	var all listing
	return &all, f.walk(ctx, Absolute(in.Path), in.Depth, &all)
}

func (f *filesystem) walk(ctx context.Context, dir string, depth uint32, into *listing) error {
	entries, err := f.box.List(ctx, dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if err := into.grow(1, len(dir)+len(e.Name)+len(e.Target)); err != nil {
			return err
		}
	}
	for _, e := range entries {
		name := path.Join(dir, e.Name)
		described := f.describe(ctx, name, &e)
		if err := into.grow(0, sizeOf(described.Metadata)); err != nil {
			return err
		}
		into.Entries = append(into.Entries, described)
		if depth > 1 && e.Mode.IsDir() {
			if err := f.walk(ctx, name, depth-1, into); err != nil && !errors.Is(err, fs.ErrNotExist) { // it may just have been removed
				return err
			}
		}
	}
	return nil
}

func (f *filesystem) makeDir(ctx context.Context, in *pathRequest) (*entryResponse, error) {
	err := f.box.Mkdir(ctx, Absolute(in.Path), 0o755)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	// The clients take "already exists" to mean that the folder is there.
	made, statErr := f.stat(ctx, in)
	if statErr == nil && !made.isFolder {
		return nil, reply.Refuse(http.StatusBadRequest, "%q exists, and is not a folder", made.Entry.Path)
	}
	return made, cmp.Or(statErr, err)
}

type moveRequest struct{ Source, Destination string }

func (f *filesystem) move(ctx context.Context, in *moveRequest) (*entryResponse, error) {
	if in.Source == "" || in.Destination == "" {
		return nil, reply.Refuse(http.StatusBadRequest, "give a source and a destination")
	}
	from, to := Absolute(in.Source), Absolute(in.Destination)
	err := f.box.Rename(ctx, from, to)
	if errors.Is(err, syscall.EXDEV) { // at E2B the home and /tmp are one filesystem
		err = f.box.Use(ctx, sandbox.Tool{Args: []string{"mv", "-fT", from, to}})
	}
	if err != nil {
		return nil, err
	}
	return f.stat(ctx, &pathRequest{in.Destination})
}

func (f *filesystem) remove(ctx context.Context, in *pathRequest) (*empty, error) {
	if in.Path == "" { // which would be the home
		return nil, reply.Refuse(http.StatusBadRequest, "give a path")
	}
	if err := f.box.Remove(ctx, Absolute(in.Path)); !errors.Is(err, fs.ErrNotExist) {
		return &empty{}, err
	}
	return &empty{}, nil
}
