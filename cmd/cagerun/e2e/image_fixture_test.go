package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// debianLayer is a real Debian root with Python.
var debianLayer = sync.OnceValues(func() (v1.Layer, error) {
	cmd := exec.Command("../../../scripts/debian-image")
	cmd.Stderr = os.Stderr
	path, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("make the Debian image: %w", err)
	}
	return tarball.LayerFromFile(strings.TrimSpace(string(path)))
})

// layerOf makes a layer of "NAME/", "NAME -> TARGET" and "NAME = CONTENT".
func (h *host) layerOf(entries ...string) v1.Layer {
	h.t.Helper()
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, entry := range entries {
		name, content, _ := strings.Cut(entry, " = ")
		header := &tar.Header{Name: name, Mode: 0o700, Uid: 7, Size: int64(len(content))}
		if name, target, ok := strings.Cut(name, " -> "); ok {
			header.Name, header.Typeflag, header.Linkname = name, tar.TypeSymlink, target
		}
		check(h.t, archive.WriteHeader(header))
		_, err := io.WriteString(archive, content)
		check(h.t, err)
	}
	check(h.t, archive.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data.Bytes())), nil })
	check(h.t, err)
	return layer
}

func (h *host) imageOf(config v1.Config, layers ...v1.Layer) v1.Image {
	h.t.Helper()
	img, err := mutate.AppendLayers(empty.Image, layers...)
	check(h.t, err)
	img, err = mutate.Config(img, config)
	check(h.t, err)
	return img
}

func (h *host) debianImage(config v1.Config, more ...v1.Layer) v1.Image {
	h.t.Helper()
	layer, err := debianLayer()
	check(h.t, err)
	return h.imageOf(config, append([]v1.Layer{layer}, more...)...)
}

// tinyImage has busybox as /bin/sh, and the entries of layerOf.
func (h *host) tinyImage(config v1.Config, entries ...string) v1.Image {
	h.t.Helper()
	h.need("busybox")
	path, _ := h.lookPath("busybox")
	return h.imageOf(config, h.layerOf("bin/busybox = "+h.read(path), "bin/sh -> busybox"), h.layerOf(entries...))
}

// layoutOf writes an OCI layout, and gives its path.
func (h *host) layoutOf(img v1.Image) string {
	h.t.Helper()
	dir, err := os.MkdirTemp(h.Base, "layout")
	check(h.t, err)
	path, err := layout.Write(dir, empty.Index)
	check(h.t, err)
	check(h.t, path.AppendImage(img))
	check(h.t, h.Own(dir))
	return dir
}

func (h *host) digestOf(img v1.Image) string {
	h.t.Helper()
	digest, err := img.Digest()
	check(h.t, err)
	return digest.String()
}

const registryHost = "registry.example.test"

// An imageRegistry serves images in a world.
type imageRegistry struct {
	*world
	store http.Handler
	// meddle, if set, answers in the registry's place.
	meddle atomic.Pointer[http.HandlerFunc]
}

func (w *world) serveImages() *imageRegistry {
	r := &imageRegistry{world: w, store: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	w.web.HandleFunc(registryHost+"/v2/", func(out http.ResponseWriter, req *http.Request) {
		if meddle := r.meddle.Load(); meddle != nil {
			(*meddle)(out, req)
		} else {
			r.store.ServeHTTP(out, req)
		}
	})
	return r
}

func (r *imageRegistry) answerWith(f http.HandlerFunc) { r.meddle.Store(&f) }

// RoundTrip lets the test push without a network.
func (r *imageRegistry) RoundTrip(req *http.Request) (*http.Response, error) {
	reply, served := httptest.NewRecorder(), req.Clone(req.Context())
	if served.Body == nil {
		served.Body = http.NoBody
	}
	r.store.ServeHTTP(reply, served)
	response := reply.Result()
	response.Request = req
	return response, nil
}

// push gives the image's reference.
func (r *imageRegistry) push(tag string, img remote.Taggable) string {
	r.h.t.Helper()
	ref, err := name.ParseReference(registryHost + "/" + tag)
	check(r.h.t, err)
	check(r.h.t, remote.Push(ref, img, remote.WithTransport(r)))
	return ref.Name()
}
