package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"cagerun/policy"
	"cagerun/runtime"
)

// JobCommand is the hidden cagerun command whose subcommands do, in a child,
// what the server must not do in its own process.
const JobCommand = "serve-job"

// Bounds on the files of one run.
const (
	maxFiles    = 1000
	maxFileName = 255
	maxFilePath = 1024
)

// A RunRequest is the body of POST /api/run.
type RunRequest struct {
	Command Command           `json:"command"`
	Files   map[string]string `json:"files"`
	Stdin   string            `json:"stdin"`
	// InProject runs it in the workspace, without Files. No caller can ask for that.
	InProject bool `json:"-"`
}

// A Command is a list of words. In JSON it may also be a line for sh.
type Command []string

// UnmarshalJSON implements json.Unmarshaler.
func (c *Command) UnmarshalJSON(data []byte) error {
	var line string
	if json.Unmarshal(data, &line) != nil {
		return json.Unmarshal(data, (*[]string)(c))
	}
	if strings.TrimSpace(line) != "" {
		*c = Command{"sh", "-c", line}
	}
	return nil
}

func (r *RunRequest) validate() error {
	switch {
	case len(r.Command) == 0 || r.Command[0] == "":
		return errors.New("give a command, as a list of words or a line for sh")
	case strings.Contains(strings.Join(r.Command, ""), "\x00"):
		return errors.New("a command cannot hold NUL")
	case len(r.Files) > maxFiles:
		return fmt.Errorf("give at most %d files", maxFiles)
	}
	files := map[string]string{}
	for given, content := range r.Files {
		name := path.Clean(given)
		if _, twice := files[name]; twice || name == "." || !fs.ValidPath(name) || strings.Contains(name, "\x00") || len(name) > maxFilePath {
			return fmt.Errorf("cannot make the file %q: give each a different relative path within the workspace", given)
		}
		files[name] = content
	}
	for name := range files {
		for part := name; part != "."; part = path.Dir(part) {
			if _, isFile := files[part]; isFile && part != name {
				return fmt.Errorf("%q is given as both a file and a folder", part)
			} else if len(path.Base(part)) > maxFileName {
				return fmt.Errorf("a part of %q is over %d bytes long", name, maxFileName)
			}
		}
	}
	r.Files = files
	return nil
}

// A RunReply is the answer to POST /api/run.
type RunReply struct {
	Receipt json.RawMessage `json:"receipt"`
	Stdout  string          `json:"stdout"`
	Stderr  string          `json:"stderr"`
}

func (r *RunRequest) files() map[string][]byte {
	files := map[string][]byte{}
	for name, content := range r.Files {
		files[name] = []byte(content)
	}
	return files
}

// Run runs the command in this process, which is a job's. It takes the caller
// and the policy from req.
func (r *RunRequest) Run(ctx context.Context, req *runtime.Request) (reply *RunReply, err error) {
	if err := r.validate(); err != nil {
		return nil, &policy.UsageError{Err: err}
	}
	req.Command, req.Scratch, req.Stdin = r.Command, r.files(), strings.NewReader(r.Stdin)
	if r.InProject {
		req.Scratch = nil
	}
	err = runScratch(ctx, req, func(r *RunReply) { reply = r })
	return reply, err
}

// RunWarm is Run for a child of the pool: it builds the cage before it reads the request.
func RunWarm(ctx context.Context, req *runtime.Request, in io.Reader, out io.Writer) error {
	stdin, feed := io.Pipe()
	req.Command, req.Scratch, req.Stdin = []string{"sh"}, map[string][]byte{}, stdin
	req.Await = func() ([]string, map[string][]byte, error) {
		var r RunRequest
		if _, err := io.WriteString(out, "\n"); err != nil || json.NewDecoder(in).Decode(&r) != nil || r.validate() != nil {
			return nil, nil, runtime.ErrUnfit
		}
		go func() {
			_, _ = io.WriteString(feed, r.Stdin) // the command need not read it
			_ = feed.Close()
		}()
		return r.Command, r.files(), nil
	}
	return runScratch(ctx, req, func(reply *RunReply) { _ = json.NewEncoder(out).Encode(reply) }) // the log has the receipt
}

func runScratch(ctx context.Context, req *runtime.Request, answer func(*RunReply)) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	req.Judge = policy.NewJudge(req.Policy.Profile, nil)
	overflow := func() {
		req.Judge.Find(runtime.OutputFinding())
		stop()
	}
	stdout, stderr := &runtime.Capture{Overflow: overflow}, &runtime.Capture{Overflow: overflow}
	req.Stdout, req.Stderr = stdout, stderr
	var warnings strings.Builder // such as "command not found"
	req.Warn = func(message string) { warnings.WriteString("cagerun: " + message + "\n") }
	req.Done = func(result *runtime.Result) {
		answer(&RunReply{result.Receipt.JSON(), stdout.String(), stderr.String() + warnings.String()})
	}
	_, err := runtime.Run(ctx, req)
	return err
}
