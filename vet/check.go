// Package vet runs one snippet in an empty workspace, and logs one receipt for what
// was read in its source and what it did. A run shows only the branches that it took.
package vet

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"cagerun/internal/termtext"
	"cagerun/netns/gateway"
	"cagerun/policy"
	"cagerun/policy/access"
	"cagerun/receipt"
	"cagerun/runtime"
	"cagerun/runtime/stdio"
	"cagerun/secret"
	"cagerun/vet/snippet"
)

const (
	// snippetFile bounds each file that a snippet writes.
	snippetFile = 1 << 20
	// maxSearched bounds how much of a snippet's files is searched for decoys.
	maxSearched = 32 << 20
)

// A check is one snippet's run.
type check struct {
	subject  subject
	evidence evidence

	output  stdio.Capture
	written *os.File // the cage's end of the output
	drained sync.WaitGroup
	// tooLarge is set once a file is seen that hit the size limit.
	tooLarge atomic.Bool

	findDecoys func() func([]byte) []string
	mu         sync.Mutex // guards evidence.Decoys
}

// Check reads a snippet, runs it in an empty workspace, and logs one receipt
// for both. It takes the caller and the policy, which is of the snippet
// profile, from req. If model is not nil, it words any stamp but PASSED.
func Check(ctx context.Context, req *runtime.Request, source snippet.Source, model *Model) (*runtime.Result, error) {
	return CheckLater(ctx, req, source.Language, model, func() (string, error) { return source.Text, nil })
}

// packagesFor gives none with an image: the project's were installed for the host's interpreter.
func packagesFor(req *runtime.Request, language snippet.Language) packages {
	if req.Policy.Image != "" {
		return packages{}
	}
	return findPackages(language, req.Dir, req.Home)
}

// CheckLater is Check for a snippet that await gives once the cage is built.
func CheckLater(ctx context.Context, req *runtime.Request, language snippet.Language, model *Model, await func() (string, error)) (*runtime.Result, error) {
	decoys := newDecoys()
	c := &check{findDecoys: sync.OnceValue(func() func([]byte) []string { return secret.NewNeedles(decoys).All }), evidence: evidence{changes: &changes{}}}
	go c.findDecoys() // build the decoys' matcher while the cage is being built
	reader, err := startReader(language)
	if err != nil {
		return nil, err
	}
	defer reader.close()
	installed := packagesFor(req, language)
	launch := launchOf(language, installed)
	if req.Policy.Image != "" || req.Policy.Workdir != "" { // the snippet lies here, whatever folder they name
		req.Policy.Workdir = runtime.ScratchDir
	}
	interpreter, wrapped, err := findInterpreter(ctx, req, &launch)
	if err != nil {
		return nil, err
	}
	// Any snippet of the language gives the same cage, but for its file. So the cage is built while the reader starts.
	req.Command, req.ScratchFiles, c.evidence.Wrapped = []string{interpreter}, map[string][]byte{}, wrapped
	req.Await = func() error {
		text, err := await()
		if err != nil {
			return err
		}
		// While a warm cage waited, the user may have chosen another version, or installed a package.
		now, _, err := findInterpreter(ctx, req, &launch)
		if err != nil || now != interpreter || packagesFor(req, language) != installed {
			return errors.Join(runtime.ErrUnfit, err)
		}
		source := snippet.Source{Text: text, Language: language}
		c.subject = subject{source, reader.read(source, readerPatience)}
		file := c.subject.file()
		req.Command, req.ScratchFiles = []string{interpreter, file}, map[string][]byte{file: []byte(cmp.Or(c.subject.Script, text))}
		return nil
	}
	if req.Policy.Image != "" { // an image's programs can be looked up only before the cage is built
		if err := req.Await(); err != nil {
			return nil, err
		}
		req.Await = nil
	}
	c.evidence.Allows, err = gateway.Foresee(gateway.Config{Policy: &req.Policy, Home: req.Home, Dir: runtime.ScratchDir, StateDir: req.StateDir, Environ: req.Environ})
	if err != nil {
		return nil, err
	}

	req.Env, req.Files = launch.Env, map[string][]byte{launch.HookPath: []byte(launch.Hook)}
	for name, value := range decoys {
		req.Env = append(req.Env, name+"="+value)
	}
	// One byte of slack tells a file that hit the limit from one that just fits.
	req.FileSize, req.Kind = snippetFile+1, runtime.ScratchDryRun

	running, stop := context.WithCancel(ctx)
	defer stop()
	c.output.Overflow = stop
	if err := c.connect(req); err != nil {
		return nil, err
	}
	defer c.written.Close()
	defer req.Report.Close()
	req.Observe = c.observe
	req.Finish = func(r *receipt.Receipt, layout *access.Layout) {
		c.finish(r, layout)
		if model != nil && r.Stamp != policy.Passed {
			var err error
			if r.ModelExplanation, err = model.Explain(ctx, r, req.Home); err != nil {
				req.Warn(err.Error())
			}
		}
	}
	// The exit status follows the stamp alone: a grep that finds nothing is PASSED, with a status of 1.
	if done := req.Done; done != nil {
		req.Done = func(result *runtime.Result) { done(&runtime.Result{Receipt: result.Receipt}) }
	}
	result, err := runtime.Run(running, req)
	if result != nil {
		result.Own = 0
	}
	return result, err
}

// connect gives the snippet no input, one pipe for output and errors so that
// they keep their order, and another for the hook's report.
func (c *check) connect(req *runtime.Request) error {
	output, written, err := os.Pipe()
	if err != nil {
		return err
	}
	report, reported, err := os.Pipe()
	if err == nil { // Go makes its pipes non-blocking, and Python drops what does not fit
		err = unix.SetNonblock(int(written.Fd()), false)
	}
	if err != nil {
		return errors.Join(err, output.Close(), written.Close())
	}
	c.written, req.Report = written, reported
	req.Stdin, req.Stdout, req.Stderr = nil, written, written
	c.drained.Go(func() {
		defer output.Close()
		_, _ = io.Copy(&c.output, output) // neither a Capture nor a pipe that we made can fail
	})
	c.drained.Go(func() {
		defer report.Close()
		c.evidence.Report = readReport(report)
	})
	return nil
}

func (c *check) observe(e runtime.Event) {
	c.evidence.Observe(e.Attempt, e.Existed)
	if e.Op == access.Delete && e.Existed && sizeInCage(e.Path) > snippetFile {
		c.tooLarge.Store(true)
	}
	c.search([]byte(e.Path + " " + strings.Join(e.Argv, " ")))
}

func (c *check) search(text []byte) {
	names := c.findDecoys()(text)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		if !slices.Contains(c.evidence.Decoys, name) {
			c.evidence.Decoys = append(c.evidence.Decoys, name)
		}
	}
}

func (c *check) finish(r *receipt.Receipt, layout *access.Layout) {
	_ = c.written.Close() // the cage is dead, so closing this last writer gives the reader EOF
	c.drained.Wait()
	r.CageOutput = new(c.output.String())
	if c.output.Cut() {
		r.Findings = append(r.Findings, stdio.OutputFinding())
	}
	named := *r.CageOutput
	for _, f := range r.Findings {
		named += " " + f.Target
	}
	for _, n := range r.Notes {
		named += " " + n.Target
	}
	c.search([]byte(named))
	budget := int64(maxSearched)
	c.searchFiles(runtime.ScratchDir, &budget)
	c.searchFiles("/tmp", &budget)
	if c.tooLarge.Load() {
		r.Findings = append(r.Findings, policy.Finding{Rule: policy.DiskLimit, Target: termtext.Size(snippetFile) + " a file", Count: 1})
	}
	c.evidence.Layout = layout
	c.subject.Judge(r, c.evidence)
}
