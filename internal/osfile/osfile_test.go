package osfile

import (
	"errors"
	"io/fs"
	"os"
	"testing"
)

func TestADanglingLinkIsAnEntryThatIsNeverWrittenThrough(t *testing.T) {
	dir := t.TempDir()
	link, target := dir+"/link", dir+"/target"
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	if err := WriteNew(os.OpenFile, link, []byte("x"), 0o600); !errors.Is(err, fs.ErrExist) {
		t.Errorf("writing to the link: %v", err)
	}
	if !HasEntry(link) || Exists(link) || HasEntry(target) {
		t.Errorf("the link is an entry: %v; it leads to a file: %v; its target was made: %v", HasEntry(link), Exists(link), HasEntry(target))
	}
	if err := WriteNew(os.OpenFile, target, []byte("x"), 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := os.ReadFile(link); !Exists(link) || string(data) != "x" {
		t.Errorf("the link leads to %q: %v", data, err)
	}
}
