package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"cagerun/internal/child"
	"cagerun/service/cages"
	"cagerun/service/job"
	"cagerun/vet/snippet"
)

// A refusal is an error with its HTTP status.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func (s *Server) fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch r, refused := errors.AsType[*refusal](err); {
	case refused:
		status = r.status
	case child.IsUsage(err):
		status = http.StatusBadRequest
	case errors.Is(err, job.ErrBusy) || errors.Is(err, job.ErrFull):
		status = http.StatusTooManyRequests
	case errors.Is(err, cages.ErrNotRunning):
		status = http.StatusNotFound
	}
	switch status {
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	s.metrics.refused(status)
	body := struct {
		Error string `json:"error"`
		// Languages are the answers to the question that Error asks.
		Languages []snippet.Language `json:"languages,omitempty"`
	}{Error: err.Error()}
	if unclear, ok := errors.AsType[*snippet.UnclearLanguageError](err); ok {
		body.Languages = unclear.Candidates
	}
	_ = reply(w, status, body) // strings always marshal
}

func reply[T any](w http.ResponseWriter, status int, value T) error {
	data, err := json.Marshal(value)
	if err == nil {
		send(w, status, data)
	}
	return err
}

// send sends JSON. A client that has gone away is no error of the server's.
func send(w http.ResponseWriter, status int, data []byte) {
	beginJSON(w)
	w.Header().Set("Content-Length", strconv.Itoa(len(data)+1))
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n'))
}

// sendOutput is send for an object whose first members are head's. It takes out by value, so that
// a client that stalls does not also hold the child's message, of which an Answer's receipt is a slice.
func sendOutput(w http.ResponseWriter, head []byte, out job.Output) {
	beginJSON(w)
	_ = out.WriteJSON(w, head)
}

func beginJSON(w http.ResponseWriter) {
	// A job may have used up the deadline that was set when its request came.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(replyTimeout))
	w.Header().Set("Content-Type", "application/json")
}
