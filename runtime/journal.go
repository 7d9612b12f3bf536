package runtime

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"cagerun/internal/statedir"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/runtime/cage"
	"cagerun/runtime/limits"
	"cagerun/secret"
	"cagerun/workspace"
)

// A journal is a run's folder under active/, locked while its supervisor lives.
// It holds the staged layers and enough of the receipt to record the run after
// a crash: a line for the run, then one for each finding.
type journal struct {
	dir      string
	lock     *os.File
	file     *os.File
	commands *os.File // of a lasting cage
	begun    atomic.Bool
	redactor *secret.Redactor
	// keep leaves the folder for recovery.
	keep bool
}

const (
	journalName    = "journal"
	journalVersion = 1
)

// A journalHead is the first line. It has no receipt until the command starts.
type journalHead struct {
	Version int              `json:"version"`
	Receipt *receipt.Receipt `json:"receipt"`
	Cgroups []string         `json:"cgroups"`
}

func openJournal(stateDir, id string) (*journal, error) {
	dir := filepath.Join(stateDir, statedir.Active, id)
	// Until it is locked, another run may take the folder for a crashed one's and remove it.
	for {
		err := os.MkdirAll(dir, 0o700)
		if err != nil {
			return nil, fmt.Errorf("create the run's folder: %w; set XDG_STATE_HOME to a writable folder", err)
		}
		if j, err := lockJournal(dir, 0); !errors.Is(err, fs.ErrNotExist) {
			return j, err
		}
	}
}

func lockJournal(dir string, flags int) (*journal, error) {
	lock, err := statedir.LockDir(dir, unix.LOCK_EX|flags)
	if err != nil {
		return nil, err
	}
	if err := unix.Access(dir, unix.F_OK); err != nil { // whoever had the lock may have removed it
		_ = lock.Close()
		return nil, &os.PathError{Op: "lock", Path: dir, Err: err}
	}
	return &journal{dir: dir, lock: lock}, nil
}

// pause records the cgroups of a cage that waits for its command, so that they
// are removed if it is killed there.
func (j *journal) pause(cgroups []string) error {
	return j.head(journalHead{journalVersion, nil, cgroups})
}

// begin records that the command is about to start.
func (j *journal) begin(rec *receipt.Receipt, cgroups, secrets []string) error {
	j.redactor = secret.NewRedactor(secrets)
	head := *rec
	head.Command, head.Policy.Settings.Env = j.redactor.Args(rec.Command), j.redactor.Args(rec.Policy.Settings.Env)
	if err := j.head(journalHead{journalVersion, &head, cgroups}); err != nil {
		return err
	}
	j.begun.Store(true)
	return nil
}

// head writes the first line, over a shorter one if the run was paused.
func (j *journal) head(head journalHead) (err error) {
	if j.file == nil {
		j.file, err = os.OpenFile(filepath.Join(j.dir, journalName), os.O_WRONLY|os.O_CREATE, 0o600)
	} else {
		_, err = j.file.Seek(0, io.SeekStart)
	}
	if err == nil {
		err = json.NewEncoder(j.file).Encode(head)
	}
	if err != nil {
		return fmt.Errorf("write the run's journal: %w", err)
	}
	return nil
}

// finding keeps a finding, so that killing cagerun cannot make a BLOCKED run approvable.
func (j *journal) finding(f policy.Finding) {
	if j != nil && j.begun.Load() {
		f.Target, f.Hint, f.Process = j.redactor.Text(f.Target), j.redactor.Text(f.Hint), j.redactor.Text(f.Process)
		_ = json.NewEncoder(j.file).Encode(f) // the finding is still in memory, and reaches the receipt
	}
}

func (j *journal) close() {
	if j == nil {
		return
	}
	_, _ = j.file.Close(), j.commands.Close() // either may be nil
	if !j.keep {
		_ = os.RemoveAll(j.dir) // the next run tries again
	}
	_ = j.lock.Close()
}

// readJournal gives a run's first line, and a judge that holds its findings. The head is
// zero if the command never started: the journal is then missing, or that line is torn.
func readJournal(dir string) (head journalHead, judge *policy.Judge) {
	file, err := os.Open(filepath.Join(dir, journalName))
	if err != nil {
		return journalHead{}, nil
	}
	defer file.Close()
	lines := json.NewDecoder(bufio.NewReader(file))
	if lines.Decode(&head) != nil {
		return journalHead{}, nil
	}
	if head.Receipt != nil && head.Receipt.Lasting != nil {
		head.Receipt.Lasting.Commands = readCommands(dir)
	}
	if head.Receipt != nil {
		judge = policy.NewJudge(head.Receipt.Policy.Profile, nil)
		for f := (policy.Finding{}); lines.Decode(&f) == nil; f = (policy.Finding{}) {
			judge.Find(f)
		}
	}
	return head, judge
}

// Recover records the runs whose supervisors have died, as the next run would.
func Recover(r *Request) error {
	log, err := receipt.Open(r.StateDir)
	if err == nil {
		recoverCrashed(r, log)
	}
	return err
}

// recoverCrashed records each run whose supervisor died, and cleans up after it.
func recoverCrashed(r *Request, log *receipt.Log) {
	active := filepath.Join(r.StateDir, statedir.Active)
	runs, _ := os.ReadDir(active) // this run's own folder has just been made there
	for _, entry := range runs {
		j, err := lockJournal(filepath.Join(active, entry.Name()), unix.LOCK_NB)
		if err != nil {
			continue // it is running
		}
		if err := recoverRun(r, log, j); err != nil {
			j.keep = true
			r.Warn(fmt.Sprintf("recover the interrupted run %s, whose files stay in %s: %v", entry.Name(), j.dir, err))
		}
		j.close()
	}
}

func recoverRun(r *Request, log *receipt.Log, j *journal) error {
	head, judge := readJournal(j.dir)
	if head.Version == 0 {
		return nil // the command never started
	}
	if head.Version != journalVersion {
		return fmt.Errorf("its format, %d, is a newer cagerun's", head.Version)
	}
	limits.Remove(cage.CgroupFS(), head.Cgroups)

	rec := head.Receipt
	if rec == nil {
		return nil // it was waiting for its command
	}
	incomplete(judge, "cagerun was killed during the run")
	result, err := workspace.Recover(workspace.Options{
		Home: r.Home, StateDir: r.StateDir, RunDir: j.dir, RunID: filepath.Base(j.dir), Judge: judge, Warn: r.Warn,
	})
	if err != nil {
		return err
	}
	rec.Changes, rec.Dropped.Changes = result.Changes, result.Dropped
	if _, err := log.Lookup(rec.ID); !errors.Is(err, receipt.ErrNotFound) {
		return nil // it died after logging its receipt
	}
	rec.Exit.Reason = receipt.Interrupted
	rec.Record(judge.Verdict())
	r.Warn(fmt.Sprintf("recorded the interrupted run %s as %s", rec.ID, rec.Stamp))
	return r.store(log, rec, nil)
}
