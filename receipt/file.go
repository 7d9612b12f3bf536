package receipt

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"cagerun/policy"
)

// Indent lays out JSON for a file or a terminal. It escapes the controls that
// JSON lets through, such as U+009B and the bidirectional overrides.
func Indent(compact []byte) ([]byte, error) {
	var indented bytes.Buffer
	if err := json.Indent(&indented, compact, "", "  "); err != nil {
		return nil, err
	}
	out := make([]byte, 0, indented.Len()+1)
	for _, r := range indented.String() {
		if r < 0x7f || unicode.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return append(out, '\n'), nil
}

// ReadFile reads a receipt from a file, and checks that public signed it.
func ReadFile(path string, public ed25519.PublicKey) (*Receipt, error) {
	data, err := readSigned(path, maxSize)
	if err != nil {
		return nil, err
	}
	r, err := open(data, public)
	if err != nil {
		return nil, fmt.Errorf("the receipt in %q %w", path, err)
	}
	return r, nil
}

// readSigned gives the bytes of a receipt file as they would have been signed.
func readSigned(path string, limit int) ([]byte, error) {
	data, err := readLimited(path, limit)
	if errors.Is(err, syscall.ENAMETOOLONG) || errors.Is(err, syscall.EINVAL) {
		err = fs.ErrNotExist
	}
	if err == nil {
		data, err = canonical(data)
	}
	if err == nil && !bytes.Contains(data, []byte(`"cagerun.receipt.`)) {
		err = errors.New("it is other JSON")
	}
	if err != nil {
		return nil, policy.Usagef("read %q as a receipt: %w", path, err)
	}
	return data, nil
}

func readLimited(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if len(data) > limit {
		err = fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	return data, errors.Join(err, f.Close())
}
