package change

import (
	"path/filepath"
	"slices"
	"time"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/secret"
	"cagerun/workspace/git"
)

// Decoys gives what the cage sees of those hidden files that are lists of variables.
func Decoys(hidden []string) map[string]*secret.Decoy {
	var examples []string
	paths := slices.DeleteFunc(slices.Clone(hidden), func(path string) bool { return !secret.HoldsVariables(filepath.Base(path)) })
	for _, path := range paths {
		examples = append(examples, examplesOf(path)...)
	}
	slices.Sort(examples)
	examples = slices.DeleteFunc(slices.Compact(examples), func(path string) bool {
		n := nolinks.Lstat(path)
		return !n.IsFile() || n.Linked() // a link may be the secret file itself
	})
	examples = git.Tracked(nolinks.Host{}, examples, git.WorktreesAround(examples, "/"))
	decoys, room := map[string]*secret.Decoy{}, secret.MaxDecoyText
	for _, path := range paths {
		var public [][]byte
		for _, example := range examplesOf(path) {
			if example != path && slices.Contains(examples, example) {
				data, _ := readVariables(example) // what cannot be read says nothing
				public = append(public, data)
			}
		}
		if data, err := readVariables(path); err == nil {
			if decoy := secret.NewDecoy(path, data, public...); decoy != nil {
				room -= len(decoy.Text)
				if room < 0 {
					break
				}
				decoys[path], decoy.Modified = decoy, time.Unix(0, nolinks.Lstat(path).Mtime)
			}
		}
	}
	return decoys
}

// examplesOf names the files in which a project may publish values for the file at path.
func examplesOf(path string) []string {
	return append(OwnTemplates(path), SharedTemplates(fspath.Parent(path))...)
}

// OwnTemplates names the files that would be the template of just this file of variables.
func OwnTemplates(path string) (paths []string) {
	for _, word := range []string{"example", "sample", "template", "dist"} {
		paths = append(paths, path+"."+word, path+"-"+word, path+"_"+word)
	}
	return paths
}

// SharedTemplates names the files that would be the template of any file of variables in a folder.
func SharedTemplates(dir string) []string {
	return append(OwnTemplates(dir+"/.env"), dir+"/env.example", dir+"/env.sample", dir+"/example.env", dir+"/sample.env", dir+"/.env.defaults", dir+"/.env")
}

func readVariables(path string) ([]byte, error) {
	f, err := nolinks.OpenRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return git.ReadAll(f, secret.MaxVariablesFile)
}
