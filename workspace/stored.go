package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf8"
)

// exact is a path that survives JSON, which would mend invalid UTF-8.
type exact string

func (e exact) quoted() string {
	if utf8.ValidString(string(e)) && !strings.HasPrefix(string(e), `"`) {
		return string(e)
	}
	return strconv.Quote(string(e))
}

func (e exact) MarshalText() ([]byte, error) { return []byte(e.quoted()), nil }

func (e *exact) UnmarshalText(text []byte) (err error) {
	s := string(text)
	if strings.HasPrefix(s, `"`) {
		s, err = strconv.Unquote(s)
	}
	*e = exact(s)
	return err
}

func convert[To, From ~string](from []From) []To {
	to := make([]To, len(from))
	for i, s := range from {
		to[i] = To(s)
	}
	return to
}

// replaceFile puts data at path whole or not at all. durable makes that hold
// through a power cut too.
func replaceFile(path string, data []byte, durable bool) error {
	// Never an existing name: in a layer, the command may have made that a link.
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".")
	if err != nil {
		return err
	}
	temp := f.Name()
	if _, err = f.Write(data); err == nil && durable {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(temp)
		return err
	}
	return os.Rename(temp, path)
}

func writeJSON[T any](path string, value T, durable bool) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return replaceFile(path, data, durable)
}

func readJSON[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("read %q: %w", path, err)
	}
	return value, nil
}

// checkSchema refuses a stored file that a later release wrote.
func checkSchema(path, got, want string) error {
	if got != want {
		return fmt.Errorf("read %q: its format %q is not known to this release; upgrade cagerun", path, got)
	}
	return nil
}
