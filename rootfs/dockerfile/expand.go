package dockerfile

import (
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"cagerun/policy"
)

// Limits on a value once its variables are replaced, and on all of a build's
// together. The host does this work, outside any cage's memory limit.
const (
	maxValue    = 128 << 10
	maxExpanded = 8 << 20
)

// expand replaces variables and removes quotes. Of two entries for one name, the later counts.
func (f *File) expand(word string, env []string) (string, error) {
	return f.expandWith(f.lex, word, env)
}

func (f *File) expandWith(lex *shell.Lex, word string, env []string) (string, error) {
	vars := &meteredEnv{EnvGetter: shell.EnvsFromSlice(env), most: len(word), replaced: map[string]bool{}}
	for rest := range strings.SplitSeq(word, "${") {
		if name, _, ok := strings.Cut(rest, "//"); ok {
			vars.replaced[name] = true
		}
	}
	value, _, err := lex.ProcessWord(word, vars)
	switch f.expanded += len(value); {
	case vars.most > maxExpanded, len(value) > maxValue:
		return "", policy.Usagef("its value could be longer than %s", policy.Size(maxValue))
	case err != nil:
		return "", &policy.UsageError{Err: err}
	case f.expanded > maxExpanded:
		return "", policy.Usagef("the values up to here are longer than %s", policy.Size(maxExpanded))
	}
	return value, nil
}

// A meteredEnv gives no more values once the result could be too long. The lexer
// has no limit, and ${A//x/$A} has the square of A's length.
type meteredEnv struct {
	shell.EnvGetter
	// most bounds the length of the result so far.
	most int
	// replaced has the names in which each match is replaced.
	replaced map[string]bool
}

func (e *meteredEnv) Get(name string) (string, bool) {
	value, set := e.EnvGetter.Get(name)
	if e.most += len(value); e.replaced[name] {
		e.most = min(e.most, maxExpanded+1) * (len(value) + 1)
	}
	if e.most > maxExpanded {
		return "", set
	}
	return value, set
}
