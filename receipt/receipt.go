// Package receipt records what a run tried, and keeps those records in a
// signed, hash-chained log. It shows that a record was changed; it cannot stop
// the key's owner from writing a new log.
package receipt

import (
	"crypto/rand"
	"fmt"
	"os"
	"time"

	"cagerun/policy"
)

// Schema names the format of a receipt.
const Schema = "cagerun.receipt.v1"

// Kind says what a receipt records.
type Kind string

// The kinds of receipt.
const (
	KindRun      Kind = "run"
	KindCheck    Kind = "check"
	KindApproval Kind = "approval"
	KindSalvage  Kind = "salvage"
)

// A Receipt is one record of the log.
type Receipt struct {
	Schema      string       `json:"schema"`
	ID          string       `json:"receipt_id"`
	Timestamp   string       `json:"timestamp_utc"`
	Kind        Kind         `json:"kind"`
	Stamp       policy.Stamp `json:"stamp"`
	Rule        policy.Rule  `json:"policy_rule"`
	Explanation string       `json:"explanation"`
	Replay      string       `json:"replay"`
	Command     []string     `json:"command"`
	Directory   string       `json:"directory"`
	Workspace   string       `json:"workspace"`
	Home        string       `json:"home,omitempty"`
	Host        string       `json:"host,omitempty"`
	CI          *CI          `json:"ci,omitempty"`
	Exit        Exit         `json:"exit"`

	Findings    []policy.Finding `json:"findings"`
	Notes       []policy.Note    `json:"notes"`
	Processes   []policy.Process `json:"processes"`
	Programs    []string         `json:"programs"`
	Connections []Connection     `json:"connections"`
	Changes     []Change         `json:"changes"`
	Outputs     []Output         `json:"outputs"`
	Overrides   []string         `json:"overrides"`
	Dropped     Dropped          `json:"dropped"`

	Usage  Usage  `json:"usage"`
	Tier   Tier   `json:"cage_tier"`
	Policy Policy `json:"policy"`

	// ImageDigest identifies the root filesystem, unless that was the host's.
	ImageDigest string `json:"image_digest,omitempty"`

	// Lasting is set for a lasting cage.
	Lasting *Lasting `json:"lasting,omitempty"`

	// A check adds the snippet's output, hash and language.
	CageOutput   *string `json:"cage_output,omitempty"`
	SourceSHA256 string  `json:"source_sha256,omitempty"`
	Language     string  `json:"language,omitempty"`
	// Source is the snippet itself.
	Source string `json:"source,omitempty"`
	// ModelExplanation never bears on the stamp.
	ModelExplanation *ModelExplanation `json:"model_explanation,omitempty"`
	// An approval names the receipt that it approves.
	Approves string `json:"approves,omitempty"`
	// A salvage names the BLOCKED run whose changes it took.
	Salvages string `json:"salvages,omitempty"`

	// Append fills in the rest. Redacted names the fields that lost text.
	Redacted []string `json:"redacted"`
	Chain    Chain    `json:"chain"`
	// Signature must stay last: it covers all that comes before it.
	Signature string `json:"signature,omitempty"`

	signed      []byte
	maybeSecret []string
}

// Lasting lists what was run in a lasting cage, in order. Dropped counts the commands past the list's cap.
type Lasting struct {
	Name     string    `json:"name"`
	Commands []Command `json:"commands"`
	Dropped  int       `json:"dropped"`
}

// A Command is one of a lasting cage. Status is as a shell gives it, and null if its end was not seen.
type Command struct {
	Argv   []string `json:"argv"`
	Status *int     `json:"status"`
}

// A ModelExplanation is a language model's wording of a check's result.
type ModelExplanation struct {
	Model string `json:"model"`
	Text  string `json:"text"`
}

// Chain places a receipt in its log.
type Chain struct {
	Sequence uint64 `json:"sequence"` // from 1
	Previous string `json:"previous"` // SHA-256 of the line before, or of the key
	Key      string `json:"key"`      // the log's Ed25519 public key
}

// New starts a receipt with a fresh id, and says where this process runs.
func New(kind Kind, now time.Time) *Receipt {
	var random [4]byte
	_, _ = rand.Read(random[:]) // never fails: crypto/rand ends the program instead
	now = now.UTC()
	id := fmt.Sprintf("CR-%s-%X", now.Format("20060102-150405"), random)
	host, _ := os.Hostname() // the field may be empty
	return &Receipt{Schema: Schema, ID: id, Timestamp: now.Format(time.RFC3339), Kind: kind, Replay: "cagerun replay " + id, Host: host, CI: findCI()}
}

// DecidesOn gives the id of the run that an approval or a salvage is about; "" for any other receipt.
func (r *Receipt) DecidesOn() string { return r.Approves + r.Salvages }

// Record copies a verdict into the receipt.
func (r *Receipt) Record(v policy.Verdict) {
	r.Stamp, r.Rule, r.Explanation = v.Stamp, v.Rule, v.Explanation
	r.Findings, r.Notes, r.Processes = v.Findings, v.Notes, v.Processes
	r.Dropped.Findings, r.Dropped.Notes, r.Dropped.Processes = v.DroppedFindings, v.DroppedNotes, v.DroppedProcesses
	r.Programs, r.Dropped.Programs = v.Programs, v.DroppedPrograms
}

// Exit says how the command ended. Code is null after a signal, and Signal,
// a name such as "SIGTERM", is null otherwise.
type Exit struct {
	Code   *int    `json:"code"`
	Signal *string `json:"signal"`
	Reason Reason  `json:"reason"`
}

// Reason is why a command ended.
type Reason string

// The reasons.
const (
	Exited      Reason = "exited"
	Signalled   Reason = "signal"
	TimedOut    Reason = "timeout"
	OutOfMemory Reason = "out_of_memory"
	Halted      Reason = "halted"
	Interrupted Reason = "interrupted"
	// A lasting cage is Stopped by a user or a service, or for being Idle.
	Stopped Reason = "stopped"
	Idle    Reason = "idle"
)

// A Connection sums the traffic to one allowed host and port.
type Connection struct {
	Host     string `json:"host"`
	Port     int    `json:"port"`
	BytesOut int64  `json:"bytes_out"`
	BytesIn  int64  `json:"bytes_in"`
}

// A Change is one path that the command changed. Path is relative to the
// workspace, or absolute outside it.
type Change struct {
	Path       string       `json:"path"`
	Kind       ChangeKind   `json:"kind"`
	Rule       *policy.Rule `json:"rule"`
	Outcome    Outcome      `json:"outcome"`
	Overridden bool         `json:"overridden"`
	Before     *string      `json:"sha256_before"`
	After      *string      `json:"sha256_after"`
}

// ChangeKind says what happened to a path.
type ChangeKind string

// The kinds of change.
const (
	Added    ChangeKind = "added"
	Modified ChangeKind = "modified"
	Deleted  ChangeKind = "deleted"
)

// Outcome says what became of a change.
type Outcome string

// The outcomes.
const (
	Applied  Outcome = "applied"
	Held     Outcome = "held"
	Withheld Outcome = "withheld"
	Reverted Outcome = "reverted"
)

// An Output is one collected file.
type Output struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Dropped counts what each capped list left out.
type Dropped struct {
	Findings    int `json:"findings"`
	Notes       int `json:"notes"`
	Processes   int `json:"processes"`
	Programs    int `json:"programs"`
	Connections int `json:"connections"`
	Changes     int `json:"changes"`
}

// Usage is what the command consumed.
type Usage struct {
	WallMS     int64 `json:"wall_ms"`
	CPUMS      int64 `json:"cpu_ms"`
	MemoryPeak int64 `json:"memory_peak_bytes"`
}

// Tier states the mechanisms that were in force.
type Tier struct {
	Witness   string `json:"witness"`   // tripwire, syscalls or tripwire_only
	Limits    string `json:"limits"`    // cgroup2, cgroup1 or watchdog
	Disk      string `json:"disk"`      // watchdog
	Workspace string `json:"workspace"` // staged, live, copy, scratch or none
	Rootless  bool   `json:"rootless"`
	// Interruptible says that a signal could interrupt a trapped call, as before Linux 5.19.
	Interruptible bool `json:"interruptible,omitempty"`
	// Unlinked says that the kernel lacked veth or netfilter, so that the cage had only its loopback.
	Unlinked bool `json:"unlinked,omitempty"`
}

// Policy is the policy of a run, whole enough to replay it.
type Policy struct {
	Profile  string        `json:"profile"`
	SHA256   string        `json:"sha256"`
	Settings policy.Policy `json:"settings"`
}
