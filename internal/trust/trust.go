// Package trust has the records of the project files that the user has accepted. It does not compare one with its file.
package trust

import (
	"os"
	"path/filepath"

	"cagerun/internal/statedir"
)

// A Record names the one content of a project's file that the user has accepted.
// It does not hold for the same file in another project, which would run other code.
type Record struct {
	Version int    `json:"version"`
	Project string `json:"project"`
	SHA256  string `json:"sha256"`
	// Images are the repositories that its Dockerfile may pull from, with the user's login.
	Images []string `json:"images,omitempty"`
}

// Version is that of the records which this release reads and writes.
const Version = 1

// Read reports false if the record is missing or damaged, or a newer cagerun wrote it.
func Read(path string) (Record, bool) {
	r, err := statedir.ReadJSON[Record](path)
	return r, err == nil && r.Version == Version
}

// Folders lists the local projects that have an accepted file.
func Folders(stateDir string) (folders []string) {
	dir := filepath.Join(stateDir, statedir.Trust)
	files, _ := os.ReadDir(dir) // most users have none
	for _, file := range files {
		if r, ok := Read(filepath.Join(dir, file.Name())); ok && r.SHA256 != "" && filepath.IsAbs(r.Project) {
			folders = append(folders, r.Project)
		}
	}
	return folders
}
