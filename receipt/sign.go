package receipt

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
)

// ErrTampered marks a receipt, or a log, that is not as it was signed.
var ErrTampered = errors.New("cannot be trusted")

// A signed receipt is its compact JSON with the signature of that JSON added
// as the last member. Checking bytes, not fields, lets any later release
// verify it whatever fields have been added since.
const (
	signatureOpen  = `,"signature":"`
	signatureClose = `"}`
	signatureWidth = len(signatureOpen) + 2*ed25519.SignatureSize + len(signatureClose)
)

// sign seals r, which has its place in the chain, and returns the line for the log.
func (r *Receipt) sign(key *signingKey) ([]byte, error) {
	r.Signature = ""
	body, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	r.Signature = hex.EncodeToString(key.sign(body))
	r.signed = append(body[:len(body)-1], signatureOpen+r.Signature+signatureClose...)
	return r.signed, nil
}

// JSON gives the receipt exactly as it was signed, also the fields of another
// release. It is nil until the receipt has been appended.
func (r *Receipt) JSON() json.RawMessage { return r.signed }

// Decode reads a receipt as it was signed or saved. It checks nothing: give it only what a trusted process sent.
func Decode(line []byte) (*Receipt, error) {
	r := &Receipt{signed: line}
	return r, json.Unmarshal(line, r)
}

func validSignature(line []byte, public ed25519.PublicKey) bool {
	cut := len(line) - signatureWidth
	if cut < 0 || len(public) != ed25519.PublicKeySize {
		return false
	}
	text := line[cut+len(signatureOpen) : len(line)-len(signatureClose)]
	signature, err := hex.AppendDecode(nil, text)
	return err == nil && string(line[cut:]) == signatureOpen+hex.EncodeToString(signature)+signatureClose &&
		ed25519.Verify(public, append(line[:cut:cut], '}'), signature)
}

// open decodes one line of a log if the key signed it.
func open(line []byte, public ed25519.PublicKey) (*Receipt, error) {
	r, err := Decode(line)
	if validSignature(line, public) {
		return r, err
	}
	if other, _ := hex.DecodeString(r.Chain.Key); validSignature(line, other) {
		return nil, fmt.Errorf("%w: it was signed by another key, %x", ErrTampered, other)
	}
	return nil, fmt.Errorf("%w: it was changed after it was signed", ErrTampered)
}

// canonical undoes what saving or printing JSON may do without changing its
// meaning: a byte order mark, white space, other escapes in strings. It keeps
// every member, so a duplicate key cannot show two readers two stamps.
func canonical(data []byte) ([]byte, error) {
	var compact bytes.Buffer
	if err := json.Compact(&compact, bytes.TrimPrefix(data, []byte("\ufeff"))); err != nil {
		return nil, err
	}
	var out []byte
	for rest := compact.Bytes(); ; {
		start := bytes.IndexByte(rest, '"')
		if start < 0 {
			return append(out, rest...), nil
		}
		end := start + 1
		for ; rest[end] != '"'; end++ { // Compact has checked that the string ends
			if rest[end] == '\\' {
				end++
			}
		}
		var text string
		if err := json.Unmarshal(rest[start:end+1], &text); err != nil {
			return nil, err
		}
		literal, err := json.Marshal(text)
		if err != nil {
			return nil, err
		}
		out, rest = append(append(out, rest[:start]...), literal...), rest[end+1:]
	}
}
