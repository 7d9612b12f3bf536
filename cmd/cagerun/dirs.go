package main

import (
	"os"
	"os/user"
	"path/filepath"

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
