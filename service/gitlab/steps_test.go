package gitlab

import (
	"fmt"
	"strings"
	"testing"
)

func TestOnlyTheLastCountedStepDecides(t *testing.T) {
	const script, release, after = `{"name": "script"}`, `,{"name": "release"}`, `,{"name": "after_script", "script": ["true"]}`
	const usual, onFailure, always = `{"paths": ["a"]}`, `{"untracked": true, "when": "on_failure"}`, `{"paths": ["a"], "when": "always"}`
	for _, c := range []struct {
		steps, caches, artifacts string
		// calls are the runner's, after those that get the sources. One that ends with ! fails.
		calls string
	}{
		{script, "", "", "build_script"},
		{script, "", "", "step_script!"},
		{script + `,{"name": "after_script"}`, `{"key": "k"}`, `{"when": "always"}`, "build_script"},
		{script + release, "", "", "build_script step_release"},
		{script + release, "", usual, "build_script!"},
		{script + after + release, "", "", "build_script step_release after_script"},
		{script + after, usual, usual, "build_script! after_script"},
		{script + after, "", onFailure, "build_script after_script"},
		{script + after, "", onFailure, "build_script! after_script upload_artifacts_on_failure"},
		{script + after, "", onFailure, "build_script after_script! upload_artifacts_on_failure"},
		{script, usual, onFailure, "build_script archive_cache"},
		{script, always, usual, "build_script! archive_cache_on_failure"},
		{script, always, usual, "build_script archive_cache! upload_artifacts_on_success"},
	} {
		calls, outcome := strings.Fields("prepare_script get_sources restore_cache download_artifacts "+c.calls), "success"
		for i, call := range calls {
			j, err := described(t, fmt.Sprintf(`{"id": 1, "steps": [%s], "cache": [%s], "artifacts": [%s]}`, c.steps, c.caches, c.artifacts), "CUSTOM_ENV_CI_JOB_STATUS="+outcome)
			if err != nil {
				t.Fatal(err)
			}
			name, failed := strings.CutSuffix(call, "!")
			if got := j.Decides(name, failed); got != (i == len(calls)-1) {
				t.Errorf("%+v: %s decides: %t", c, name, got)
			}
			if failed {
				outcome = "failed"
			}
		}
	}
}

func TestAJobCannotPutOffItsVerdictWithAFalseStatus(t *testing.T) {
	j, err := described(t, `{"id": 1, "variables": [{"key": "CI_JOB_STATUS", "value": "failed"}], "artifacts": [{"paths": ["a"], "when": "on_failure"}]}`,
		"CUSTOM_ENV_CI_JOB_STATUS=failed")
	if err != nil || !j.Decides("after_script", false) {
		t.Errorf("the verdict waits for an upload that the runner would skip; %v", err)
	}
}
