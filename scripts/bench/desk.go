package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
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

	call, _ := s.serve()
	check := func() int { return call("/api/check", `{"snippet_text": "print(sum([10, 20, 30]))"}`) }
	times := b.race(60, timeCall(check), s.timed("cagerun", "vet", "a.py"))
	b.ratio("`POST /api/check`", times[0], "`vet`", times[1], noTarget)
	burst(b, b.scale(200), check)
}

func timeCall(call func() int) contender {
	return func() time.Duration {
		start := time.Now()
		if status := call(); status != http.StatusOK {
			failf("a call got status %d", status)
		}
		return time.Since(start)
	}
}

// serve starts the service, and gives a function that posts to it. A call that
// gets no whole answer has status 0.
func (s *site) serve() (post func(path, body string) int, pid int) {
	cmd := s.command("cagerun", "serve", "--listen", "127.0.0.1:0")
	stdout := must(cmd.StdoutPipe())
	s.start(cmd)
	address := must(url.Parse(strings.TrimSpace(must(bufio.NewReader(stdout).ReadString('\n')))))
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext: func(_ context.Context, network, host string) (conn net.Conn, err error) {
			err = s.Do(func() error { conn, err = net.Dial(network, host); return err })
			return conn, err
		},
	}}
	s.b.cleanup(client.CloseIdleConnections)
	return func(path, body string) int {
		request := must(http.NewRequest(http.MethodPost, "http://"+address.Host+path, strings.NewReader(body)))
		request.Header.Set("Authorization", "Bearer "+strings.TrimPrefix(address.Fragment, "token="))
		response, err := client.Do(request)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			return 0
		}
		return response.StatusCode
	}, cmd.Process.Pid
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
