package image

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tarOf packs entries separated by commas: "DIR/", "FILE=CONTENT", "LINK->TARGET",
// "HARD=>TARGET" and "DEVICE!". Each asks for all that an image may not have.
func tarOf(spec string) []byte {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for entry := range strings.SplitSeq(spec, ",") {
		h := &tar.Header{Mode: 0o6011, Uid: 77, PAXRecords: map[string]string{"SCHILY.xattr.user.overlay.opaque": "y"}}
		var content string
		var ok bool
		if h.Name, h.Linkname, ok = strings.Cut(entry, "->"); ok {
			h.Typeflag = tar.TypeSymlink
		} else if h.Name, h.Linkname, ok = strings.Cut(entry, "=>"); ok {
			h.Typeflag = tar.TypeLink
		} else if h.Name, ok = strings.CutSuffix(entry, "!"); ok {
			h.Typeflag, h.Devmajor, h.Devminor = tar.TypeChar, 1, 3
		} else {
			h.Name, content, _ = strings.Cut(entry, "=")
			h.Size = int64(len(content))
		}
		if archive.WriteHeader(h) == nil { // the fuzzer's names may not fit a tar
			_, _ = io.WriteString(archive, content)
		}
	}
	_ = archive.Close()
	return data.Bytes()
}

// listing describes a tree as tarOf takes it, and fails on anything that a tree may not hold.
func listing(t testing.TB, root string) string {
	t.Helper()
	var entries []string
	_, err := measure(root, func(path string, info fs.FileInfo) error {
		name := strings.TrimPrefix(path[len(root):], "/")
		_, xattrErr := unix.Lgetxattr(path, "user.overlay.opaque", nil)
		switch mode := info.Mode(); {
		case xattrErr == nil || mode&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeDevice|fs.ModeNamedPipe) != 0 || int(statOf(info).Uid) != os.Geteuid():
			return fmt.Errorf("%q is %v, with the attribute error %w", name, mode, xattrErr)
		case name == "":
		case mode.IsDir():
			entries = append(entries, name+"/")
		case mode.IsRegular():
			data, err := os.ReadFile(path)
			entries = append(entries, name+"="+string(data))
			return err
		default:
			target, err := os.Readlink(path)
			entries = append(entries, name+"->"+target)
			return err
		}
		return nil
	})
	check(t, err)
	return strings.Join(entries, ",")
}

// unpacked unpacks layers separated by "|" in a store that lies beside a victim,
// which must stay as it is. $V stands for the victim's folder.
func unpacked(t *testing.T, layers string) (string, error) {
	t.Helper()
	base := t.TempDir()
	victim := filepath.Join(base, "victim")
	check(t, errors.Join(os.Mkdir(victim, 0o700), os.WriteFile(victim+"/key", []byte("safe"), 0o600)))
	tree, err := At(base, nil).Make("key", func(d *Draft) error {
		for layer := range strings.SplitSeq(strings.ReplaceAll(layers, "$V", victim), "|") {
			if err := d.Unpack(bytes.NewReader(tarOf(layer))); err != nil {
				return err
			}
		}
		return nil
	})
	t.Cleanup(tree.Close)
	key, statErr := os.Stat(victim + "/key")
	beside, _ := os.ReadDir(base)
	if got := listing(t, victim); got != "key=safe" || statErr != nil || statOf(key).Nlink != 1 || key.Mode() != 0o600 || len(beside) != 2 {
		t.Fatalf("%q reached outside: the victim holds %q, beside %v", layers, got, beside)
	}
	if err != nil {
		return "", err
	}
	return strings.ReplaceAll(listing(t, tree.Root), victim, "$V"), nil
}

var layerCases = map[string]string{
	"a/b=1,./c=2,/d=3":                     "a/,a/b=1,c=2,d=3",
	"a/b=1,a/c=2|a/.wh.b":                  "a/,a/c=2",
	"a/b/c=1|.wh.a":                        "",
	"a/b=1,a/d/e=2|a/d/f=3,a/.wh..wh..opq": "a/,a/d/,a/d/f=3",
	"a/b=1,a/c=2|a/b=3,.wh.a,a/d=4,.wh.a":  "a/,a/b=3,a/d=4",
	"a=1,a=>a":                             "a=1",
	"a/b=1|a=2,a/.wh.b":                    "a=2",
	"a=1|a=2,.wh.a":                        "a=2",
	"a/b=1|a=2":                            "a=2",
	"a=1|a/,a/b=2":                         "a/,a/b=2",
	"a=1,b=>a|a=2":                         "a=2,b=1",
	"usr/bin/,bin->usr/bin|bin/sh=1":       "bin->usr/bin,usr/,usr/bin/,usr/bin/sh=1",
	"a/,b/,l->a,l/x=1,l->b,l/y=2":          "a/,a/x=1,b/,b/y=2,l->b",
	"null=1|null!,zero!":                   "",
	"l->$V/key,l=mine":                     "l=mine",
	"l->$V,l/":                             "l/",
	"l->$V/key,h=>l":                       "h->$V/key,l->$V/key",
	"l->../../../../../victim,l/key=mine":  "l->../../../../../victim,victim/,victim/key=mine",
}

var refusedLayers = []string{
	"../x=1", "a/../../x=1", "h=>../../../../../victim/key", "h=>$V/key", "l->$V,h=>l/key", "a/.wh...", "a/.wh..", "../.wh.x", "f=1,f/x=1", "l->l,l/x=1",
}

func TestUnpackLayers(t *testing.T) {
	for layers, want := range layerCases {
		if got, err := unpacked(t, layers); err != nil || got != want {
			t.Errorf("%q gave %q, %v; want %q", layers, got, err, want)
		}
	}
	for _, layers := range refusedLayers {
		if got, err := unpacked(t, layers); err == nil {
			t.Errorf("%q was accepted as %q", layers, got)
		}
	}
}

func FuzzUnpackStaysInside(f *testing.F) {
	for layers := range layerCases {
		f.Add(layers)
	}
	for _, layers := range append(refusedLayers, "l->$V,l/key=mine,l/.wh.key,l/.wh..wh..opq") {
		f.Add(layers)
	}
	f.Fuzz(func(t *testing.T, layers string) { _, _ = unpacked(t, layers) })
}

func FuzzSavedTar(f *testing.F) {
	f.Add(tarOf(`manifest.json=[{"Config":"c"}],c={}`))
	f.Add(tarOf(`index.json={"manifests":[{"digest":"sha256:` + strings.Repeat("0", 64) + `"}]},blobs/sha256/x->../../index.json`))
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		check(t, os.WriteFile(dir+"/image.tar", data, 0o600))
		store := At(dir, nil)
		if img, err := store.Open(t.Context(), dir+"/image.tar"); err == nil {
			listing(t, img.Root)
			img.Close()
		} else if len(store.List()) > 0 {
			t.Fatalf("cached after %v", err)
		}
	})
}

func TestDecompress(t *testing.T) {
	plain := tarOf("a=" + strings.Repeat("x", 3*chunkSize))
	var gzipped, zstdded bytes.Buffer
	encoder, err := zstd.NewWriter(&zstdded)
	check(t, err)
	for _, w := range []io.WriteCloser{gzip.NewWriter(&gzipped), encoder} {
		_, err := w.Write(plain)
		check(t, errors.Join(err, w.Close()))
	}
	for _, packed := range [][]byte{plain, gzipped.Bytes(), zstdded.Bytes()} {
		r, err := Decompress(bytes.NewReader(packed))
		check(t, err)
		if got, err := io.ReadAll(readAhead(r)); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("% x: read %d bytes, %v", packed[:4], len(got), err)
		}
	}
}

func TestHugeEntryIsRefusedBeforeItIsWritten(t *testing.T) {
	_, err := At(t.TempDir(), nil).Make("key", func(d *Draft) error {
		return d.Put(&tar.Header{Name: "bomb", Typeflag: tar.TypeReg, Size: 1 << 60}, strings.NewReader(""))
	})
	if err == nil || !strings.Contains(err.Error(), "more than") {
		t.Fatal(err)
	}
}

func TestInheritLeavesTheParentAlone(t *testing.T) {
	store := At(t.TempDir(), nil)
	parent, err := store.Make("parent", func(d *Draft) error { return d.Unpack(bytes.NewReader(tarOf("a=1,d/b=2,l->a"))) })
	check(t, err)
	child, err := store.Make("child", func(d *Draft) error {
		return errors.Join(d.Inherit(parent), d.Unpack(bytes.NewReader(tarOf("a=3,d/.wh.b"))))
	})
	check(t, err)
	if p, c := listing(t, parent.Root), listing(t, child.Root); p != "a=1,d/,d/b=2,l->a" || c != "a=3,d/,l->a" {
		t.Errorf("parent %q, child %q", p, c)
	}
	child.Close()
	if pruned, err := store.Prune(time.Now().Add(time.Second)); err != nil || pruned != (Pruned{Removed: 1, InUse: 1}) {
		t.Errorf("pruned %+v, %v", pruned, err)
	}
	parent.Close()
}

func TestTreeCutShortByAPowerFailureIsMadeAgain(t *testing.T) {
	store, made := At(t.TempDir(), nil), 0
	open := func() string {
		tree, err := store.Make("key", func(d *Draft) error { made++; return d.Unpack(bytes.NewReader(tarOf("a=whole"))) })
		check(t, err)
		tree.Close()
		var s seal
		readJSON(sealPath(tree.Root), &s)
		s.Boot = "an earlier one"
		check(t, writeJSON(sealPath(tree.Root), s, false))
		return tree.Root
	}
	open()
	file := open() + "/a"
	check(t, errors.Join(os.Chmod(file, 0o600), os.Truncate(file, 0)))
	if got := listing(t, open()); got != "a=whole" || made != 2 {
		t.Errorf("made %d times, and holds %q", made, got)
	}
}

// The limits and the drive's reserve rest on this count.
func TestAllThatALayerCostsIsCounted(t *testing.T) {
	for layer, want := range map[string]int64{"a/b/c/d=1": 4, "a/b/.wh.c": 3, ".wh.a,.wh.a,./,./": 4} {
		tree, err := At(t.TempDir(), nil).Make("key", func(d *Draft) error {
			err := d.Unpack(bytes.NewReader(tarOf(layer)))
			if d.written.Files != want {
				t.Errorf("%q counts as %d files, want %d", layer, d.written.Files, want)
			}
			return err
		})
		check(t, err)
		tree.Close()
	}
}

func TestRepeatedWhiteoutReadsItsFolderOnce(t *testing.T) {
	var files []string
	for i := range 200 {
		files = append(files, fmt.Sprintf("a/%d=", i))
	}
	cost := func(marks int) float64 {
		layer := strings.Join(files, ",") + strings.Repeat(",a/.wh..wh..opq,.wh.a", marks)
		return testing.AllocsPerRun(1, func() { _, _ = unpacked(t, layer) })
	}
	if once, often := cost(1), cost(50); often > 2*once {
		t.Errorf("%v allocations with one mark, %v with 50", once, often)
	}
}

// Busybox has 400 names, and each tree built on it adds as many; ext4 allows 65,000.
func TestInheritCopiesAFileWithTooManyNames(t *testing.T) {
	dir := t.TempDir()
	store := At(dir, nil)
	parent, err := store.Make("parent", func(d *Draft) error { return d.Unpack(bytes.NewReader(tarOf("a=1,b=>a"))) })
	check(t, err)
	defer parent.Close()
	for i := 0; i < 1<<16 && err == nil; i++ { // other filesystems have no such limit
		err = os.Link(parent.Root+"/a", fmt.Sprint(dir, "/", i))
	}
	child, err := store.Make("child", func(d *Draft) error { return d.Inherit(parent) })
	check(t, err)
	defer child.Close()
	a, _ := os.Stat(child.Root + "/a")
	b, _ := os.Stat(child.Root + "/b")
	if got := listing(t, child.Root); got != "a=1,b=1" || !os.SameFile(a, b) || a.Mode() != 0o411 {
		t.Errorf("the child holds %q, with the mode %v", got, a.Mode())
	}
}

func TestOversizedManifestIsNotReadToItsEnd(t *testing.T) {
	endless := strings.NewReader(strings.Repeat(" ", 2*maxDocument))
	_, err := readDocument[manifest](func(v1.Descriptor) (io.ReadCloser, error) { return io.NopCloser(endless), nil }, v1.Descriptor{})
	if err == nil || endless.Len() == 0 {
		t.Errorf("%d bytes are left: %v", endless.Len(), err)
	}
}

func TestSavedTarCannotTakeAnotherImagesDigest(t *testing.T) {
	const theirs = `{"layers":[]}`
	dir, name := t.TempDir(), fmt.Sprintf("%x", sha256.Sum256([]byte(theirs)))
	check(t, os.WriteFile(dir+"/image.tar", tarOf(`manifest.json=[{"Config":"`+name+`"}],`+name+"="+theirs), 0o600))
	if _, err := At(dir, nil).Open(t.Context(), dir+"/image.tar"); err == nil || !strings.Contains(err.Error(), "corrupt") {
		t.Error(err)
	}
}
