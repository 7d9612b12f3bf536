package receipt

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzForeignFiles(f *testing.F) {
	signed := must(os.ReadFile("testdata/v1/receipts/log.jsonl"))
	f.Add(signed[:bytes.IndexByte(signed, '\n')])
	f.Add([]byte("\ufeffkey  " + strings.Repeat("Ab", 32) + " a name # why\r\n"))
	f.Add([]byte(`{"schema":"cagerun.receipt.v1","key":"`))
	path := filepath.Join(f.TempDir(), "file")
	f.Fuzz(func(t *testing.T, data []byte) {
		check(t, os.WriteFile(path, data, 0o600))
		if r, err := ReadForeign(path); err == nil && !bytes.Contains(signed, r.JSON()) {
			t.Errorf("accepted a receipt that nobody signed: %s", r.JSON())
		}
		keys := Keys{}
		_ = keys.AddFile(path) // what it took before an error must be sound too
		for key := range keys {
			if len(key) != 64 || !bytes.Contains(bytes.ToLower(data), []byte(key)) {
				t.Errorf("took the key %q", key)
			}
		}
	})
}
