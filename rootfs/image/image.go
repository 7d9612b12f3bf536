package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"cagerun/internal/termtext"
	"cagerun/policy"
)

// Config is the part of an image's configuration that bears on a run or a build.
type Config struct {
	Env        []string `json:",omitempty"`
	Entrypoint []string `json:",omitempty"`
	Cmd        []string `json:",omitempty"`
	Shell      []string `json:",omitempty"`
	OnBuild    []string `json:",omitempty"`
	WorkingDir string   `json:",omitempty"`
	User       string   `json:",omitempty"`
}

// An Image is a tree and its configuration. The caller closes it.
type Image struct {
	*Tree
	Digest string
	Config Config
}

// A record is an image in the cache.
type record struct {
	Version int    `json:"version"`
	Tree    string `json:"tree"`
	Config  Config `json:"config"`
}

// An alias is a name for an image.
type alias struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Digest  string `json:"digest"`
	// Stamp tells whether a file on disk is still the one that was read.
	Stamp string `json:"stamp,omitempty"`
	// Public says that its registry gave it without a login.
	Public bool `json:"public,omitempty"`
	// Tag is set for a snapshot.
	Tag string `json:"tag,omitempty"`
}

const digestPrefix = "sha256:"

// ShortDigest is how many characters of a digest are listed, and enough to name an image.
const ShortDigest = len(digestPrefix) + 12

// byDigestOrStart opens a cached image. No registry is asked, to which sha256:… would be a name with a tag.
func (s *Store) byDigestOrStart(ref string) (*Image, error) {
	var found []string
	for _, path := range s.names(recordsDir) {
		if digest := digestPrefix + strings.TrimSuffix(filepath.Base(path), ".json"); strings.HasPrefix(digest, ref) {
			found = append(found, digest)
		}
	}
	if len(ref) < ShortDigest || len(found) > 1 {
		return nil, policy.Usagef("%s is too short to name one image; 'cagerun images --json' has whole digests", termtext.Quote(ref))
	}
	if len(found) == 1 {
		if img, err := s.ByDigest(found[0]); !errors.Is(err, fs.ErrNotExist) {
			return img, err
		}
	}
	return nil, policy.Usagef("the image %s is not in the cache; pull or build it again", termtext.Quote(ref))
}

// Digest names an image that was made here rather than pulled.
func Digest(tree string, config Config) string {
	return digestPrefix + Key(tree, fmt.Sprintf("%q", config))
}

func (s *Store) recordPath(digest string) string {
	return filepath.Join(s.Dir, recordsDir, strings.TrimPrefix(digest, digestPrefix)+".json")
}

func (s *Store) aliasPath(name string) string {
	return filepath.Join(s.Dir, namesDir, Key(name)+".json")
}

// Open gives the image that ref names: the digest of a cached one, the absolute
// path of an OCI layout or a saved tar, a snapshot's tag, or a name in a registry.
func (s *Store) Open(ctx context.Context, ref string) (*Image, error) {
	if strings.HasPrefix(ref, digestPrefix) {
		return s.byDigestOrStart(ref)
	}
	if a, ok := s.snapshot(ref); ok {
		return s.openSnapshot(a)
	}
	return s.OpenPulled(ctx, ref)
}

// OpenPulled is Open for a name that must not mean a snapshot. A registry is asked only about one that the cache lacks.
func (s *Store) OpenPulled(ctx context.Context, ref string) (*Image, error) {
	img, _, err := s.byName(ref)
	if errors.Is(err, fs.ErrNotExist) {
		return s.fetch(ctx, ref, true)
	}
	return img, err
}

// OpenPublic gives an image that anyone could get from its registry. It uses no
// login, and nothing in the cache that came with one.
func (s *Store) OpenPublic(ctx context.Context, ref string) (*Image, error) {
	img, public, err := s.byName(ref)
	switch {
	case err == nil && public:
		return img, nil
	case err == nil:
		img.Close()
		img, err = s.fetch(ctx, ref, false)
		if err != nil && !errors.Is(err, ErrNotPublic) {
			err = errors.Join(err, ErrNotPublic) // as the user's own, it would need no network
		}
	case errors.Is(err, fs.ErrNotExist):
		return s.fetch(ctx, ref, false)
	}
	return img, err
}

func (s *Store) byName(ref string) (_ *Image, public bool, _ error) {
	name, err := canonical(ref)
	if err != nil {
		return nil, false, err
	}
	var known alias
	if !readJSON(s.aliasPath(name), &known) || known.Version != format || known.Stamp != stampOf(name) {
		return nil, false, fs.ErrNotExist
	}
	img, err := s.ByDigest(known.Digest)
	return img, known.Public, err
}

// ByDigest opens a cached image, or fails with fs.ErrNotExist.
func (s *Store) ByDigest(digest string) (*Image, error) {
	var r record
	if !readJSON(s.recordPath(digest), &r) || r.Version != format {
		return nil, fs.ErrNotExist
	}
	tree, err := s.Tree(r.Tree)
	if err != nil {
		return nil, err
	}
	return &Image{Tree: tree, Digest: digest, Config: r.Config}, nil
}

// Name records an image, under its digest and under a name.
func (s *Store) Name(name string, img *Image) error { return s.name(alias{Name: name}, img, false) }

func (s *Store) name(a alias, img *Image, durable bool) error {
	if err := writeJSON(s.recordPath(img.Digest), record{format, img.Key, img.Config}, durable); err != nil {
		return err
	}
	a.Version, a.Digest = format, img.Digest
	return writeJSON(s.aliasPath(a.Name), a, durable)
}

// stampOf is empty for a name in a registry.
func stampOf(name string) string {
	if !filepath.IsAbs(name) {
		return ""
	}
	path, _ := splitLocal(name)
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		info, err = os.Stat(filepath.Join(path, indexFile))
	}
	if err != nil {
		return err.Error()
	}
	st := statOf(info)
	return fmt.Sprint(st.Dev, st.Ino, st.Size, st.Ctim.Nano())
}
