package receipt

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
)

// maxSize bounds one receipt, in the log or in a file.
const maxSize = 256 << 20

// errNoLog means that no run has been recorded yet.
var errNoLog = errors.New("no receipt log")

// A Log is the receipts of one user. Any number of goroutines and processes
// may use it at once.
type Log struct {
	dir string
	// sealAt is segmentSize, but in tests.
	sealAt int64
	key    atomic.Pointer[signingKey] // saves deriving it again
}

// At names the log under stateDir and touches nothing: reading a log that does
// not exist finds it empty, and only Append creates it.
func At(stateDir string) *Log {
	return &Log{dir: filepath.Join(stateDir, "receipts"), sealAt: segmentSize}
}

// Open readies the log for Append: it loads or creates the key and does all
// other one-time work, so a caller can overlap that with starting the cage.
func Open(stateDir string) (*Log, error) {
	l := At(stateDir)
	f, _, err := l.openKey(os.O_RDWR)
	if err != nil {
		return nil, fmt.Errorf("open the receipt log: %w", err)
	}
	_, err = json.Marshal(&Receipt{}) // fills encoding/json's cache of encoders
	return l, errors.Join(err, f.Close())
}

// Writable gives what would keep a run from opening the log. It creates nothing.
func (l *Log) Writable() error {
	if public, err := l.publicKey(); public == nil {
		return err
	}
	f, _, err := l.openKey(os.O_RDWR)
	if err != nil {
		return err
	}
	return f.Close()
}

// Close forgets the key. A Log holds no file open between calls.
func (l *Log) Close() error {
	l.key.Store(nil)
	return nil
}

// openKey opens and reads the key; for writing, it first creates a missing log.
func (l *Log) openKey(flags int) (*os.File, *signingKey, error) {
	path := filepath.Join(l.dir, keyFile)
	f, err := openFile(path, flags)
	if errors.Is(err, fs.ErrNotExist) {
		if flags != os.O_RDONLY {
			if err := create(l.dir); err != nil {
				return nil, nil, err
			}
		} else if names, _ := os.ReadDir(l.dir); len(names) == 0 {
			return nil, nil, errNoLog
		}
		f, err = openFile(path, flags)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, l.keyLost()
	} else if err != nil {
		return nil, nil, err
	}
	text, err := readAt(f, 0, 256)
	key := l.key.Load()
	if err == nil && (key == nil || key.text != string(text)) {
		if key, err = parseKey(string(text)); err != nil {
			err = l.keyLost()
		}
	}
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	l.key.Store(key)
	return f, key, nil
}

func (l *Log) keyLost() error {
	return fmt.Errorf("the log in %q %w: its file %q is missing or damaged; restore that, or move the folder away to start a new log",
		l.dir, ErrTampered, keyFile)
}

// Append redacts r in place, also of the given secret values, then chains,
// signs and stores it. Lists that r shares with its caller are left alone.
// Nothing is synced: the receipt survives kill -9, but maybe not a power cut.
func (l *Log) Append(r *Receipt, secrets []string) error {
	r.clean(secrets)
	if err := l.append(r); err != nil {
		return fmt.Errorf("store receipt %s: %w", r.ID, err)
	}
	return nil
}

func (l *Log) append(r *Receipt) error {
	if len(r.ID) != idSize {
		return errors.New("malformed id")
	}
	s, err := l.openStore(true)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.repair(); err != nil {
		return err
	}
	if s.size-s.log.base >= l.sealAt {
		if err := s.log.seal(s.size, max(s.head.sequence, s.start.sequence+1)); err != nil {
			return err
		}
	}
	r.Chain = s.head.next(s.key)
	line, err := r.sign(s.key)
	if err != nil {
		return err
	}
	if len(line) >= maxSize {
		return fmt.Errorf("larger than %d MiB", maxSize>>20)
	}
	return s.append(line)
}
