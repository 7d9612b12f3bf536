package main

import (
	"os"
	"os/user"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cagerun/policy"
)

func homeDir() (string, error) {
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Clean(home), nil
	}
	u, err := user.Current()
	if err != nil {
		return "", policy.Usagef("find the home directory: %w; set HOME to an absolute path", err)
	}
	return u.HomeDir, nil
}

// stateDir holds receipts, the signing key and waiting changes.
func stateDir() (string, error) { return xdgDir("XDG_STATE_HOME", ".local/state") }

// configDir holds the user's config.yaml.
func configDir() (string, error) { return xdgDir("XDG_CONFIG_HOME", ".config") }

// xdgDir ignores a relative value, as the XDG specification demands.
func xdgDir(variable, fallback string) (string, error) {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "cagerun"), nil
	}
	home, err := homeDir()
	return filepath.Join(home, fallback, "cagerun"), err
}

// writable checks, creating nothing, that a file could be written at path.
func writable(path string) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		err = unix.EISDIR
	case err == nil:
		err = unix.Access(path, unix.W_OK)
	default:
		err = unix.Access(filepath.Dir(path)+"/", unix.W_OK)
	}
	if err != nil {
		return &os.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}
