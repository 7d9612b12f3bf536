// Package procfs names things in /proc. It opens none of them.
package procfs

import "strconv"

// FD names what one of this process's descriptors refers to.
func FD(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
