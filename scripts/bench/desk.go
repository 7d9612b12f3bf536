package main

import (
	"fmt"
	"net/http"
	"sync"
	"time"
)

func init() { topics["desk"] = desk }

// desk times vet beside the bare interpreter, and the service under a burst.
func desk(b *bench) {
	s := b.user()
	const allowance = 25 * time.Millisecond
	for _, c := range [][3]string{
		{"python3", "a.py", "print(sum([10, 20, 30]))\n"},
		{"node", "a.js", "console.log(10 + 20 + 30);\n"},
		{"bash", "a.sh", "echo $((10 + 20 + 30))\n"},
	} {
		s.write(c[1], c[2])
		if out := s.run("cagerun", "vet", c[1]); out != "60" {
			failf("vet of %s prints %q", c[1], out)
		}
		times := b.race(60, s.timed("cagerun", "vet", c[1]), s.timed(c[0], c[1]))
		b.ratio("`vet "+c[1]+"`", times[0], c[0]+" and "+millis(allowance), times[1]+allowance, 1)
	}

	server := s.serve()
	check := func() int { return server.post("/api/check", `{"snippet_text": "print(sum([10, 20, 30]))"}`) }
	times := b.race(60, rested(timeCall(check)), rested(s.timed("cagerun", "vet", "a.py")), rested(s.timed("python3", "a.py")))
	b.ratio("`POST /api/check`, warm", times[0], "`vet`", times[1], noTarget)
	b.ratio("The same", times[0], "python3", times[2], noTarget)
	burst(b, b.scale(200), check)
}

func burst(b *bench, calls int, call func() int) {
	var mu sync.Mutex
	var group sync.WaitGroup
	count, slowest, start := map[int]int{}, map[int]time.Duration{}, time.Now()
	for range calls {
		group.Go(func() {
			status := call()
			mu.Lock()
			defer mu.Unlock()
			count[status], slowest[status] = count[status]+1, time.Since(start)
		})
	}
	group.Wait()
	const ok, busy = http.StatusOK, http.StatusTooManyRequests
	b.row(fmt.Sprintf("%d checks at once", calls),
		fmt.Sprintf("%d receipts within %s, %d refusals within %s", count[ok], millis(slowest[ok]), count[busy], millis(slowest[busy])),
		"", "", "", "a receipt or a 429 for each", count[ok]+count[busy] == calls)
}
