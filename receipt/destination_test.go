package receipt

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestDestinationFollowsNoLinkMadeMeanwhile(t *testing.T) {
	_, receipts := filled(t, 1)
	home, work := t.TempDir(), t.TempDir()
	precious := filepath.Join(home, "receipt.json")
	check(t, os.WriteFile(precious, []byte("mine"), 0o644))
	file, folder := filepath.Join(work, "receipt.json"), filepath.Join(work, "out")
	check(t, os.Mkdir(folder, 0o755))
	toFile, toFolder := must(OpenDestination(file)), must(OpenDestination(filepath.Join(folder, "receipt.json")))

	check(t, os.Symlink(precious, file))
	check(t, os.Remove(folder))
	check(t, os.Symlink(home, folder))
	check(t, toFile.Write(receipts[0]))
	if toFolder.Write(receipts[0]) == nil {
		t.Error("wrote through a linked folder")
	}
	if got := must(os.ReadFile(precious)); string(got) != "mine" {
		t.Errorf("the link's target holds %q", got)
	}
	if got := must(os.ReadFile(file)); !bytes.Equal(got, must(Indent(receipts[0].JSON()))) {
		t.Errorf("the file holds %q", got)
	}
}

func TestDestinationCanBeAPipe(t *testing.T) {
	_, receipts := filled(t, 1)
	reader, writer, err := os.Pipe()
	check(t, err)
	defer reader.Close()
	defer writer.Close()
	check(t, must(OpenDestination(fmt.Sprintf("/dev/fd/%d", writer.Fd()))).Write(receipts[0]))
	want := must(Indent(receipts[0].JSON()))
	if got := must(io.ReadAll(io.LimitReader(reader, int64(len(want))))); !bytes.Equal(got, want) {
		t.Errorf("read %q", got)
	}
}

func TestUnusableDestinationIsRefusedBeforeTheRun(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{dir, dir + "/missing/receipt.json", "/dev/null/receipt.json"} {
		if _, err := OpenDestination(path); err == nil {
			t.Errorf("%s is accepted", path)
		}
	}
}
