package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

func init() { topics["service"] = service }

// service times a warm cage beside bubblewrap, and looks for leaks under load.
func service(b *bench) {
	s := b.user()
	server := s.serve()
	run, pid := func() int { return server.post("/api/run", `{"command": ["true"]}`) }, server.pid
	times := b.race(200, rested(timeCall(run)), rested(s.under(bubblewrap, "true")))
	b.ratio("`true` through `POST /api/run`, warm", times[0], "bubblewrap", times[1], 0.5)
	embedded(b)

	logged := func() int {
		return strings.Count(s.run("sh", "-c", "cat ~/.local/state/cagerun/receipts/*.jsonl")+"\n", "\n")
	}
	runs := b.scale(10_000)
	load(runs/10, run) // the heap reaches its working size
	before, earlier := holdings(pid, s.UID), logged()
	start := time.Now()
	answered := load(runs, run)
	took, after, added := time.Since(start), holdings(pid, s.UID), logged()-earlier
	s.run("cagerun", "verify")
	b.row(fmt.Sprintf("%d runs from %d clients", runs, clients),
		fmt.Sprintf("%d answered and %d logged, %.0f a second", answered, added, float64(runs)/took.Seconds()),
		"", "", "", "none lost, and the chain valid", answered == runs && added == runs)
	for i, h := range after {
		b.row("The service's "+h.what+" after them", strconv.Itoa(h.count), "before", strconv.Itoa(before[i].count), "", "flat", h.count <= before[i].count+h.slack)
	}
}

const clients = 64

// load makes calls from all clients, and counts those that were answered.
func load(calls int, call func() int) int {
	var made, answered atomic.Int64
	var group sync.WaitGroup
	for range clients {
		group.Go(func() {
			for made.Add(1) <= int64(calls) {
				if call() == http.StatusOK {
					answered.Add(1)
				}
			}
		})
	}
	group.Wait()
	return int(answered.Load())
}

// A holding is something that could leak. slack covers what comes and goes.
type holding struct {
	what         string
	count, slack int
}

// holdings measures the service once it is idle.
func holdings(pid, uid int) []holding {
	time.Sleep(2 * time.Second)
	proc := "/proc/" + strconv.Itoa(pid)
	return []holding{
		{"memory with its warm cages, in MiB", treeMemory(strconv.Itoa(pid)) >> 20, 16},
		{"descriptors", len(must(filepath.Glob(proc + "/fd/*"))), 2}, // the client's idle connections
		{"mounts", strings.Count(string(must(os.ReadFile(proc+"/mountinfo"))), "\n"), 0},
		{"cgroups", len(strings.Fields(tool("find", "/sys/fs/cgroup", "-ignore_readdir_race", "-type", "d", "-uid", strconv.Itoa(uid), "-name", "cagerun-*"))), 0},
	}
}
