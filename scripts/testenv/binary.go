package testenv

import (
	"fmt"
	"os"
	"os/exec"
)

// InstallBinary puts at path $CAGERUN_TEST_BINARY, or else a fresh build. Another
// process writes the file: one forked while this one held it open would cause ETXTBSY.
func InstallBinary(path string) error {
	cmd := exec.Command("go", "build", "-tags", "seccomp runc_nocriu netgo osusergo",
		"-ldflags", "-linkmode external -extldflags -static", "-o", path, "cagerun/cmd/cagerun")
	if given := os.Getenv("CAGERUN_TEST_BINARY"); given != "" {
		cmd = exec.Command("install", "-D", given, path)
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
