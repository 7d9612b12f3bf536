package policy

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	units "github.com/docker/go-units"

	"cagerun/internal/fspath"
)

// A Setting is one flag, and the configuration key of the same name.
type Setting struct {
	Name string
	// Arg names the value in help; it is empty for a switch.
	Arg  string
	Help string
	// List settings add a value each time they are set; others replace it.
	List bool
	Set  func(p *Policy, value string) error
	// Get gives the values that p has, as Set takes them. It is nil for a setting that a receipt does not record.
	Get func(p *Policy) []string
}

// Settings is the one table behind flags, the configuration file and profiles.
func Settings() []Setting {
	return []Setting{
		list("allow-read", "PATH", "let the command read PATH", func(p *Policy) *[]string { return &p.AllowRead }),
		list("allow-write", "PATH", "let the command change PATH, staged like the workspace", func(p *Policy) *[]string { return &p.AllowWrite }),
		list("allow-socket", "PATH", "let the command connect to the Unix socket at PATH, such as ssh-agent's", func(p *Policy) *[]string { return &p.AllowSocket }),
		list("deny-read", "PATH", "hide PATH, and make attempts on it notes", func(p *Policy) *[]string { return &p.DenyRead }),
		{Name: "lasting-home", Arg: "NAME", Help: "give the cage its own ~/NAME, kept between runs", List: true, Set: addLastingHome, Get: func(p *Policy) []string { return p.LastingHome }},
		scalar("seed-home", "", "copy your agent's instructions and settings, without logins, into the lasting home", parseSwitch, func(p *Policy) *bool { return &p.SeedHome }),
		list("env", "NAME[=VALUE]", "pass or set an environment variable; a * in NAME matches, but never a secret", func(p *Policy) *[]string { return &p.Env }),
		list("allow-command", "NAME", "allow only the command itself and the named programs", func(p *Policy) *[]string { return &p.AllowCommand }),

		list("allow", "DEST", "allow a host, address, URL prefix or preset (pip, npm, go, cargo, github)", func(p *Policy) *[]string { return &p.Allow }),
		list("deny", "DEST", "refuse a destination, and make attempts on it notes", func(p *Policy) *[]string { return &p.Deny }),
		list("publish", "[HOSTPORT:]PORT", "reach a port of the cage from the host's loopback", func(p *Policy) *[]string { return &p.Publish }),
		list("secret", "NAME[=@FILE][@HOST]", "grant a secret as /run/secrets/NAME, or only to HOST", func(p *Policy) *[]string { return &p.Secrets }),
		{Name: "secret-if-set", Arg: "NAME[@HOST]", Help: "like --secret, but only if the variable is set", List: true, Set: addOptionalSecret},
		scalar("ask", "", "hold the lookup of an unlisted host until you answer with 'cagerun ask'", parseSwitch, func(p *Policy) *bool { return &p.Ask }),
		scalar("audit", "", "let the names of public hosts through and record them; hold all changes", parseSwitch, func(p *Policy) *bool { return &p.Audit }),

		scalar("fail-fast", "", "end the run at its first BLOCKED finding", parseSwitch, func(p *Policy) *bool { return &p.FailFast }),
		scalar("timeout", "DURATION", "stop the command after this long, such as 90s or 10m", ParseTimeout, func(p *Policy) *time.Duration { return &p.Timeout }),
		size("memory", "limit memory, such as 512m or 2g", func(p *Policy) *int64 { return &p.Memory }),
		scalar("cpus", "N", "limit processor time to N cores", parseCPUs, func(p *Policy) *float64 { return &p.CPUs }),
		scalar("pids", "N", "limit processes and threads", parsePids, func(p *Policy) *int64 { return &p.Pids }),
		size("disk", "limit what the command may write, such as 5g", func(p *Policy) *int64 { return &p.Disk }),

		scalar("image", "REF", "run on an OCI image: a name in a registry, ./LAYOUT or ./FILE.tar", parseText, func(p *Policy) *string { return &p.Image }),
		scalar("machine", "", "be root on a writable, throwaway copy of the image", parseSwitch, func(p *Policy) *bool { return &p.Machine }),
		scalar("workdir", "DIR", "start the command in DIR", parseText, func(p *Policy) *string { return &p.Workdir }),
		scalar("output", "DIR", "make the project read-only, and collect $CAGERUN_OUTPUT into DIR", parseText, func(p *Policy) *string { return &p.Output }),

		scalar("hold", "", "keep changes waiting for approve, even when PASSED", parseSwitch, func(p *Policy) *bool { return &p.Hold }),
		scalar("live", "", "let changes go straight to the tree; only protected ones are kept out", parseSwitch, func(p *Policy) *bool { return &p.Live }),
		contestLimit(),
		scalar("lock-deps", "", "freeze lockfiles and dependency manifests", parseSwitch, func(p *Policy) *bool { return &p.LockDeps }),
		list("allow-only", "GLOB", "revert changes outside GLOB", func(p *Policy) *[]string { return &p.AllowOnly }),
		list("allow-override", "PATH", "keep changes to one protected path, and announce it", func(p *Policy) *[]string { return &p.AllowOverride }),
		scalar("baseline", "RECEIPT", "hold a run that has a host, program, finding or protected change which RECEIPT lacks", parseReceipt, func(p *Policy) *string { return &p.Baseline }),
	}
}

func list(name, arg, help string, field func(*Policy) *[]string) Setting {
	return Setting{Name: name, Arg: arg, Help: help, List: true, Set: func(p *Policy, value string) error {
		if value == "" || strings.ContainsRune(value, 0) {
			return fmt.Errorf("give a %s", arg)
		}
		*field(p) = append(*field(p), value)
		return nil
	}, Get: func(p *Policy) []string { return *field(p) }}
}

func scalar[T comparable](name, arg, help string, parse func(string) (T, error), field func(*Policy) *T) Setting {
	return shownScalar(name, arg, help, parse, func(v T) string { return fmt.Sprint(v) }, field)
}

func shownScalar[T comparable](name, arg, help string, parse func(string) (T, error), show func(T) string, field func(*Policy) *T) Setting {
	return Setting{Name: name, Arg: arg, Help: help, Set: func(p *Policy, value string) error {
		v, err := parse(strings.TrimSpace(value))
		if err == nil {
			*field(p) = v
		}
		return err
	}, Get: func(p *Policy) []string {
		var unset T
		if *field(p) == unset {
			return nil
		}
		return []string{show(*field(p))}
	}}
}

func size(name, help string, field func(*Policy) *int64) Setting {
	mebibytes := func(n int64) string { return strconv.FormatFloat(float64(n)/units.MiB, 'f', -1, 64) + "m" }
	return shownScalar(name, "SIZE", help, parseSize, mebibytes, field)
}

func contestLimit() Setting {
	return shownScalar("contest-limit", "N", "under --live, halt the command after more than N refused attempts on one path; 0 never halts",
		parseContestLimit, func(n *int) string { return strconv.Itoa(*n) }, func(p *Policy) **int { return &p.ContestLimit })
}

func parseText(s string) (string, error) {
	if s == "" || strings.ContainsRune(s, 0) {
		return "", errors.New("give a value")
	}
	return s, nil
}

// parseReceipt refuses "", which an unset variable in a script would give.
func parseReceipt(s string) (string, error) {
	if s == "" {
		return "", errors.New("give a receipt's id or file")
	}
	return s, nil
}

func parseSwitch(s string) (bool, error) {
	v, err := strconv.ParseBool(s)
	if err != nil {
		return false, errors.New("give true or false")
	}
	return v, nil
}

// parseSize refuses less than 1 MiB: "512" is far more often a forgotten unit
// than a wish for 512 bytes.
func parseSize(s string) (int64, error) {
	if strings.HasSuffix(s, "i") { // Kubernetes writes 2Gi
		s += "B"
	}
	n, err := units.RAMInBytes(s)
	if err != nil || n < units.MiB || n > 1024*units.PiB {
		return 0, errors.New("give a size of at least 1m, such as 512m or 2g")
	}
	return n, nil
}

func parseCPUs(s string) (float64, error) {
	n, err := strconv.ParseFloat(s, 64)
	if err != nil || math.IsNaN(n) || n < 0.01 || n > 1<<16 {
		return 0, errors.New("give a number of cores of at least 0.01, such as 2 or 0.5")
	}
	return n, nil
}

func parsePids(s string) (int64, error) {
	const pidMax = 1 << 22 // PID_MAX_LIMIT
	n, err := strconv.ParseInt(s, 10, 64)
	if err != nil || n < 1 || n > pidMax {
		return 0, fmt.Errorf("give a whole number from 1 to %d", pidMax)
	}
	return n, nil
}

func parseContestLimit(s string) (*int, error) {
	n, err := strconv.Atoi(s)
	if err != nil || n < 0 {
		return nil, errors.New("give a whole number, 0 or more")
	}
	return &n, nil
}

// Anchor makes the granted and denied paths absolute: "~" is home, and a
// relative path starts at dir.
func (p *Policy) Anchor(dir, home string) {
	for _, paths := range [][]string{p.AllowRead, p.AllowWrite, p.AllowSocket, p.DenyRead} {
		for i, path := range paths {
			paths[i] = fspath.Absolute(path, dir, home)
		}
	}
	for _, path := range []*string{&p.Workdir, &p.Output} {
		if *path != "" {
			*path = fspath.Absolute(*path, dir, home)
		}
	}
	if path, ok := LocalImage(p.Image); ok {
		p.Image = fspath.Absolute(path, dir, home)
	}
}
