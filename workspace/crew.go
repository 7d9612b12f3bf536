package workspace

import (
	"sync"
	"sync/atomic"
)

// A crew is the few goroutines that help to walk a tree.
type crew struct {
	sync.WaitGroup
	busy atomic.Int32
}

// take starts work if a helper is free. Otherwise the caller does it.
func (c *crew) take(work func()) bool {
	const helpers = 3
	if c.busy.Add(1) > helpers {
		c.busy.Add(-1)
		return false
	}
	c.Go(func() {
		defer c.busy.Add(-1)
		work()
	})
	return true
}
