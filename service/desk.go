package service

import (
	"embed"
	"net/http"
)

//go:embed desk
var deskFiles embed.FS

// deskRoutes serve the page itself, which holds nothing of the user's. It gets
// the token from its URL's fragment, which a browser sends to no server.
func deskRoutes() []route {
	file := func(path, name, contentType string) route {
		return route{http.MethodGet, path, true, func(w http.ResponseWriter, _ *http.Request) error {
			data, err := deskFiles.ReadFile("desk/" + name)
			if err == nil {
				w.Header().Set("Content-Type", contentType+"; charset=utf-8")
				_, _ = w.Write(data) // a client that has gone away is no error
			}
			return err
		}}
	}
	return []route{
		file("/{$}", "index.html", "text/html"),
		file("/desk/desk.css", "desk.css", "text/css"),
		file("/desk/desk.js", "desk.js", "text/javascript"),
		file("/desk/icon.svg", "icon.svg", "image/svg+xml"),
		file("/desk/ink.svg", "ink.svg", "image/svg+xml"),
	}
}
