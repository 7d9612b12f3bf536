// Package project readies a folder or a git URL to be run: it reads
// cagerun.yaml, keeps what the user has accepted, and has the clone, the
// dependencies and the image made, each in a cage of its own. It runs none of
// a project's code on the host, and reads only what lies inside the project.
package project

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/termtext"
	"cagerun/internal/yamlfile"
	"cagerun/policy"
	"cagerun/policy/access"
	"cagerun/policy/protect"
	"cagerun/rootfs/image"
	"cagerun/rootfs/plan"
	"cagerun/runtime"
	"cagerun/workspace"
)

// FileName is the project's own file. One called OtherFileName is read the same way.
const (
	FileName      = protect.RunFile
	OtherFileName = protect.OtherRunFile
)

// A Session is the user's side of running a project.
type Session struct {
	// Request says where the user is. Its Policy is the user's own, without the project's file.
	*runtime.Request
	// Defaults is that policy before the flags.
	Defaults policy.Policy
	// CacheDir holds checkouts.
	CacheDir string
	// Say tells the user what is being done.
	Say func(string)
}

// A Project is a folder to run. The caller closes it.
type Project struct {
	*Session
	// Dir is absolute and free of links. Origin is Dir, or the URL that it was cloned from.
	Dir, Origin string
	// File is empty, and FileName too, if the project has none.
	File     *policy.RunFile
	FileName string

	content []byte
	root    *os.Root
	// chosenDockerfile is that of --file, from Dir.
	chosenDockerfile string
	held             []*image.Image
	// public is publicRegistries, unless a test replaces it.
	public []string
}

// Open finds a folder or clones a URL, and reads the project's file.
func (s *Session) Open(ctx context.Context, target string) (p *Project, err error) {
	p = &Project{Session: s, File: &policy.RunFile{}, public: publicRegistries}
	if isURL(target) {
		p.Dir, p.Origin, err = s.clone(ctx, target)
	} else {
		p.Dir, err = s.folder(target)
		p.Origin = p.Dir
	}
	if err != nil {
		return nil, err
	}
	if p.root, err = os.OpenRoot(p.Dir); err != nil {
		return nil, policy.Usagef("%w; give a project's folder or a git URL, and put a command after two dashes", err)
	}
	if err := p.readFile(); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// linkFree resolves the symbolic links in a path, whose end need not exist.
func linkFree(path string) string { return cmp.Or(nolinks.Resolve(path), path) }

// stores lists the user's credential stores and cagerun's own folders, as a cage knows them.
func (s *Session) stores() (paths []string) {
	for _, store := range plan.Stores(plan.Caller{Home: s.Home, Cwd: s.Dir, Environ: s.Environ, Own: []string{s.StateDir, s.ConfigDir}}) {
		paths = append(paths, store.Path)
	}
	return paths
}

func (s *Session) folder(target string) (string, error) {
	dir, stores := linkFree(fspath.Absolute(target, s.Dir, s.Home)), s.stores()
	_, whyNot := workspace.Find(dir, linkFree(s.Home), func(dir string) bool { return access.IsSystemDir(dir) || fspath.WithinAny(dir, stores) })
	if whyNot != "" {
		return "", policy.Usagef("%s is %s, not a project; give a project's own folder, or a git URL", termtext.Quote(dir), whyNot)
	}
	return dir, nil
}

// Close lets the project's image and dependencies be pruned.
func (p *Project) Close() {
	_ = p.root.Close()
	for _, img := range p.held {
		img.Close()
	}
}

// Remote reports whether the project is a checkout that cagerun made.
func (p *Project) Remote() bool { return p.Origin != p.Dir }

func (p *Project) has(name string) bool {
	_, err := p.root.Lstat(name)
	return err == nil
}

// read gives a file of the project; nil if there is none.
func (p *Project) read(name string, limit int64) ([]byte, error) {
	file, err := image.OpenRegular(p.root, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, policy.Usagef("read the project's %s: %w", termtext.Quote(name), err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, policy.Usagef("%s is larger than %s", termtext.Quote(name), termtext.Size(limit))
	}
	return data, err
}

func (p *Project) readFile() (err error) {
	names := slices.DeleteFunc([]string{FileName, OtherFileName}, func(name string) bool { return !p.has(name) })
	if len(names) == 0 {
		return nil
	}
	p.FileName = names[0]
	if len(names) > 1 {
		p.Warn(OtherFileName + " is ignored, because there is a " + FileName)
	}
	if p.content, err = p.read(p.FileName, yamlfile.MaxSize); err != nil {
		return err
	}
	if p.File, err = policy.ParseRunFile(p.content); err != nil {
		return fmt.Errorf("%s: %w", p.FileName, err)
	}
	// The user accepts a path by its name. The project could later replace it by a
	// symbolic link to anywhere, or to one of its own secret files.
	var asked policy.Policy
	p.File.Apply(&asked, p.Dir, p.Home)
	single := []string{asked.Output, asked.Image}
	for _, entry := range p.File.Commands {
		entry.Apply(&asked, p.Dir, p.Home)
		single = append(single, asked.Output, asked.Image)
	}
	for _, path := range slices.Concat(asked.AllowRead, asked.AllowWrite, asked.AllowSocket, asked.AnchorSecrets(p.Dir, p.Home), single) {
		if filepath.IsAbs(path) && fspath.Within(path, p.Dir) && linkFree(path) != path {
			return policy.Usagef("%s: %s is reached through a link in the project; name the place that it leads to", p.FileName, termtext.Quote(path))
		}
	}
	return nil
}

func (s *Session) store() *image.Store {
	store := image.At(s.StateDir, s.Say)
	store.Progress = s.Pulling
	return store
}
