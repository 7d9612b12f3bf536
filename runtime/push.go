package runtime

import (
	"slices"

	"cagerun/seccomp"
)

// refusesPush stops the program that packs a push, whatever the transport and
// however git was started. It guards against mistakes: a program can also speak
// git's protocol itself.
func (r *run) refusesPush(pid int, argv []string) bool {
	if len(argv) < 5 || !slices.Equal(argv[1:5], []string{"pack-objects", "--all-progress-implied", "--revs", "--stdout"}) {
		return false
	}
	err := r.staging.stage.MayPush(seccomp.ProcLink(pid, "cwd"))
	if err != nil {
		r.Warn("refused a git push: " + err.Error())
	}
	return err != nil
}
