package apply

import (
	"slices"

	"cagerun/internal/nolinks"
	"cagerun/internal/parallel"
)

// displaceInParallel makes those steps that depend on no other: the removal or replacement of a
// regular file with one name, by rename, outside git's data. It reports no error. What it leaves
// unmoved is tried again in order.
func (m *mover) displaceInParallel(steps []int) {
	plain := slices.DeleteFunc(slices.Clone(steps), func(i int) bool {
		from, to := m.sides(&m.Entries[i])
		return m.resuming || !from.IsFile() || from.Linked() || to.Linked() || m.Entries[i].InGit()
	})
	parallel.InParts(plain, func(part []int) {
		own := *m
		own.tree, own.store, own.aside, own.renamesOnly = nolinks.Cursor{}, nolinks.Cursor{}, nolinks.Cursor{}, true
		defer own.close()
		for _, i := range part {
			if own.step(i) != nil {
				return
			}
		}
	})
}
