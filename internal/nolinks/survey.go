package nolinks

import "cagerun/internal/parallel"

// A Survey is what the folders of a tree held, for a tree that nothing changes any more.
type Survey struct {
	dirs map[string][]Item
	// Count is the number of names in all of them.
	Count int
}

// NewSurvey reads the top levels of a tree, on several processors.
func NewSurvey(top string, levels int) *Survey {
	type folder struct {
		path  string
		items []Item
		err   error
	}
	s := &Survey{dirs: map[string][]Item{}}
	for level := []folder{{path: top}}; len(level) > 0 && levels > 0; levels-- {
		parallel.InParts(level, func(part []folder) {
			for i := range part {
				part[i].items, part[i].err = ReadDir(part[i].path)
			}
		})
		var next []folder
		for _, f := range level {
			if f.err == nil {
				s.dirs[f.path], s.Count = f.items, s.Count+len(f.items)
			}
			for i := range f.items {
				if f.items[i].IsDir() {
					next = append(next, folder{path: f.path + "/" + f.items[i].Name})
				}
			}
		}
		level = next
	}
	return s
}

// ReadDir is the package's ReadDir, which it calls for a folder that lay too deep or could not be read.
func (s *Survey) ReadDir(path string) ([]Item, error) {
	if items, ok := s.dirs[path]; ok {
		return items, nil
	}
	return ReadDir(path)
}
