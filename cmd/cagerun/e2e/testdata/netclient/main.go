// Command netclient is the tests' Go client: netclient get|events|socket URL.
// It sends $API_KEY as a bearer token.
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"golang.org/x/net/websocket"
)

func main() {
	mode, address, token := os.Args[1], os.Args[2], "Bearer "+os.Getenv("API_KEY")
	if mode == "socket" {
		chat(address, token)
		return
	}
	request, err := http.NewRequest(http.MethodGet, address, nil)
	must(err)
	request.Header.Set("Authorization", token)
	reply, err := http.DefaultTransport.RoundTrip(request)
	must(err)
	if mode == "events" {
		fmt.Println(reply.Proto)
	}
	_, err = io.Copy(os.Stdout, reply.Body)
	must(err)
}

// chat prints the server's greeting, and its reply to each line of stdin.
func chat(address, token string) {
	config, err := websocket.NewConfig(address, "http://localhost")
	must(err)
	config.Header.Set("Authorization", token)
	socket, err := websocket.DialConfig(config)
	must(err)
	for lines := bufio.NewScanner(os.Stdin); ; {
		var message string
		must(websocket.Message.Receive(socket, &message))
		fmt.Println(message)
		if !lines.Scan() {
			return
		}
		must(websocket.Message.Send(socket, lines.Text()))
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
