package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"cagerun/internal/child"
	"cagerun/internal/nolinks"
	"cagerun/internal/osfile"
	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/runtime"
	"cagerun/runtime/lasting"
)

// superviseRole is the supervisor of a cage that start leaves running. It answers with the
// receipt's id as soon as it takes calls, and before that may send a lasting.Warning.
const superviseRole child.Role[startOrder, string] = "lasting"

type startOrder struct {
	Name    string
	Policy  policy.Policy
	Scratch bool
	Idle    time.Duration
	// These are those of runtime.Request.
	Redact, MaybeSecret []string
}

func startCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "start [flags] NAME", Short: "Build a cage and leave it running, for exec, cp and stop", DisableFlagsInUseLine: true,
		Example: `  cagerun start --allow npm dev
  cagerun exec dev -- npm install
  cagerun stop dev`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || cmd.ArgsLenAtDash() >= 0 {
				return errors.New("give a name for the cage, and then run commands with: cagerun exec NAME -- CMD [ARG...]")
			}
			return lasting.CheckName(args[0])
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var order startOrder
	flags := addPolicyFlags(cmd)
	cmd.Flags().BoolVar(&order.Scratch, "scratch", false, "work in an empty workspace that is thrown away")
	durationFlag(cmd, &order.Idle, "idle-timeout", "1h", policy.ParseDuration, "stop the cage after this `DURATION` without an exec or a cp; 0 never does")
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only warnings and errors")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		order.Name = args[0]
		req, err := newRequest(runtime.LastingCommand(order.Name))
		if err != nil {
			return err
		}
		if req.Policy, err = flags.policy(req.Dir, req.Home, req.ConfigDir); err != nil {
			return err
		}
		if !order.Scratch {
			if err := (&outputFlags{quiet: *quiet}).applyProjectEntry(req, flags); err != nil {
				return err
			}
		}
		order.Policy = req.Policy
		id, err := startCage(req, order)
		if err == nil && !*quiet {
			warnf("started %s (%s); its changes are judged by: cagerun stop %[1]s", order.Name, id)
		}
		return err
	}
	return cmd
}

// startCage leaves a cage running, and gives its receipt's id.
func startCage(req *runtime.Request, order startOrder) (string, error) {
	p, err := superviseRole.Start(child.Options{Env: req.Environ, Setsid: true, Outlive: true}, order)
	if err != nil {
		return "", err
	}
	defer p.Close()
	return child.Await[string](p, func(m child.Message) {
		if w, ok := child.Decode[lasting.Warning](m); ok {
			req.Warn(w.Text)
		}
	})
}

// supervise is the child's side of start.
func supervise(parent *child.Conn, order startOrder) (string, error) {
	req, err := newRequest(nil)
	if err != nil {
		return "", err
	}
	inherited := inheritedDescriptors()
	ctx, abandon := context.WithCancel(context.Background())
	defer abandon()
	req.Policy, req.TellFindings, req.Pulling = order.Policy, true, nil
	req.Redact, req.MaybeSecret = order.Redact, order.MaybeSecret
	req.Warn = func(line string) { _ = parent.Send(child.Encode(lasting.Warning{Text: line})) } // Ready meets a parent that has gone
	req.Lasting = &runtime.Lasting{Name: order.Name, Idle: order.Idle, Ready: func(id string) {
		osfile.CloseDescriptors(inherited...)
		if parent.Send(child.Encode(id)) != nil {
			abandon() // start was interrupted, and its user expects no cage
		}
	}}
	if order.Scratch {
		req.Kind = runtime.Scratch
	}
	_, err = runtime.Run(ctx, req)
	return "", err
}

// inheritedDescriptors lists those that the caller of start left open beside its streams. A setting may
// name one, as in --secret A=@/dev/fd/63. To hold them for good would hang whoever waits for a pipe or a lock.
func inheritedDescriptors() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd") // no cage is built without /proc
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 && fd > unix.Stderr {
			fds = append(fds, fd)
		}
	}
	return fds
}

// completeCage offers the names of the running cages.
func completeCage(_ *cobra.Command, args []string, _ string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	state, err := stateDir()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for _, r := range runtime.Running(state) {
		if name := cageName(r); name != "" {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func cageName(r *receipt.Receipt) string {
	if r.Lasting == nil {
		return ""
	}
	return r.Lasting.Name
}

func findCage(name string) (*lasting.Cage, error) {
	state, err := stateDir()
	if err != nil {
		return nil, err
	}
	return lasting.Find(state, name)
}

// idOfCage gives the id that a lasting cage's name stands for, and any other text as it is.
func idOfCage(ref string) string {
	if cage, err := findCage(ref); err == nil {
		return cage.ID
	}
	return ref
}

// findToShow is findReceipt, but also takes a lasting cage's name. While that runs, its receipt is unsigned.
func findToShow(ref string) (*receipt.Receipt, error) {
	state, err := stateDir()
	if err != nil {
		return nil, err
	}
	ref = idOfCage(ref)
	for _, r := range runtime.Running(state) {
		if r.ID == ref {
			p, _ := runtime.Follow(state, r.ID) // empty if it has just ended
			r.Programs = p.Programs
			return r, nil
		}
	}
	return findReceipt(ref)
}

// explainEnd adds the next step to the error for a cage that has ended.
func explainEnd(name string, err error) error {
	if errors.Is(err, lasting.ErrEnded) {
		return fmt.Errorf("the cage %s has ended; see why with: cagerun stop %[1]s", name)
	}
	return err
}

func execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "exec [flags] NAME -- CMD [ARG...]", Short: "Run a command in a cage that start has left running", DisableFlagsInUseLine: true,
		Example: `  cagerun exec dev -- make db-up
  cagerun exec --env DEBUG=1 dev -- pytest`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("give a cage's name, and a command after two dashes: cagerun exec NAME -- CMD [ARG...]")
			}
			return nil
		},
		ValidArgsFunction: completeCage,
	}
	var attached lasting.Attached
	cmd.Flags().StringVar(&attached.Command.Dir, "workdir", "", "start the command in the cage's folder `DIR`")
	cmd.Flags().Func("env", "set `NAME=VALUE` for this command, or pass your own NAME", func(entry string) error {
		name, value, given := strings.Cut(entry, "=")
		if name == "" {
			return errors.New("give NAME or NAME=VALUE")
		}
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			attached.Command.Env = append(attached.Command.Env, name+"="+value)
		}
		return nil
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cage, err := findCage(args[0])
		if err != nil {
			return err
		}
		if err := admitVariables(attached.Command.Env); err != nil {
			return err
		}
		attached.Command.Args, attached.From = args[1:], realDir()
		exit, err := cage.Attach(cmd.Context(), attached, func(line string) { warnf("%s", line) })
		if e, ok := errors.AsType[*fs.PathError](err); ok && e.Op == "chdir" {
			return fmt.Errorf("enter %s in the cage: %w; choose a folder that it has with --workdir", termtext.Quote(e.Path), e.Err)
		} else if err != nil {
			return explainEnd(args[0], err)
		}
		return exitStatus(exit.Code)
	}
	return cmd
}

// admitVariables holds the --env of exec to the ceiling, as that of start is.
func admitVariables(env []string) error {
	if len(env) == 0 {
		return nil
	}
	ceiling, err := runtime.Ceiling()
	if err != nil {
		return err
	}
	return ceiling.Admit(&policy.Policy{Env: env}, new(policy.Policy), nolinks.Resolve)
}

// realDir is the working directory without links, as a cage has it; "" if there is none.
func realDir() string {
	dir, _ := syscall.Getwd()
	return dir
}

func stopCommand(c *caller) *cobra.Command {
	cmd := &cobra.Command{
		Use: "stop [flags] NAME", Short: "End a cage that start has left running, and judge its changes", DisableFlagsInUseLine: true,
		Args: cobra.ExactArgs(1), ValidArgsFunction: completeCage,
	}
	var grace time.Duration
	durationFlag(cmd, &grace, "grace", "5s", policy.ParseDuration, "give its processes this `DURATION` between SIGTERM and SIGKILL")
	out := addOutputFlags(cmd, c)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req, err := newRequest(nil)
		if err != nil {
			return err
		}
		if out.json { // stderr holds only the receipt
			req.Warn = func(string) {}
		}
		out.runCage = func(ctx context.Context, req *runtime.Request) (*runtime.Result, error) {
			return stopCage(ctx, req, args[0], grace)
		}
		result, err := out.run(cmd.Context(), req)
		if err != nil {
			return err
		}
		return out.offer(result)
	}
	return cmd
}

// stopCage gives the result of a cage, also of one that has ended or crashed already.
func stopCage(ctx context.Context, req *runtime.Request, name string, grace time.Duration) (result *runtime.Result, failure error) {
	cage, err := lasting.Find(req.StateDir, name)
	if err != nil {
		return nil, err
	}
	var rec *receipt.Receipt
	ending, err := cage.StopAndHear(ctx, grace, req.Warn)
	for errors.Is(err, lasting.ErrEnded) && cage.Running() { // it is still being built, or judged
		time.Sleep(20 * time.Millisecond)
		ending, err = cage.StopAndHear(ctx, grace, req.Warn)
	}
	switch {
	case errors.Is(err, lasting.ErrEnded):
		failure = runtime.Recover(req)
		if failure == nil {
			rec, failure = receipt.At(req.StateDir).Lookup(cage.ID)
		}
	case err != nil:
		return nil, err
	case ending.Receipt == nil:
		return nil, errors.New(ending.Failure)
	default:
		rec, failure = receipt.Decode(ending.Receipt)
		if ending.Failure != "" {
			failure = errors.New(ending.Failure)
		}
	}
	lasting.Forget(req.StateDir, name, cage.ID)
	if rec == nil {
		return nil, failure
	}
	switch rec.Exit.Reason { //nolint:exhaustive // a finding tells of the others
	case receipt.Idle:
		req.Warn(name + " had stopped already, for being idle; to give it longer, start it with --idle-timeout")
	case receipt.Signalled:
		if len(rec.Findings) == 0 {
			req.Warn(name + " had ended already: something killed its process cagerun-keeper")
		}
	}
	result = &runtime.Result{Receipt: rec}
	if rec.Exit.Reason == receipt.Signalled {
		result.Own = 128 + int(syscall.SIGKILL)
	}
	return result, failure
}
