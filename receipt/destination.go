package receipt

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A Destination is where --receipt leads. It is settled before the run: the
// command may leave a link in its place, and its own words are in the receipt,
// so writing through one to ~/.bashrc would run them on the host.
type Destination struct {
	stream    *os.File // a pipe, a terminal or a standard stream
	dir, name string   // else a file, in a folder free of links
}

// OpenDestination checks, creating nothing, that a receipt can be written at path.
func OpenDestination(path string) (*Destination, error) {
	if target, err := os.Stat(path); err == nil {
		// Opening /dev/stderr anew would fail on a socket, and wipe a redirected log.
		for _, stream := range []*os.File{os.Stderr, os.Stdout} {
			if info, err := stream.Stat(); err == nil && os.SameFile(info, target) {
				return &Destination{stream: stream}, nil
			}
		}
		if dir := filepath.Dir(path); !target.Mode().IsRegular() || dir == "/dev" || dir == "/dev/fd" || dir == "/proc/self/fd" {
			stream, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
			return &Destination{stream: stream}, err
		}
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(absolute))
	if err = cmp.Or(err, unix.Access(dir+"/", unix.W_OK)); err != nil {
		return nil, fmt.Errorf("write %q: %w", path, err)
	}
	return &Destination{dir: dir, name: filepath.Base(absolute)}, nil
}

// Write saves an appended receipt as indented JSON that only its owner can read.
func (d *Destination) Write(r *Receipt) error {
	data, err := Indent(r.JSON())
	switch {
	case err != nil:
	case d.stream != nil:
		_, err = d.stream.Write(data)
	default:
		err = d.replace(data, "."+r.ID)
	}
	if err != nil {
		return fmt.Errorf("write the receipt's copy: %w; 'cagerun show --json %s' prints it", err, r.ID)
	}
	return nil
}

func (d *Destination) replace(data []byte, temporary string) error {
	dir, err := unix.Openat2(unix.AT_FDCWD, d.dir, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return &os.PathError{Op: "open", Path: d.dir, Err: err}
	}
	defer unix.Close(dir)
	fd, err := unix.Openat(dir, temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return &os.PathError{Op: "create a file in", Path: d.dir, Err: err}
	}
	file := os.NewFile(uintptr(fd), filepath.Join(d.dir, d.name))
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = unix.Renameat(dir, temporary, dir, d.name)
	}
	if err != nil {
		_ = unix.Unlinkat(dir, temporary, 0)
	}
	return err
}
