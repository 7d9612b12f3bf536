package policy

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// ParseDuration reads a length of time that may be zero, in Go's form after any whole days.
// It wants a unit: a user who prunes what is older than "30" hardly means seconds.
func ParseDuration(s string) (time.Duration, error) {
	const day = 24 * time.Hour
	days, rest, hasDays := strings.Cut(strings.ToLower(strings.ReplaceAll(s, " ", "")), "d")
	if !hasDays {
		days, rest = "0", days
	} else if rest == "" {
		rest = "0"
	}
	n, badDays := strconv.ParseUint(days, 10, 16)
	d, err := time.ParseDuration(rest)
	if badDays != nil || err != nil || d < 0 || d > math.MaxInt64-time.Duration(n)*day {
		return 0, errors.New("give a duration with its unit, such as 90s, 10m, 1h30m or 7d")
	}
	return time.Duration(n)*day + d, nil
}

// ParseTimeout reads a positive duration, and a bare number as seconds, as timeout(1) does.
func ParseTimeout(s string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(strings.ReplaceAll(s, " ", ""), 64); err == nil {
		s += "s"
	}
	d, err := ParseDuration(s)
	if err != nil || d == 0 {
		return 0, errors.New("give a positive duration such as 90s, 10m or 1h30m")
	}
	return d, nil
}
