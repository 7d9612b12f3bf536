package runtime

import (
	"cmp"
	"fmt"
	"path/filepath"

	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/policy/access"
	"cagerun/receipt"
	"cagerun/rootfs/plan"
	"cagerun/runtime/cage/wire"
	"cagerun/secret"
	"cagerun/workspace"
	"cagerun/workspace/scan"
)

// plan decides what the cage holds and what runs in it.
func (r *run) plan() (*plan.Plan, *wire.Program, error) {
	pol := r.policy
	if err := r.openMachine(); err != nil {
		return nil, nil, err
	}
	plan, err := plan.New(plan.Caller{
		UID: r.id.UID, GID: r.id.GID, Home: r.Home, Cwd: r.Dir, Environ: r.Environ, Command: r.Command,
		Own: []string{r.StateDir, r.ConfigDir}, Base: r.base.root(&r.Step), GuestHome: r.ScratchAt,
	}, pol)
	if err != nil {
		return nil, nil, err
	}
	r.layout = plan.Layout
	r.layout.Decoys = newDecoys(r.judge, r.layout)
	r.receipt.Command, r.receipt.Directory, r.receipt.Home = r.Command, r.layout.Cwd, r.layout.Home
	// A digest of a weak password would give it away as well as the password does.
	shown := *pol
	shown.Env = secret.NewRedactor(nil).Args(pol.Env)
	r.receipt.Policy = receipt.Policy{Profile: pol.Profile, SHA256: shown.Digest(), Settings: *pol}

	whyNone, err := r.findWorkspace(plan)
	if err != nil {
		return nil, nil, err
	}
	if r.network, err = r.openNetwork(plan); err != nil {
		return nil, nil, err
	}
	if !pol.Live && len(pol.Publish) > 0 && r.layout.Workspace != "" && r.Kind == Ordinary && !r.scratch() {
		r.Warn("the server may not see your later edits to the workspace; for that, add --live")
	}
	if r.stage, err = r.openStage(plan); err != nil {
		return nil, nil, err
	}
	if r.output, err = r.openOutput(plan); err != nil {
		return nil, nil, err
	}
	dir, err := r.applyBase(plan)
	if err != nil {
		return nil, nil, err
	}
	plan.Dir = cmp.Or(dir, plan.Dir)
	plan.AddIdentity()
	for path, data := range r.Files {
		plan.Provide(path, data)
	}

	program := &wire.Program{Args: r.Command}
	if program.Env, err = r.environ(plan, cmp.Or(dir, r.pwd())); err != nil {
		return nil, nil, err
	}
	r.leftOut = policy.UnpassedVariables(r.Environ, program.Env)
	plan.AddToolchains(program.Env)
	for _, warning := range plan.Warnings {
		r.Warn(warning)
	}
	unsearched, err := plan.WithholdSecrets(func(dir string) ([]string, []string, error) {
		return scan.SecretFiles(dir, r.StateDir, pol.AllowRead)
	})
	if err != nil {
		return nil, nil, err
	}
	for _, dir := range unsearched {
		r.Warn(scan.Unsearched(dir))
	}
	found := plan.Program(r.Command[0], program.Env)
	program.Path = execPath(r.Command[0], found)
	switch named := plan.Unshown(r.typed()); {
	case r.layout.Installer:
		// The cage has no workspace, but the script may come from one.
		project, _ := workspace.Find(r.layout.Cwd, r.layout.Home, access.IsSystemDir)
		for _, path := range named {
			if _, err := workspace.ResolveTyped(path, true, project); err != nil {
				return nil, nil, err
			}
		}
		plan.GrantFiles(named)
	case whyNone != "":
		plan.GrantFiles(named)
		r.warnNoWorkspace(whyNone, named)
	case len(named) > 0 && !r.scratch():
		r.Warn(fmt.Sprintf("%s is outside the workspace, so the cage lacks it; allow with: --allow-read %[1]s", termtext.Quote(named[0])))
	}
	if r.Lasting != nil {
		program.Args, found = nil, ""
	}
	r.witness.Programs, err = plan.AllowPrograms(found, pol.AllowCommand, program.Env)
	return plan, program, err
}

// execPath gives what to execute for the command name, which was found at program. A
// path stays as it was typed: a script knows itself by the name that it was given.
func execPath(name, program string) string {
	if filepath.Base(name) != name {
		return name
	}
	return program
}

// pwd keeps the links in the caller's name for the working directory.
func (r *run) pwd() string {
	if r.scratch() {
		return r.scratchDir()
	}
	return r.Dir
}

func (r *run) warnNoWorkspace(why string, given []string) {
	gets := "none of its files"
	if len(given) > 0 {
		gets = "only the files named on the command line"
	}
	r.Warn(fmt.Sprintf("no workspace: %s is %s, so the cage gets %s, and keeps no change; run from a project's folder, or use --allow-read and --allow-write",
		termtext.Quote(r.layout.Cwd), why, gets))
}
