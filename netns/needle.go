package netns

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"cagerun/receipt"
)

// minSecret is the length below which a secret would turn up by chance.
const minSecret = 6

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

// encodings gives the forms in which a value is recognised.
func encodings(value string) []string {
	lowerHex := hex.EncodeToString([]byte(value))
	forms := append(jsonForms(value), value, lowerHex, strings.ToUpper(lowerHex))
	forms = append(forms, receipt.Base64Cores(value)...)
	// URL encoders differ in what they leave alone: Go and curl, Python,
	// JavaScript's two, HTML forms, and those that spare nothing.
	for _, spared := range []string{"-_.~", "-_.~/", "-_.~!*'()", "-_.*", "-_.", "-_.~$&+=:@", "-_.~!*'();/?:@&=+$,#", ""} {
		if spared != "" {
			spared += alphanumeric
		}
		for _, format := range []string{"%%%02X", "%%%02x"} {
			text := percentEncode(value, spared, format)
			forms = append(forms, text, strings.ReplaceAll(text, "%20", "+"))
		}
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}

// jsonForms escapes a value as Go, JavaScript, Python and PHP do.
func jsonForms(value string) []string {
	quoted, _ := json.Marshal(value) // a string always marshals
	forHTML := string(quoted[1 : len(quoted)-1])
	least := strings.NewReplacer(`\\`, `\\`, `\u0026`, "&", `\u003c`, "<", `\u003e`, ">").Replace(forHTML)
	var ascii []byte
	for _, unit := range utf16.Encode([]rune(least)) {
		if unit < unicode.MaxASCII {
			ascii = append(ascii, byte(unit))
		} else {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return []string{forHTML, least, string(ascii), strings.ReplaceAll(string(ascii), "/", `\/`)}
}

func percentEncode(value, spared, format string) string {
	var text strings.Builder
	for _, b := range []byte(value) {
		if strings.IndexByte(spared, b) >= 0 {
			text.WriteByte(b)
		} else {
			fmt.Fprintf(&text, format, b)
		}
	}
	return text.String()
}

// A needle is one form of a secret, without line breaks.
type needle struct {
	secret string
	text   []byte
}

// needles finds secrets in text. Line breaks do not count, since encoders and
// terminals put in their own. A nil set finds nothing.
type needles struct {
	list []needle
	// starts has a bit for the first two bytes of each needle.
	starts [1 << 16 / 64]uint64
	// token marks the bytes that tokens are made of, and any other of a needle's.
	token   [256]bool
	longest int
}

// needlesOf gives the forms of a value; none if it is too short.
func needlesOf(secret, value string) []needle {
	var list []needle
	if len(value) >= minSecret {
		for _, form := range encodings(value) {
			if text := appendUnbroken(nil, []byte(form)); len(text) >= minSecret {
				list = append(list, needle{secret, text})
			}
		}
	}
	return list
}

func newNeedles(list []needle) *needles {
	if len(list) == 0 {
		return nil
	}
	set := &needles{list: list}
	for _, b := range []byte(alphanumeric + `-_.~+/=%:\`) {
		set.token[b] = true
	}
	for _, n := range list {
		for _, b := range n.text {
			set.token[b] = true
		}
		set.longest = max(set.longest, len(n.text))
		pair := uint(n.text[0])<<8 | uint(n.text[1])
		set.starts[pair/64] |= 1 << (pair % 64)
	}
	return set
}

func isBreak(b byte) bool { return b == '\n' || b == '\r' }

func appendUnbroken(to, text []byte) []byte {
	for line := range bytes.SplitSeq(text, []byte("\n")) {
		for part := range bytes.SplitSeq(line, []byte("\r")) {
			to = append(to, part...)
		}
	}
	return to
}

// scan calls found for each needle in text, which has no line breaks. It gives
// where the longest start of a needle at the end of text begins.
func (set *needles) scan(text []byte, found func(secret string, start, end int)) (partial int) {
	partial = len(text)
	for i := range text {
		if i+1 < len(text) {
			if pair := uint(text[i])<<8 | uint(text[i+1]); set.starts[pair/64]&(1<<(pair%64)) == 0 {
				continue
			}
		}
		for _, n := range set.list {
			if bytes.HasPrefix(text[i:], n.text) {
				found(n.secret, i, i+len(n.text))
			} else if i < partial && bytes.HasPrefix(n.text, text[i:]) {
				partial = i
			}
		}
	}
	return partial
}

// tokenAtEnd gives how many bytes at the end of a stream may start a needle, going
// only by their kind.
func (set *needles) tokenAtEnd(stream []byte) (n int) {
	for i := 1; i <= min(len(stream), 2*set.longest); i++ { // with room for line breaks
		if b := stream[len(stream)-i]; set.token[b] {
			n = i
		} else if !isBreak(b) {
			break
		}
	}
	return n
}

// endsInHalf reports whether text ends with at least the first half of a needle.
func (set *needles) endsInHalf(text []byte) bool {
	for ; len(text) > 0; text = text[1:] {
		if slices.ContainsFunc(set.list, func(n needle) bool { return 2*len(text) >= len(n.text) && bytes.HasPrefix(n.text, text) }) {
			return true
		}
	}
	return false
}

// in names a secret that is in text.
func (set *needles) in(text string) (secret string, found bool) {
	if set != nil {
		set.scan(appendUnbroken(nil, []byte(text)), func(name string, _, _ int) { secret, found = name, true })
	}
	return secret, found
}

// mask gives text with each secret starred out.
func (set *needles) mask(text string) string {
	var masked strings.Builder
	s := &sieve{to: &masked, needles: set}
	// A strings.Builder cannot fail.
	_, _ = s.Write([]byte(text))
	_ = s.Close()
	return masked.String()
}
