// Command bench times cagerun beside its peers and prints the medians and
// ratios as Markdown. Contenders take turns within one run, so a ratio holds
// on a busy machine even when the times do not. Run it with `make bench`.
package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"cagerun/scripts/testenv"
)

// topics is filled by the init function of each topic's file.
var topics = map[string]func(*bench){}

// A bench is one run of the program. Its methods, and a site's, end the topic
// when they cannot do their job.
type bench struct {
	// dir holds the binary, the peers and the sites; every identity can read it.
	dir string
	// quick asks for few rounds and small inputs, to try the benchmark itself.
	quick       bool
	interrupted atomic.Bool
	cleanups    []func()
	missed      int
}

// A failure is the panic that ends a topic.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func failf(format string, args ...any) { check(fmt.Errorf(format, args...)) }

func main() {
	only := flag.String("only", "", "comma-separated `topics` to run, of "+strings.Join(slices.Sorted(maps.Keys(topics)), ", "))
	binary := flag.String("binary", "bin/cagerun-bench", "the cagerun to time")
	b := &bench{}
	flag.BoolVar(&b.quick, "quick", false, "only check that the benchmarks work")
	flag.Parse()
	chosen := slices.Sorted(maps.Keys(topics))
	if *only != "" {
		chosen = strings.Split(*only, ",")
	}
	if slices.ContainsFunc(chosen, func(name string) bool { return topics[name] == nil }) {
		flag.Usage()
		os.Exit(2)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() { <-signals; b.interrupted.Store(true) }()
	if err := b.run(*binary, chosen); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(binary string, chosen []string) (err error) {
	if b.dir, err = testenv.TempDir(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, testenv.RemoveAll(b.dir)) }()
	if err := b.attempt(func(*bench) { tool("install", "-D", binary, filepath.Join(b.dir, "bin", "cagerun")); printMachine() }); err != nil {
		return err
	}
	for _, name := range chosen {
		printHeading(name)
		if failed := b.attempt(topics[name]); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, failed))
		}
		if b.interrupted.Load() {
			break
		}
	}
	fmt.Printf("\nTargets missed: %d\n", b.missed)
	return err
}

func (b *bench) attempt(topic func(*bench)) (err error) {
	defer func() {
		cause := recover()
		for _, cleanup := range slices.Backward(b.cleanups) {
			cleanup()
		}
		b.cleanups = nil
		if failed, ok := cause.(failure); ok {
			err = failed.error
		} else if cause != nil {
			panic(cause)
		}
	}()
	topic(b)
	return nil
}

// cleanup runs fn when the topic ends, however it ends.
func (b *bench) cleanup(fn func()) { b.cleanups = append(b.cleanups, fn) }

// scale gives a count of rounds or inputs, cut down under -quick.
func (b *bench) scale(n int) int {
	if b.quick {
		return max(n/50, 2)
	}
	return n
}

// tool runs a set-up command as the caller, on the real machine, and gives its output.
func tool(argv ...string) string {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		failf("%s: %w", cmd, err)
	}
	return strings.TrimSpace(string(out))
}
