package image

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cagerun/policy"
)

// Merge lays the upper layer of an overlay, whose cage is dead, over the draft,
// but for the paths within skip.
func (d *Draft) Merge(upper string, skip []string) error {
	root, err := os.OpenRoot(upper)
	if err != nil {
		return err
	}
	defer root.Close()
	firstName := map[uint64]string{}
	return filepath.Walk(upper, func(at string, info fs.FileInfo, err error) error {
		name := at[len(upper):]
		if err != nil || name == "" || policy.WithinAny(name, skip) {
			return err
		}
		// An overlay's whiteout is a device, and so removes what has its name.
		h, err := Header(root, name[1:], name, info)
		if err != nil {
			return err
		}
		var mark [1]byte
		if info.IsDir() {
			if n, _ := unix.Lgetxattr(at, "user.overlay.opaque", mark[:]); n == 1 && mark[0] == 'y' {
				if err := d.Put(&tar.Header{Name: name, Typeflag: tar.TypeChar}, nil); err != nil {
					return err
				}
			}
		}
		if h.Typeflag != tar.TypeReg {
			return d.Put(h, nil)
		}
		if st := statOf(info); firstName[st.Ino] != "" {
			return d.Put(&tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: firstName[st.Ino]}, nil)
		} else if st.Nlink > 1 {
			firstName[st.Ino] = name
		}
		file, err := os.Open(at)
		if err != nil {
			return err
		}
		defer file.Close()
		return d.Put(h, file)
	})
}
