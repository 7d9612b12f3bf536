package service

import (
	"context"
	"net/http"
	"time"
)

// maxWait bounds the time of an HTTP call in the queue.
const maxWait = 10 * time.Second

// A queue bounds how many calls hold a body, and how many of those have a child.
type queue struct{ admitted, running places }

// places is a semaphore.
type places chan struct{}

func newQueue(running, waiting int) *queue {
	return &queue{make(places, running+waiting), make(places, running)}
}

func busy() error {
	return refuse(http.StatusTooManyRequests, "the service is busy; try again in a moment")
}

// hold runs f if there is a place for it.
func (p places) hold(f func() error) error {
	select {
	case p <- struct{}{}:
		defer func() { <-p }()
		return f()
	default:
		return busy()
	}
}

// bound lets a call be answered only while it holds a place.
func (p places) bound(answer handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		return p.hold(func() error { return answer(w, r) })
	}
}

// inTurn runs job once it has a place among the running ones, unless ctx or giveUp comes first.
func (q *queue) inTurn(ctx context.Context, giveUp <-chan time.Time, job func() error) error {
	select {
	case q.running <- struct{}{}:
		defer func() { <-q.running }()
		return job()
	case <-giveUp:
	case <-ctx.Done():
	}
	return busy()
}
