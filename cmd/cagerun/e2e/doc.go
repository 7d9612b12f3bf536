// Package e2e tests the static binary as its users run it, against the real
// kernel and real tools. Every secret in it is made up.
//
// Started by root, each test runs as root and as an unprivileged user, with and
// without /dev/fuse, on a machine with no route out. Started by anyone else, it
// runs as that user. These variables change the set-up:
//
//	CAGERUN_TEST_BINARY     the binary to test, instead of building one
//	CAGERUN_TEST_NETCLIENT  likewise for testdata/netclient
//	CAGERUN_TEST_DIR        where fixtures go, instead of /home or the user's home
//	CAGERUN_TEST_LIMITS     the limit mechanism that receipts must name
//	CAGERUN_TEST_ONCE       an identity: each test runs once, as that one if it can
//	CAGERUN_TEST_SLOWDOWN   how many times slower this machine is than a real one
package e2e
