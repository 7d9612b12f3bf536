package gitlab

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func described(t *testing.T, response string, environ ...string) (*Job, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "response.json")
	if err := os.WriteFile(file, []byte(response), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(append(environ, "JOB_RESPONSE_FILE="+file))
}

func TestAJobCannotSayWhoItIs(t *testing.T) {
	const response = `{"id": 7, "job_info": {"project_id": 3}, "git_info": {"repo_url": "https://u:p@git.test/acme/app.git", "protected": false},
		"variables": [{"key": "CI_PIPELINE_ID", "value": "5"}, {"key": "CI_PIPELINE_ID", "value": "6"}, {"key": "A", "value": "ACME/app", "masked": true}]}`
	claims := []string{"CUSTOM_ENV_CI_PIPELINE_ID=6", "CUSTOM_ENV_CI_RUNNER_ID=9", "CUSTOM_ENV_CI_JOB_ID=8", "CUSTOM_ENV_CI_PROJECT_ID=4", "CUSTOM_ENV_CI_COMMIT_REF_PROTECTED=true", "CUSTOM_ENV_CI_PROJECT_PATH=x"}
	j, err := described(t, response, claims...)
	if err != nil {
		t.Fatal(err)
	}
	if cache, _ := j.Cache("/c"); cache != "/c/git.test-3-unprotected" || !strings.HasPrefix(j.Cage, "gitlab-7-") {
		t.Errorf("the cache is %q, and the cage %q", cache, j.Cage)
	}
	if env := j.Environ(); !slices.Contains(env, "CI_PROJECT_PATH=acme/app") || strings.Contains(strings.Join(env, " "), jobsOwn) {
		t.Errorf("the supervisor gets %q", env)
	}
	if env := j.Environ(); !slices.Contains(env, "CI_PIPELINE_ID=5") || slices.Contains(env, "CI_RUNNER_ID=9") || len(j.Secrets()) > 0 {
		t.Errorf("the receipt gets %q, without %q", env, j.Secrets())
	}
	old, _ := described(t, strings.Replace(response, `, "protected": false`, "", 1), claims...)
	if cache, ok := old.Cache("/c"); ok || old.Cage == j.Cage {
		t.Errorf("a second job, whose ref is of an unknown kind, has the cache %q and the cage %q", cache, old.Cage)
	}
}

func TestOnlyTheOwnersImagesAreOffered(t *testing.T) {
	for ref, want := range map[string]bool{
		"node:22": true, "registry.test/ci/go:1": true, "python": false, "other.test/node:22": false, "node:22/x": false,
		"registry.test/ci/a/b": false, "registry.test/ci/..": false, "node:x.tar": false, "oci:node": false, "/srv/node:1": false,
	} {
		j := &Job{environ: []string{"CUSTOM_ENV_CI_JOB_IMAGE=" + ref}}
		if _, err := j.Image([]string{"node:*", "registry.test/ci/*", "oci*"}); (err == nil) != want {
			t.Errorf("%s: %v", ref, err)
		}
	}
}

func TestABadDescriptionIsRefusedWithoutItsToken(t *testing.T) {
	for _, response := range []string{"", "{}", `{"id": -1}`, `{"id": 1, "git_info": {"repo_url": "https://u:hunter2@a b/"}}`} {
		if _, err := described(t, response); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", response, err)
		}
	}
}
