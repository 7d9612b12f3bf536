package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

func init() { topics["workspace"] = workspace }

// workspace times what staging adds: to start-up, to reading, and to the end of a run.
func workspace(b *bench) {
	empty, large := b.user(), b.user()
	files := b.scale(100_000)
	large.fillRepository(files)
	first := func() time.Duration {
		check(os.RemoveAll(large.path("~/.local/state/cagerun/scans")))
		return large.caged("true")()
	}
	times := b.race(40, empty.caged("true"), large.caged("true"))
	b.within(fmt.Sprintf("start-up in a repository of %d files and 15 globs, above an empty one", files), times[1]-times[0], 20*time.Millisecond)
	b.within("the same, the first time", b.race(9, first)[0]-times[0], 150*time.Millisecond)
	edit := []string{"sh", "-c", "date +%N >README.md"}
	times = b.race(20, empty.caged(edit...), large.caged(edit...), empty.caged("true"))
	b.ratio("a run that edits one file", times[0], "a run that does nothing", times[2], noTarget)
	b.ratio("the same in the large repository", times[1], "in the empty one", times[0], noTarget)

	b.reading("staged", (*site).caged, 1.5)
	b.unpacking("staged", (*site).caged)
}

// A mode is a way to time a command in a cage.
type mode func(s *site, argv ...string) contender

// reading times a search of the workspace beside a native one, less the time that each takes to start.
func (b *bench) reading(name string, caged mode, target float64) {
	s, files := b.user(), b.scale(15_000)
	s.fillProject(files)
	time.Sleep(2 * time.Second) // folders that have just changed are read again in every run
	grep := []string{"sh", "-c", "grep -rc needle src | cksum"}
	contenders := []contender{caged(s, grep...), caged(s, "true"), s.timed(grep...), s.timed("true")}
	if name == "staged" {
		contenders = append(contenders, s.onBareOverlay(grep...))
	}
	times := b.race(20, contenders...)
	b.ratio(fmt.Sprintf("`grep -r` over %d workspace files, %s, start-up aside", files, name), times[0]-times[1], "native", times[2]-times[3], target)
	for _, bare := range times[4:] {
		b.ratio("the same", times[0]-times[1], "a bare overlay", bare-times[3], noTarget)
	}
}

// onBareOverlay shows what overlayfs costs with no cage around it, mounting and unmounting aside.
func (s *site) onBareOverlay(argv ...string) contender {
	const script = `layers=$(mktemp -d ~/layers.XXXXXX); mkdir $layers/{upper,work}
		mount -t overlay bare -o "userxattr,volatile,lowerdir=$PWD,upperdir=$layers/upper,workdir=$layers/work" .
		cd "$PWD"; TIMEFORMAT=%R; { time "$@" >/dev/null; } 2>&1`
	return s.selfTimed(append([]string{"unshare", "-Urm", "bash", "-ec", script, "bash"}, argv...)...)
}

// unpacking does the same for tar, until the files are in the tree and cagerun has ended.
func (b *bench) unpacking(name string, caged mode) {
	s, files := b.user(), b.scale(20_000)
	s.write("source.tar", sourceArchive(files))
	fresh := func(unpack contender) contender {
		return func() time.Duration {
			took := s.idly("source", unpack)()
			if found := s.run("sh", "-c", "find source -type f | wc -l"); found != strconv.Itoa(files) {
				failf("%s of %d files were unpacked", found, files)
			}
			return took
		}
	}
	argv := []string{"tar", "xf", "source.tar"}
	contenders := []contender{fresh(caged(s, argv...)), caged(s, "true"), fresh(s.timed(argv...)), s.timed("true")}
	if name == "staged" {
		contenders = append(contenders, s.idly("source", s.onBareOverlay(argv...)))
	}
	times := b.race(5, contenders...)
	b.ratio(fmt.Sprintf("`tar xf` of %d source files, %s, start-up aside", files, name), times[0]-times[1], "native", times[2]-times[3], noTarget)
	const target = 18 * time.Microsecond
	perFile := func(took time.Duration) time.Duration { return (took - times[2]) / time.Duration(files) }
	added, peer, bare := perFile(times[0]-times[1]+times[3]), "", ""
	for _, took := range times[4:] {
		peer, bare = "a bare overlay", fmt.Sprint(perFile(took).Microseconds(), " µs")
	}
	b.row("the time added for each file", fmt.Sprint(added.Microseconds(), " µs"), peer, bare, "", fmt.Sprint("within ", target), added <= target)
}

// sourceArchive gives a tar of files that are sized as source is: half are under
// 3 KiB, and one in a hundred is over 80 KiB. A folder holds 12 on average.
func sourceArchive(files int) string {
	var archive strings.Builder
	w, random := tar.NewWriter(&archive), rand.New(rand.NewPCG(1, 1))
	text := bytes.Repeat([]byte(sourceLine), 1<<15)
	dir, modified := "source", time.Now().Add(-time.Hour)
	for i := range files {
		if i == 0 || random.IntN(12) == 0 {
			for up := random.IntN(3); dir != "source" && (up > 0 || strings.Count(dir, "/") > 5); up-- {
				dir = filepath.Dir(dir)
			}
			dir += fmt.Sprintf("/part%d", i)
			check(w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755, ModTime: modified}))
		}
		size := min(int(3072*math.Exp(1.4*random.NormFloat64())), len(text))
		check(w.WriteHeader(&tar.Header{Name: fmt.Sprintf("%s/file%d.c", dir, i), Size: int64(size), Mode: 0o644, ModTime: modified}))
		must(w.Write(text[:size]))
	}
	check(w.Close())
	return archive.String()
}

const sourceLine = "static int value = 1; /* a line of source */\n"

// fillRepository makes a large project with 15 globs and a secret file.
func (s *site) fillRepository(files int) {
	s.fillProject(files)
	rules := "protect:\n"
	for i := range 15 {
		rules += fmt.Sprintf("  - glob: \"**/part%d/*.sql\"\n", i)
	}
	s.write(".cage.yaml", rules)
	// The index lists them all, but one blob will do: nothing here reads it.
	s.run("sh", "-ec", `blob=$(git hash-object -w README.md); find src -type f | sed "s/^/100644 $blob\t/" | git update-index --index-info
		git add .cage.yaml; git -c gc.auto=0 commit -qm files`)
	s.write(".env", "TOKEN=made-up\n")
}

// fillProject writes source files, 15 to a folder as in the Linux kernel.
func (s *site) fillProject(files int) {
	text := []byte(strings.Repeat(sourceLine, 40))
	for i := range files {
		path := s.path(fmt.Sprintf("src/%d/%d/%d.c", i/750, i/15, i))
		check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, text, 0o644)))
	}
	check(s.Own(s.path("src")))
}
