package gitlab

import (
	"slices"
	"strconv"
	"strings"
)

const (
	afterScript = "after_script"
	// lenient has the runner ignore the failure of after_script, unless it is false.
	lenient = "AFTER_SCRIPT_IGNORE_ERRORS"
	// status tells after_script how the scripts before it ended.
	status = "CI_JOB_STATUS"
)

// A step is one of the job's own scripts.
type step struct {
	Name   string
	Script []string
}

// An upload is a cache or an artifact.
type upload struct {
	Paths     []string
	Untracked bool
	When      string
}

// anyDue reports whether the runner has a step for these, in a job that has failed or not.
func anyDue(uploads []upload, failed bool) bool {
	return slices.ContainsFunc(uploads, func(u upload) bool {
		return (len(u.Paths) > 0 || u.Untracked) && (u.When == "always" || failed == (u.When == "on_failure"))
	})
}

// Decides reports whether no step whose failure the runner counts follows this one, so that the cage is judged at its end.
// The runner's order is the job's scripts up to one that fails, after_script, the caches and the artifacts. It skips what is empty.
func (j *Job) Decides(name string, failed bool) bool {
	switch {
	case strings.HasPrefix(name, "upload_artifacts_"):
		return true
	case strings.HasPrefix(name, "archive_cache"):
		return !anyDue(j.response.Artifacts, strings.HasSuffix(name, "_on_failure"))
	case name == afterScript && slices.ContainsFunc(j.response.Variables, func(v variable) bool { return v.Key == status }):
		return !j.uploads(true) || !j.uploads(false) // the job's own variable hides the runner's
	case name == afterScript:
		return !j.uploads(failed || j.environ.First(jobsOwn+status) != "success")
	case name == "build_script": // the older name
		name = "step_script"
	}
	scripts := slices.DeleteFunc(slices.Clone(j.response.Steps), func(s step) bool { return s.Name == afterScript })
	i := slices.IndexFunc(scripts, func(s step) bool { return "step_"+strings.ToLower(s.Name) == name })
	return i >= 0 && (failed || i == len(scripts)-1) && !j.hasAfterScript() && !j.uploads(failed)
}

func (j *Job) uploads(failed bool) bool {
	return anyDue(j.response.Caches, failed) || anyDue(j.response.Artifacts, failed)
}

func (j *Job) hasAfterScript() bool {
	return slices.ContainsFunc(j.response.Steps, func(s step) bool { return s.Name == afterScript && len(s.Script) > 0 })
}

// IgnoresVerdict reports whether the job would end with an after_script whose failure the runner ignores, so that
// nothing could fail it for being BLOCKED. The job's variables win over the runner's.
func (j *Job) IgnoresVerdict() bool {
	ignored, err := strconv.ParseBool(j.environ.First(jobsOwn + lenient))
	return (ignored || err != nil) && j.hasAfterScript() && !j.uploads(false)
}

// Forgives reports whether a step's own failure is to be ignored. The runner is set to count every failure of
// after_script, so that a BLOCKED one fails the job; its usual leniency is then the executor's to keep.
func (j *Job) Forgives(name string) bool {
	ignored := true
	for _, v := range j.response.Variables {
		if on, err := strconv.ParseBool(v.Value); err == nil && v.Key == lenient {
			ignored = on
		}
	}
	return name == afterScript && ignored
}

// Tidies reports whether a step only removes files from the cage, which are gone with it.
func Tidies(name string) bool { return name == "cleanup_file_variables" }
