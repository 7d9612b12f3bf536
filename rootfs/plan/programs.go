package plan

import (
	"bufio"
	"debug/elf"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/internal/termtext"
	"cagerun/policy"
)

// Programs are what a cage under --allow-command may execute.
type Programs struct {
	named map[string]bool
	// applets has the allowed names of each named file that is many programs in one, as busybox is.
	applets map[string][]string
	// interpreters are run by the kernel for a named program, never by name:
	// the dynamic loader would run anything.
	interpreters []string
	cage         *host
}

// Allows reports whether the link-free path may be executed with these arguments. Without a list, any may.
func (ps *Programs) Allows(path string, argv []string) bool {
	if ps == nil {
		return true
	}
	names, isMany := ps.applets[path]
	return ps.named[path] && (!isMany || slices.ContainsFunc(names, isMultiCall) || slices.Contains(names, ps.Applet(path, argv)))
}

// Applet gives the program that the arguments choose of a file that is many in one; "" for any other file.
func (ps *Programs) Applet(path string, argv []string) string {
	if _, isMany := ps.applets[path]; !isMany || len(argv) == 0 {
		return ""
	}
	name := strings.TrimPrefix(filepath.Base(argv[0]), "-") // a login shell's
	if isMultiCall(name) && len(argv) > 1 {
		return filepath.Base(argv[1])
	}
	return name
}

// isMultiCall knows the files that choose what to do by the name that they are run under.
func isMultiCall(name string) bool {
	return fspath.Named(name, []string{"busybox*", "toybox*", "coreutils", "uutils*", "uu-coreutils", "sbase-box"})
}

// Files maps each file that the kernel must be able to execute to its path on the host.
func (ps *Programs) Files() map[string]string {
	files := map[string]string{}
	for _, path := range slices.AppendSeq(slices.Clone(ps.interpreters), maps.Keys(ps.named)) {
		files[path] = ps.cage.real(path)
	}
	return files
}

// AllowPrograms resolves the command, if there is one, and the --allow-command names; nil if there are none.
func (p *Plan) AllowPrograms(command string, names, env []string) (*Programs, error) {
	if len(names) == 0 {
		return nil, nil //nolint:nilnil // a nil list allows every program
	}
	ps := &Programs{named: map[string]bool{}, applets: map[string][]string{}, cage: p.inside()}
	if command != "" {
		p.allowProgram(ps, command, env)
	}
	for _, name := range names {
		path := p.Program(name, env)
		if r := ps.cage.resolve(path); !r.mode.IsRegular() || !r.exists() {
			return nil, policy.Usagef("--allow-command %s: no such program; give a name on the PATH, or a path", termtext.Quote(name))
		}
		p.allowProgram(ps, path, env)
	}
	return ps, nil
}

func (p *Plan) allowProgram(ps *Programs, path string, env []string) {
	const maxInterpreters = 5 // the kernel's own limit
	const manyLinks = 32      // such a file may be installed as hard links, and have no name of its own
	name := filepath.Base(path)
	path = ps.cage.resolve(path).path
	if n := nolinks.Lstat(ps.cage.real(path)); (isMultiCall(filepath.Base(path)) || n.Names >= manyLinks && !strings.HasPrefix(name, "git")) && n.IsFile() {
		ps.applets[path] = append(ps.applets[path], name)
	}
	if ps.named[path] {
		return
	}
	ps.named[path] = true
	for range maxInterpreters {
		words := interpreter(ps.cage.real(path))
		if len(words) == 0 {
			return
		}
		path = ps.cage.resolve(fspath.Absolute(words[0], p.Dir, "/")).path
		ps.interpreters = append(ps.interpreters, path)
		for _, word := range words[1:] {
			if strings.HasSuffix(words[0], "/env") && !strings.HasPrefix(word, "-") && !strings.Contains(word, "=") {
				p.allowProgram(ps, p.lookPath(word, env), env) // the script's author chose it, so it shows nothing
				break
			}
		}
	}
}

// interpreter gives the words of a script's #! line, or an ELF file's loader.
func interpreter(path string) []string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil // opening a device can have effects
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	line, _ := bufio.NewReader(io.LimitReader(f, 256)).ReadString('\n')
	if rest, ok := strings.CutPrefix(line, "#!"); ok {
		return strings.Fields(rest)
	}
	binary, err := elf.NewFile(f)
	if err != nil {
		return nil
	}
	for _, segment := range binary.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), unix.PathMax))
			return []string{unix.ByteSliceToString(name)}
		}
	}
	return nil
}

// BuiltProgram is Program after Build. shown is false if the cage would have
// had to hold more.
func (p *Plan) BuiltProgram(name string, env []string) (path string, shown bool) {
	p.host.forget() // the program may have come since
	built := maps.Clone(p.entries)
	path = p.Program(name, env)
	for at := range p.entries {
		if _, had := built[at]; !had && !p.dropRedundant(at) {
			return "", false
		}
	}
	return path, true
}

// AbsentFromPath lists the folders of the PATH that the host lacked when the plan looked.
func (p *Plan) AbsentFromPath(env []string) []string {
	path, _ := policy.Getenv(env, "PATH")
	return slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool { return !filepath.IsAbs(dir) || p.host.resolve(dir).exists() })
}
