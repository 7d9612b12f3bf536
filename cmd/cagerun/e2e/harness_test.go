package e2e

import (
	"fmt"
	"net"
	"testing"
)

// Every other test trusts that its identity is what its name says.
func TestHostIsWhatItsNameSays(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		h.native("id", "-u").prints(fmt.Sprintln(h.UID))
		h.native("stat", "-c", "%u", ".", "README.md", h.path("~/.ssh")).prints(fmt.Sprintf("%d\n%[1]d\n%[1]d\n", h.UID))
		if opens := h.native("sh", "-c", "test -c /dev/fuse && : <>/dev/fuse").Status == 0; opens != h.FUSE {
			t.Errorf("opening /dev/fuse works: %t", opens)
		}
		terminal := h.startPTY(h.command("sh", "-c", "read line </dev/tty; stty size; echo got $line"))
		terminal.send("text\n")
		terminal.wait().status(0).stdoutHas("24 80", "got text")

		h.needPrivilege()
		var links []net.Interface
		check(t, h.Do(func() (err error) {
			links, err = net.Interfaces()
			return err
		}))
		for _, link := range links {
			if (link.Flags&net.FlagUp != 0) != (link.Flags&net.FlagLoopback != 0) {
				t.Errorf("link %s is %s; want loopback up and nothing else", link.Name, link.Flags)
			}
		}
	})
}
