package service

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"

	"github.com/coreos/go-systemd/v22/journal"

	"cagerun/policy"
	"cagerun/receipt"
)

// jobVariable marks a child of the service. It holds the umask that the child
// takes on, if any. The child names each receipt that it logs on entryFD.
const (
	jobVariable = "CAGERUN_SERVICE_JOB"
	entryFD     = 3
)

// An entry is what the journal gets of a receipt. Others can read the journal,
// so it has nothing that a command or its caller wrote.
type entry struct {
	ID    string
	Kind  receipt.Kind
	Stamp policy.Stamp
	Rule  policy.Rule
}

// BecomeJob does a child's part, and reports whether the service started this process.
func BecomeJob() bool {
	umask, isJob := os.LookupEnv(jobVariable)
	if !isJob {
		return false
	}
	_ = os.Unsetenv(jobVariable) //nolint:forbidigo // a step that this job starts has no entryFD
	if mask, err := strconv.Atoi(umask); err == nil {
		syscall.Umask(mask)
	}
	syscall.CloseOnExec(entryFD)
	entries := json.NewEncoder(os.NewFile(entryFD, "entries"))
	receipt.Appended = func(r *receipt.Receipt) {
		_ = entries.Encode(entry{r.ID, r.Kind, r.Stamp, r.Rule}) // the log has it, whatever became of the service
	}
	return true
}

// record journals a child's receipts until it ends, and with count counts them.
func (s *Server) record(from io.ReadCloser, count bool) {
	defer from.Close()
	for lines, e := json.NewDecoder(from), (entry{}); lines.Decode(&e) == nil; {
		if count {
			s.metrics.stamped(e.Kind, e.Stamp)
		}
		if !s.Journal {
			continue
		}
		priority := journal.PriInfo
		if e.Stamp != policy.Passed {
			priority = journal.PriWarning
		}
		if err := journal.Send(fmt.Sprint(e.Stamp, " ", e.Rule, " ", e.ID), priority, map[string]string{
			"SYSLOG_IDENTIFIER": "cagerun", "CAGERUN_RECEIPT": e.ID, "CAGERUN_KIND": string(e.Kind), "CAGERUN_STAMP": string(e.Stamp), "CAGERUN_RULE": string(e.Rule),
		}); err != nil {
			s.Warn("write to the journal: " + err.Error())
		}
	}
}
