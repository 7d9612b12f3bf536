//go:build real

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

type object = map[string]any

// A gitlabServer hands GitLab's own runner one job at a time, and keeps what that reports.
type gitlabServer struct {
	*world
	config string

	mu       sync.Mutex
	id       int
	next     object
	outcome  jobOutcome
	artifact []byte // the last one of any job
}

type jobOutcome struct {
	State    string
	ExitCode int `json:"exit_code"`
	log      string
	uploaded bool
}

func newGitLabServer(h *host) *gitlabServer {
	h.needUnpackaged("gitlab-runner")
	h.prependPath(filepath.Dir(h.Binary))
	config := strings.NewReplacer(`"https://gitlab.example.com"`, fmt.Sprintf("%q\ntoken = %q", "http://git.example.test", canary),
		"/var/cache/cagerun-jobs", h.Base+"/caches").Replace(source(h.t, "examples/ci/gitlab-runner.toml"))
	s := &gitlabServer{config: h.write("~/.gitlab-runner/config.toml", config)}
	s.world = newForge(h, s.config)
	handle := func(pattern string, status int, answer func(*http.Request) []byte) {
		s.web.HandleFunc(strings.Replace(pattern, " ", " /api/v4/jobs/", 1), func(out http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			defer s.mu.Unlock()
			body := answer(r)
			out.Header().Set("Content-Type", "application/json")
			out.WriteHeader(status)
			_, _ = out.Write(body)
		})
	}
	handle("POST request", http.StatusCreated, func(*http.Request) []byte { job, _ := json.Marshal(s.next); return job })
	handle("PUT {id}", http.StatusOK, func(r *http.Request) []byte { _ = json.NewDecoder(r.Body).Decode(&s.outcome); return nil })
	handle("PATCH {id}/trace", http.StatusAccepted, func(r *http.Request) []byte {
		more, _ := io.ReadAll(r.Body)
		s.outcome.log += string(more)
		return nil
	})
	handle("POST {id}/artifacts", http.StatusCreated, func(r *http.Request) []byte {
		if file, _, err := r.FormFile("file"); err == nil {
			s.artifact, _ = io.ReadAll(file)
			s.outcome.uploaded = true
		}
		return nil
	})
	handle("GET {id}/artifacts", http.StatusOK, func(*http.Request) []byte { return s.artifact })
	return s
}

// job runs a script, and wants a state and these texts in the log. The members of more replace those of the job.
func (s *gitlabServer) job(script []string, after string, more object, state string, texts ...string) jobOutcome {
	h := s.h
	h.t.Helper()
	commit, branch := strings.TrimSpace(h.must("git", "rev-parse", "HEAD")), strings.TrimSpace(h.must("git", "branch", "--show-current"))
	steps := []object{{"name": "script", "script": script}}
	if after != "" {
		steps = append(steps, object{"name": "after_script", "script": []string{after}, "when": "always", "allow_failure": true})
	}
	s.mu.Lock()
	s.id++
	s.outcome, s.next = jobOutcome{}, object{
		"id": s.id, "token": "this-jobs-own", "steps": steps, "runner_info": object{"timeout": 300}, "job_info": object{"project_id": 3},
		"git_info": object{
			"repo_url": "http://gitlab-ci-token:this-jobs-own@git.example.test/acme/app.git", "sha": commit, "ref": branch, "ref_type": "branch", //nolint:gosec // made up
			"protected": false, "refspecs": []string{"+refs/heads/*:refs/remotes/origin/*"},
		},
		"variables": []object{{"key": "DB", "value": "hunter2"}, {"key": "KEY", "value": "in-a-file", "file": true}},
	}
	for name, value := range more {
		s.next[name] = value
	}
	s.mu.Unlock()
	h.must("gitlab-runner", "run-single", "--config", s.config, "--runner", "caged", "--max-builds", "1")
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, text := range texts {
		if s.outcome.State != state || !strings.Contains(s.outcome.log, text) || strings.Contains(s.outcome.log, canary) {
			h.t.Errorf("job %d is %q; want %q, and %q in its log:\n%s", s.id, s.outcome.State, state, text, s.outcome.log)
			break
		}
	}
	return s.outcome
}

func TestRealRunner(t *testing.T) {
	t.Run("gitlab", func(t *testing.T) {
		each(t, rootAndUser, func(t *testing.T, h *host) {
			s := newGitLabServer(h)
			keeps := object{
				"artifacts": []object{{"paths": []string{"report.txt"}, "when": "always", "artifact_format": "zip", "artifact_type": "archive"}},
				"cache":     []object{{"key": "k", "paths": []string{"installed"}, "policy": "pull-push", "when": "always"}},
			}
			whole := func(dependency string) []string {
				return []string{"export PACKAGE=" + dependency, jobInstall, "python3 -m http.server 8000 --bind 127.0.0.1 &", `/bin/echo "-p$DB"; cat "$KEY"`}
			}
			for dependency, rule := range map[string]string{"thief": "secret_path_read", "caller": "network_egress"} {
				if got := s.job(whole(dependency), jobTest, keeps, "failed", "BLOCKED", rule); got.uploaded || got.ExitCode != 125 {
					t.Errorf("%s: uploaded %t, exit code %d", dependency, got.uploaded, got.ExitCode)
				}
			}
			s.neverSaw("other.example.test", canary)

			s.job(append([]string{"test ! -e installed"}, whole("honest")...), jobTest, keeps, "success", "PASSED", "in-a-file")
			h.cagerun("show", "last").stdoutHas("acme/app", "job 3").lacks("hunter2", "this-jobs-own")
			keeps["dependencies"] = []object{{"id": 3, "token": "this-jobs-own", "name": "build", "artifacts_file": object{"filename": "artifacts.zip", "size": 1}}}
			s.job([]string{"cmp installed report.txt", "touch installed"}, "", keeps, "success", "PASSED")

			s.job([]string{"true"}, "", nil, "success", "PASSED")
			s.job([]string{"true"}, "false", nil, "success", "PASSED")
			s.job([]string{"true"}, "cat "+s.config, nil, "failed", "BLOCKED")
			if got := s.job([]string{"(exit 7)"}, "echo tidied-$CI_JOB_STATUS", nil, "failed", "tidied-failed", "PASSED"); got.ExitCode != 7 {
				t.Errorf("the exit code is %d", got.ExitCode)
			}
			s.job([]string{"true"}, "true", object{"variables": []object{{"key": "AFTER_SCRIPT_IGNORE_ERRORS", "value": "true"}}}, "failed", "would ignore")
			s.job([]string{"true"}, "", object{"image": object{"name": "node:22"}}, "failed", "--job-image")
			s.job([]string{"true"}, "", object{"services": []object{{"name": "redis"}}}, "failed", "starts no containers")
			s.job([]string{"sleep 600"}, "echo tidied-$CI_JOB_STATUS", object{"variables": []object{{"key": "RUNNER_SCRIPT_TIMEOUT", "value": "2s"}}}, "failed", "tidied-timedout", "PASSED")
			h.cagerun("ps").lacks("gitlab-")
			h.cagerun("verify").status(0)
		})
	})
}
