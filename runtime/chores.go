package runtime

import (
	"path/filepath"
	"strings"

	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/rootfs/image"
	"cagerun/rootfs/machine"
	"cagerun/runtime/control"
	"cagerun/runtime/lasting"
)

func (r *run) chores() map[string]control.Chore {
	snapshot := func(durable bool) control.Chore {
		return r.onMachine(func(layer *machine.Layer, tag string) ([]string, error) { return r.snapshot(layer, tag, durable) })
	}
	return map[string]control.Chore{
		lasting.SnapshotChore: snapshot(true), lasting.TransientSnapshotChore: snapshot(false), lasting.SecretFilesChore: r.onMachine(r.secretFiles),
	}
}

func (r *run) onMachine(chore func(*machine.Layer, string) ([]string, error)) control.Chore {
	return func(argument string) (string, error) {
		if !r.policy.Machine {
			return "", policy.Usagef("this cage is no machine; start it with --machine and --image")
		}
		lines, err := chore(&machine.Layer{Upper: r.thrown(""), Image: r.base.image}, argument)
		return strings.Join(lines, "\n"), err
	}
}

func (r *run) snapshot(layer *machine.Layer, tag string, durable bool) ([]string, error) {
	const mostNamed = 100
	leaks := r.machineLeaks()
	s, err := layer.Snapshot(image.At(r.StateDir, r.Warn), tag, leaks, durable)
	if err != nil && leaks.InText(err.Error()) {
		return nil, policy.Usagef("the snapshot failed on a file whose name holds a granted secret; remove that, and try again")
	}
	lines := []string{s.Digest}
	for _, path := range s.LeftOut[:min(len(s.LeftOut), mostNamed)] {
		for above := filepath.Dir(path); leaks.InText(path) && path != "/…"; above = filepath.Dir(above) {
			path = filepath.Join(above, "…")
		}
		lines = append(lines, termtext.Printable(path))
	}
	if len(s.LeftOut) > mostNamed {
		lines = append(lines, "…")
	}
	return lines, err
}

func (r *run) secretFiles(layer *machine.Layer, _ string) ([]string, error) {
	return layer.SecretFiles(r.machineLeaks()), nil
}
