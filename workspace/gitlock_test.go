package workspace

import (
	"errors"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"cagerun/policy"
	"cagerun/workspace/apply"
)

const (
	oneCommit = "git init -q -b main; echo 1 >a; git add a; git commit -qm start; git branch team/old"
	staging   = "echo x >caged; git add caged"
	commit    = staging + "; git commit -qm caged"
)

// gitWork gives scripts, each with a lock that their move takes and a git command that needs it.
var gitWork = []struct{ script, lock, rival string }{
	{staging, "index.lock", "git add a"},
	{commit, "index.lock", "git add a"},
	{commit, "refs/heads/main.lock", "git update-ref refs/heads/main team/old"},
	{commit + "; git gc -q", "packed-refs.lock", "git pack-refs --all"},
	{"git checkout -qb other/new", "HEAD.lock", "git symbolic-ref HEAD refs/heads/team/old"},
	{"git tag v1; git branch -qD team/old", "refs/tags/v1.lock", "git tag -f v1"},
}

// bothWays calls test before an approval and before an undo, with the move to make. Afterwards the tree must be as that move leaves it.
func bothWays(t *testing.T, script string, test func(b *bench, s *Stage, move func(*apply.Changes) error)) {
	b := newBench(t, oneCommit)
	before, s := picture(b.root), b.finished(policy.Policy{Hold: true}, script)
	for _, move := range []func(*apply.Changes, []string, bool) (apply.Result, error){(*apply.Changes).Approve, (*apply.Changes).Undo} {
		from := picture(b.root)
		test(b, s, func(c *apply.Changes) error {
			_, err := move(c, nil, false)
			return err
		})
		if left := b.sh(b.root, "git fsck --no-dangling; find .git -name '*.lock'"); left != "" || picture(b.root) == from {
			t.Fatalf("%s: nothing moved, or it left %s", script, left)
		}
	}
	b.wantTree(before)
}

func TestGitCannotChangeWhatIsBeingMoved(t *testing.T) {
	for _, w := range gitWork {
		bothWays(t, w.script, func(b *bench, s *Stage, move func(*apply.Changes) error) {
			c := b.load(s)
			defer c.Close()
			c.Progress = func(done, total int) {
				if done != 0 && done != total {
					return
				}
				if said := b.sh(b.root, "! "+w.rival); !strings.Contains(said, w.lock) {
					t.Errorf("%s beside %s: %s", w.rival, w.script, said)
				}
			}
			check(t, move(c))
		})
	}
}

func TestALockThatGitTakesAfterTheChecksStopsTheMove(t *testing.T) {
	for _, w := range gitWork {
		bothWays(t, w.script, func(b *bench, s *Stage, move func(*apply.Changes) error) {
			c, before := b.load(s), picture(b.root)
			defer c.Close()
			c.Moving = func(apply.Result) error {
				b.sh(b.root, ": >.git/"+w.lock)
				return nil
			}
			if err := move(c); !errors.Is(err, apply.ErrCalledOff) || !strings.Contains(err.Error(), "by git (.git/"+w.lock) {
				t.Fatalf("%s: got %v", w.script, err)
			}
			b.sh(b.root, "rm .git/"+w.lock)
			b.wantTree(before)
			c.Moving = nil
			check(t, move(c))
		})
	}
}

func TestTheLocksOfADeadMoveAreFreed(t *testing.T) {
	for _, w := range gitWork {
		bothWays(t, w.script, func(b *bench, s *Stage, move func(*apply.Changes) error) {
			c, died := b.load(s), make(chan struct{})
			c.Progress = func(done, total int) {
				if done == total/2 {
					runtime.Goexit()
				}
			}
			go func() {
				defer close(died)
				t.Errorf("the move ended with %v", move(c))
			}()
			<-died
			c.Close()
			b.sh(b.root, "test -e .git/"+w.lock)
			c = b.load(s)
			defer c.Close()
			must(c.Resume())
		})
	}
}

func TestUndoLeavesTheObjectsThatGitNamesMeanwhile(t *testing.T) {
	for _, rival := range []string{"git branch mine", "git tag -am mine v1", "git update-ref refs/notes/mine HEAD", "git worktree add -q --detach ../other"} {
		b := newBench(t, oneCommit)
		c := b.load(b.finished(policy.Policy{}, commit))
		c.Moving = func(apply.Result) error {
			b.sh(b.root, rival)
			return nil
		}
		must(c.Undo(nil, false))
		if got := b.sh(b.root, "git fsck --no-dangling; git log --format=%s main; git log --format=%s --all -- caged"); got != "start\ncaged\n" {
			t.Errorf("beside %s: %q", rival, got)
		}
	}
}

func TestUndoLeavesTheObjectsForAGitThatHasYetToWrite(t *testing.T) {
	b := newBench(t, oneCommit)
	c := b.load(b.finished(policy.Policy{}, commit))
	tip := strings.TrimSpace(b.sh(b.root, "git rev-parse HEAD"))
	rival := exec.Command("git", "update-ref", "--stdin")
	rival.Dir, rival.Env = b.root, []string{"HOME=" + b.home}
	orders := must(rival.StdinPipe())
	check(t, rival.Start())
	must(c.Undo(nil, false))
	must(io.WriteString(orders, "create refs/tags/v1 "+tip+"\n"))
	check(t, errors.Join(orders.Close(), rival.Wait()))
	if got := b.sh(b.root, "git fsck --no-dangling; git log --format=%s main; git show v1:caged"); got != "start\nx\n" {
		t.Errorf("got %q", got)
	}
}
