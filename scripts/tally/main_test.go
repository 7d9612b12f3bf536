package main

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestTally(t *testing.T) {
	const passes = `{"Action":"run","Package":"p","Test":"A"}` + "\n" + `{"Action":"pass","Package":"p","Test":"A"}` + "\n"
	ends := func(action, output string) string {
		return passes + `{"Action":"output","Package":"p","Test":"B","Output":"` + output + `\n"}` + "\n" +
			`{"Action":"` + action + `","Package":"p","Test":"B"}` + "\n"
	}
	for name, c := range map[string]struct {
		events string
		exit   error
		ok     bool
		want   string
	}{
		"pass":            {passes, io.EOF, true, "1 passed, 0 failed, 0 skipped\n"},
		"failure":         {ends("fail", "the reason"), io.EOF, false, "the reason\n1 passed, 1 failed, 0 skipped\n"},
		"expected skip":   {ends("skip", "needs root"), io.EOF, true, "1 passed, 0 failed, 1 skipped\n"},
		"unexpected skip": {ends("skip", "needs gcc"), io.EOF, false, "UNEXPECTED SKIP p B\nneeds gcc\n1 passed, 0 failed, 1 skipped\n"},
		"hang":            {ends("pause", "stuck"), io.EOF, false, "stuck\n--- FAIL: p B never ended\n1 passed, 1 failed, 0 skipped\n"},
		"build failure":   {passes + `{"Action":"fail","Package":"q"}` + "\n", io.EOF, false, "FAIL q (0.0s)\n1 passed, 0 failed, 0 skipped\n"},
		"command fails":   {passes, errors.New("exit status 1"), false, "FAIL: exit status 1\n1 passed, 0 failed, 0 skipped\n"},
		"no tests":        {"", io.EOF, false, "0 passed, 0 failed, 0 skipped\n"},
	} {
		var out strings.Builder
		ok := tally(io.MultiReader(strings.NewReader(c.events), iotest.ErrReader(c.exit)), &out, []skip{{message: "needs root"}})
		if ok != c.ok || out.String() != c.want {
			t.Errorf("%s: got %t, %q; want %t, %q", name, ok, &out, c.ok, c.want)
		}
	}
}
