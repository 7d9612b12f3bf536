package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"cagerun/client"
	"cagerun/policy"
)

// libraryRole makes a copy of this program the Go library's user, as the site's identity.
const libraryRole = "library-user"

func init() {
	if filepath.Base(os.Args[0]) == libraryRole {
		useLibrary(&client.Client{Service: len(os.Args) > 1})
		os.Exit(0)
	}
}

// useLibrary runs `true` for each line of its input, and prints how long that took.
func useLibrary(cages *client.Client) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		start := time.Now()
		if r, err := cages.Run(context.Background(), client.Scope{}, client.Command{Args: []string{"true"}}); err != nil || r.Stamp != policy.Passed {
			log.Fatalf("the library gives %v, %v", r, err)
		}
		fmt.Println(int64(time.Since(start)))
	}
}

// embedded times MCP and the Go library beside the command line.
func embedded(b *bench) {
	s := b.user()
	tool("install", must(os.Executable()), filepath.Join(b.dir, "bin", libraryRole))
	socket := s.path("~/service.sock")
	s.startService(socket)
	s.env = append(s.env, "CAGERUN_SOCKET="+socket)
	times := b.race(100, rested(s.timed("cagerun", "--scratch", "--", "true")), rested(s.mcpRun()), rested(s.library()), rested(s.library("service")))
	for i, way := range []string{"MCP's `run`, warm", "the Go library", "the Go library and the service, warm"} {
		b.ratio("`true` through "+way, times[1+i], "`cagerun --scratch`", times[0], noTarget)
	}
}

func (s *site) library(args ...string) contender {
	cmd := s.command(append([]string{libraryRole}, args...)...)
	stdin, stdout := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	cmd.Stderr = os.Stderr
	s.start(cmd)
	return func() (took time.Duration) {
		must(fmt.Fprintln(stdin))
		must(fmt.Fscanln(stdout, &took))
		return took
	}
}

func (s *site) mcpRun() contender {
	cmd := s.command("cagerun", "mcp")
	transport := &mcp.IOTransport{Reader: must(cmd.StdoutPipe()), Writer: must(cmd.StdinPipe())}
	s.start(cmd)
	session := must(mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(context.Background(), transport, nil))
	s.b.cleanup(func() { _ = session.Close() }) // the server then leaves
	return func() time.Duration {
		start := time.Now()
		if result := must(session.CallTool(context.Background(), &mcp.CallToolParams{Name: "run", Arguments: map[string][]string{"command": {"true"}}})); result.IsError {
			failf("MCP's run fails: %v", result.Content[0])
		}
		return time.Since(start)
	}
}
