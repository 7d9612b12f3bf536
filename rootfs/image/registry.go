package image

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"cagerun/policy"
)

const (
	parallelDownloads = 4
	// stallLimit is how long a registry may stay silent.
	stallLimit = time.Minute
)

// canonical gives the one spelling of a reference.
func canonical(ref string) (string, error) {
	if filepath.IsAbs(ref) {
		return ref, nil
	}
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return "", policy.Usagef("%s is not an image's name; give NAME[:TAG] or NAME@DIGEST in lower case, or a path that starts with ./ or /", policy.Quote(ref))
	}
	return parsed.Name(), nil
}

// A registry is the source for one repository. The user's login is used here,
// in the supervisor, and nowhere else.
type registry struct {
	ctx        context.Context
	puller     *remote.Puller
	repository name.Repository
	top        *remote.Descriptor
}

func (s *Store) pull(ctx context.Context, ref string) (*Image, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return nil, err
	}
	s.Warn("pulling " + ref)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("the registry sent nothing for %s", stallLimit)) })
	defer stalled.Stop()
	client := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	defer client.CloseIdleConnections()
	r := &registry{ctx: ctx, repository: parsed.Context()}
	r.puller, err = remote.NewPuller(remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(client),
		remote.WithUserAgent("cagerun"), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if err == nil {
		r.top, err = r.puller.Get(ctx, parsed)
	}
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode/100 == 4 {
		err = fmt.Errorf("%w\ncheck the name and tag; for a private image, log in first with docker, podman or crane", err)
	}
	var found *recipe
	if err == nil {
		found, err = describe(r, r.top.Descriptor)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	stalled.Stop() // another process may be making the same tree
	return s.assemble(found, func(d *Draft, layers []layer) func() { return s.download(ctx, cancel, stalled, d.Scratch, layers) })
}

func (r *registry) manifest(d v1.Descriptor) (_ io.ReadCloser, err error) {
	found := r.top
	if d.Digest != found.Digest {
		if found, err = r.puller.Get(r.ctx, r.repository.Digest(d.Digest.String())); err != nil {
			return nil, err
		}
	}
	return io.NopCloser(bytes.NewReader(found.Manifest)), nil
}

// blob never follows a descriptor's URLs: an image may not choose whom the host contacts.
func (r *registry) blob(d v1.Descriptor) (io.ReadCloser, error) {
	blob, err := r.puller.Layer(r.ctx, r.repository.Digest(d.Digest.String()))
	if err != nil {
		return nil, err
	}
	return blob.Compressed()
}

// writerFunc makes a function a writer.
type writerFunc func(n int)

func (f writerFunc) Write(p []byte) (int, error) {
	f(len(p))
	return len(p), nil
}

// download fetches layers side by side into dir, lowest first, and makes the
// open of each wait for its file. The first failure cancels the rest.
func (s *Store) download(ctx context.Context, cancel context.CancelCauseFunc, stalled *time.Timer, dir string, layers []layer) (stop func()) {
	var mu sync.Mutex
	var done, total int64
	stalled.Reset(stallLimit)
	arrived := writerFunc(func(n int) {
		mu.Lock()
		defer mu.Unlock()
		stalled.Reset(stallLimit)
		if done += int64(n); s.Progress != nil {
			s.Progress(min(done, total), total)
		}
	})

	queue := make(chan func(), len(layers))
	for i, l := range layers {
		total += min(max(l.Size, 0), maxBytes)
		path, fetched := filepath.Join(dir, strconv.Itoa(i)), make(chan error, 1)
		queue <- func() {
			err := l.save(path, arrived)
			if err != nil {
				cancel(fmt.Errorf("download %s: %w", l.Digest, err))
			}
			fetched <- err
		}
		layers[i].open = func() (io.ReadCloser, error) {
			if <-fetched != nil {
				return nil, context.Cause(ctx)
			}
			defer os.Remove(path) //nolint:errcheck // it goes with the draft anyway
			return os.Open(path)
		}
	}
	close(queue)
	var workers sync.WaitGroup
	for range parallelDownloads {
		workers.Go(func() {
			for fetch := range queue {
				fetch()
			}
		})
	}
	return func() {
		cancel(nil)
		workers.Wait()
		if s.Progress != nil {
			s.Progress(total, total)
		}
	}
}

// save reads no more than the manifest announced.
func (l *layer) save(path string, arrived io.Writer) error {
	if err := roomFor(filepath.Dir(path), min(l.Size, maxBytes)*parallelDownloads); err != nil {
		return err
	}
	blob, err := l.open()
	if err != nil {
		return err
	}
	defer blob.Close()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.MultiWriter(file, arrived), io.LimitReader(blob, l.Size))
	return errors.Join(err, file.Close())
}
