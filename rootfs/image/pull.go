package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cagerun/internal/termtext"
	"cagerun/policy"
)

// Limits on an image's description.
const (
	maxDocument = 4 << 20
	maxLayers   = 256
	maxNesting  = 4
)

// A source holds the blobs of an image. Nothing that it gives is trusted.
type source interface {
	manifest(v1.Descriptor) (io.ReadCloser, error)
	blob(v1.Descriptor) (io.ReadCloser, error)
}

// A recipe is an image before its layers are read.
type recipe struct {
	digest v1.Hash
	config configFile
	layers []layer
}

type configFile struct {
	v1.Platform
	Config Config
	RootFS struct {
		DiffIDs []v1.Hash `json:"diff_ids"`
	}
}

type layer struct {
	v1.Descriptor
	// inflated is set when the digest is that of the decompressed stream.
	inflated bool
	open     func() (io.ReadCloser, error)
}

// Pull reads ref anew, and unpacks it unless the cache has its layers.
func (s *Store) Pull(ctx context.Context, ref string) (*Image, error) {
	if _, ok := s.snapshot(ref); ok {
		return nil, policy.Usagef("%s names a snapshot; to pull an image of that name, add its registry, or first run: cagerun images remove %[1]s", termtext.Quote(ref))
	}
	return s.fetch(ctx, ref, true)
}

func (s *Store) fetch(ctx context.Context, ref string, mayLogIn bool) (img *Image, err error) {
	name, err := canonical(ref)
	if err != nil {
		return nil, err
	}
	a := alias{Name: name, Stamp: stampOf(name)}
	if filepath.IsAbs(name) {
		img, err = s.load(name)
	} else {
		img, a.Public, err = s.pull(ctx, name, mayLogIn)
	}
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", termtext.Quote(ref), err)
	}
	if err := s.name(a, img, false); err != nil {
		img.Close()
		return nil, err
	}
	return img, nil
}

// A verifier hashes what is read through it.
type verifier struct {
	io.Reader
	sum  hash.Hash
	want v1.Hash
}

func verifying(r io.Reader, want v1.Hash) *verifier {
	sum := sha256.New()
	return &verifier{io.TeeReader(io.LimitReader(r, maxBytes), sum), sum, want}
}

// check reads the rest.
func (v *verifier) check() error {
	if _, err := io.Copy(io.Discard, v); err != nil {
		return err
	}
	if got := fmt.Sprintf("%s%x", digestPrefix, v.sum.Sum(nil)); got != v.want.String() {
		return fmt.Errorf("it is corrupt: its digest is %s", got)
	}
	return nil
}

// readDocument parses a manifest or a configuration, once it has proved to be the one asked for.
func readDocument[T manifest | configFile](open func(v1.Descriptor) (io.ReadCloser, error), d v1.Descriptor) (doc T, err error) {
	r, err := open(d)
	if err != nil {
		return doc, err
	}
	defer r.Close()
	in := verifying(r, d.Digest)
	data, err := readSmall(in)
	if err == nil {
		err = in.check()
	}
	if err == nil {
		err = json.Unmarshal(data, &doc)
	}
	if err != nil {
		err = fmt.Errorf("read %s: %w", d.Digest, err)
	}
	return doc, err
}

func readSmall(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if len(data) > maxDocument {
		return nil, fmt.Errorf("it is larger than %s", termtext.Size(maxDocument))
	}
	return data, err
}

// A manifest is an image's, or an index of them.
type manifest struct {
	Manifests []v1.Descriptor
	Config    v1.Descriptor
	Layers    []v1.Descriptor
}

// describe follows indexes from top down to this machine's image.
func describe(src source, top v1.Descriptor) (*recipe, error) {
	m, err := readDocument[manifest](src.manifest, top)
	for depth := 0; err == nil && len(m.Manifests) > 0 && depth < maxNesting; depth++ {
		if m.Manifests, err = thisProcessor().choose(m.Manifests); err == nil {
			m, err = readDocument[manifest](src.manifest, m.Manifests[0])
		}
	}
	if err != nil {
		return nil, err
	}
	if !m.Config.MediaType.IsConfig() {
		return nil, errors.New("it is not an OCI or Docker (schema 2) image")
	}
	r := &recipe{digest: top.Digest}
	for _, d := range m.Layers {
		r.layers = append(r.layers, layer{Descriptor: d, open: func() (io.ReadCloser, error) { return src.blob(d) }})
	}
	if r.config, err = readDocument[configFile](src.blob, m.Config); err != nil {
		return nil, err
	}
	return r, r.check()
}

func (r *recipe) check() error {
	c := r.config
	switch {
	case !thisProcessor().runs(&c.Platform):
		return fmt.Errorf("it is built for %q, which this linux/%s processor cannot run", c.String(), runtime.GOARCH)
	case len(r.layers) > maxLayers:
		return fmt.Errorf("it has more than %d layers", maxLayers)
	case strings.ContainsRune(fmt.Sprint(c.Config), 0):
		return errors.New("its configuration holds a NUL character")
	}
	return nil
}

func treeKey(layers []layer) string {
	parts := []string{"layers"}
	for _, l := range layers {
		parts = append(parts, l.Digest.String())
	}
	return Key(parts...)
}

// lowest gives the tree of as many of the first layers as the cache has, or nil.
func (s *Store) lowest(layers []layer) (*Tree, int) {
	for n := len(layers); n > 0; n-- {
		if tree, err := s.Tree(treeKey(layers[:n])); err == nil {
			return tree, n
		}
	}
	return nil, 0
}

// assemble unpacks the layers that lie above the longest run of them that is
// cached. prefetch, if set, may replace their open, and gives its own undoing.
func (s *Store) assemble(r *recipe, prefetch func(*Draft, []layer) (stop func())) (*Image, error) {
	tree, err := s.Make(treeKey(r.layers), func(d *Draft) error {
		layers := r.layers
		if base, n := s.lowest(layers); base != nil {
			defer base.Close()
			if err := d.Inherit(base); err != nil {
				return err
			}
			layers = layers[n:]
		}
		if prefetch != nil {
			defer prefetch(d, layers)()
		}
		for _, l := range layers {
			if err := l.unpack(d); err != nil {
				return fmt.Errorf("layer %s: %w", l.Digest, err)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &Image{Tree: tree, Digest: r.digest.String(), Config: r.config.Config}, nil
}

// unpack verifies as it goes: a draft with a bad layer in it is thrown away.
func (l *layer) unpack(d *Draft) error {
	blob, err := l.open()
	if err != nil {
		return err
	}
	defer blob.Close()
	var in io.Reader = blob
	if l.inflated {
		plain, err := Decompress(blob)
		if err != nil {
			return err
		}
		defer plain.Close()
		in = plain
	}
	verified := verifying(in, l.Digest)
	plain, err := Decompress(verified)
	if err == nil {
		err = cmp.Or(d.Unpack(plain), plain.Close())
	}
	return cmp.Or(verified.check(), err) // corruption explains any other error
}
