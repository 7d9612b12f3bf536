package project

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"cagerun/internal/statedir"
	"cagerun/internal/trust"
	"cagerun/rootfs/image"
	"cagerun/runtime/limits"
)

func (p *Project) trustPath() string {
	return filepath.Join(p.StateDir, statedir.Trust, image.Key(p.Origin)+".json")
}

func (p *Project) sum() string { return fmt.Sprintf("%x", sha256.Sum256(p.content)) }

// kept gives the project's trust record. Without one, nothing is accepted.
func (p *Project) kept() trust.Record {
	t, ok := trust.Read(p.trustPath())
	if !ok || t.Project != p.Origin {
		return trust.Record{Version: trust.Version, Project: p.Origin}
	}
	return t
}

// Asks lists what the project's file wants beyond the user's own policy.
func (p *Project) Asks() []string {
	// A limit given as a flag replaces the file's, so only the defaults can be raised.
	inForce, ceilings := p.Policy, limits.For(&p.Defaults)
	inForce.Timeout, inForce.CPUs = p.Defaults.Timeout, ceilings.CPUs
	inForce.Memory, inForce.Pids, inForce.Disk = ceilings.Memory, ceilings.Pids, ceilings.Disk
	return p.File.Asks(&inForce)
}

// Trusted reports whether the user has accepted the file exactly as it is.
func (p *Project) Trusted() bool { return p.kept().SHA256 == p.sum() }

// Trust accepts the file as Open read it, in place of any earlier content.
func (p *Project) Trust() error {
	t := p.kept()
	t.SHA256 = p.sum()
	return p.keep(t)
}

// TrustImages lets the Dockerfile pull any tag of these images with the user's
// login, and gives their repositories.
func (p *Project) TrustImages(refs ...string) (repositories []string, _ error) {
	for _, ref := range refs {
		repository, _, err := image.Repository(ref)
		if err != nil {
			return nil, err
		}
		repositories = append(repositories, repository)
	}
	t := p.kept()
	t.Images = slices.Compact(slices.Sorted(slices.Values(append(t.Images, repositories...))))
	return repositories, p.keep(t)
}

func (p *Project) keep(t trust.Record) error {
	if err := os.MkdirAll(filepath.Dir(p.trustPath()), 0o700); err != nil {
		return err
	}
	return statedir.WriteJSON(p.trustPath(), t, false)
}

// Revoke forgets all that was accepted.
func (p *Project) Revoke() error {
	if err := os.Remove(p.trustPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
