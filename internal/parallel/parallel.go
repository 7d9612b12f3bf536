// Package parallel divides a long list of like steps among the processors. The steps must not depend on each other.
package parallel

import (
	"runtime"
	"slices"
	"sync"
)

// InParts returns when work has done every part of items. A short list is one part, and takes no other thread.
func InParts[T any](items []T, work func(part []T)) {
	const leastPart, mostParts = 64, 4
	size := max(leastPart, len(items)/min(runtime.GOMAXPROCS(0), mostParts)+1)
	first := min(size, len(items))
	var others sync.WaitGroup
	for part := range slices.Chunk(items[first:], size) {
		others.Go(func() { work(part) })
	}
	work(items[:first])
	others.Wait()
}
