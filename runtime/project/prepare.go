package project

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/rootfs"
	"cagerun/rootfs/dockerfile"
	"cagerun/runtime"
	"cagerun/workspace"
)

// Choices are the flags of `run` that are not policy.
type Choices struct {
	Runtime   string
	BuildArgs []string
}

// Prepare builds or installs what the project needs, and gives the request that
// runs it under pol, which holds the file's settings if they were accepted.
func (p *Project) Prepare(ctx context.Context, pol policy.Policy, c Choices) (*runtime.Request, error) {
	req := *p.Request
	req.Dir, req.Policy, req.NeverApply, req.Throwaway = p.Dir, pol, p.Remote(), p.Remote()
	line := p.File.Cmd
	kind, err := p.Detect(cmp.Or(c.Runtime, p.File.Runtime), line != "" || len(req.Command) > 0, pol.Image != "")
	if err == nil && line == "" && len(req.Command) == 0 {
		line, err = p.Start(kind)
	}
	if err != nil {
		return nil, err
	}
	if len(req.Command) == 0 && line != "" {
		req.Command = []string{"/bin/sh", "-c", line}
	}
	if kind.Runtime == docker {
		p.Say(kind.String() + ": building its image")
		return &req, p.build(ctx, &req.Policy, c.BuildArgs)
	}
	if len(req.Command) == 0 && pol.Image == "" {
		return nil, policy.Usagef("give a command after two dashes, or as cmd in %s", FileName)
	}

	on := "the host's toolchain"
	if l := kind.language; l != nil && pol.Image == "" {
		if missing := p.lacks(l.programs); missing != "" {
			req.Policy.Image = l.image
			on = fmt.Sprintf("the image %s, because %s is not installed", l.image, missing)
		}
	} else if pol.Image != "" {
		on = "the image " + pol.Image
	}
	if req.Policy.Image != "" && len(req.Command) > 0 {
		req.Policy.Workdir = cmp.Or(pol.Workdir, p.Dir)
	}
	if len(p.Command) == 0 && line != "" {
		on += ": " + line
	}
	if kind.Runtime == none {
		p.Say("nothing to install; running on " + on)
	} else {
		p.Say(kind.String() + " on " + on)
	}
	if l := kind.language; l != nil && l.writes != "" && pol.Output != "" && !p.has(l.writes) {
		p.Warn("there is no " + l.writes + ", and under --output none can be written; if that fails the command, run once without --output")
	}
	if l := kind.language; l != nil && (l.needless == nil || !l.needless(p)) {
		if err := p.install(ctx, l, &req.Policy); err != nil {
			return nil, fmt.Errorf("install the dependencies: %w", err)
		}
	}
	return &req, nil
}

// program finds a program of the host on the caller's PATH; "" if there is none.
func (p *Project) program(name string) string {
	path, _ := policy.Getenv(p.Environ, "PATH")
	for _, dir := range filepath.SplitList(path) {
		if found := filepath.Join(dir, name); filepath.IsAbs(dir) && unix.Access(found, unix.X_OK) == nil {
			return found
		}
	}
	return ""
}

func (p *Project) lacks(programs []string) string {
	for _, name := range programs {
		if p.program(name) == "" {
			return name
		}
	}
	return ""
}

// build sets pol's image to the one that the Dockerfile makes.
func (p *Project) build(ctx context.Context, pol *policy.Policy, args []string) error {
	data, err := p.read(dockerfileName, dockerfile.MaxSize)
	if err != nil {
		return err
	}
	b := dockerfile.Builder{Store: p.store(), Args: slices.Clone(args)}
	slices.Reverse(b.Args) // the last one given counts
	if b.File, err = dockerfile.Parse(data); err != nil {
		return err
	}
	if len(b.File.Ignored) > 0 {
		p.Say("no effect in a cage: " + strings.Join(b.File.Ignored, ", "))
	}
	if b.Context, err = p.context(pol); err != nil {
		return err
	}
	b.Run = func(s dockerfile.Step) error {
		p.Say(fmt.Sprintf("line %d: %.200s", s.Line, s.Text))
		st := step{Command: s.Command, Files: s.Files, Policy: p.stepPolicy(pol.Allow...)}
		if st.Policy.Deny, st.Policy.DenyRead, st.Policy.Image, st.Policy.Workdir = pol.Deny, nil, s.Digest, s.Dir; s.Offline {
			st.Policy.Allow = nil
		}
		st.Step = runtime.Step{Base: &rootfs.Base{Root: s.Root, Layer: s.Layer}, UID: s.UID, GID: s.GID, Env: s.Env}
		return p.run(ctx, st)
	}
	img, err := b.Build(ctx)
	if err != nil {
		return err
	}
	p.held, pol.Image = append(p.held, img), img.Digest
	pol.Workdir = cmp.Or(pol.Workdir, img.Config.WorkingDir, "/")
	return b.Store.Name("built from "+p.Origin, img)
}

// context keeps from COPY all that a cage would not see of the project, and the
// output of earlier runs.
func (p *Project) context(pol *policy.Policy) (c dockerfile.Context, err error) {
	c.Dir = p.Dir
	for _, name := range []string{".dockerignore", dockerfileName + ".dockerignore"} {
		if p.has(name) && err == nil {
			c.Ignore, err = p.read(name, dockerfile.MaxSize)
		}
	}
	if err != nil {
		return c, err
	}
	var granted []string
	for _, path := range pol.AllowRead {
		granted = append(granted, linkFree(path))
	}
	c.Hidden, c.Scrubbed, err = workspace.SecretFiles(p.Dir, p.StateDir, granted)
	for _, path := range slices.Concat(p.stores(), pol.DenyRead, pol.AnchorSecrets(p.Dir, p.Home), []string{pol.Output}) {
		if path != "" && policy.Within(linkFree(path), p.Dir) {
			c.Hidden = append(c.Hidden, linkFree(path))
		}
	}
	return c, err
}
