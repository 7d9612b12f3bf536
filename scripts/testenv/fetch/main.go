// Command fetch installs the npm packages that tests run, and prints their folders, for
// a VM that has no network. With -agents it gives the coding agents instead.
package main

import (
	"flag"
	"fmt"
	"os"

	"cagerun/scripts/testenv"
)

func main() {
	agents := flag.Bool("agents", false, "the coding agents")
	flag.Parse()
	wanted := []func() (string, error){testenv.NPMPeers, testenv.NPMClients, testenv.NPMDevServer}
	if *agents {
		wanted = []func() (string, error){testenv.NPMAgents}
	}
	for _, install := range wanted {
		dir, err := install()
		if err != nil {
			fmt.Fprintln(os.Stderr, "fetch:", err)
			os.Exit(1)
		}
		fmt.Println(dir)
	}
}
