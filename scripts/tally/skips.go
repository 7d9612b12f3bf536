package main

// A skip is expected when the test's output has message in it.
type skip struct{ message, why string }

// expectedSkips lists what scripts/setup cannot provide.
func expectedSkips(root, inVM bool) []skip {
	var skips []skip
	if !root || inVM {
		skips = append(skips, skip{"needs to be started by root", "only root can take other identities and mount"})
	}
	if inVM {
		skips = append(skips, skip{"installed where", "the image leaves out the large toolchains"})
	}
	return skips
}
