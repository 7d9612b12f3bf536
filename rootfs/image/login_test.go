package image

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
)

// A deadEnd counts requests, and sends nothing.
type deadEnd int

func (d *deadEnd) RoundTrip(*http.Request) (*http.Response, error) {
	*d++
	return nil, http.ErrHandlerTimeout
}

func TestLoginNeverTravelsUnencrypted(t *testing.T) {
	for request, want := range map[string]deadEnd{
		"GET https://10.0.0.1/v2/a login": 1, "GET http://10.0.0.1/v2/a": 1, "GET http://127.0.0.1:5000/v2/a login": 1, "GET http://localhost:5000/v2/a login": 1,
		"GET http://10.0.0.1/v2/a login": 0, "POST http://10.0.0.1/token": 0,
	} {
		words := strings.Fields(request)
		req := httptest.NewRequestWithContext(t.Context(), words[0], words[1], nil)
		if len(words) > 2 {
			req.SetBasicAuth("ada", "made up")
		}
		registry, err := name.NewRegistry(req.URL.Host)
		check(t, err)
		var passed deadEnd
		if _, err := (wiretapGuard{&passed, registry, true}).RoundTrip(req); passed != want { //nolint:bodyclose // there is never a reply
			t.Errorf("%s: passed on %d times: %v", request, passed, err)
		}
	}
}
