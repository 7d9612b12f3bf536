package e2e

import (
	"strings"
	"testing"

	"cagerun/policy"
)

// These are what the first release leaves of a killed run, but for empty fields.
const (
	firstJournal = `{"version":1,"receipt":{"schema":"cagerun.receipt.v1","receipt_id":"@ID","timestamp_utc":"2027-01-02T12:54:23Z","kind":"run",` +
		`"command":["make"],"directory":"@ROOT","workspace":"@ROOT","policy":{"profile":"default","settings":{}}},"cgroups":[]}
{"rule":"project_secret_read","target":".env"}
`
	firstStage = `{"schema":"cagerun.stage.v1","root":"@ROOT","repo":"@ROOT/.git","began":4000000000000000000,"project":"cHJvdGVjdDogW3twYXRoOiBkYn1dCg==",` +
		`"lock_deps":false,"live":false,"network":false,"secrets":false,` +
		`"trees":[{"role":"project","path":"@ROOT","base":"@ROOT","top":{"mode":16877,"size":4096,"mtime":1,"ctime":1,"inode":1},"copied":false}]}`
	firstLedger = `{"note":{"path":"@ROOT/live"}}` + "\n"
)

func TestRunKilledUnderTheFirstReleaseIsRecovered(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		const staged, protected, live = "CR-20270102-125423-0000000A", "CR-20270102-125423-0000000B", "CR-20270102-125423-0000000C"
		for id, files := range map[string]map[string]string{
			staged:    {"stage.json": firstStage, "upper0/staged": "work\n"},
			protected: {"stage.json": firstStage, "upper0/db": "work\n"},
			live:      {"stage.json": strings.Replace(firstStage, `"live":false`, `"live":true`, 1), "ledger": firstLedger},
		} {
			fill, dir := strings.NewReplacer("@ID", id, "@ROOT", h.Work).Replace, "~/.local/state/cagerun/active/"+id
			h.write(dir+"/journal", fill(firstJournal))
			for name, content := range files {
				h.write(dir+"/stage/"+name, fill(content))
			}
		}
		h.write("live", "work\n")
		h.sh("true").passed()
		h.cagerun("show", staged).status(0).stdoutHas("HELD", string(policy.ProjectSecretRead), "make")
		h.cagerun("approve", staged).status(0)
		h.wantFile("staged", "work\n")
		h.cagerun("approve", protected).status(3).stderrHas(string(policy.CageProtect))
		h.cagerun("undo", live).status(0)
		h.wantAbsent("live")
		h.cagerun("verify").status(0)
	})
}
