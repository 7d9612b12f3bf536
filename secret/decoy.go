package secret

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// MaxVariablesFile is the size in bytes of the largest file that gets a Decoy.
const MaxVariablesFile = 256 << 10

// MaxDecoyText bounds the bytes of a run's decoys together, which the supervisor holds. Further files are only hidden.
const MaxDecoyText = 1 << 20

// DecoyDomain ends each made-up host name. No such name exists anywhere; see RFC 6761.
const DecoyDomain = ".invalid"

// markLength is how many characters of a made-up value identify it. A shorter value is
// made that long, since it would otherwise turn up by chance.
const markLength = 12

// A Decoy is a file of variables as a cage sees it. It is put together from the names,
// the harmless values and made-up ones, so whatever is not understood is left out.
type Decoy struct {
	Text []byte
	// StandIns is how many values are made up.
	StandIns int
	// Modified is for the caller to set. Build tools and archivers go by it.
	Modified time.Time
	// marks gives the variable for the start of each made-up text.
	marks map[string]string
}

// NewDecoy gives the decoy of a file, or nil if that is no text. Values that the examples give
// to the same name are kept. What is made up depends on the seed, and of the real value only on
// its shape: it is the same in every run, and confirms no guess.
func NewDecoy(seed string, data []byte, examples ...[]byte) *Decoy {
	text, _ := decode(data)
	if len(data) > MaxVariablesFile || strings.Contains(text, "\x00") {
		return nil
	}
	// One value of each example counts, or a list of guesses there would find a weak password.
	var public []map[string]string
	for _, example := range examples {
		values := map[string]string{}
		for _, v := range parseVariables(strings.TrimPrefix(string(example), "\uFEFF")) {
			values[v.name] = v.value
		}
		public = append(public, values)
	}
	body := strings.TrimPrefix(text, "\uFEFF")
	list := parseVariables(body)
	d := &Decoy{Text: append([]byte{}, text[:len(text)-len(body)]...), marks: map[string]string{}}
	f := &forger{seed: seed, marks: d.marks, made: map[string]string{}, defined: map[string]bool{"PWD": true, "HOME": true, "PATH": true, "USER": true}}
	for _, v := range list {
		f.defined[v.name] = true
	}
	for i, v := range list {
		f.name, f.count = v.name, 0
		shown := v.value
		switch {
		case v.value == "":
		case v.name == "" && v.value[0] == '#': // a comment may hold an old key
			shown, v.value = "#", "#"
		case v.name == "":
			f.name = fmt.Sprint("entry ", i+1)
			shown = "# " + f.word(v.value)
		case !slices.ContainsFunc(public, func(values map[string]string) bool { return values[v.name] == v.value }):
			shown = f.value(v.name, v.value)
		}
		if shown != v.value {
			d.StandIns++
		}
		d.Text = append(d.Text, v.lead+v.quote+shown+v.quote+v.end...)
	}
	return d
}

// A forger makes up the values of one file.
type forger struct {
	seed string
	// name is the variable at hand, and count how many texts have been made for it.
	name    string
	count   int
	defined map[string]bool
	// made gives equal parts equal stand-ins, such as a password that a URL repeats.
	made, marks map[string]string
}

// value gives what to show for a value, which is itself if it is harmless.
func (f *forger) value(name, value string) string {
	scheme, rest, isURL := strings.Cut(value, "://")
	const longestScheme = 24
	isURL = isURL && len(scheme) <= longestScheme && strings.Trim(scheme, smallLetters+digits+"+:") == "" && randomBytes(scheme) == 0
	switch {
	case isHarmless(name, f.withoutReferences(value)):
		return value
	case strings.HasPrefix(value, "-----BEGIN "):
		return f.armour(value)
	case strings.IndexAny(value, "[{") == 0 && json.Valid([]byte(value)):
		return f.document(name, value)
	case strings.Contains(value, ",") && !IsName(name) && !namesSecret(name) && !strings.Contains(value, "@"):
		items := strings.Split(value, ",")
		for i, item := range items {
			items[i] = item[:blankEnd(item, 0)] + f.value(name, item[blankEnd(item, 0):])
		}
		return strings.Join(items, ",")
	case isURL:
		return scheme + "://" + f.location(name, rest)
	case listed(" host hosts hostname domain server ", lastWord(name)):
		return f.address(value)
	case !namesSecret(name) && strings.Count(value, "@") == 1 && strings.Contains(value[strings.IndexByte(value, '@'):], "."):
		user, host, _ := strings.Cut(value, "@")
		return f.word(user) + "@" + f.address(host)
	}
	return f.word(value)
}

// withoutReferences takes out each ${NAME}, and each $NAME that is known to be a variable and so is no part of a password.
func (f *forger) withoutReferences(value string) string {
	parts := strings.Split(value, "$")
	for i := 1; i < len(parts); i++ {
		name, rest, closed := strings.Cut(strings.TrimPrefix(parts[i], "{"), "}")
		switch end := skip(parts[i], 0, "_"); {
		case closed && parts[i][0] == '{' && skip(name, 0, "_") == len(name) && (f.defined[name] || name == strings.ToUpper(name) && randomBytes(name) == 0):
			parts[i] = rest
		case end > 0 && f.defined[parts[i][:end]]:
			parts[i] = parts[i][end:]
		default:
			parts[i] = "$" + parts[i]
		}
	}
	return strings.Join(parts, "")
}

// location gives the part of a URL after its scheme. A password may hold any character, so all before the last @ is a login.
func (f *forger) location(name, rest string) string {
	var shown string
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		user, password, hasPassword := strings.Cut(rest[:at], ":")
		shown, rest = f.word(user), rest[at+1:]
		if hasPassword {
			shown += ":" + f.word(password)
		}
		shown += "@"
	}
	pathStart := until(rest, 0, "/?")
	host := f.address(rest[:pathStart])
	path, query, hasQuery := strings.Cut(rest[pathStart:], "?")
	if host != rest[:pathStart] || namesSecret(name) || !isPlainPath(f.withoutReferences(path)) {
		segments := strings.Split(path, "/")
		for i, segment := range segments {
			if !listed(" api v1 v2 v3 graphql 0 1 ", segment) {
				segments[i] = f.word(segment)
			}
		}
		path = strings.Join(segments, "/")
	}
	if !hasQuery {
		return shown + host + path
	}
	options := strings.Split(query, "&")
	for i, option := range options {
		switch key, value, ok := strings.Cut(option, "="); {
		case !ok || !isPlainPath(key):
			options[i] = f.word(option)
		case !isHarmless(key, value):
			options[i] = key + "=" + f.word(value)
		}
	}
	return shown + host + path + "?" + strings.Join(options, "&")
}

// address gives a host with its port. Only loopback stays.
func (f *forger) address(address string) string {
	host, port, ok := cutPort(address)
	if !ok && f.withoutReferences(port) != ":" {
		host, port = address, ""
	}
	if f.withoutReferences(host) == "" || isPlainLoopback(host) {
		return host + port
	}
	return f.once("://"+host, func() string { return f.random(smallLetters, markLength) + DecoyDomain }) + port
}

// document keeps the structure of JSON, and those of its keys that are plain words.
func (f *forger) document(name, text string) string {
	var shown strings.Builder
	key := ""
	for i := 0; i < len(text); {
		end := max(skip(text, i, ".+-"), i+1)
		switch token := text[i:end]; {
		case token == `"`:
			end = quotedEnd(text, i) + 1
			token = text[i+1 : end-1]
			switch {
			case !strings.HasPrefix(text[spaceEnd(text, end):], ":"):
				token = f.value(name+"_"+key, token)
			case isPlainPath(token) && !strings.ContainsAny(token, digits+"-"):
				key = token
			default:
				token = f.word(token)
			}
			shown.WriteString(`"` + token + `"`)
		case strings.ContainsAny(token, digits) && !isHarmless(name+"_"+key, token):
			shown.WriteString(f.random(digits[1:], markLength))
		default:
			shown.WriteString(token)
		}
		i = end
		if IsName(name) { // all in it is secret, whatever its key
			key = ""
		}
	}
	return shown.String()
}

// armour gives a PEM block of the same kind, with line breaks written as they were.
func (f *forger) armour(value string) string {
	const lineLength = 64
	label, _, _ := strings.Cut(strings.TrimPrefix(value, "-----BEGIN "), "-----")
	if len(label) > lineLength/2 || strings.Trim(label, capitals+" ") != "" || !strings.Contains(value, "-----END ") {
		return f.word(value)
	}
	lineBreak := `\n`
	if strings.Contains(value, "\n") {
		lineBreak = "\n"
	}
	lines := []string{"-----BEGIN " + label + "-----"}
	for body := range slices.Chunk([]byte(f.random(smallLetters+capitals+digits, max(len(value)/lineLength-1, 1)*lineLength)), lineLength) {
		lines = append(lines, string(body))
	}
	return strings.Join(append(lines, "-----END "+label+"-----"), lineBreak)
}

const (
	smallLetters = "abcdefghijklmnopqrstuvwxyz"
	capitals     = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// word makes up a text of the same length and alphabet, after a vendor's prefix. Where the
// letters, digits and signs stand in a password would help to guess it, so that is not kept.
func (f *forger) word(text string) string {
	if f.withoutReferences(text) == "" {
		return text
	}
	return f.once(text, func() string {
		prefix := vendorPrefix(text)
		body := text[len(prefix):]
		padding := body[len(strings.TrimRight(body, "=")):]
		alphabet := smallLetters + capitals + digits
		switch size := len(body) - len(padding); {
		case isUUID(text):
			id := []byte(f.draw(digits+"abcdef", len(text)))
			id[8], id[13], id[14], id[18], id[19], id[23] = '-', '-', '4', '-', '8', '-'
			return f.mark(string(id))
		case strings.HasPrefix(text, "eyJ") && strings.Count(text, ".") == 2:
			const header = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.e30." // HS256, and no claims
			return header + f.random(alphabet, len(text)-len(header))
		case size < markLength && strings.Trim(body, digits) != "": // its alphabet would say too much
			return prefix + f.random(smallLetters, markLength)
		default:
			for _, narrower := range []string{digits + capitals, digits + smallLetters, digits + "ABCDEF", digits + "abcdef"} {
				if strings.Trim(body, narrower+"=") == "" {
					alphabet = narrower
				}
			}
			if strings.Trim(body, digits) == "" {
				alphabet = digits[1:]
			}
			return prefix + f.random(alphabet, size) + padding
		}
	})
}

// vendorPrefix gives the start by which a client checks a key.
func vendorPrefix(text string) (longest string) {
	prefixes := strings.Fields("sk-ant- sk-proj- pk_live_ pk_test_ rk_test_ whsec_ base64: SG. 0x")
	for i := range shapes {
		prefixes = append(prefixes, shapes[i].prefix)
	}
	for _, prefix := range prefixes {
		if len(prefix) > len(longest) && strings.HasPrefix(text, prefix) {
			longest = prefix
		}
	}
	return longest
}

func (f *forger) once(text string, makeUp func() string) string {
	if f.made[text] == "" {
		f.made[text] = makeUp()
	}
	return f.made[text]
}

// random makes up a text of at least size characters, by which the variable at hand is known.
func (f *forger) random(alphabet string, size int) string {
	return f.mark(f.draw(alphabet, max(size, markLength)))
}

func (f *forger) mark(text string) string {
	f.marks[text[:markLength]] = f.name
	return text
}

func (f *forger) draw(alphabet string, size int) string {
	var text bytes.Buffer
	for text.Len() < size {
		f.count++
		for _, b := range sha256.Sum256(fmt.Appendf(nil, "%q %q %d", f.seed, f.name, f.count)) {
			text.WriteByte(alphabet[int(b)%len(alphabet)])
		}
	}
	return text.String()[:size]
}
