package wire

import (
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func pair(t *testing.T) (a, b *Conn) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = unix.Close(fds[0]), unix.Close(fds[1]) })
	return &Conn{FD: fds[0]}, &Conn{FD: fds[1]}
}

func TestACommandArrivesWhole(t *testing.T) {
	a, b := pair(t)
	sent := Command{
		Path: "/bin/x", Dir: "/\xff", Args: []string{"x", "", strings.Repeat("long", 1<<18)}, Env: []string{"A=\n"},
		UID: 1, GID: 2, Filter: "\x00\x01", Processes: 3, Files: []int{0, 1, 2}, Ruleset: []int{2},
	}
	go func() { _ = a.Send(sent.Message()) }()
	m, err := b.Receive()
	if err != nil {
		t.Fatal(err)
	}
	got, err := m.Command()
	if err != nil || len(got.Files) != 3 || len(got.Ruleset) != 1 || len(got.Terminal)+len(got.Cgroups) != 0 {
		t.Fatalf("descriptors %v, %v", m.Files, err)
	}
	got.Files, got.Ruleset, got.Terminal, got.Cgroups = sent.Files, sent.Ruleset, nil, nil
	if !reflect.DeepEqual(*got, sent) {
		t.Error("the command changed on the way")
	}
}

func TestAnOversizedMessageIsRefusedAndAnEndIsEOF(t *testing.T) {
	a, b := pair(t)
	if _, err := unix.Write(a.FD, []byte{byte(Exited), 0xff, 0xff, 0xff, 0xff}); err != nil {
		t.Fatal(err)
	}
	if _, err := b.Receive(); !errors.Is(err, errMalformed) {
		t.Errorf("oversized: %v", err)
	}
	if err := unix.Shutdown(a.FD, unix.SHUT_WR); err != nil {
		t.Fatal(err)
	}
	if _, err := b.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("closed: %v", err)
	}
}

func FuzzFields(f *testing.F) {
	f.Add((&Command{Args: []string{"x"}}).Message().Bytes()[headerSize:])
	f.Fuzz(func(t *testing.T, body []byte) {
		fields, err := parseFields(body)
		if err != nil {
			return
		}
		m := Message{Fields: fields}
		if again, err := parseFields(m.Bytes()[headerSize:]); err != nil || !slices.Equal(again, fields) {
			t.Fatalf("%q became %q, %v", fields, again, err)
		}
		if c, err := m.Command(); err == nil && len(c.Args)+len(c.Env) > len(fields) {
			t.Fatalf("%q gives %+v", fields, c)
		}
	})
}
