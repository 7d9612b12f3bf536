package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

func init() { topics["memory"] = memory }

func memory(b *bench) {
	const limitMB = 30
	s := b.user()
	cmd := s.command("cagerun", "--", "sh", "-c", "echo ready; exec sleep 600")
	out := must(cmd.StdoutPipe())
	s.start(cmd)
	must(bufio.NewReader(out).ReadString('\n'))
	time.Sleep(time.Second)
	megabytes := float64(treeMemory(strconv.Itoa(cmd.Process.Pid))) / 1e6
	b.row("An idle cage, all its processes (PSS)", fmt.Sprintf("%.1f MB", megabytes), "", "", "", fmt.Sprintf("under %d MB", limitMB), megabytes < limitMB)
}

// treeMemory sums the proportional set size of a process and its descendants,
// which counts the pages that they share once.
func treeMemory(pid string) int {
	_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/"+pid+"/smaps_rollup"))), "\nPss:")
	kibibytes, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	total := must(strconv.Atoi(kibibytes)) << 10
	for _, list := range must(filepath.Glob("/proc/" + pid + "/task/*/children")) {
		for child := range strings.FieldsSeq(string(must(os.ReadFile(list)))) {
			total += treeMemory(child)
		}
	}
	return total
}
