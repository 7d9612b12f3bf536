package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const chunkSize = 256 << 10

// ErrXZ is the one compression that is recognised and not read.
var ErrXZ = errors.New("xz is not supported; use gzip, zstd or bzip2")

// Decompress reads a stream that is plain or packed with gzip, zstd or bzip2.
// Closing the result leaves r open.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(r, chunkSize)
	switch magic, _ := in.Peek(10); { // a read error comes up again
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(in)
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		return nil, ErrXZ
	case bytes.HasPrefix(magic, []byte("BZh")) && bytes.HasSuffix(magic, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(in)), nil
	}
	return io.NopCloser(in), nil
}

// ahead reads a stream on a goroutine of its own, so that inflating and writing
// take a core each.
type ahead struct {
	full, empty chan []byte
	chunk, rest []byte
	err         error // set before full is closed
}

func readAhead(r io.Reader) *ahead {
	const chunks = 16
	a := &ahead{full: make(chan []byte, chunks), empty: make(chan []byte, chunks)}
	for range chunks {
		a.empty <- nil
	}
	go func() {
		defer close(a.full)
		for chunk := range a.empty {
			if chunk == nil {
				chunk = make([]byte, chunkSize)
			}
			n := 0
			for n < chunkSize && a.err == nil {
				var more int
				more, a.err = r.Read(chunk[n:chunkSize])
				n += more
			}
			if a.full <- chunk[:n]; a.err != nil {
				return
			}
		}
	}()
	return a
}

func (a *ahead) Read(p []byte) (int, error) {
	for ; len(a.rest) == 0; a.rest = a.chunk {
		if a.chunk != nil {
			a.empty <- a.chunk
		}
		if a.chunk = <-a.full; a.chunk == nil {
			return 0, a.err
		}
	}
	n := copy(p, a.rest)
	a.rest = a.rest[n:]
	return n, nil
}

// stop returns once the goroutine has let go of the stream.
func (a *ahead) stop() {
	close(a.empty)
	for range a.full {
	}
}

// Unpack lays a layer, a plain tar stream, over the draft.
func (d *Draft) Unpack(layer io.Reader) error {
	in := readAhead(layer)
	defer in.stop()
	// A whiteout hides only what the layers below hold, wherever it stands in its own.
	own := map[string]bool{d.Root: true}
	for archive := tar.NewReader(in); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var at string
		switch {
		case err != nil, h.Typeflag == tar.TypeXGlobalHeader:
		case strings.HasPrefix(path.Base(h.Name), whiteout):
			err = d.whiteOut(h.Name, own)
		default:
			for at, err = d.put(h, archive); err == nil && !own[at]; at = filepath.Dir(at) {
				own[at] = true
			}
		}
		if err != nil {
			return err
		}
	}
}

// Names that remove: .wh.NAME that one, and the opaque mark all in its folder.
const (
	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
)

func (d *Draft) whiteOut(name string, own map[string]bool) error {
	name, err := clean(name)
	if err != nil {
		return err
	}
	dir, base := path.Split(name)
	target := strings.TrimPrefix(base, whiteout)
	if target == "" || target == "." || target == ".." {
		return fmt.Errorf("the whiteout %q names no file", name)
	}
	if err := d.enter(dir); err != nil {
		return fmt.Errorf("remove %q: %w", name, err)
	}
	defer d.leaveParent()
	if base == opaque {
		return removeInherited(d.parent.Name(), true, own)
	}
	return removeInherited(filepath.Join(d.parent.Name(), target), false, own)
}

func removeInherited(at string, keep bool, own map[string]bool) error {
	if !keep && !own[at] {
		return os.RemoveAll(at)
	}
	if info, err := os.Lstat(at); err != nil || !info.IsDir() {
		return nil //nolint:nilerr // this layer made it, and nothing lies below
	}
	children, err := os.ReadDir(at)
	for _, child := range children {
		err = errors.Join(err, removeInherited(filepath.Join(at, child.Name()), false, own))
	}
	return err
}

// Header describes a file as Put takes it, under the given name.
func Header(root *os.Root, from, name string, info fs.FileInfo) (*tar.Header, error) {
	h := &tar.Header{Name: name, Typeflag: tar.TypeFifo, Mode: int64(statOf(info).Mode & 0o7777), ModTime: info.ModTime()}
	var err error
	switch info.Mode().Type() {
	case 0:
		h.Typeflag, h.Size = tar.TypeReg, info.Size()
	case fs.ModeDir:
		h.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = root.Readlink(from)
	}
	return h, err
}
