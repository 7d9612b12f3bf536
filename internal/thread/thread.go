// Package thread lends threads whose state may be changed for good.
package thread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Throwaway runs f on a thread that ends with it, so that f may change that
// thread's namespaces, root or descriptors.
func Throwaway(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- f()
			return
		}
		// The main thread never ends, and stands for the process in /proc/self.
		// While this goroutine holds it, the next must get another.
		done <- Throwaway(f)
		runtime.UnlockOSThread()
	}()
	return <-done
}
