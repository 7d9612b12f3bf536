package limits

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A watchdog measures a cage through its /proc. It counts memory in use, never
// address space: Node and the JVM reserve far more than they touch.
type watchdog struct {
	peak     int64
	memfds   int64
	searched time.Time
}

const (
	// anxious is the interval between readings near a limit.
	anxious = 4 * time.Millisecond
	// fillRate is about the most memory that a command can touch in a second.
	fillRate = 8 << 30
	// searchEvery spaces out the costlier search for memory held in descriptors.
	searchEvery = 250 * time.Millisecond
)

func (w *watchdog) read(l Limits, proc string, files int64) (Reading, error) {
	began := time.Now()
	pids, err := listProcesses(proc)
	r := Reading{MemoryPeak: w.peak, OutOfPids: int64(len(pids)) > l.Pids}
	if err != nil || r.OutOfPids {
		return r, err
	}
	var tasks, private, shared, code int64
	for i := range pids {
		n := status(proc, &pids[i])
		tasks, private, shared, code = tasks+n[0], private+(n[1]+n[2])<<10, shared+n[3]<<10, code+n[5]
	}
	if began.Sub(w.searched) > searchEvery {
		w.memfds, w.searched = memfdBytes(proc, pids), began
	}
	files += w.memfds
	used := private + max(shared, files)
	if used > l.Memory {
		used = proportional(proc, pids, files)
	}
	// Until its execve the command shares init's address space, in which only the size of the code cannot change between
	// two readings. A command that imitates that size is still held to the limit.
	if used > w.peak && code != fields(proc+"/1/status", "VmExe:")[0] {
		w.peak = used
	}

	r = Reading{MemoryPeak: w.peak, OutOfMemory: used > l.Memory, OutOfPids: tasks > l.Pids}
	r.Next = min(max(time.Duration(float64(l.Memory-used)/fillRate*float64(time.Second)), anxious), relaxed)
	if l.chosen.Pids > 0 || tasks > l.Pids/4 {
		r.Next = anxious
	}
	// However many processes there are, watching takes a tenth of a core at most.
	r.Next = min(max(r.Next, 10*time.Since(began)), relaxed)
	return r, nil
}

// status gives a process's threads, and its kilobytes: private, swapped, shared, mapped and of code.
// Once its first thread has ended, /proc shows its memory and descriptors only
// under the others, so pid then becomes the folder of one of those.
func status(proc string, pid *string) []int64 {
	keys := []string{"Threads:", "RssAnon:", "VmSwap:", "RssShmem:", "VmSize:", "VmExe:"}
	n := fields(proc+"/"+*pid+"/status", keys...)
	if n[0] > 1 && n[4] == 0 {
		threads, _ := names(proc + "/" + *pid + "/task") // it may have ended
		for _, thread := range threads {
			dir := *pid + "/task/" + thread
			if other := fields(proc+"/"+dir+"/status", keys...); other[4] > 0 {
				*pid = dir
				return other
			}
		}
	}
	return n
}

// proportional counts once the pages that forked processes share.
func proportional(proc string, pids []string, files int64) int64 {
	var private, shared int64
	for _, pid := range pids {
		n := fields(proc+"/"+pid+"/smaps_rollup", "Pss_Anon:", "SwapPss:", "Pss_Shmem:")
		if n[0] == 0 { // it has made itself unreadable
			n = fields(proc+"/"+pid+"/status", "RssAnon:", "VmSwap:", "RssShmem:")
		}
		private, shared = private+(n[0]+n[1])<<10, shared+n[2]<<10
	}
	return private + max(shared, files)
}

// memfdBytes sums the anonymous files that processes hold, mapped or not.
func memfdBytes(proc string, pids []string) int64 {
	sizes := map[uint64]int64{}
	for _, pid := range pids {
		dir := proc + "/" + pid + "/fd/"
		fds, _ := names(dir) // the process may have ended
		for _, fd := range fds {
			// Reading the link first keeps stat out of the tripwire.
			var st unix.Stat_t
			if target, _ := os.Readlink(dir + fd); strings.HasPrefix(target, "/memfd:") &&
				unix.Stat(dir+fd, &st) == nil && st.Nlink == 0 {
				sizes[st.Ino] = st.Blocks * 512
			}
		}
	}
	var total int64
	for _, size := range sizes {
		total += size
	}
	return total
}

// tasks counts the threads of every process in a cage's /proc.
func tasks(proc string) (n int64) {
	pids, _ := listProcesses(proc) // the next reading reports that
	for _, pid := range pids {
		const dots = 2 // the folder has a link for each thread, beside these
		var st unix.Stat_t
		if unix.Stat(proc+"/"+pid+"/task", &st) == nil {
			n += int64(st.Nlink) - dots
		}
	}
	return n
}

// listProcesses lists all but init.
func listProcesses(proc string) ([]string, error) {
	all, err := names(proc)
	return slices.DeleteFunc(all, func(name string) bool { return name == "1" || name[0] < '0' || name[0] > '9' }), err
}

func names(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// fields gives the number on each key's line of a file in /proc; 0 where there is none.
func fields(path string, keys ...string) []int64 {
	data, _ := os.ReadFile(path) // the process may have ended
	values := make([]int64, len(keys))
	for i, key := range keys {
		if _, rest, ok := strings.Cut(string(data), "\n"+key); ok {
			line, _, _ := strings.Cut(rest, "\n")
			values[i], _ = strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(line, "kB")), 10, 64)
		}
	}
	return values
}
