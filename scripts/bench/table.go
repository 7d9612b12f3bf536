package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"
)

// noTarget marks a ratio that is only reported.
const noTarget = 0

func printMachine() {
	_, model, _ := strings.Cut(string(must(os.ReadFile("/proc/cpuinfo"))), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	fmt.Printf("Linux %s on %d cores of %s. Medians; rootless unless a row says root.\n", tool("uname", "-r"), runtime.NumCPU(), model)
}

func printHeading(topic string) {
	fmt.Printf("\n### %s\n\n| Job | cagerun | Beside | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|---|\n", topic)
}

// row prints figures of any unit. An empty target is none.
func (b *bench) row(job, ours, peer, theirs, ratio, target string, met bool) {
	switch {
	case target == "":
	case met:
		target += ": met"
	default:
		target += ": **missed**"
		b.missed++
	}
	fmt.Printf("| %s | %s | %s | %s | %s | %s |\n", job, ours, peer, theirs, ratio, target)
}

// ratio prints our time beside a peer's, of which it may be at most target times.
func (b *bench) ratio(job string, ours time.Duration, peer string, theirs time.Duration, target float64) {
	ratio, goal := float64(ours)/float64(theirs), ""
	if target != noTarget {
		goal = fmt.Sprintf("at most %g", target)
	}
	b.row(job, millis(ours), peer, millis(theirs), fmt.Sprintf("%.2f", ratio), goal, ratio <= target)
}

// within prints a time that has a fixed limit.
func (b *bench) within(job string, ours, limit time.Duration) {
	b.row(job, millis(ours), "", "", "", "within "+millis(limit), ours <= limit)
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
