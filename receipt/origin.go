package receipt

import (
	"cmp"
	"fmt"
	"os"
)

// CI names the job that made a receipt. It is what the job's environment said:
// the signature vouches for it only as far as the runner is trusted.
type CI struct {
	System   string `json:"system"` // github or gitlab
	Project  string `json:"project"`
	Commit   string `json:"commit"`
	Pipeline string `json:"pipeline"`
	Attempt  string `json:"attempt"`
	Job      string `json:"job"`
	Runner   string `json:"runner"`
}

func (c *CI) String() string {
	return fmt.Sprintf("%s %s, pipeline %s, job %s", c.System, c.Project, c.Pipeline, c.Job)
}

// findCI is nil outside CI.
func findCI() *CI {
	get := func(name string) string { return fmt.Sprintf("%.200s", os.Getenv(name)) }
	switch {
	case os.Getenv("GITHUB_ACTIONS") == "true":
		return &CI{"github", get("GITHUB_REPOSITORY"), get("GITHUB_SHA"), get("GITHUB_RUN_ID"), get("GITHUB_RUN_ATTEMPT"), get("GITHUB_JOB"), get("RUNNER_NAME")}
	case os.Getenv("GITLAB_CI") == "true": // a retry is a job of its own
		return &CI{"gitlab", get("CI_PROJECT_PATH"), get("CI_COMMIT_SHA"), get("CI_PIPELINE_ID"), "", get("CI_JOB_ID"), get("CI_RUNNER_ID")}
	}
	return nil
}

// Origin says in words where the receipt was made.
func (r *Receipt) Origin() string {
	host := cmp.Or(r.Host, "an unnamed host")
	if r.CI == nil {
		return host
	}
	return host + " (" + r.CI.String() + ")"
}
