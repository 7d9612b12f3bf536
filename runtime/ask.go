package runtime

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"cagerun/internal/osfile"
	"cagerun/internal/statedir"
	"cagerun/secret"
	"cagerun/secret/grant"
)

// A Question asks the user whether a run under --ask may reach a host. It is a
// file in the run's folder, which no cage can reach, and renaming it answers it.
type Question struct {
	Run string `json:"receipt_id"`
	// Host is the destination, as --allow takes it.
	Host      string   `json:"host"`
	Process   string   `json:"process"`
	Command   []string `json:"command"`
	Directory string   `json:"directory"`
}

// The folders, in a run's, of the questions and of each answer.
const (
	askedDir, allowedDir, refusedDir = "asked", "allowed", "refused"
	answerInterval                   = 100 * time.Millisecond
)

// asker gives the function by which the gateway asks, or nil without --ask.
func (r *run) asker(secrets *grant.Set) func(ctx context.Context, host, process string) bool {
	if !r.policy.Ask {
		return nil
	}
	return func(ctx context.Context, host, process string) bool {
		file := func(dir string) string { return filepath.Join(r.journal.dir, dir, digestOf(host)) }
		command := secret.NewRedactor(secrets.Values()).Args(r.Command)
		data, err := json.Marshal(Question{r.receipt.ID, host, process, command, r.layout.Cwd})
		for _, dir := range []string{askedDir, allowedDir, refusedDir} {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(file(dir)), 0o700))
		}
		if err = errors.Join(err, os.WriteFile(file(askedDir), data, 0o600)); err != nil {
			r.Warn("ask about " + host + ": " + err.Error())
			return false
		}
		r.Warn("the command wants to reach " + host + "; to answer, run 'cagerun ask' in another terminal")
		for osfile.Exists(file(askedDir)) && ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-time.After(answerInterval):
			}
		}
		return osfile.Exists(file(allowedDir))
	}
}

// digestOf makes a file name of a host, which may be longer than one.
func digestOf(host string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(host))) }

// Questions lists what the runs in progress are waiting to hear.
func Questions(stateDir string) []Question {
	questions := []Question{}
	runs, _ := os.ReadDir(filepath.Join(stateDir, statedir.Active)) // the folder is missing until the first run
	for _, run := range runs {
		dir := filepath.Join(stateDir, statedir.Active, run.Name())
		files, _ := os.ReadDir(filepath.Join(dir, askedDir)) // most runs ask nothing
		if len(files) == 0 || !statedir.Locked(dir) {
			continue
		}
		for _, file := range files {
			var q Question
			if data, err := os.ReadFile(filepath.Join(dir, askedDir, file.Name())); err == nil && json.Unmarshal(data, &q) == nil {
				questions = append(questions, q)
			}
		}
	}
	return questions
}

// ErrNotAsked reports an answer to a question that is not, or no longer, open.
var ErrNotAsked = errors.New("no run is waiting for that answer")

// Answer allows a run to reach a host that it has asked for, or refuses it.
func Answer(stateDir, run, host string, allow bool) error {
	dir, to := filepath.Join(stateDir, statedir.Active, run), refusedDir
	if allow {
		to = allowedDir
	}
	if strings.ContainsAny(run, "/.") {
		return ErrNotAsked
	}
	err := os.Rename(filepath.Join(dir, askedDir, digestOf(host)), filepath.Join(dir, to, digestOf(host)))
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotAsked
	} else if err != nil {
		return fmt.Errorf("answer the question: %w", err)
	}
	return nil
}
