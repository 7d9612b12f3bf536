package preset

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/internal/statedir"
)

// A question asks an installed tool which registries it is configured for.
type question struct {
	// programs are the tool's names, best first.
	programs, args []string
	// variables are the prefixes of the variables that configure the tool.
	variables []string
	read      func(output []byte) (memo, error)
}

// A memo is a tool's answer, kept in the state folder so that a preset does not
// cost the tool's start-up in every run. It holds no credentials.
type memo struct {
	Version int      `json:"version"`
	Hosts   []string `json:"hosts"`
	// Authority is the file of certificates that the tool trusts, if it has its own.
	Authority string `json:"authority"`
	// Files are the configuration that the answer depends on.
	Files []string `json:"files"`
	// Fingerprint changes when the tool, its environment or one of the files does.
	Fingerprint string `json:"stamp"`
}

const memoVersion = 1

// toolTimeout is how long a tool may take to answer.
var toolTimeout = time.Minute

// ask runs the tool on the host, so nothing that a cage can change may choose
// the program or its configuration.
func ask(h *Host, q question) ([]string, error) {
	dirs := slices.DeleteFunc(filepath.SplitList(h.Environ.First("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) || h.cageCanChange(dir) })
	program, err := findProgram(h, dirs, q.programs)
	if err != nil {
		return nil, err
	}
	env := toolEnv(h, dirs, q.variables)
	path := filepath.Join(h.StateDir, statedir.Presets, q.programs[0]+".json")
	m, err := statedir.ReadJSON[memo](path)
	if err == nil && m.Version == memoVersion && m.Fingerprint == fingerprint(program, env, m.Files) {
		return m.use(h)
	}

	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, q.args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", env, time.Second
	output, err := cmd.Output()
	if err == nil {
		m, err = q.read(output)
	} else if ctx.Err() != nil {
		err = fmt.Errorf("no answer within %v", toolTimeout)
	}
	if err == nil && len(m.Hosts) == 0 {
		err = errors.New("it names no registry")
	}
	if err != nil {
		return nil, fmt.Errorf("ask '%s %s': %w; allow the registry's host by name instead", program, strings.Join(q.args, " "), err)
	}
	m.Version, m.Fingerprint = memoVersion, fingerprint(program, env, m.Files)
	// A memo that is lost only costs asking again.
	if h.StateDir != "" && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = statedir.WriteJSON(path, m, false)
	}
	return m.use(h)
}

func (m *memo) use(h *Host) (hosts []string, err error) {
	for _, path := range m.Files {
		if _, err := os.Stat(path); err == nil && h.cageCanChange(path) {
			return nil, fmt.Errorf("a cage can change %q, which chooses the registry; allow the registry's host by name instead", path)
		}
	}
	if m.Authority != "" {
		h.Authorities = append(h.Authorities, m.Authority)
	}
	return m.Hosts, nil
}

// cageCanChange reports whether path is, or leads, into the workspace or a
// writable grant.
func (h *Host) cageCanChange(path string) bool {
	target, _ := filepath.EvalSymlinks(path) // empty if it does not exist
	for _, dir := range h.Writable {
		resolved, err := filepath.EvalSymlinks(dir)
		if fspath.Within(filepath.Clean(path), dir) || err == nil && fspath.Within(target, resolved) {
			return true
		}
	}
	return false
}

func findProgram(h *Host, dirs, names []string) (string, error) {
	for _, name := range names {
		for _, dir := range dirs {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && !h.cageCanChange(path) {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%s: %w outside the workspace; allow the registry's host by name instead", names[0], exec.ErrNotFound)
}

// toolEnv keeps what configures the tool or its version manager, and leaves out
// what could load code, such as PYTHONPATH and NODE_OPTIONS.
func toolEnv(h *Host, dirs, prefixes []string) []string {
	env := []string{"HOME=" + h.Home, "PATH=" + strings.Join(dirs, ":"), "GOTOOLCHAIN=local"}
	prefixes = append([]string{"XDG_CONFIG_", "XDG_DATA_HOME", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR", "VOLTA_HOME", "ASDF_", "MISE_"}, prefixes...)
	for _, entry := range h.Environ {
		key, value, _ := strings.Cut(entry, "=")
		kept := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToUpper(key), prefix) })
		if kept && (!filepath.IsAbs(value) || !h.cageCanChange(value)) {
			env = append(env, entry)
		}
	}
	slices.Sort(env)
	return env
}

func fingerprint(program string, env, files []string) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q", env)
	for _, path := range append([]string{program}, files...) {
		var st unix.Stat_t
		_ = unix.Stat(path, &st) // a missing file counts as zeros
		fmt.Fprintf(sum, "%q %d %d %d", path, st.Ino, st.Size, st.Ctim.Nano())
	}
	return hex.EncodeToString(sum.Sum(nil))
}
