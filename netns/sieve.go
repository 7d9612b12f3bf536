package netns

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"
)

// shortStart is how many first bytes of a secret a sieve lets by without waiting
// for the rest. Streams end that way by chance all the time.
const shortStart = 3

// A sieve is a writer that stars secrets out, or stops at one. It keeps the
// length of the stream, and delays only an end that may be the start of a secret.
type sieve struct {
	to      io.Writer
	needles *needles
	// found, if not nil, hears of each secret. Its error ends the stream.
	found func(secret string) error
	// patience, if not 0, is how long to delay an end before letting it by. The
	// secret is still found, and its rest withheld, if the rest follows.
	patience time.Duration
	// blind is for secrets that the reader must not learn. Were only their true
	// starts delayed, it could have guesses echoed, and find one byte after another.
	// So every end that looks like a token is delayed alike.
	blind bool

	mu sync.Mutex
	// text is the start of a needle that ended the stream so far, without line
	// breaks, and held is the part of the stream that has not been written.
	text, held []byte
	timer      *time.Timer
	due        time.Time
	err        error
}

func (s *sieve) Write(p []byte) (int, error) {
	if s.needles == nil {
		return s.to.Write(p)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return 0, s.err
	}
	seen := len(s.text)
	s.text, s.held = appendUnbroken(s.text, p), append(s.held, p...)
	var secret []bool // marks bytes of s.text
	covered := 0
	partial := s.needles.scan(s.text, func(name string, start, end int) {
		if end <= max(seen, covered) || s.err != nil {
			return
		}
		if s.found != nil && start >= covered {
			s.err = s.found(name)
		}
		if secret == nil {
			secret = make([]bool, len(s.text))
		}
		for i := max(start, covered); i < end; i++ {
			secret[i] = true
		}
		covered = end
	})
	if s.err != nil {
		return 0, s.err
	}
	s.star(secret)
	s.text = s.text[:copy(s.text, s.text[partial:])]
	if s.release(s.undecided()); s.err != nil {
		return 0, s.err
	}
	if len(s.held) > 0 && s.patience > 0 {
		if s.timer == nil {
			s.timer = time.AfterFunc(s.patience, s.giveUp)
		}
		s.due = time.Now().Add(s.patience)
		s.timer.Reset(s.patience)
	}
	return len(p), nil
}

// giveUp lets a delayed end by. Half a secret is beyond guessing, so a blind
// sieve can keep that back without telling anything.
func (s *sieve) giveUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A reader that stalls a Write must not make the time run out.
	if !time.Now().Before(s.due) && (!s.blind || !s.needles.endsInHalf(s.text)) {
		s.release(0) // the next Write gives the error
	}
}

// star overwrites the marked bytes that are still held. The marks and the held
// bytes end at the same place of the stream.
func (s *sieve) star(secret []bool) {
	for i, j := len(s.held)-1, len(secret)-1; i >= 0 && j >= 0; i-- {
		if !isBreak(s.held[i]) {
			if secret[j] {
				s.held[i] = '*'
			}
			j--
		}
	}
}

// undecided gives how many held bytes must wait for what follows.
func (s *sieve) undecided() int {
	switch {
	// A blank line ends an HTTP head or a server-sent event, which must not wait.
	case bytes.HasSuffix(s.held, []byte("\n\n")), bytes.HasSuffix(s.held, []byte("\r\n\r\n")):
		return 0
	case s.blind:
		return s.needles.tokenAtEnd(s.held)
	case len(s.text) <= shortStart:
		return 0
	}
	// No encoder breaks lines this often, and an endless run of breaks must not
	// be held.
	limit := min(len(s.held), 2*len(s.text)+2)
	n := 0
	for missing := len(s.text); missing > 0 && n < limit; {
		if n++; !isBreak(s.held[len(s.held)-n]) {
			missing--
		}
	}
	return n
}

// release writes all but the last keep bytes.
func (s *sieve) release(keep int) {
	if n := len(s.held) - keep; n > 0 && s.err == nil {
		_, s.err = s.to.Write(s.held[:n])
		s.held = s.held[:copy(s.held, s.held[n:])]
	}
}

// Flush writes what is held.
func (s *sieve) Flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	s.release(0)
	return s.err
}

// Close flushes. It does not close the writer below.
func (s *sieve) Close() error { return s.Flush() }

// A siftedReader reads a stream through a sieve.
type siftedReader struct {
	io.ReadCloser
	sieve *sieve
	ready bytes.Buffer
	err   error
}

func sift(from io.ReadCloser, newSieve func(io.Writer) *sieve) *siftedReader {
	r := &siftedReader{ReadCloser: from}
	r.sieve = newSieve(&r.ready)
	r.sieve.patience = 0 // only Read may touch the buffer
	return r
}

func (r *siftedReader) Read(p []byte) (int, error) {
	for r.ready.Len() == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.ReadCloser.Read(p)
		if _, err := r.sieve.Write(p[:n]); err != nil {
			r.err = err
		}
		// After a failure, what is held may be half a secret.
		if r.err != nil && ignoreEOF(r.err) == nil {
			_ = r.sieve.Close() // a buffer cannot fail
		}
	}
	if r.ready.Len() > 0 {
		return r.ready.Read(p)
	}
	return 0, r.err
}

// siftLive is sift for a sieve with patience, whose timer must be able to wake the
// reader. Nothing is read before the first Read; atEnd runs before the last.
func siftLive(from io.ReadCloser, newSieve func(io.Writer) *sieve, atEnd func()) io.ReadCloser {
	out, in := io.Pipe()
	start := sync.OnceFunc(func() {
		go func() {
			s := newSieve(in)
			_, err := io.Copy(s, from)
			if err == nil { // after a failure, what is held may be half a secret
				err = s.Close()
				atEnd()
			}
			_ = in.CloseWithError(err)
		}()
	})
	read := func(p []byte) (int, error) {
		start()
		return out.Read(p)
	}
	return duplex{Reader: readerFunc(read), close: func() error { return errors.Join(out.Close(), from.Close()) }}
}

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
