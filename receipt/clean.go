package receipt

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"cagerun/policy"
	"cagerun/secret"
)

// A cleaner makes a receipt fit to store. It replaces the lists that it
// changes, because the caller may share them.
type cleaner struct {
	redactor *secret.Redactor
	redacted []string
}

// RedactInArguments names values that may or may not be secret, such as a short password. They are taken out of the
// arguments of processes alone: a value that is also a host or a part of a path stays in the findings and the changes.
func (r *Receipt) RedactInArguments(values []string) {
	r.maybeSecret = slices.DeleteFunc(slices.Clone(values), func(value string) bool { return len(strings.TrimSpace(value)) < secret.MinLength })
}

// clean redacts and escapes all free text, and leaves no list nil.
func (r *Receipt) clean(secrets []string) {
	x := secret.NewRedactor(secrets)
	c := &cleaner{redactor: x, redacted: []string{}}
	c.text("explanation", &r.Explanation)
	c.args("command", &r.Command)
	c.text("directory", &r.Directory)
	c.text("workspace", &r.Workspace)
	c.text("home", &r.Home)
	c.text("host", &r.Host)
	if r.CI != nil {
		r.CI = new(*r.CI)
		c.text("ci", &r.CI.System, &r.CI.Project, &r.CI.Commit, &r.CI.Pipeline, &r.CI.Attempt, &r.CI.Job, &r.CI.Runner)
	}
	each(&r.Findings, func(f *policy.Finding) {
		c.text("findings", &f.Target, &f.Process, &f.Hint, &f.What, &f.Explanation, &f.Replacement)
	})
	each(&r.Notes, func(n *policy.Note) { c.text("notes", &n.Target, &n.Process) })
	c.redactor, r.maybeSecret = secret.NewRedactor(slices.Concat(secrets, r.maybeSecret)), nil
	each(&r.Processes, func(p *policy.Process) { c.args("processes", &p.Argv) })
	c.redactor = x
	if r.Lasting != nil {
		r.Lasting = new(*r.Lasting)
		c.text("lasting", &r.Lasting.Name)
		each(&r.Lasting.Commands, func(n *Command) { c.args("lasting", &n.Argv) })
	}
	each(&r.Programs, func(p *string) { c.text("programs", p) })
	each(&r.Connections, func(n *Connection) { c.text("connections", &n.Host) })
	each(&r.Changes, func(n *Change) { c.text("changes", &n.Path) })
	each(&r.Outputs, func(o *Output) { c.text("outputs", &o.Path) })
	c.args("overrides", &r.Overrides)
	c.text("policy", &r.Policy.Settings.Baseline, &r.Policy.Profile)
	c.text("policy", texts(&r.Policy.Settings)...)
	c.text("image_digest", &r.ImageDigest)
	for _, list := range lists(&r.Policy.Settings) {
		switch {
		case len(*list) == 0:
		case list == &r.Policy.Settings.Secrets: // NAME=@FILE says where a secret is
			each(list, func(s *string) { c.set("policy", s, x.Values(*s)) })
		default:
			c.args("policy", list)
		}
	}
	if r.CageOutput != nil {
		r.CageOutput = new(*r.CageOutput)
		c.text("cage_output", r.CageOutput)
	}
	if r.Language == "shell" {
		c.text("source", &r.Source)
	} else {
		c.set("source", &r.Source, x.Code(r.Source))
	}
	if r.ModelExplanation != nil {
		r.ModelExplanation = new(*r.ModelExplanation)
		c.text("model_explanation", &r.ModelExplanation.Model, &r.ModelExplanation.Text)
	}
	c.digests(r)
	r.Redacted = c.redacted
}

// digests leaves no hash of what was redacted or hidden: whoever reads the
// receipt could try guesses at a password against it.
func (c *cleaner) digests(r *Receipt) {
	if r.Kind == KindCheck {
		sum := sha256.Sum256([]byte(Original(r.Source)))
		r.SourceSHA256 = hex.EncodeToString(sum[:])
	}
	if slices.Contains(c.redacted, "policy") {
		r.Policy.SHA256 = r.Policy.Settings.Digest()
	}
	for i, n := range r.Changes {
		if n.Rule != nil && *n.Rule == policy.Secrets && (n.Before != nil || n.After != nil) {
			r.Changes[i].Before, r.Changes[i].After = nil, nil
			c.lost("changes")
		}
	}
}

// texts and lists give all the free text of a policy.
func texts(p *policy.Policy) []*string {
	return []*string{&p.Image, &p.Workdir, &p.Output, &p.Dependencies}
}

func lists(p *policy.Policy) []*[]string {
	return []*[]string{
		&p.AllowRead, &p.AllowWrite, &p.AllowSocket, &p.DenyRead, &p.Env, &p.AllowCommand,
		&p.Allow, &p.Deny, &p.Publish, &p.Secrets, &p.AllowOnly, &p.AllowOverride, &p.LastingHome,
	}
}

// each replaces a list by a copy that is never nil, and edits every row.
func each[T any](list *[]T, edit func(*T)) {
	*list = append([]T{}, *list...)
	for i := range *list {
		edit(&(*list)[i])
	}
}

func (c *cleaner) text(field string, texts ...*string) {
	for _, text := range texts {
		c.set(field, text, c.redactor.Text(*text))
	}
}

func (c *cleaner) args(field string, args *[]string) {
	safe := c.redactor.Args(*args)
	for i, arg := range *args {
		c.set(field, &arg, safe[i])
		safe[i] = arg
	}
	*args = safe
}

func (c *cleaner) set(field string, text *string, safe string) {
	if safe != *text {
		c.lost(field)
	}
	*text = Escape(safe)
}

func (c *cleaner) lost(field string) {
	if !slices.Contains(c.redacted, field) {
		c.redacted = append(c.redacted, field)
	}
}

const escapeMark = string(utf8.RuneError)

// Escape fits any bytes into JSON without making two names one: each invalid
// byte, and each byte of a real U+FFFD, becomes U+FFFD and two hex digits.
func Escape(text string) string {
	if utf8.ValidString(text) && !strings.Contains(text, escapeMark) {
		return text
	}
	var out []byte
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError {
			out, size = fmt.Appendf(out, "%s%02x", escapeMark, text[0]), 1
		} else {
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return string(out)
}

// Original gives back the bytes of a recorded path or argument that was not
// valid UTF-8. Other text it returns unchanged.
func Original(text string) string {
	parts := strings.Split(text, escapeMark)
	for i, part := range parts[1:] {
		if b, err := hex.DecodeString(part[:min(2, len(part))]); err == nil && len(b) == 1 {
			parts[i+1] = string(b) + part[2:]
		} else {
			parts[i+1] = escapeMark + part
		}
	}
	return strings.Join(parts, "")
}

// An Invocation is what was asked for in one run.
type Invocation struct {
	Command   []string
	Directory string
	Policy    policy.Policy
	Source    string // of a check
}

// Invocation gives the exact command, directory and policy of the run. It
// fails when redaction took part of them, since that would be another run.
func (r *Receipt) Invocation() (Invocation, error) {
	if r.Lasting != nil {
		return Invocation{}, policy.Usagef("%s is a lasting cage's, whose files and input were not recorded; see its commands with 'cagerun show %[1]s'", r.ID)
	}
	for _, field := range []string{"command", "directory", "policy", "source"} {
		if slices.Contains(r.Redacted, field) {
			return Invocation{}, policy.Usagef("the %s of %s held a secret, which was not recorded; "+
				"to keep a run replayable, pass secrets with --secret NAME or --env NAME", field, r.ID)
		}
	}
	in := Invocation{Command: r.Command, Directory: Original(r.Directory), Policy: r.Policy.Settings, Source: Original(r.Source)}
	in.Policy.Profile = Original(r.Policy.Profile)
	in.Policy.Baseline = Original(in.Policy.Baseline)
	for _, text := range texts(&in.Policy) {
		*text = Original(*text)
	}
	for _, list := range append(lists(&in.Policy), &in.Command) {
		if len(*list) > 0 {
			each(list, func(s *string) { *s = Original(*s) })
		}
	}
	return in, nil
}
