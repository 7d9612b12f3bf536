package runtime

import (
	"slices"
	"sync"

	"cagerun/advice"
	"cagerun/internal/termtext"
	"cagerun/netns/preset"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/runtime/stdio"
	"cagerun/secret"
)

// A teller speaks to the user while the command runs. It keeps cagerun's lines out of a
// full-screen program, and words the first finding of each rule as soon as it is made.
type teller struct {
	warn func(string)

	mu      sync.Mutex
	streams *stdio.Streams // nil unless the command is running
	alerts  chan alert     // nil unless findings are to be told
	told    []policy.Rule
	telling sync.WaitGroup
}

// An alert is a finding, and whether a program was drawing the screen when it was made.
type alert struct {
	policy.Finding
	drawing bool
}

func newTeller(req *Request) *teller {
	t := &teller{warn: req.Warn}
	if req.TellFindings {
		t.alerts = make(chan alert, len(policy.Rules()))
	}
	return t
}

// start begins to tell findings, also those made since the command started.
func (t *teller) start(streams *stdio.Streams, word func(policy.Finding) string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.streams = streams
	// Wording a finding may start a tool to expand its preset, and no witness should wait for that.
	if alerts := t.alerts; alerts != nil {
		t.telling.Go(func() {
			for a := range alerts {
				t.show(streams, word(a.Finding), a.drawing)
			}
		})
	}
}

// found queues the first finding of a rule. A limit ends the command, so the summary follows at once.
func (t *teller) found(f policy.Finding) {
	limits := []policy.Rule{policy.TimeLimit, policy.MemoryLimit, policy.DiskLimit, policy.ProcessLimit, policy.OutputLimit}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.alerts != nil && !slices.Contains(t.told, f.Rule) && !slices.Contains(limits, f.Rule) {
		t.told = append(t.told, f.Rule)
		t.alerts <- alert{f, t.streams != nil && t.streams.Drawing()}
	}
}

// say is Request.Warn, for any moment of a run.
func (t *teller) say(line string) {
	t.mu.Lock()
	streams := t.streams
	t.mu.Unlock()
	t.show(streams, line, streams != nil && streams.Drawing())
}

func (t *teller) show(streams *stdio.Streams, line string, drawing bool) {
	if streams == nil || !streams.Tell("cagerun: "+termtext.Printable(line), drawing) {
		t.warn(line)
	}
}

// stop tells what is queued, and lets go of the terminal.
func (t *teller) stop() {
	t.mu.Lock()
	if t.alerts != nil {
		close(t.alerts)
	}
	t.streams, t.alerts = nil, nil
	t.mu.Unlock()
	t.telling.Wait()
}

// found hears of each distinct finding, while the process that caused it may still be waiting.
func (r *run) found(f policy.Finding) {
	r.journal.finding(f)
	r.teller.found(f)
	if r.policy.FailFast && f.Stamp == policy.Blocked && r.journal != nil && r.journal.begun.Load() {
		r.cage.KillAll()
	}
}

func (r *run) word(f policy.Finding) string {
	return secret.NewRedactor(r.unrecorded()).Text(advice.AtOnce(r.receipt, r.mender().Mend([]policy.Finding{f})[0]))
}

func (r *run) mender() *advice.Mender {
	m := newMender(r.Request, r.receipt, r.policy, r.ceiling.Ceiling)
	m.Shown = r.layout.Readable
	return m
}

// Mender gives the advice for a finished run, on the host and under the ceiling as they are now.
func Mender(here *Request, rec *receipt.Receipt) (*advice.Mender, error) {
	c, err := readCeiling()
	return newMender(here, rec, &rec.Policy.Settings, c.Ceiling), err
}

func newMender(req *Request, rec *receipt.Receipt, p *policy.Policy, c *policy.Ceiling) *advice.Mender {
	writable := slices.DeleteFunc(append([]string{rec.Workspace}, p.AllowWrite...), func(dir string) bool { return dir == "" })
	return &advice.Mender{
		Home: rec.Home, Dir: rec.Directory, Workspace: rec.Workspace, Own: []string{req.StateDir, req.ConfigDir}, Policy: p, Ceiling: c,
		Presets: &preset.Host{Home: req.Home, Environ: req.Environ, StateDir: req.StateDir, Writable: writable},
	}
}

// Ceiling reads the administrator's ceiling; it is nil if there is none.
func Ceiling() (*policy.Ceiling, error) {
	c, err := readCeiling()
	return c.Ceiling, err
}
