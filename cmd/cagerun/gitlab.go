package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/runtime"
	"cagerun/runtime/lasting"
	"cagerun/service/gitlab"
	"cagerun/workspace/apply"
)

// abandonedAfter ends the cage of a job whose runner has died between two steps.
const abandonedAfter = 15 * time.Minute

// A jobFailure is the job's own, of which its log has told, with its exit code. Any other error is the runner's.
type jobFailure int

func (f jobFailure) Error() string { return "the job failed with " + strconv.Itoa(int(f)) }

// errJobRefused has cagerun's own status, so that an allow_failure:exit_codes meant for the job's tools does not excuse it.
const errJobRefused jobFailure = 125

func gitlabCommand(c *caller) *cobra.Command {
	cmd := &cobra.Command{
		Use: "gitlab", Short: "Be the custom executor of a GitLab runner, with one cage for each job", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return policy.Usagef("give a stage: config, prepare, run or cleanup")
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use: "config", Short: "Tell the runner where a job's folders are", Args: cobra.NoArgs,
		RunE: gitlabStage(func(context.Context, *gitlab.Job, []string) error { return printExecutorConfig() }),
	}, gitlabPrepareCommand(), &cobra.Command{
		Use: "run SCRIPT STEP", Short: "Run one of the job's scripts in its cage", Args: cobra.ExactArgs(2),
		RunE: gitlabStage(func(ctx context.Context, job *gitlab.Job, args []string) error {
			return runJobStep(ctx, c, job, args[0], args[1])
		}),
	}, &cobra.Command{
		Use: "cleanup", Short: "End the job's cage, if no step has", Args: cobra.NoArgs,
		RunE: gitlabStage(func(ctx context.Context, job *gitlab.Job, _ []string) error {
			if _, err := findCage(job.Cage); isUsage(err) {
				return nil
			}
			_, err := judgeJob(ctx, c, job)
			return err
		}),
	})
	return cmd
}

func isUsage(err error) bool {
	_, is := errors.AsType[*policy.UsageError](err)
	return is
}

// gitlabStage gives a stage its job, and turns its error into one of the two statuses that the runner names.
func gitlabStage(stage func(context.Context, *gitlab.Job, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		job, err := gitlab.Read(os.Environ())
		if err == nil {
			err = stage(cmd.Context(), job, args)
		}
		if err == nil {
			return nil
		}
		variable, status := "BUILD_FAILURE_EXIT_CODE", 1
		if code, ok := errors.AsType[jobFailure](err); !ok {
			variable, status = "SYSTEM_FAILURE_EXIT_CODE", report(err)
		} else if file := os.Getenv("BUILD_EXIT_CODE_FILE"); file != "" && os.WriteFile(file, []byte(strconv.Itoa(int(code))), 0o600) != nil {
			variable = "SYSTEM_FAILURE_EXIT_CODE" // the runner would take 1, or an earlier step's code
		}
		named, _ := strconv.ParseUint(os.Getenv(variable), 10, 8) // 0 if no runner has set it
		return exitStatus(cmp.Or(int(named), status))
	}
}

func failJob(why string) error {
	warnf("%s", why)
	return errJobRefused
}

func printExecutorConfig() error {
	return json.NewEncoder(os.Stdout).Encode(struct {
		Builds string            `json:"builds_dir"`
		Cache  string            `json:"cache_dir"`
		Shared bool              `json:"builds_dir_is_shared"`
		Driver map[string]string `json:"driver"`
	}{gitlab.BuildsDir, gitlab.CacheDir, false, map[string]string{"name": "cagerun", "version": version}})
}

func gitlabPrepareCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "prepare", Short: "Build the job's cage, with the profile ci-job or one that extends it", Args: cobra.NoArgs}
	flags := addPolicyFlags(cmd)
	images := cmd.Flags().StringArray("job-image", nil, "let a job choose an image that matches `GLOB`, and run it there as a machine")
	caches := cmd.Flags().String("cache", "", "keep the caches of PASSED jobs in `DIR`, each project's apart")
	cmd.RunE = gitlabStage(func(ctx context.Context, job *gitlab.Job, _ []string) error {
		req, err := newRequest(nil)
		if err != nil {
			return err
		}
		flags.profile, req.Environ = cmp.Or(flags.profile, policy.CIJobProfile), job.Environ()
		p, err := flags.policy(req.Dir, req.Home, req.ConfigDir)
		switch {
		case err != nil:
			return err
		case p.Profile != policy.CIJobProfile:
			return policy.Usagef("a job needs a profile that extends %s, and %s does not", policy.CIJobProfile, flags.profile)
		case job.WantsServices():
			return failJob("this runner starts no containers for 'services'; start the service in the job's script, where it lasts until the job ends")
		case job.IgnoresVerdict():
			return failJob("the runner would ignore a BLOCKED after_script of this job; remove the job's AFTER_SCRIPT_IGNORE_ERRORS, " +
				`or ask the runner's owner for environment = ["AFTER_SCRIPT_IGNORE_ERRORS=false"]`)
		}
		if image, err := job.Image(*images); err != nil {
			return failJob(err.Error())
		} else if image != "" {
			p.Image, p.Machine = image, true
		}
		cache, err := grantJobCache(job, *caches, &p)
		if err != nil {
			return err
		}
		id, err := startCage(req, startOrder{Name: job.Cage, Policy: p, Idle: abandonedAfter, Redact: job.Secrets(), MaybeSecret: job.Private()})
		if err != nil {
			return err
		}
		warnf("this job runs in the cage %s", id)
		if cache == "" {
			return nil
		}
		return lasting.At(req.StateDir, id).Symlink(ctx, cache, gitlab.CacheDir)
	})
	return cmd
}

// grantJobCache lets a job change its own folder below root, and gives that; "" if it has none.
func grantJobCache(job *gitlab.Job, root string, p *policy.Policy) (string, error) {
	if root == "" {
		return "", nil
	}
	if !filepath.IsAbs(root) { // the runner removes the working directory after each job
		return "", policy.Usagef("give --cache an absolute path")
	}
	dir, ok := job.Cache(root)
	if !ok {
		warnf("no cache is kept: this GitLab or its runner is too old to say whether the job's ref is protected")
		return "", nil
	}
	p.AllowWrite = append(p.AllowWrite, dir)
	return dir, os.MkdirAll(dir, 0o700)
}

func runJobStep(ctx context.Context, c *caller, job *gitlab.Job, scriptFile, step string) error {
	if gitlab.Tidies(step) {
		return nil
	}
	cage, err := findCage(job.Cage)
	if isUsage(err) {
		return failJob("the job's cage has ended, so this step does not run")
	} else if err != nil {
		return err
	}
	script, err := os.Open(scriptFile)
	if err != nil {
		return err
	}
	defer script.Close()
	// The script holds the job's variables, so it goes in on stdin, and the receipt has only the step's name.
	shell := lasting.Command{Args: []string{"sh", "-c", "command -v bash >/dev/null && exec bash; exec sh", step}}
	// So the runner cancels a step, which may then release what it holds. Its later SIGKILL hangs up, and that kills the step.
	wanted, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	exit, err := cage.RunUntil(ctx, wanted, shell, [3]*os.File{script, os.Stdout, os.Stderr}, func(line string) { warnf("%s", line) })
	if err != nil && !errors.Is(err, lasting.ErrEnded) {
		return err
	}
	failed := (exit.Code != 0 || wanted.Err() != nil) && !job.Forgives(step)
	if ended := err != nil; ended || job.Decides(step, failed) || !mayGoOn(cage) {
		if passed, err := judgeJob(ctx, c, job); err != nil {
			return err
		} else if !passed || ended {
			return errJobRefused
		}
	}
	if failed {
		return jobFailure(max(exit.Code, 1))
	}
	if exit.Code != 0 {
		warnf("%s ended with status %d, which does not fail the job", step, exit.Code)
	}
	return nil
}

// mayGoOn reports whether a cage still runs, and would pass so far. A BLOCKED job must upload no cache and no artifact.
func mayGoOn(cage *lasting.Cage) bool {
	rec, err := findToShow(cage.ID)
	return err == nil && cage.Running() && jobPasses(rec)
}

// jobPasses lets an audit be HELD, since its job must run to the end to show every host.
func jobPasses(rec *receipt.Receipt) bool {
	return rec.Stamp == policy.Passed || rec.Stamp == policy.Held && rec.Policy.Settings.Audit || lostCacheRace(rec)
}

// lostCacheRace reports whether a job is HELD only because another, running beside it, saved the same cache first.
func lostCacheRace(rec *receipt.Receipt) bool {
	return len(rec.Findings) > 0 && !slices.ContainsFunc(rec.Findings, func(f policy.Finding) bool { return f.Rule != policy.WriteConflict })
}

// judgeJob ends the job's cage, and prints its receipt.
func judgeJob(ctx context.Context, c *caller, job *gitlab.Job) (passed bool, err error) {
	req, err := newRequest(nil)
	if err != nil {
		return false, err
	}
	out := &outputFlags{caller: c, runCage: func(ctx context.Context, req *runtime.Request) (*runtime.Result, error) {
		return stopCage(ctx, req, job.Cage, time.Second)
	}}
	result, err := out.run(ctx, req)
	if err != nil {
		return false, err
	}
	if lostCacheRace(result.Receipt) {
		warnf("another job saved this cache first, so this job's copy is discarded; that does not fail the job")
	}
	if passed = jobPasses(result.Receipt); passed {
		// Else the state folder would keep each version of each cache for weeks, for an undo that nobody makes.
		report(apply.FreeRun(req.StateDir, result.Receipt.ID))
	}
	return passed, nil
}
