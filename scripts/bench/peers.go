package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cagerun/scripts/testenv"
)

// A peer is another sandbox. wrap gives the command line that runs argv in it.
type peer struct {
	name string
	wrap func(s *site, argv []string) []string
}

func prefix(words ...string) func(*site, []string) []string {
	return func(_ *site, argv []string) []string { return slices.Concat(words, argv) }
}

var (
	bubblewrap = peer{"bubblewrap", prefix("bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--")}
	firejail   = peer{"firejail", prefix("firejail", "--quiet", "--net=none", "--")}
	runc       = peer{"runc run", runcCommand}
	// Its native binary: npm's launcher would add Node's start-up.
	codex = peer{"codex sandbox " + testenv.CodexVersion, func(s *site, argv []string) []string {
		return slices.Concat([]string{s.b.npmPeer("@openai/codex-linux-*/vendor/*/bin/codex"), "sandbox", "--"}, argv)
	}}
	srt = peer{"srt " + testenv.SRTVersion, func(s *site, argv []string) []string {
		return slices.Concat([]string{s.b.npmPeer(".bin/srt"), "--"}, argv)
	}}
)

// under makes a contender of a command in a peer, once the peer has shown that
// it runs commands, and in a mount namespace of their own.
func (s *site) under(p peer, argv ...string) contender {
	probe := []string{"readlink", "/proc/self/ns/mnt"}
	if inside := s.run(p.wrap(s, probe)...); !strings.HasPrefix(inside, "mnt:[") || inside == s.run(probe...) {
		failf("%s does not sandbox here: %q printed %q", p.name, probe, inside)
	}
	return s.timed(p.wrap(s, argv)...)
}

// npmPeer finds a file of the peers from npm. It installs them once, and copies
// them to where every identity can read them.
func (b *bench) npmPeer(pattern string) string {
	dir := filepath.Join(b.dir, "peers")
	if _, err := os.Stat(dir); err != nil {
		tool("cp", "-R", "--reflink=auto", must(testenv.NPMPeers()), dir)
		tool("sync", "--file-system", dir) // or writing it back would disturb the timings
	}
	found := must(filepath.Glob(filepath.Join(dir, "node_modules", pattern)))
	if len(found) != 1 {
		failf("the peers have %d files like %s", len(found), pattern)
	}
	return found[0]
}

// runcCommand makes a bundle from runc's own template, with the host's system
// folders and no network.
func runcCommand(s *site, argv []string) []string {
	bundle := must(os.MkdirTemp(s.home, "bundle"))
	check(os.Mkdir(filepath.Join(bundle, "rootfs"), 0o755))
	check(s.Own(bundle))
	template := []string{"runc", "spec", "--bundle", bundle}
	if !s.Root() {
		template = append(template, "--rootless")
	}
	s.run(template...)
	config := filepath.Join(bundle, "config.json")
	var spec specs.Spec
	check(json.Unmarshal(must(os.ReadFile(config)), &spec))
	spec.Process.Args, spec.Process.Terminal = argv, false
	if network := (specs.LinuxNamespace{Type: specs.NetworkNamespace}); !slices.Contains(spec.Linux.Namespaces, network) {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, network)
	}
	for _, dir := range append(must(filepath.Glob("/lib*")), "/usr", "/bin") {
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: dir, Source: dir, Type: "bind", Options: []string{"rbind", "ro"}})
	}
	s.write(config, string(must(json.Marshal(spec))))
	return []string{"runc", "--root", filepath.Join(bundle, "state"), "run", "--bundle", bundle, "cagerun-bench-" + filepath.Base(bundle)}
}
