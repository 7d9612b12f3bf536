package limits

import (
	"fmt"
	"slices"
	"strings"

	"cagerun/policy"
)

// largestNodeHeap is the most that Node gives its heap unasked, however large the machine.
const largestNodeHeap = 4 << 30

// Advertise adds to the command's environment a memory limit that the user chose. A runtime that
// sizes its heap by the host's memory would be killed where it only had to collect its garbage.
// Go never looks at a cgroup's limit, and Debian 12's Node and JVM miss the cage's on v2.
// The user's own values win.
func (g *Group) Advertise(env []string) []string {
	if g.chosen.Memory == 0 {
		return env
	}
	if _, set := policy.Getenv(env, "GOMEMLIMIT"); !set {
		env = append(slices.Clip(env), fmt.Sprint("GOMEMLIMIT=", g.Memory/10*9))
	}
	env = prependOption(env, policy.JavaOptions, fmt.Sprint("-XX:MaxRAM=", g.Memory))
	if heap := g.Memory / 2; g.Tier() != Cgroup1 && heap < largestNodeHeap {
		env = prependOption(env, "NODE_OPTIONS", fmt.Sprint("--max-old-space-size=", max(heap>>20, 16)))
	}
	return env
}

// prependOption puts an option first in a variable that lists them, where a later one overrides it.
func prependOption(env []string, name, option string) []string {
	rest, _ := policy.Getenv(env, name)
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	return append(env, strings.TrimSpace(name+"="+option+" "+rest))
}
