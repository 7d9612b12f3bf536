package wire

import "slices"

// A Command is all that init needs to start the caged program.
type Command struct {
	Path, Dir string
	Args, Env []string
	UID, GID  int64

	// Filter is the seccomp program; Unwitnessed is loaded instead if the
	// listener is taken, and may be empty if it is known not to be.
	Filter, Unwitnessed string
	// Affinity is a CPU mask as sched_setaffinity takes it.
	Affinity string
	// Limits on processes and on the size of one file; 0 leaves them.
	Processes, FileSize int64

	// Files become descriptors 0, 1, 2 and so on.
	Files []int
	// Terminal, if any, becomes the controlling one. Ruleset, if any, is
	// Landlock's. Writing "0" to each of Cgroups joins it.
	Terminal, Ruleset, Cgroups []int
}

// Message encodes the command.
func (c *Command) Message() Message {
	m := Numbers(Start, c.UID, c.GID, c.Processes, c.FileSize,
		int64(len(c.Args)), int64(len(c.Files)), int64(len(c.Terminal)), int64(len(c.Ruleset)))
	m.Fields = slices.Concat(m.Fields, []string{c.Path, c.Dir, c.Filter, c.Unwitnessed, c.Affinity}, c.Args, c.Env)
	m.Files = slices.Concat(c.Files, c.Terminal, c.Ruleset, c.Cgroups)
	return m
}

// Command decodes a Start message.
func (m Message) Command() (*Command, error) {
	const fixed = 13
	if len(m.Fields) < fixed {
		return nil, errMalformed
	}
	c := &Command{
		UID: m.Number(0), GID: m.Number(1), Processes: m.Number(2), FileSize: m.Number(3),
		Path: m.Text(8), Dir: m.Text(9), Filter: m.Text(10), Unwitnessed: m.Text(11), Affinity: m.Text(12),
		Env: m.Fields[fixed:], Cgroups: m.Files,
	}
	if !take(&c.Args, &c.Env, m.Number(4)) || !take(&c.Files, &c.Cgroups, m.Number(5)) ||
		!take(&c.Terminal, &c.Cgroups, m.Number(6)) || !take(&c.Ruleset, &c.Cgroups, m.Number(7)) {
		return nil, errMalformed
	}
	return c, nil
}

// take moves the first n elements of rest into part.
func take[T int | string](part, rest *[]T, n int64) bool {
	if n < 0 || n > int64(len(*rest)) {
		return false
	}
	*part, *rest = (*rest)[:n], (*rest)[n:]
	return true
}
