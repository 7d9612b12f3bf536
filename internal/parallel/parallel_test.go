package parallel

import (
	"slices"
	"testing"
)

func TestEveryItemIsDoneOnce(t *testing.T) {
	for _, n := range []int{0, 1, 63, 64, 65, 128, 129, 1000, 4097} {
		done := make([]int, n)
		InParts(done, func(part []int) {
			for i := range part {
				part[i]++
			}
		})
		if i := slices.IndexFunc(done, func(times int) bool { return times != 1 }); i >= 0 {
			t.Errorf("of %d items, number %d was done %d times", n, i, done[i])
		}
	}
}
