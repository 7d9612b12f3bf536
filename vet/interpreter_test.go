package vet

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cagerun/runtime"
)

func TestAShimsFailureIsNamed(t *testing.T) {
	for _, c := range []struct {
		script string
		limit  time.Duration
		want   string
	}{
		{"exec /bin/sleep 60", 50 * time.Millisecond, "gave no answer"},
		{"exit 127", time.Minute, "names no interpreter"},
	} {
		home := t.TempDir()
		shim := filepath.Join(home, "python3")
		if err := os.WriteFile(shim, []byte("#!/bin/sh\n"+c.script), 0o700); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), c.limit)
		_, err := behindShim(ctx, &runtime.Request{Home: home, StateDir: home}, shim, nil)
		cancel()
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.script, err, c.want)
		}
	}
}
