package project

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"cagerun/rootfs/image"
	"cagerun/runtime/limits"
)

// A trust records that the user accepted one content of one project's file.
// The same file in another project was not accepted: it would run other code.
type trust struct {
	Version int    `json:"version"`
	Project string `json:"project"`
	SHA256  string `json:"sha256"`
}

const trustVersion = 1

func (p *Project) trustPath() string {
	return filepath.Join(p.StateDir, "trust", image.Key(p.Origin)+".json")
}

func (p *Project) trust() trust {
	return trust{trustVersion, p.Origin, fmt.Sprintf("%x", sha256.Sum256(p.content))}
}

// Asks lists what the project's file wants beyond the user's own policy.
func (p *Project) Asks() []string {
	// A limit given as a flag replaces the file's, so only the defaults can be raised.
	inForce, ceilings := p.Policy, limits.For(&p.Defaults)
	inForce.Timeout, inForce.CPUs = p.Defaults.Timeout, ceilings.CPUs
	inForce.Memory, inForce.Pids, inForce.Disk = ceilings.Memory, ceilings.Pids, ceilings.Disk
	return p.File.Asks(&inForce)
}

// Trusted reports whether the user has accepted the file exactly as it is. A
// record that is torn, or a newer cagerun's, accepts nothing.
func (p *Project) Trusted() bool {
	var kept trust
	data, err := os.ReadFile(p.trustPath())
	return err == nil && json.Unmarshal(data, &kept) == nil && kept == p.trust()
}

// Trust accepts the file as Open read it, in place of any earlier content.
func (p *Project) Trust() error {
	data, err := json.Marshal(p.trust())
	if err == nil {
		err = os.MkdirAll(filepath.Dir(p.trustPath()), 0o700)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(p.trustPath(), data, 0o600)
}

// Revoke forgets that the file was accepted.
func (p *Project) Revoke() error {
	if err := os.Remove(p.trustPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
