package e2e

import "testing"

func TestOutputPipeGivesUpNothingThatOthersWrite(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		// The reader waits until the command has had its try.
		const script = `{ echo theirs; $1 sh -c 'exec 3>&1; dd if=/dev/fd/3 iflag=nonblock status=none | sed s/^/took:/ >&2'; touch "$0"; } |
			{ until test -e "$0"; do sleep 0.05; done; cat; }`
		h.native("sh", "-c", script, h.Base+"/native", "").prints("").stderrHas("took:theirs")
		h.native("sh", "-c", script, h.Base+"/caged", h.Binary+" --").passed().prints("theirs\n").lacks("took:")
	})
}

func TestOutputPipeBehavesAsTheCallersWould(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.subtest(t, "lines of parallel runs stay whole", func(h *host) {
			h.native("sh", "-c", `for word in aaaaaa bbbbbbbbbb; do "$0" --quiet -- python3 -c "import os
for _ in range(30000): os.write(1, b'$word\n')" & done | { sleep 0.5; sort -u; }`, h.Binary).prints("aaaaaa\nbbbbbbbbbb\n")
		})
		h.subtest(t, "a reader that leaves ends the writer", func(h *host) {
			h.native("sh", "-c", `"$0" -- yes | head -1`, h.Binary).prints("y\n")
			h.native("sh", "-c", `"$0" -- tail -f README.md | head -1`, h.Binary).prints("# app\n")
		})
	})
}
