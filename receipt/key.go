package receipt

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"strings"

	circl "github.com/cloudflare/circl/sign/ed25519"
)

const keyHeader = "cagerun.key.v1 "

// A signingKey signs receipts and authenticates the head of their log.
// It signs with CIRCL, whose tables are constants: the standard library builds
// its own in every process, which takes 0.6 ms. The standard library verifies.
type signingKey struct {
	text   string // as stored
	seed   []byte
	secret circl.PrivateKey
	public ed25519.PublicKey
}

func generateKey() *signingKey {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // never fails: crypto/rand ends the program instead
	return keyFromSeed(seed)
}

func parseKey(text string) (*signingKey, error) {
	encoded, ok := strings.CutPrefix(strings.TrimSpace(text), keyHeader)
	seed, err := hex.DecodeString(encoded)
	if !ok || err != nil || len(seed) != ed25519.SeedSize {
		return nil, errors.New("not a signing key")
	}
	return keyFromSeed(seed), nil
}

func keyFromSeed(seed []byte) *signingKey {
	secret := circl.NewKeyFromSeed(seed)
	return &signingKey{
		text: keyHeader + hex.EncodeToString(seed) + "\n",
		seed: seed, secret: secret, public: ed25519.PublicKey(secret[ed25519.SeedSize:]),
	}
}

func (k *signingKey) sign(message []byte) []byte { return circl.Sign(k.secret, message) }
