package netns

import "slices"

// Finder gives a function that names, in order, those of the values that are in
// a text, plain or in any form in which a granted secret would be recognised.
func Finder(values map[string]string) func(text []byte) []string {
	var list []needle
	for name, value := range values {
		list = append(list, needlesOf(name, value)...)
	}
	set := newNeedles(list)
	return func(text []byte) []string {
		var names []string
		if set != nil {
			set.scan(appendUnbroken(nil, text), func(name string, _, _ int) {
				if !slices.Contains(names, name) {
					names = append(names, name)
				}
			})
		}
		return names
	}
}
