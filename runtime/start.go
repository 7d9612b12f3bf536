package runtime

import (
	"cmp"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/rootfs"
	"cagerun/runtime/wire"
	"cagerun/seccomp"
)

// start prepares the cage in execution order, and tells init to run the
// command. Any error means that it never did.
func (r *run) start() (err error) {
	if r.journal, err = openJournal(r.StateDir, r.receipt.ID); err != nil {
		return err
	}
	go r.log() //nolint:errcheck // checked below, before the command starts
	plan, command, err := r.plan()
	if err != nil {
		return err
	}
	root, err := r.build(plan)
	if err != nil {
		return err
	}
	if r.live, err = r.openLive(root); err != nil {
		return err
	}
	if command.Ruleset, err = root.Ruleset(r.programs); err != nil {
		return err
	}
	if r.stdio, err = openStdio(r.id, root.PTS, r.Request, r.network.outputFilter); err != nil {
		return err
	}
	command.Files = r.stdio.files
	if r.Report != nil {
		command.Files, r.stdio.lent = append(command.Files, int(r.Report.Fd())), append(r.stdio.lent, r.Report)
	}
	if t := r.stdio.terminal; t != nil {
		command.Terminal = []int{int(t.slave.Fd())}
	}
	// A run that could leave no receipt must not happen.
	if _, err := r.log(); err != nil {
		return err
	}
	if err := r.confine(command, root.Steps); err != nil {
		return err
	}
	if err := r.resume(plan, command); err != nil {
		return err
	}
	if err := r.journal.begin(r.receipt, r.group().Folders(), r.network.secrets()); err != nil {
		return err
	}
	r.signals()
	r.stdio.terminal.start()
	if err := r.cage.Send(command.Message()); err != nil {
		return r.cage.whyGone(err)
	}
	r.stdio.handedOver()
	return nil
}

// plan decides what the cage holds and what runs in it.
func (r *run) plan() (*rootfs.Plan, *wire.Command, error) {
	pol := &r.Policy
	plan, err := rootfs.NewPlan(rootfs.Caller{
		UID: r.id.UID, GID: r.id.GID, Home: r.Home, Cwd: r.Dir, Environ: r.Environ, Own: []string{r.StateDir, r.ConfigDir}, Base: r.root(),
	}, pol)
	if err != nil {
		return nil, nil, err
	}
	r.layout = plan.Layout
	r.receipt.Command, r.receipt.Directory, r.receipt.Home = r.Command, r.layout.Cwd, r.layout.Home
	// A digest of a weak password would give it away as well as the password does.
	shown := *pol
	shown.Env = receipt.NewRedactor(nil).Args(pol.Env)
	r.receipt.Policy = receipt.Policy{Profile: pol.Profile, SHA256: shown.Digest(), Settings: *pol}

	whyNone, err := r.findWorkspace(plan)
	if err != nil {
		return nil, nil, err
	}
	if r.network, err = r.openNetwork(plan); err != nil {
		return nil, nil, err
	}
	if err := r.planLive(plan); err != nil {
		return nil, nil, err
	}
	if r.staging, err = r.openStaging(plan); err != nil {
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

	command := &wire.Command{Args: r.Command, Dir: plan.Dir, UID: int64(r.id.UID), GID: int64(r.id.GID), FileSize: r.FileSize}
	if r.Step.Base != nil {
		command.UID, command.GID = int64(r.Step.UID), int64(r.Step.GID)
	}
	if command.Env, err = r.environ(plan, cmp.Or(dir, r.pwd())); err != nil {
		return nil, nil, err
	}
	plan.AddToolchains(command.Env)
	program := plan.Program(r.Command[0], command.Env)
	command.Path = r.execPath(program)
	switch named := plan.Unshown(r.typed()); {
	case whyNone != "":
		plan.GrantFiles(named)
		r.warnNoWorkspace(whyNone, named)
	case len(named) > 0 && r.Scratch == nil:
		r.Warn(fmt.Sprintf("%s is outside the workspace, so the cage lacks it; allow with: --allow-read %[1]s", policy.Quote(named[0])))
	}
	r.programs, err = plan.AllowPrograms(program, pol.AllowCommand, command.Env)
	return plan, command, err
}

// execPath gives what to execute for the command, which was found at program. A
// path stays as it was typed: a script knows itself by the name that it was given.
func (r *run) execPath(program string) string {
	if name := r.Command[0]; filepath.Base(name) != name {
		return name
	}
	return program
}

// pwd keeps the links in the caller's name for the working directory.
func (r *run) pwd() string {
	if r.Scratch != nil {
		return ScratchDir
	}
	return r.Dir
}

// build prepares the mounts.
func (r *run) build(plan *rootfs.Plan) (*rootfs.Root, error) {
	// Without a tripwire the filter traps reads too: slower, and as exact.
	// The step of a build needs neither: no path in it is the user's.
	if r.Step.Base == nil {
		r.tripwire, r.whyNoTripwire = rootfs.NewTripwire(r.id.cageUID, r.id.cageGID, r)
	}
	if r.tripwire != nil {
		go func() {
			r.tripwire.Serve()
			r.lostWitness("the tripwire stopped")
		}()
	}
	root, err := plan.Build(rootfs.Options{
		UID: r.id.cageUID, GID: r.id.cageGID, Idmap: r.id.root(), Size: min(r.limits.Disk, r.limits.Memory), Tripwire: r.tripwire,
	})
	if err != nil {
		return nil, err
	}
	r.view = root.View
	return root, nil
}

func (r *run) mountAll(steps []rootfs.Step) error {
	for _, step := range steps {
		if err := r.cage.mount(step); err != nil {
			return r.cage.whyGone(err)
		}
	}
	return nil
}

// confine adds the filter and the limits to the command, and has init assemble
// the root and enter it.
func (r *run) confine(command *wire.Command, mounts []rootfs.Step) error {
	profile := seccomp.Profile{
		TrapReads: r.tripwire == nil && r.Step.Base == nil, Root: r.id.root(), Build: r.Step.Base != nil,
		Direct: r.live != nil, StreamsOnly: r.live != nil && r.live.connects, NamedPrograms: r.programs != nil,
	}
	// The one listener that a process may have can be taken only if a filter is there already.
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	mayBeUnwitnessed := mode == unix.SECCOMP_MODE_FILTER && r.tripwire != nil && r.live == nil
	if err := r.filter(command, profile, mayBeUnwitnessed); err != nil {
		return err
	}

	// While libcontainer finishes, there is time for what would otherwise be waited for.
	go sweep(r.StateDir)
	warmLibcontainer()
	seccomp.Prepare()
	if err := r.mountAll(mounts); err != nil {
		return err
	}

	group := r.group()
	terms, err := group.Terms()
	if err != nil {
		return err
	}
	command.Cgroups, command.Processes, command.Affinity = terms.Join, terms.Processes, terms.Affinity
	if profile.PinnedCPUs = terms.Pinned; terms.Pinned {
		if err := r.filter(command, profile, mayBeUnwitnessed); err != nil {
			return err
		}
	}
	steps, err := rootfs.ShowCgroups(terms.Show)
	if err != nil {
		return err
	}
	if err := r.mountAll(steps); err != nil {
		return err
	}
	if err := r.live.startGuard(); err != nil {
		return err
	}
	if err := r.cage.Send(wire.Message{Kind: wire.Enter, Fields: []string{rootfs.NewRoot}}); err != nil {
		return r.cage.whyGone(err)
	}
	if err := r.network.before(mayBeUnwitnessed); err != nil {
		return err
	}

	if r.trial {
		_ = r.network.attach() // the doctor asks again, and gets the same answer
	}

	r.receipt.Workspace = r.layout.Workspace
	r.receipt.Tier = receipt.Tier{Witness: witnessTier(r.tripwire != nil, true), Limits: group.Tier(), Disk: "watchdog", Workspace: r.staging.tier(), Rootless: !r.id.root()}
	return nil
}

func (r *run) filter(command *wire.Command, profile seccomp.Profile, alsoUnwitnessed bool) error {
	dir := filepath.Join(r.StateDir, "filters")
	program, err := profile.Program(dir)
	command.Filter = string(program)
	if profile.Unwitnessed = true; alsoUnwitnessed && err == nil {
		program, err = profile.Program(dir)
		command.Unwitnessed = string(program)
	}
	return err
}

func witnessTier(tripwire, listener bool) string {
	switch {
	case !tripwire:
		return "syscalls"
	case !listener:
		return "tripwire_only"
	default:
		return "tripwire"
	}
}

func (r *run) warnNoWorkspace(why string, given []string) {
	gets := "none of its files"
	if len(given) > 0 {
		gets = "only the files named on the command line"
	}
	r.Warn(fmt.Sprintf("no workspace: %s is %s, so the cage gets %s, and keeps no change; run from a project's folder, or use --allow-read and --allow-write",
		policy.Quote(r.layout.Cwd), why, gets))
}
