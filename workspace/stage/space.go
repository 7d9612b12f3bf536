package stage

import (
	"math"

	"golang.org/x/sys/unix"
)

// A Space is the room on a drive.
type Space struct{ Free, total, freeFiles, totalFiles int64 }

// SpaceAt measures the drive that holds dir.
func SpaceAt(dir string) Space {
	var st unix.Statfs_t
	if unix.Statfs(dir, &st) != nil {
		return Space{}
	}
	signed := func(n uint64) int64 { return int64(min(n, math.MaxInt64>>20)) }
	return Space{signed(st.Bavail) * st.Bsize, signed(st.Blocks) * st.Bsize, signed(st.Ffree), signed(st.Files)}
}

// LostSince is what has gone from the drive, with each new file as one block.
func (s Space) LostSince(then Space) int64 {
	return max(then.Free-s.Free, 0) + 4096*s.FilesSince(then)
}

// FilesSince is how many more files the drive holds.
func (s Space) FilesSince(then Space) int64 { return max(then.freeFiles-s.freeFiles, 0) }

// Low reports whether the reserve is touched: 5% of the drive, at most 1 GiB.
func (s Space) Low(more int64) bool {
	return s.Free-more < min(s.total/20, 1<<30) || s.freeFiles < min(s.totalFiles/20, 50_000)
}
