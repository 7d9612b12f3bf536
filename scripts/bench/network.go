package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"cagerun/scripts/testenv"
)

func init() { topics["network"] = network }

const serverName = "bench.example.test"

// requests times connections one after another, each with its own lookup.
const requests = `import socket, sys, time
count, start = int(sys.argv[1]), time.perf_counter()
for _ in range(count):
    with socket.create_connection(("` + serverName + `", 80)) as s:
        s.sendall(b"GET /0 HTTP/1.1\r\nHost: ` + serverName + `\r\n\r\n")
        assert s.recv(999).startswith(b"HTTP/1.1 200")
print((time.perf_counter() - start) / count)`

// crowd opens all its connections before it uses any.
const crowd = `import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
held = [socket.create_connection(("` + serverName + `", 80)) for _ in range(int(sys.argv[1]))]
for s in held: s.sendall(b"GET /0 HTTP/1.1\r\nHost: ` + serverName + `\r\n\r\n")
print(sum(s.recv(999).startswith(b"HTTP/1.1 200") for s in held))`

func network(b *bench) {
	if !testenv.Privileged() {
		fmt.Println("| Not run: its server needs a network namespace made by root | | | | | |")
		return
	}
	s := b.user()
	s.serveFarAway()
	allowed := func(argv ...string) []string {
		return slices.Concat([]string{"cagerun", "--allow", serverName, "--"}, argv)
	}
	// srt gets its quicker path, the tunnel that HTTPS would take.
	size := b.scale(1000) << 20
	download := []string{"curl", "-fsS", "--proxytunnel", "-o", "/dev/null", "-w", "%{time_total}", fmt.Sprintf("http://%s/%d", serverName, size)}
	s.write("~/.srt-settings.json", `{"network": {"allowedDomains": ["`+serverName+`"], "deniedDomains": []},
		"filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}}`)
	times := b.race(5, s.selfTimed(allowed(download...)...), s.selfTimed(srt.wrap(s, download)...), s.selfTimed(download...))
	job := fmt.Sprintf("Download %d MiB", size>>20)
	b.ratio(job, times[0], srt.name, times[1], 0.25)
	b.ratio(job, times[0], "native", times[2], noTarget)

	connect := []string{"python3", "-c", requests, strconv.Itoa(b.scale(500))}
	times = b.race(5, s.selfTimed(allowed(connect...)...), s.selfTimed(connect...))
	b.added("Look up, connect, request, close", times[0], "native", times[1], time.Millisecond)

	const many = "2000"
	served := s.run(allowed("python3", "-c", crowd, many)...)
	b.row("Connections open at once", served, "", "", "", many, served == many)

	idle, request := []string{"bash", "-c", ":"}, []string{"bash", "-c", "exec 3<>/dev/tcp/" + serverName + "/80; printf 'GET /0 HTTP/1.0\r\n\r\n' >&3; read -r <&3"}
	times = b.race(100, s.timed(allowed(request...)...), s.caged(idle...), s.timed(request...), s.timed(idle...))
	b.added("A run that makes one request, less its native time", times[0]-times[2], "a run without network, likewise", times[1]-times[3], 4*time.Millisecond)
}

// added prints our time beside another, which it may exceed by at most limit.
func (b *bench) added(job string, ours time.Duration, peer string, theirs, limit time.Duration) {
	precise := func(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
	b.row(job, precise(ours), peer, precise(theirs), fmt.Sprintf("%.2f", float64(ours)/float64(theirs)), "at most "+millis(limit)+" more", ours-theirs <= limit)
}

// serveFarAway gives the site one other machine, whose web server answers /N
// with N bytes.
func (s *site) serveFarAway() {
	far := must(testenv.New(s.Identity))
	s.b.cleanup(func() { _ = far.Close() })
	check(s.Join(far))
	s.write("~/hosts", "127.0.0.1 localhost\n"+testenv.FarAddr+" "+serverName+"\n")
	check(s.Do(func() error { return unix.Mount(s.path("~/hosts"), "/etc/hosts", "", unix.MS_BIND, "") }))

	var listener net.Listener
	check(far.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":80")
		return err
	}))
	// Sent from a file, so that the server takes little of the processor.
	const blockSize = 4 << 20
	s.write("~/block", string(make([]byte, blockSize)))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.ParseInt(r.URL.Path[1:], 10, 64)
		w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		for ; size > 0; size -= blockSize {
			block, err := os.Open(s.path("~/block"))
			if err == nil {
				_, err = io.CopyN(w, block, min(size, blockSize))
				_ = block.Close()
			}
			if err != nil {
				return // curl reports the short reply
			}
		}
	})}
	s.b.cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
}
