package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"cagerun/client"
)

func ExampleClient_Run() {
	var cages client.Client
	scope := client.Scope{Commands: []string{"sort"}, Timeout: time.Minute}
	r, err := cages.Run(context.Background(), scope, client.Command{
		Args: []string{"sh", "-c", "sort"}, Stdin: strings.NewReader("b\na\n"), Stdout: os.Stdout,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.Stamp, *r.Exit.Code)
	// Output:
	// a
	// b
	// PASSED 0
}

// What a scope does not name is refused, and the receipt says what would allow it.
func ExampleScope() {
	var cages client.Client
	r, err := cages.Run(context.Background(), client.Scope{}, client.Command{Args: []string{"sh", "-c", "/usr/bin/id"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.Stamp, r.Rule, r.Findings[0].Hint)
	// Output: BLOCKED forbidden_command --allow-command /usr/bin/id
}

func ExampleClient_Vet() {
	var cages client.Client
	r, err := cages.Vet(context.Background(), "shell", "cat ~/.ssh/id_ed25519")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.Stamp, r.Rule)
	// Output: BLOCKED secret_path_read
}
