package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cagerun/policy"
	"cagerun/rootfs/image"
	"cagerun/runtime/lasting"
	"cagerun/service/job"
)

const (
	maxSnapshots    = 256
	maxSnapshotName = 128
)

// A Snapshot is the files of a sandbox, with the policy and variables that it had.
// A template is a snapshot with no files.
type Snapshot struct {
	ID string
	// Name may be empty. Source is the sandbox's id.
	Name, Source string
	Taken        time.Time

	policy                  policy.Policy
	variables               map[string]string
	privatePorts, annotated bool
	// archive is nil for a machine, whose files are the image that policy names.
	archive *archive
	// users counts the list and the calls that are reading the snapshot. The last one calls discard.
	users   atomic.Int32
	discard func()
}

func (s *Snapshot) release() {
	if s.users.Add(-1) == 0 {
		s.discard()
	}
}

func (s *Snapshot) restore(ctx context.Context, into *Sandbox) error {
	into.Annotated.Store(s.annotated)
	if s.archive == nil {
		return nil
	}
	return s.archive.unpack(ctx, into)
}

// Snapshots are those of one server. They end with it.
type Snapshots struct {
	stateDir string
	// suffix ends each id.
	suffix string
	// bytes is the size of all archives, which maxBytes bounds. count includes the snapshots of forks in progress.
	bytes, count atomic.Int64
	maxBytes     int64

	mu     sync.Mutex
	list   []*Snapshot
	closed bool
}

// capture makes a snapshot that is on no list. The caller releases it.
func (all *Snapshots) capture(ctx context.Context, of *Sandbox) (s *Snapshot, err error) {
	defer func() {
		if err != nil {
			all.count.Add(-1)
		}
	}()
	if all.count.Add(1) > maxSnapshots {
		return nil, fmt.Errorf("%w: it has %d snapshots; delete one", job.ErrFull, maxSnapshots)
	}
	s = &Snapshot{
		ID: strings.ToLower(rand.Text()) + all.suffix, Source: of.ID,
		policy: of.Policy, variables: of.Variables, privatePorts: of.PrivatePorts, annotated: of.Annotated.Load(),
	}
	s.users.Store(1)
	remove, err := all.keepFiles(ctx, of, s)
	s.discard = func() {
		remove()
		all.count.Add(-1)
	}
	return s, err
}

// keepFiles gives s the files of a sandbox, and returns the function that deletes them.
func (all *Snapshots) keepFiles(ctx context.Context, of *Sandbox, s *Snapshot) (remove func(), err error) {
	if of.Policy.Machine {
		s.policy.Image = "e2b/" + s.ID
		_, err := of.Ask(ctx, lasting.TransientSnapshotChore, s.policy.Image)
		// One that cannot be removed is left for `cagerun images` to show.
		return func() { _ = image.At(all.stateDir, func(string) {}).RemoveSnapshot(s.policy.Image) }, err
	}
	for _, text := range slices.Concat(of.Policy.Secrets, of.Policy.OptionalSecrets) {
		// Only a secret that is bound to a host stays out of the cage, and so out of its files.
		if grant, _ := policy.ParseSecret(text); grant.Host == nil {
			return nil, fmt.Errorf("%w: a copy of this sandbox's files could hold the secret %s; bind that to a host, or make the template a machine", errors.ErrUnsupported, grant.Name)
		}
	}
	if s.archive, err = pack(ctx, of, all); err != nil {
		return nil, err
	}
	return s.archive.close, nil
}

// AddSnapshot takes a snapshot. It replaces an earlier one of that name.
func (r *Registry) AddSnapshot(ctx context.Context, of *Sandbox, name string) (*Snapshot, error) {
	if _, taken := r.config.template(name); taken || len(name) > maxSnapshotName {
		return nil, policy.Usagef("give the snapshot a name of at most %d bytes that no template has", maxSnapshotName)
	}
	all := r.Snapshots
	s, err := all.capture(ctx, of)
	if err != nil {
		return nil, err
	}
	s.Name = name
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.closed {
		s.release()
		return nil, job.ErrClosed
	}
	all.remove(name)
	s.Taken = time.Now()
	all.list = append(all.list, s)
	return s, nil
}

// List gives the snapshots, oldest first.
func (all *Snapshots) List() []*Snapshot {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Clone(all.list)
}

// Delete deletes the snapshot of that id or name. Sandboxes that were made from it go on.
func (all *Snapshots) Delete(ref string) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if !all.remove(ref) {
		return fmt.Errorf("the snapshot %q was %w", ref, ErrNotFound)
	}
	return nil
}

func (all *Snapshots) index(ref string) int {
	return slices.IndexFunc(all.list, func(s *Snapshot) bool { return ref != "" && (s.ID == ref || s.Name == ref) })
}

func (all *Snapshots) remove(ref string) bool {
	i := all.index(ref)
	if i >= 0 {
		all.list[i].release()
		all.list = slices.Delete(all.list, i, i+1)
	}
	return i >= 0
}

// take finds a snapshot, which the caller releases.
func (all *Snapshots) take(ref string) (*Snapshot, bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	i := all.index(ref)
	if i < 0 {
		return nil, false
	}
	all.list[i].users.Add(1)
	return all.list[i], true
}

func (all *Snapshots) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.list {
		s.release()
	}
	all.list, all.closed = nil, true
}
