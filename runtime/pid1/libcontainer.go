package pid1

import (
	"os"

	"github.com/opencontainers/runc/libcontainer"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // makes the namespaces before Go starts
	"golang.org/x/sys/unix"
)

// init is libcontainer's stage inside the new namespaces, which ends by
// executing this binary again in the Role of init.
func init() {
	if len(os.Args) == 2 && os.Args[1] == "init" && os.Getenv("_LIBCONTAINER_INITPIPE") != "" {
		// This stage waits on a FIFO, which would not tell it that the supervisor died.
		if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
			os.Exit(1)
		}
		libcontainer.Init()
	}
}
