package machine

import (
	"crypto/rand"

	"cagerun/internal/nolinks"
	"cagerun/rootfs/image"
)

// A Snapshot is an image that was made of a machine.
type Snapshot struct {
	Digest string `json:"digest"`
	// LeftOut are the files that held a granted secret, and the huge ones that are mostly holes.
	LeftOut []string `json:"left_out"`
}

// Snapshot keeps the machine's files as the image called tag. It shares with the
// machine's own image every file that was not changed. A durable one outlasts a power cut.
func (l *Layer) Snapshot(store *image.Store, tag string, leaks *LeakCheck, durable bool) (Snapshot, error) {
	s := Snapshot{LeftOut: []string{}}
	if err := store.CheckTag(tag); err != nil {
		return s, err
	}
	tree, err := store.Make(image.Key("snapshot", rand.Text()), func(d *image.Draft) error {
		if err := d.Inherit(l.Image.Tree); err != nil {
			return err
		}
		var copied []string
		err := d.Merge(l.Upper, func(path string, n nolinks.Node) bool {
			if n.MostlyHoles() || leaks.mayHold(l.Upper, path) {
				s.LeftOut = append(s.LeftOut, path)
				return false
			}
			copied = append(copied, path)
			return true
		})
		if err != nil {
			return err
		}
		// The copies are searched too: a running machine could have changed a file after its search.
		root := nolinks.Resolve(d.Root)
		for _, path := range copied {
			if removed, err := leaks.withhold(root, path); err != nil {
				return err
			} else if removed {
				s.LeftOut = append(s.LeftOut, path)
			}
		}
		return nil
	})
	if err != nil {
		return s, err
	}
	defer tree.Close()
	s.Digest = image.Digest(tree.Key, l.Image.Config)
	return s, store.Tag(tag, &image.Image{Tree: tree, Digest: s.Digest, Config: l.Image.Config}, durable)
}
