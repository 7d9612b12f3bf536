package main

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
)

func init() { topics["commands"] = commands }

// A step is one call of cagerun. Its arguments are words, in which ~ is the home.
type step struct{ job, args string }

// sizedSteps follow one another in a project of N files, and leave it as they found it.
var sizedSteps = []step{
	{"a run that edits N files, held", "--hold --receipt ~/held.json -- python3 -IS edit.py"},
	{"`diff`", "diff ~/held.json"},
	{"`diff --stat`", "diff --stat ~/held.json"},
	{"`show`", "show ~/held.json"},
	{"`report`", "report ~/held.json"},
	{"`replay`", "replay --receipt ~/again.json ~/held.json"},
	{"`compare`", "compare ~/held.json ~/again.json"},
	{"the run under `--baseline`", "--hold --baseline ~/held.json -- python3 -IS edit.py"},
	{"`discard`", "discard last"},
	{"`approve`", "approve ~/held.json"},
	{"`undo`", "undo ~/held.json"},
	{"`--output` of N files", "--output ~/out -- cp -R src /work/output"},
	{"`vet` of N/2 lines", "vet lines.py"},
	{"`run` of a Dockerfile that copies N files", "run -- /bin/busybox true"},
	{"the same, built already", "run -- /bin/busybox true"},
	{"`images`", "images"},
	{"`images prune`", "images prune"},
	{"`init`", "init --runtime python"},
	{"`trust`", "trust"},
	{"`run` of a Python project", "run"},
}

// commands times each command on three sizes of input. Ten times the input may take fifteen times as long.
func commands(b *bench) {
	sizes := []int{10, b.scale(500), 10 * b.scale(500)}
	var contenders []contender
	for _, size := range sizes {
		s := b.user()
		s.fillProject(size)
		s.write("edit.py", "import glob\nfor name in glob.glob('src/*/*/*.c'): open(name, 'a').write('int more;\\n')\n")
		s.write("lines.py", strings.Repeat("n = len(str(1 + 2))\n", size/2))
		s.write("main.py", "")
		s.write("requirements.txt", "")
		s.write("Dockerfile", "FROM scratch\nCOPY busybox /bin/\nCOPY src /src\n")
		s.write(".cage.yaml", "protect:\n  - path: guarded\n")
		s.run("sh", "-ec", "cp /bin/busybox .; cp -R src guarded; git add .; git -c gc.auto=0 commit -qm Files")
		for _, st := range sizedSteps {
			contenders = append(contenders, s.timed(strings.Fields("cagerun "+strings.ReplaceAll(st.args, "~", s.home))...))
		}
		contenders = append(contenders, func() time.Duration {
			s.run("rm", "-r", "cagerun.yaml", s.path("~/out"))
			return s.startOfWatch()
		})
	}
	times := b.relay(3, contenders...)
	steps := append(sizedSteps, step{job: "`watch`, until it guards N files"})
	for i, st := range steps {
		small, tenth, large := times[i], times[len(steps)+i], times[2*len(steps)+i]
		b.ratio(fmt.Sprintf("%s, N = %d (%s for %d)", st.job, sizes[2], millis(small), sizes[0]), large, "N = "+strconv.Itoa(sizes[1]), tenth, 15)
	}

	s := b.user()
	socket := s.path("~/jobs.sock")
	serve := s.command("cagerun", "serve", "--listen", socket)
	listening := must(serve.StdoutPipe())
	s.start(serve)
	must(bufio.NewReader(listening).ReadString('\n'))
	s.env = append(s.env, "CAGERUN_SOCKET="+socket)
	for _, args := range []string{"version", "--help", "completion bash", "doctor", "ask --json", "--scratch -- true", "--service -- true"} {
		times := b.race(20, s.timed(strings.Fields("cagerun "+args)...), s.caged("true"))
		b.ratio("`"+args+"`", times[0], "`-- true`", times[1], noTarget)
	}
}

// startOfWatch times watch on a terminal, until its first line.
func (s *site) startOfWatch() time.Duration {
	screen, tty, err := pty.Open()
	check(err)
	defer screen.Close()
	check(s.Own(tty.Name()))
	cmd := s.command("cagerun", "watch")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	start := time.Now()
	s.start(cmd)
	check(tty.Close())
	line := must(bufio.NewReader(screen).ReadString('\n'))
	took := time.Since(start)
	if !strings.Contains(line, "watching") {
		failf("watch says %q", line)
	}
	must(io.WriteString(screen, "\x03"))
	check(cmd.Wait())
	return took
}
