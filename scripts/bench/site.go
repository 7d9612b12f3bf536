package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/internal/fspath"
	"cagerun/receipt"
	"cagerun/scripts/testenv"
)

// A site is one caller's machine, with a fresh home and a git repository in it.
type site struct {
	*testenv.Machine
	b *bench
	// Commands start in work, with env as their whole environment.
	home, work string
	env        []string
}

// user makes a site for the main case, an unprivileged user.
func (b *bench) user() *site { return b.site(testenv.Identities()[0]) }

// root makes a site for root. It needs testenv.Privileged.
func (b *bench) root() *site { return b.site(testenv.Identities()[1]) }

func (b *bench) site(id testenv.Identity) *site {
	s := &site{Machine: must(testenv.New(id)), b: b, home: must(os.MkdirTemp(b.dir, "home"))}
	b.cleanup(func() { _, _ = s.Close(), testenv.RemoveAll(s.home) }) // run reports what stays
	s.work = filepath.Join(s.home, "project")
	s.env = []string{
		"HOME=" + s.home, "PWD=" + s.work, "LANG=C.UTF-8",
		"PATH=" + strings.Join(b.searchPath(), ":"),
	}
	check(s.Own(s.home))
	s.env = append(s.env, testenv.SessionEnv()...)
	if testenv.Privileged() && !id.Root() { // some peers refuse a uid that has no name
		entry := fmt.Sprintf("bench:x:%d:%d::%s:/bin/sh\n", id.UID, id.GID, s.home)
		// A mount on /etc/passwd alone would make this a container's /etc, which a cage shows entry by entry.
		etc := s.home + ".etc"
		tool("cp", "-a", "/etc", etc)
		check(os.WriteFile(etc+"/passwd", append(must(os.ReadFile("/etc/passwd")), entry...), 0o644))
		check(s.Do(func() error { return unix.Mount(etc, "/etc", "", unix.MS_BIND, "") }))
	}
	s.write("~/.gitconfig", "[user]\n\tname = Bench\n\temail = bench@example.test\n")
	s.write("README.md", "# project\n")
	s.run("sh", "-ec", "git init -q -b main; git add .; git commit -qm Start")
	return s
}

func (b *bench) searchPath() []string {
	return []string{filepath.Join(b.dir, "bin"), "/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin", filepath.Dir(must(exec.LookPath("go")))}
}

// path resolves ~, and a relative path from the repository.
func (s *site) path(path string) string { return fspath.Absolute(path, s.work, s.home) }

// write writes a file, and the folders above it, for the site's identity.
func (s *site) write(path, content string) {
	path = s.path(path)
	top := path
	for _, err := os.Stat(filepath.Dir(top)); err != nil; _, err = os.Stat(filepath.Dir(top)) {
		top = filepath.Dir(top)
	}
	check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644), s.Own(top)))
}

// command prepares a program from the site's PATH, which has cagerun.
func (s *site) command(argv ...string) *exec.Cmd {
	if s.b.interrupted.Load() {
		failf("interrupted")
	}
	path := argv[0]
	for _, dir := range s.b.searchPath() {
		if found, err := exec.LookPath(filepath.Join(dir, path)); err == nil && !strings.Contains(path, "/") {
			path = found
		}
	}
	return &exec.Cmd{Path: path, Args: argv, Dir: s.work, Env: s.env}
}

// run gives the standard output of a command that must succeed.
func (s *site) run(argv ...string) string {
	_, out := s.time(argv...)
	return out
}

// time measures a command that must succeed, from fork to exit, and gives its output.
func (s *site) time(argv ...string) (time.Duration, string) {
	cmd := s.command(argv...)
	// Files, because copying from a pipe would compete for the processor.
	stdout, stderr := capture(), capture()
	defer stdout.Close()
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	s.Adopt(cmd)
	var took time.Duration
	// The starting thread must outlive the command: bubblewrap dies with it.
	if err := s.Do(func() error {
		start := time.Now()
		err := cmd.Run()
		took = time.Since(start)
		return err
	}); err != nil {
		failf("%q as %s: %w\n%s", argv, s.Identity, err, captured(stderr))
	}
	return took, captured(stdout)
}

func capture() *os.File {
	return os.NewFile(uintptr(must(unix.MemfdCreate("output", unix.MFD_CLOEXEC))), "output")
}

func captured(f *os.File) string {
	return strings.TrimSpace(string(must(os.ReadFile(fmt.Sprintf("/proc/self/fd/%d", f.Fd())))))
}

// start leaves cmd running until the topic ends.
func (s *site) start(cmd *exec.Cmd) {
	check(s.Start(cmd))
	s.b.cleanup(func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() })
}

// lastReceipt is the receipt of the site's newest run.
func (s *site) lastReceipt() *receipt.Receipt {
	var r receipt.Receipt
	check(json.Unmarshal([]byte(s.run("cagerun", "show", "--json", "last")), &r))
	return &r
}
