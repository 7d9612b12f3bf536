package main

import (
	"math/rand/v2"
	"slices"
	"time"
)

// A contender does a job once and says how long that took.
type contender func() time.Duration

// timed makes a contender of a command that must succeed.
func (s *site) timed(argv ...string) contender {
	return func() time.Duration {
		took, _ := s.time(argv...)
		return took
	}
}

// selfTimed is a contender that prints its own time in seconds, without start-up.
func (s *site) selfTimed(argv ...string) contender {
	return func() time.Duration { return must(time.ParseDuration(s.run(argv...) + "s")) }
}

// caged is timed under cagerun's defaults. Success implies PASSED.
func (s *site) caged(argv ...string) contender {
	return s.timed(append([]string{"cagerun", "--"}, argv...)...)
}

// race gives each contender's median time, after one round that warms caches.
// The kernel takes a sandbox down after its exit. So that the next does not pay
// for that, there is a pause between them, and the order changes every round.
func (b *bench) race(rounds int, contenders ...contender) []time.Duration {
	return b.medians(rounds, rand.New(rand.NewPCG(1, 1)).Perm, contenders)
}

// relay is race for contenders that each need the one before.
func (b *bench) relay(rounds int, contenders ...contender) []time.Duration {
	return b.medians(rounds, func(n int) []int {
		order := make([]int, n)
		for i := range order {
			order[i] = i
		}
		return order
	}, contenders)
}

func (b *bench) medians(rounds int, order func(n int) []int, contenders []contender) []time.Duration {
	times := make([][]time.Duration, len(contenders))
	for range 1 + b.scale(rounds) {
		for _, i := range order(len(contenders)) {
			time.Sleep(20 * time.Millisecond)
			times[i] = append(times[i], contenders[i]())
		}
	}
	medians := make([]time.Duration, len(contenders))
	for i, all := range times {
		warm := slices.Sorted(slices.Values(all[1:]))
		medians[i] = warm[len(warm)/2]
	}
	return medians
}
