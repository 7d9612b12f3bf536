package vet

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/runtime"
)

const (
	shimTimeout = 10 * time.Second
	// shimMemory is how long a shim's answer is kept, for the version managers
	// whose choice of version shimKey does not see.
	shimMemory = time.Hour
)

// findInterpreter finds the program that runs a snippet. It is wrapped if it
// starts the real one itself, as a script or a version manager's binary does.
func findInterpreter(ctx context.Context, req *runtime.Request, launch *launch) (path string, wrapped bool, err error) {
	if req.Policy.Image != "" { // it is sought on the image's PATH, and may follow an entrypoint
		return launch.Interpreters[0], true, nil
	}
	for _, name := range launch.Interpreters {
		if path, err = exec.LookPath(name); err == nil {
			break
		}
	}
	if err != nil {
		return "", false, policy.Usagef("%s is not on the PATH; install it to vet this snippet", launch.Interpreters[0])
	}
	if isShim(path) && launch.Identify != nil {
		if path, err = behindShim(ctx, req, path, launch.Identify); err != nil {
			return "", false, err
		}
	}
	target, _ := filepath.EvalSymlinks(path) // a program that is gone fails in the cage
	var magic [2]byte
	if file, err := os.Open(path); err == nil {
		_, _ = file.Read(magic[:])
		_ = file.Close()
	}
	return path, string(magic[:]) == "#!" || !strings.HasPrefix(filepath.Base(target), strings.TrimRight(filepath.Base(path), "3")), nil
}

func isShim(path string) bool { return filepath.Base(filepath.Dir(path)) == "shims" }

// behindShim asks a version manager's shim for the real interpreter, which
// saves its dozen processes in every later run. It is asked from the home, so
// that no project's version file, which may be hostile, has a say.
func behindShim(ctx context.Context, req *runtime.Request, shim string, identify []string) (string, error) {
	cache, key := filepath.Join(req.StateDir, "interpreters", fmt.Sprintf("%x", sha256.Sum256([]byte(shim)))), shimKey(req, shim)
	if data, err := os.ReadFile(cache); err == nil {
		path, current := strings.CutPrefix(string(data), key)
		if _, err := exec.LookPath(path); current && err == nil && time.Since(modified(cache)) < shimMemory {
			return path, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, shimTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, shim, identify...)
	cmd.Dir, cmd.WaitDelay = req.Home, time.Second
	out, err := cmd.Output()
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return "", policy.Usagef("the shim %s gave no answer within %v; run it once yourself, and try again", termtext.Quote(shim), shimTimeout)
	}
	path := strings.TrimSpace(string(out))
	if err != nil || !filepath.IsAbs(path) {
		return "", policy.Usagef("the shim %s names no interpreter; choose a global version in its version manager", termtext.Quote(shim))
	}
	// If this fails, the shim is only asked again next time. The rename keeps concurrent writers apart.
	if os.MkdirAll(filepath.Dir(cache), 0o700) == nil {
		if fresh := fmt.Sprint(cache, ".", os.Getpid()); os.WriteFile(fresh, []byte(key+path), 0o600) == nil {
			_ = os.Rename(fresh, cache)
		}
	}
	return path, nil
}

// shimKey changes when the user chooses another version.
func shimKey(req *runtime.Request, shim string) string {
	key := sha256.New()
	for _, file := range []string{shim, filepath.Join(shim, "../../version"), req.Home + "/.python-version", req.Home + "/.tool-versions"} {
		fmt.Fprintln(key, modified(file).UnixNano())
	}
	for _, variable := range req.Environ {
		if strings.Contains(variable, "_VERSION=") {
			fmt.Fprintln(key, variable)
		}
	}
	return fmt.Sprintf("%x\n", key.Sum(nil))
}

// modified is the zero time for a file that is not there.
func modified(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
