// Package gitlab reads what GitLab's runner tells a custom executor, and says what of that may shape the job's cage.
// A job writes its own variables, so who it is comes from the server's job response alone. It runs nothing.
package gitlab

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/secret"
)

// The job's folders, in its cage.
const (
	BuildsDir = policy.CIJobHome + "/builds"
	CacheDir  = policy.CIJobHome + "/cache"
)

// jobsOwn starts the name of each variable that a job can set. The runner adds it.
const jobsOwn = "CUSTOM_ENV_"

// A Job is one attempt at one CI job.
type Job struct {
	// Cage names its lasting cage.
	Cage string

	environ    policy.Environment
	repository *url.URL
	response   response
}

// A response is what is needed of the server's description of a job.
type response struct {
	ID    uint64 `json:"id"`
	Token string `json:"token"`
	Info  struct {
		Project  uint64      `json:"project_id"`
		Pipeline json.Number `json:"pipeline_id"`
	} `json:"job_info"`
	Git struct {
		URL       string `json:"repo_url"`
		Commit    string `json:"sha"`
		Protected *bool  `json:"protected"`
	} `json:"git_info"`
	Variables []variable `json:"variables"`
	// Secrets are those that the runner fetches from a vault, by the names of their variables.
	Secrets      map[string]struct{}      `json:"secrets"`
	Dependencies []struct{ Token string } `json:"dependencies"`
	Steps        []step                   `json:"steps"`
	Caches       []upload                 `json:"cache"`
	Artifacts    []upload                 `json:"artifacts"`
}

type variable struct {
	Key, Value string
	Masked     bool
	// Public is true of those that .gitlab-ci.yml spells out, and of the server's facts.
	Public bool
}

// predefined gives the server's own value of a variable, which comes before any of the job's.
func (r *response) predefined(name string) string {
	if i := slices.IndexFunc(r.Variables, func(v variable) bool { return v.Key == name }); i >= 0 {
		return r.Variables[i].Value
	}
	return ""
}

// Read finds the job in the environment that the runner gives each stage.
func Read(environ policy.Environment) (*Job, error) {
	file := environ.First("JOB_RESPONSE_FILE")
	if file == "" {
		return nil, policy.Usagef("JOB_RESPONSE_FILE is not set; this command is for GitLab's runner to call, as its custom executor")
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the job's description: %w", err)
	}
	j := &Job{environ: environ}
	if err := json.Unmarshal(data, &j.response); err != nil {
		return nil, fmt.Errorf("read the job's description in %s: %w", termtext.Quote(file), err)
	}
	// The parser's error would quote the address, which holds the job's token.
	j.repository, err = url.Parse(j.response.Git.URL)
	if err != nil || j.response.ID == 0 {
		return nil, errors.New("the job's description lacks its id or its repository's address")
	}
	// Two servers can give one id. The runner makes a new folder for each job's file.
	unique := sha256.Sum256([]byte(file))
	j.Cage = fmt.Sprintf("gitlab-%d-%x", j.response.ID, unique[:6])
	return j, nil
}

// Environ is the environment of the cage's supervisor: the runner's own, and where the receipt says that it was made.
// The job's variables are left out. They reach its scripts inside those scripts.
func (j *Job) Environ() []string {
	own := slices.DeleteFunc(slices.Clone(j.environ), func(entry string) bool { return strings.HasPrefix(entry, jobsOwn) })
	return append(own, j.origin()...)
}

func (j *Job) origin() []string {
	pipeline := j.response.Info.Pipeline.String()
	if pipeline == "" || pipeline == "0" { // an older server or runner
		pipeline = j.response.predefined("CI_PIPELINE_ID")
	}
	return []string{
		"GITLAB_CI=true", "CI_JOB_ID=" + strconv.FormatUint(j.response.ID, 10), "CI_COMMIT_SHA=" + j.response.Git.Commit,
		"CI_PROJECT_PATH=" + strings.TrimSuffix(strings.TrimPrefix(j.repository.Path, "/"), ".git"),
		"CI_PIPELINE_ID=" + pipeline, "CI_RUNNER_ID=" + j.response.predefined("CI_RUNNER_ID"),
	}
}

// Secrets lists what the runner masks in the job's log, and so must not be in its receipt.
// A job that masks its own name or commit does not take that out of the receipt.
func (j *Job) Secrets() []string {
	values := []string{j.response.Token}
	for _, d := range j.response.Dependencies {
		values = append(values, d.Token)
	}
	for _, v := range j.response.Variables {
		if v.Masked {
			values = append(values, v.Value)
		}
	}
	for name := range j.response.Secrets {
		values = append(values, j.environ.First(jobsOwn+name))
	}
	origin := strings.ToLower(strings.Join(j.origin(), "\n"))
	return slices.DeleteFunc(values, func(value string) bool {
		value = strings.ToLower(strings.TrimSpace(value))
		return len(value) < secret.MinLength || strings.Contains(origin, value)
	})
}

// Private lists the values from the settings of the project, its groups and its pipeline. GitLab cannot mask a
// short password or a key of several lines, so any of them may be a secret.
func (j *Job) Private() (values []string) {
	for _, v := range j.response.Variables {
		if !v.Public {
			values = append(values, v.Value)
		}
	}
	return values
}

// Cache gives the job's own folder below root: one for each project's protected refs, and one for its others.
// It reports false if the server or the runner is too old to say which this is, since a branch could then poison a release.
func (j *Job) Cache(root string) (string, bool) {
	protected := j.response.Git.Protected
	if protected == nil || j.response.Info.Project == 0 {
		return "", false
	}
	refs := "unprotected"
	if *protected {
		refs = "protected"
	}
	return filepath.Join(root, fmt.Sprintf("%s-%d-%s", url.PathEscape(j.repository.Host), j.response.Info.Project, refs)), true
}

// Image gives the image that the job asks for, or "". It must match one of the owner's patterns,
// because it is pulled outside the cage, with the owner's logins.
func (j *Job) Image(patterns []string) (string, error) {
	ref := j.environ.First(jobsOwn + "CI_JOB_IMAGE")
	if ref == "" {
		return "", nil
	}
	matches := func(pattern string) bool {
		ok, _ := path.Match(pattern, ref) // a malformed pattern matches nothing
		return ok
	}
	if _, local := policy.LocalImage(ref); local || slices.Contains(strings.Split(ref, "/"), "..") || !slices.ContainsFunc(patterns, matches) {
		return "", fmt.Errorf("this runner does not offer the image %s; remove the job's image, or ask the runner's owner for a --job-image that matches it", termtext.Quote(ref))
	}
	return ref, nil
}

// WantsServices reports whether the job lists containers under "services".
func (j *Job) WantsServices() bool { return j.environ.First(jobsOwn+"CI_JOB_SERVICES") != "" }
