package runtime

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"cagerun/internal/procfs"
	"cagerun/internal/statedir"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/secret"
)

// progressSocket, in a run's folder, answers each connection with the run's Progress. No
// cage can reach it. A run that nobody follows records nothing more, and wakes for nothing.
const progressSocket = "progress"

// Progress is what a run has done so far, with its secrets redacted.
type Progress struct {
	Findings []policy.Finding `json:"findings"`
	Programs []string         `json:"programs"`
	// Hosts are the allowed hosts that it has connected to, as HOST:PORT.
	Hosts []string `json:"hosts"`
	// Changes are the paths that it has written or deleted. A dependency folder stands for all in it.
	Changes []string `json:"changes"`
}

// ProgressOf gives the same lists for a finished run.
func ProgressOf(r *receipt.Receipt) Progress {
	p := Progress{Findings: r.Findings, Programs: r.Programs, Hosts: hostsOf(r.Connections)}
	for _, c := range r.Changes {
		p.Changes = append(p.Changes, c.Path)
	}
	return p
}

func hostsOf(connections []receipt.Connection) (hosts []string) {
	for _, c := range connections {
		hosts = append(hosts, net.JoinHostPort(c.Host, fmt.Sprint(c.Port)))
	}
	return hosts
}

func (r *run) progress() Progress {
	v, redactor := r.judge.Verdict(), secret.NewRedactor(r.unrecorded())
	p := Progress{Findings: v.Findings, Programs: v.Programs, Hosts: hostsOf(r.network.Connections()), Changes: r.stage.Written()}
	for i := range p.Findings {
		f := &p.Findings[i]
		f.Target, f.Process, f.What, f.Hint = redactor.Text(f.Target), redactor.Text(f.Process), redactor.Text(f.What), ""
	}
	for _, list := range [][]string{p.Programs, p.Hosts, p.Changes} {
		for i := range list {
			list[i] = redactor.Text(list[i])
		}
	}
	return p
}

// serveProgress opens the socket once the run has lasted a moment. stop returns when progress is no longer called.
func serveProgress(dir *os.File, progress func() Progress) (stop func()) {
	const delay, patience = 200 * time.Millisecond, time.Second
	var serving sync.WaitGroup
	stopped := make(chan struct{})
	serving.Go(func() {
		select {
		case <-stopped:
			return
		case <-time.After(delay):
		}
		listener, err := net.Listen("unix", socketIn(dir))
		if err != nil {
			return // the run goes on, and can be followed once it has ended
		}
		serving.Go(func() {
			<-stopped
			_ = listener.Close()
		})
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			p := progress()
			_ = conn.SetDeadline(time.Now().Add(patience))
			_ = json.NewEncoder(conn).Encode(p) // the follower asks again
			_ = conn.Close()
		}
	})
	return sync.OnceFunc(func() {
		close(stopped)
		serving.Wait()
	})
}

// socketIn names the socket through a descriptor, since sun_path holds only 108 bytes.
func socketIn(dir *os.File) string { return procfs.FD(int(dir.Fd())) + "/" + progressSocket }

// ErrEnded reports that a run is not, or no longer, in progress.
var ErrEnded = errors.New("the run has ended")

// Follow asks a run in progress what it has done. The answer is empty while the run starts, ends or is suspended.
func Follow(stateDir, id string) (p Progress, err error) {
	path := filepath.Join(stateDir, statedir.Active, id)
	dir, err := os.Open(path)
	if err != nil {
		return p, ErrEnded
	}
	defer dir.Close()
	if strings.ContainsAny(id, "/.") || !statedir.Locked(path) {
		return p, ErrEnded
	}
	if conn, err := net.Dial("unix", socketIn(dir)); err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
		_ = json.NewDecoder(conn).Decode(&p) // p stays empty
	}
	return p, nil
}
