package runtime

import (
	"cmp"
	"io"
	"os"
	"time"

	"cagerun/policy"
	"cagerun/policy/access"
	"cagerun/receipt"
	"cagerun/runtime/stdio"
	"cagerun/runtime/witness"
)

// A Kind says what a run has as its workspace, and what may be kept of it.
type Kind int

// The kinds of run.
const (
	// Ordinary runs in the caller's workspace, and its stamp decides on its changes.
	Ordinary Kind = iota
	// Throwaway runs in the caller's workspace, and only its --output is kept.
	Throwaway
	// DryRun runs in the caller's workspace, and neither changes nor output are kept.
	DryRun
	// Scratch is Ordinary in an empty workspace in memory, ScratchDir.
	Scratch
	// ScratchDryRun is DryRun in such a workspace.
	ScratchDryRun
	// BuildStep is a RUN of a Dockerfile. It has no workspace, and changes only Step.Base.
	BuildStep
	// trial is the doctor's. Its workspace is Dir itself, whatever repository lies around that.
	trial
)

func (k Kind) keepsChanges() bool { return k == Ordinary || k == Scratch }
func (k Kind) keepsOutput() bool  { return k.keepsChanges() || k == Throwaway }

// scratch reports whether the workspace is an empty one in memory.
func (req *Request) scratch() bool {
	return req.Kind == Scratch || req.Kind == ScratchDryRun || req.Policy.Profile == policy.SnippetProfile || req.Policy.Profile == policy.CIJobProfile
}

func (req *Request) scratchDir() string { return cmp.Or(req.ScratchAt, ScratchDir) }

// store logs a receipt, and tells the caller.
func (req *Request) store(log *receipt.Log, rec *receipt.Receipt, secrets []string) error {
	err := log.Append(rec, secrets)
	if err == nil && req.Logged != nil {
		req.Logged(rec)
	}
	return err
}

// A Request describes one run.
type Request struct {
	Kind    Kind
	Command []string
	Policy  policy.Policy
	// DefaultTimeout bounds a run whose policy has no timeout, unless the ceiling is lower.
	DefaultTimeout time.Duration
	// DefaultMemory does the same for memory, where it is under the usual limit.
	DefaultMemory int64
	// Dir, Home, StateDir and ConfigDir are absolute.
	Dir, Home, StateDir, ConfigDir string
	Environ                        []string
	// Redact lists secrets that the command gets without a grant. They are only kept out of the receipt.
	Redact []string
	// MaybeSecret lists values that the command gets, and that may be secrets. See receipt.Receipt.RedactInArguments.
	MaybeSecret []string

	// A nil stream is empty.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Shell is the caller's job control. It is needed if a stream is a terminal, or the caller can send SIGTSTP.
	Shell stdio.Shell
	// Warn prints one line for the user; Progress hears how a long apply goes.
	Warn     func(string)
	Progress func(done, total int)
	// TellFindings has the first finding of each rule told at once, with its remedy.
	TellFindings bool
	// Pulling, if set, hears how an image's download goes.
	Pulling func(done, total int64)
	// Logged, if set, hears of each receipt that is stored: the run's own, and those of crashed runs.
	Logged func(*receipt.Receipt)

	// Lasting, if set, makes the run a lasting cage.
	Lasting *Lasting

	Step Step
	// ScratchAt, if set, is where a scratch workspace lies, and is the cage's $HOME.
	ScratchAt string
	// ScratchFiles are what a scratch workspace starts with.
	ScratchFiles map[string][]byte
	// Collect names the files of a scratch workspace that Result.Files is to have.
	Collect []string
	// Files are added to the cage by absolute path, and Env to its environment.
	Files map[string][]byte
	Env   []string
	// Report, if set, becomes the command's descriptor 3. The run closes it.
	Report *os.File
	// FileSize, if set, limits the size of each file that the command writes.
	FileSize int64
	// Judge, if set, holds what is known beforehand.
	Judge *policy.Judge
	// Observe, if set, hears of each change and execution while its caller waits.
	Observe func(Event)
	// Finish, if set, may edit the receipt before it is logged.
	Finish func(*receipt.Receipt, *access.Layout)
	// Await, if set, is called with a scratch cage built. It sets the Command and
	// ScratchFiles that replace those it was built for; with LateStreams, the streams too.
	Await       func() error
	LateStreams bool
	// Done, if set, hears of a run that ended without error, before its cage is taken down.
	Done func(*Result)
}

// ScratchDir is where a scratch workspace appears.
const ScratchDir = "/work"

// An Event is what Request.Observe hears of.
type Event = witness.Event
