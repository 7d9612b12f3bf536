package policy

import (
	"testing"
	"time"
)

func TestDurations(t *testing.T) {
	const refused = -1
	for text, want := range map[string][2]time.Duration{ // as a duration, and as a timeout
		"1h 30M": {90 * time.Minute, 90 * time.Minute}, "7d": {168 * time.Hour, 168 * time.Hour}, "1d12h": {36 * time.Hour, 36 * time.Hour},
		"30": {refused, 30 * time.Second}, "0": {0, refused}, "0d": {0, refused},
		"": {refused, refused}, "d": {refused, refused}, "-1s": {refused, refused}, "-1d": {refused, refused}, "1d-1h": {refused, refused},
		"1d5": {refused, refused}, "65535d2000000h": {refused, refused},
	} {
		for i, parse := range []func(string) (time.Duration, error){ParseDuration, ParseTimeout} {
			got, err := parse(text)
			if err != nil {
				got = refused
			}
			if got != want[i] {
				t.Errorf("parser %d reads %q as %v, want %v", i, text, got, want[i])
			}
		}
	}
}

func FuzzParseDuration(f *testing.F) {
	f.Add("1d12h")
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil {
			if again, _ := ParseDuration(d.String()); d < 0 || again != d {
				t.Errorf("%q is %v, which reads as %v", text, d, again)
			}
		}
	})
}
