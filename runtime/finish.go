package runtime

import (
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strings"

	"cagerun/internal/osfile"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/seccomp"
	"cagerun/workspace"
)

// A Result is a finished run.
type Result struct {
	Receipt *receipt.Receipt
	// Own is the command's own exit status, 128+n after signal n.
	Own int
	// Files are those of Request.Collect that the command left, unless it is BLOCKED.
	Files map[string][]byte
}

// cagerun's exit statuses for a run.
const (
	StatusBlocked = 3
	StatusHalted  = 4
	StatusHeld    = 5
	StatusTimeout = 124
	StatusMemory  = 137
)

// Status gives cagerun's exit status for the run.
func (r *Result) Status() int {
	switch rec := r.Receipt; {
	case rec.Exit.Reason == receipt.Halted:
		return StatusHalted
	case rec.Stamp.Worse(policy.Held):
		return StatusBlocked
	case rec.Exit.Reason == receipt.TimedOut:
		return StatusTimeout
	case rec.Exit.Reason == receipt.OutOfMemory:
		return StatusMemory
	case rec.Stamp == policy.Held:
		return StatusHeld
	default:
		return r.Own
	}
}

// finish judges a run whose cage is dead. Every witness is drained first: the
// verdict decides what reaches the user's tree.
func (r *run) finish(s *supervisor) (*Result, error) {
	rec := r.receipt
	r.witness.Stop()
	r.keeping.close()
	r.teller.stop()
	outputErr := s.drain()
	r.streams = nil
	rec.Connections, rec.Dropped.Connections = r.network.close()
	rec.Tier.Witness, rec.Usage = witnessTier(r.witness.Tripwire != nil, r.witness.Listening()), s.usage
	rec.Tier.Interruptible, rec.Tier.Unlinked = r.witness.Listening() && seccomp.Interruptible(), r.network.Unlinked() != nil
	rec.Usage.MemoryPeak = s.monitor.Peak
	result := &Result{Receipt: rec}
	rec.Exit, result.Own = s.exit()
	r.keeping.record(result)
	if result.Own != 0 && len(r.leftOut) > 0 && !r.layout.Snippet {
		r.judge.Record(policy.Ruling{Note: policy.LeftOut, Hint: "--env NAME"}, strings.Join(r.leftOut, " "), "")
	}

	if result.Own == 0 && rec.Exit.Reason == receipt.Exited {
		r.witness.ExcuseErrands()
	}
	r.noteOutputs(r.outputs)

	collected := r.collect()
	stageErr := r.finishStage()
	if stageErr != nil {
		incomplete(r.judge, stageErr.Error())
	}
	r.finishMachine()
	rec.Record(r.judge.Verdict())
	if rec.Stamp != policy.Blocked {
		result.Files = collected
	}
	if len(rec.Findings) > 0 && !r.layout.Snippet {
		rec.Findings = r.mender().Mend(rec.Findings)
	}
	if r.Finish != nil {
		r.Finish(rec, r.layout)
	}
	rec.RedactInArguments(r.maybeSecret())
	log, _ := r.log() // start has checked it
	logErr := r.store(log, rec, r.unrecorded())
	if logErr != nil {
		logErr = fmt.Errorf("log the receipt: %w", logErr)
	}
	// What could not be finished stays, for the next run to recover.
	err := errors.Join(stageErr, logErr)
	r.journal.keep = err != nil
	return result, errors.Join(err, outputErr)
}

// unrecorded lists the values that no receipt, journal or report may hold.
func (r *run) unrecorded() []string { return slices.Concat(r.network.secrets.Values(), r.Redact) }

// maybeSecret adds the value of each variable that was passed by name, unless it is the path of a file.
func (r *run) maybeSecret() []string {
	values := slices.Clone(r.MaybeSecret)
	for _, name := range r.policy.Env {
		if value, set := policy.Getenv(r.Environ, name); set && (!filepath.IsAbs(value) || !osfile.Exists(value)) {
			values = append(values, value)
		}
	}
	return values
}

// finishStage applies, holds or withholds the changes and the output, and lists them in the receipt.
func (r *run) finishStage() error {
	rec := r.receipt
	end := workspace.Ending{NeverApply: !r.Kind.keepsChanges(), Leaks: r.network.leakCheck(), Progress: r.Progress}
	if output := r.output.survey(rec, r.stage, end.Leaks); r.Kind.keepsOutput() {
		end.Output = output
	}
	end.Reviewed = func(changes iter.Seq[receipt.Change]) {
		r.baseline.judge(r.judge, *rec, changes, r.network.secrets)
	}
	if r.baseline != nil && !r.witness.Listening() {
		incomplete(r.judge, "its programs cannot be seen on this host, so they were not compared with the baseline")
	}
	end.Reviewed(nil) // a run that changed nothing is not reviewed, yet its stamp decides on its caches
	result, err := r.stage.Finish(end)
	rec.Changes, rec.Dropped.Changes, rec.Overrides = result.Changes, result.Dropped, r.stage.Overrides()
	return err
}

// incomplete files that part of a run went unseen or unfinished.
func incomplete(judge *policy.Judge, why string) {
	judge.Find(policy.Finding{Rule: policy.Incomplete, Target: why})
}
