package e2e

import (
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/secret"
)

const auditLogPath = "~/.local/state/cagerun/receipts/log.jsonl"

func TestAuditCommandsCreateNothing(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.cagerun("receipts").status(0).prints("").stderrHas("no receipts yet")
		h.cagerun("receipts", "--json").status(0).prints("[]\n")
		h.cagerun("verify").status(0).stdoutHas("empty")
		h.cagerun("show", "last").status(2).stderrHas("no such receipt")
		h.cagerun("receipts", "--limit", "0").status(2)
		h.cagerun("verify", "README.md").status(2).stderrHas("README.md")
		h.wantAbsent("~/.local")
	})
}

func TestAuditTrail(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		passed := h.sh("echo hi >out").passed().receipt()
		run := h.sh("cat ~/.ssh/id_ed25519").blocked(policy.SecretPathRead)
		blocked := run.receipt()

		listed := h.cagerun("receipts", "--json").status(0)
		if list := decode[[]receipt.Receipt](listed, listed.Stdout); len(list) != 2 || list[0].ID != blocked.ID || list[1].ID != passed.ID {
			t.Fatalf("listed %+v", list)
		}
		h.cagerun("receipts", "-n", "1").status(0).stdoutHas(blocked.ID + "  BLOCKED").stderrHas("--from 1").lacks(passed.ID)
		h.cagerun("receipts", "--from", "1").status(0).stdoutHas(passed.ID+"  PASSED", "sh -c 'echo hi >out'").lacks(blocked.ID)
		h.cagerun("show", "last").status(0).stdoutHas("BLOCKED secret_path_read", h.path("~/.ssh/id_ed25519"), "--allow-read")
		h.cagerun("show", strings.ToLower(passed.ID[len(passed.ID)-8:])).status(0).stdoutHas("PASSED", "applied", "out")
		h.cagerun("show", "--json", "last").status(0).prints(run.receiptJSON())
		h.cagerun("show", "CR-").status(2).stderrHas("several")

		verified := h.cagerun("verify", "--json").status(0)
		key := decode[receipt.Report](verified, verified.Stdout).Key
		good := h.write("~/good.json", "\ufeff"+strings.ReplaceAll(run.receiptJSON(), "\n", "\r\n"))
		forged := h.write("~/forged.json", strings.ReplaceAll(run.receiptJSON(), "BLOCKED", "PASSED"))
		h.cagerun("verify", good, passed.ID).status(0).stdoutHas("OK "+blocked.ID, "OK "+passed.ID)
		h.cagerun("verify", good, forged).status(1).stdoutHas("OK "+blocked.ID, "FAILED")
		h.cagerun("show", forged).status(1).prints("")

		log := h.read(auditLogPath)
		first, second, _ := strings.Cut(log, "\n")
		for _, tampered := range []string{first + "\n", second, second + first + "\n", strings.ReplaceAll(log, "BLOCKED", "PASSED")} {
			h.writeMode(auditLogPath, tampered, 0o600)
			h.cagerun("verify").status(1).stdoutHas("FAILED")
		}
		h.cagerun("receipts").status(1).stdoutHas(passed.ID).stderrHas(blocked.ID)

		h.setenv("XDG_STATE_HOME", h.path("~/another-machine"))
		h.cagerun("verify", good).status(1).stdoutHas("another key")
		h.cagerun("verify", "--key", key, good).status(0)
		h.cagerun("verify", "--key", key, forged).status(1)
	})
}

func TestAuditPrintsCageTextAsText(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		const name = "a\x1b[2J\u009b\u202e\x7f\xff\nFORGED"
		h.cage("--", "sh", "-c", `touch "$0"; cat ~/.ssh/"$0"`, name).blocked(policy.SecretPathRead)
		for _, args := range [][]string{{"receipts"}, {"receipts", "--json"}, {"show", "last"}, {"show", "--json", "last"}} {
			h.cagerun(args...).status(0).stdoutHas("[2J").lacks("\x1b", "\u009b", "\u202e", "\x7f", "\xff", "\nFORGED")
		}
	})
}

func TestAuditRedactsRealRuns(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.setenv("API_KEY", canary)
		h.sh(`/bin/true "$(cat /run/secrets/API_KEY)" "$(base64 /run/secrets/API_KEY)"; /bin/true --password=hunter$((1+1))`,
			"--secret", "API_KEY", "--env", "DB_PASSWORD=hunter3")
		h.native("cat", h.path(auditLogPath)).stdoutHas(secret.Mark).lacks(canary, "bWFkZS11cC1zZWNyZXQ", "hunter")
	})
}

// Neither its name nor its shape gives such a password away, and CI uploads the receipt.
func TestAuditRedactsAShortPasswordThatWasPassedByName(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.Env = append(h.Env, "DB=hunter2", "APP_A=letmein", "TOOLS=/usr/bin", "LEVEL=2", "PART=README")
		h.sh(`/bin/true "-p$DB" "$APP_A" "$TOOLS/cc" "-O$LEVEL" "$OWN"; echo "$DB" >>$PART.md`,
			"--env=DB", "--env=APP_*", "--env=TOOLS", "--env=LEVEL", "--env=PART", "--env=OWN=spelled").passed()
		h.cagerun("show", "last").stdoutHas("/bin/true '-p[REDACTED]' '[REDACTED]' /usr/bin/cc -O2 spelled", "README.md")
		h.cagerun("show", "--json", "last").lacks("hunter2", "letmein")
		h.cagerun("replay", "last").status(0)
	})
}

func TestAuditReceiptOnStderrKeepsWhatIsThere(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.must("sh", "-c", `"$0" --receipt /dev/stderr -- sh -c 'echo first >&2' 2>~/errors`, h.Binary)
		h.native("cat", h.path("~/errors")).stdoutHas("first\n", `"stamp": "PASSED"`, "cagerun: PASSED")
	})
}

func TestAuditReceiptsMatchTheSchema(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		schema, err := jsonschema.NewCompiler().Compile("../../../docs/receipt.schema.json")
		check(t, err)
		h.sh("echo hi >out; rm README.md; mkdir d; ln -s out link").passed()
		h.sh("echo x >.cage.yaml; cat ~/.aws/credentials; kill -9 $$", "--memory", "1g", "--env", "A=b").status(3)
		h.sh("echo held >out", "--hold")
		h.cagerun("approve", "last").status(0)
		h.cage("--timeout", "100ms", "--", "sleep", "9").status(124)
		h.cagerun("vet", h.write("snippet.py", "import socket\nprint(1)\n")).status(5)

		lines := strings.Split(strings.TrimSpace(h.read(auditLogPath)), "\n")
		if len(lines) != 6 {
			t.Errorf("the log has %d receipts, want 6", len(lines))
		}
		for _, line := range lines {
			value, err := jsonschema.UnmarshalJSON(strings.NewReader(line))
			check(t, err)
			if err := schema.Validate(value); err != nil {
				t.Errorf("%v\n%s", err, line)
			}
		}
	})
}
