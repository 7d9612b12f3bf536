package git

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func put(t testing.TB, path string, parts ...[]byte) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, slices.Concat(parts...), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func be32(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

// A claim is an object as a pack stores it, and the name that the index gives it.
type claim struct {
	id     ID
	stored []byte
}

// stored packs up to 15 bytes: a blob, or with a base a delta.
func stored(base ID, content string) []byte {
	head := byte(3<<4 | len(content))
	if base != "" {
		head |= 7 << 4
	}
	packed := bytes.NewBuffer(append([]byte{head}, base...))
	z := zlib.NewWriter(packed)
	must(z.Write([]byte(content)))
	_ = z.Close() // a buffer cannot fail
	return packed.Bytes()
}

// forgePack writes a pack whose index has the claims in the order given.
func forgePack(t *testing.T, stem string, version int, claims ...claim) {
	t.Helper()
	data := slices.Concat([]byte("PACK"), be32(2), be32(len(claims)))
	var fanout, names, offsets, rows []byte
	for first := range 256 {
		fanout = append(fanout, be32(len(slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return int(c.id[0]) > first })))...)
	}
	for _, c := range claims {
		names, offsets, rows = append(names, c.id...), append(offsets, be32(len(data))...), slices.Concat(rows, be32(len(data)), []byte(c.id))
		data = append(data, c.stored...)
	}
	if version == 2 {
		fanout, rows = append([]byte("\xfftOc\x00\x00\x00\x02"), fanout...), slices.Concat(names, make([]byte, len(offsets)), offsets)
	}
	sum := sha1.Sum(data)
	put(t, stem+".pack", data, sum[:])
	put(t, stem+".idx", fanout, rows, sum[:], sum[:])
}

func TestVerifyFindsEveryCopyThatGitReads(t *testing.T) {
	blob := func(text string) ID { return must(bare().BlobID(strings.NewReader(text), int64(len(text)))) }
	id, base := blob("honest"), blob("honest!")
	low, high := id[:1]+ID(strings.Repeat("\x00", 19)), id[:1]+ID(strings.Repeat("\xff", 19))
	forged := claim{id, stored("", "forged")}
	byName := func(a, b claim) int { return strings.Compare(string(a.id), string(b.id)) }
	for name, c := range map[string]struct {
		version int
		claims  []claim
	}{
		"index version 1": {1, []claim{forged}},
		"unsorted index":  {2, []claim{{high, nil}, forged, {low, nil}}},
		"named twice":     {2, []claim{{id, stored("", "honest")}, forged}},
		"false base":      {2, slices.SortedFunc(slices.Values([]claim{{base, stored("", "forged!")}, {id, stored(base, "\x07\x06\x90\x06")}}), byName)},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			sh(t, dir, "git init -q; printf honest | git hash-object -w --stdin")
			forgePack(t, dir+"/.git/objects/pack/pack-a", 2, claim{base, stored("", "honest!")})
			forgePack(t, dir+"/.git/objects/pack/pack-b", c.version, c.claims...)
			if got := sh(t, dir, "git cat-file blob "+id.String()); got != "forged" {
				t.Fatalf("git reads %q", got)
			}
			repo := Open(diskFiles{}, dir+"/.git")
			defer repo.Close()
			if err := repo.Verify(id); !errors.Is(err, ErrCorrupt) {
				t.Errorf("got %v", err)
			}
		})
	}
}

// exhausted has no descriptor left for a pack.
type exhausted struct{ diskFiles }

func (e exhausted) Open(path string) (*os.File, error) {
	if strings.HasSuffix(path, ".pack") {
		return nil, syscall.EMFILE
	}
	return e.diskFiles.Open(path)
}

func TestVerifyFailsWhenAPackCannotBeOpened(t *testing.T) {
	dir, id := t.TempDir(), ID(strings.Repeat("a", 20))
	forgePack(t, dir+"/objects/pack/pack-a", 2, claim{id, stored("", "forged")})
	if err := Open(exhausted{}, dir).Verify(id); !errors.Is(err, syscall.EMFILE) {
		t.Errorf("got %v", err)
	}
}

type noFiles struct{}

func (noFiles) Open(string) (*os.File, error) { return nil, fs.ErrNotExist }
func (noFiles) Names(string) []string         { return nil }

// bare is a repository without a file, and with little effort left.
func bare() *Repo { return &Repo{files: noFiles{}, idSize: sha1.Size, effort: maxEffort - 1<<20} }

// indexWith gives an index without entries; each extension starts with its name.
func indexWith(extensions ...string) []byte {
	data := slices.Concat([]byte("DIRC"), be32(2), be32(0))
	for _, e := range extensions {
		data = slices.Concat(data, []byte(e[:4]), be32(len(e)-4), []byte(e[4:]))
	}
	return append(data, make([]byte, sha1.Size)...)
}

func TestRefusesHostileIndexes(t *testing.T) {
	tree := func(name string) string { return name + "\x001 0\n" + strings.Repeat("i", sha1.Size) }
	link := "link" + strings.Repeat("\x00", sha1.Size)
	wide := "TREE\x00-1 1\n" + strings.Repeat("d", 4000) + "\x00-1 500\n"
	for i := range 500 {
		wide += strconv.Itoa(i) + "\x00-1 0\n"
	}
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"honest":                 {indexWith(link, "TREE\x00-1 2\n"+tree("d")+tree("e")), nil},
		"a folder twice":         {indexWith("TREE\x00-1 2\n" + tree("d") + tree("d")), ErrCorrupt},
		"a folder spelt twice":   {indexWith("TREE\x00-1 2\n" + tree("d") + tree("./d")), ErrCorrupt},
		"a count that git wraps": {indexWith("TREE\x00-4294967295 0\n"), ErrCorrupt},
		"two shared indexes":     {indexWith(link, link), ErrCorrupt},
		"paths that multiply":    {indexWith(wide), ErrTooLarge},
	} {
		if _, err := bare().parseIndex(c.data, true); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestRefsAreBounded(t *testing.T) {
	stash, tables := t.TempDir(), t.TempDir()
	put(t, stash+"/logs/refs/stash", bytes.Repeat([]byte("\n"), maxRefs+2))
	put(t, tables+"/config", []byte("[extensions]\nrefStorage = reftable\n"))
	put(t, tables+"/reftable/tables.list", bytes.Repeat([]byte("t\n"), 100))
	put(t, tables+"/reftable/t", []byte("REFT\x01"), make([]byte, 1<<20))
	for _, dir := range []string{stash, tables} {
		repo := Open(diskFiles{}, dir)
		repo.effort = maxEffort - 1<<24
		if _, err := repo.Refs(); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: got %v", repo.files.Names(dir), err)
		}
	}
}

// With threads, which it uses for any large index, git goes where two tables of
// offsets say. They can lead into the body of an extension that others skip.
func TestRefusesAnIndexThatGitReadsOtherwise(t *testing.T) {
	dir := t.TempDir()
	honest := []byte(sh(t, dir, "git init -q; git config index.threads 3; touch a b; git add a b; cat .git/index"))
	table := bytes.Index(honest, []byte("IEOT"))
	if _, err := bare().parseIndex(honest, true); err != nil || table < 0 {
		t.Fatalf("got %v for %q", err, honest)
	}
	const first, entrySize = 12, 64
	hidden := bytes.Replace(honest[first+entrySize:table], []byte("b\x00"), []byte("x\x00"), 1)
	headers := slices.Concat([]byte("IEOT"), be32(20))
	offsets := slices.Concat(headers, be32(1), be32(first), be32(1), be32(table+8), be32(1))
	for name, start := range map[string]int{"the table of entries": table, "the start of extensions": table + 8 + entrySize} {
		outer := slices.Concat([]byte("SKIP"), be32(entrySize))
		sum := sha1.Sum(slices.Concat(outer, headers))
		if start != table {
			outer, sum = slices.Concat([]byte("SKIP"), be32(entrySize+len(offsets))), sha1.Sum(headers)
		}
		data := slices.Concat(honest[:table], outer, hidden, offsets, []byte("EOIE"), be32(24), be32(start), sum[:], make([]byte, sha1.Size))
		put(t, dir+"/.git/index", data)
		if got := sh(t, dir, "git ls-files"); got != "a\nx\n" {
			t.Fatalf("%s: git reads %q", name, got)
		}
		if _, err := bare().parseIndex(data, true); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
