// Package statedir lists what cagerun's state folder holds, and is the one place
// that writes and locks its files. It does not know their formats.
package statedir

// The names at the top of the state folder.
const (
	Receipts     = "receipts"     // the signed log and its key
	Active       = "active"       // a locked folder for each run in progress
	Cages        = "cages"        // by name: a link whose text is the id of a lasting cage
	Changes      = "changes"      // by run: waiting changes and undo data
	Caches       = "caches"       // by workspace: what runs added to package caches
	Homes        = "homes"        // the folders of the lasting home
	Images       = "images"       // unpacked images, build steps and dependencies
	Machines     = "machines"     // by run: what the last machines wrote
	Trust        = "trust"        // what the user accepted of each project
	Hidden       = "hidden"       // by tree: the secret files that a live run hid
	Unjudged     = "unjudged"     // by repository: the commits that cages brought, and no rule judged
	Watch        = "watch"        // by watch: copies of protected files, and rejected versions
	Scans        = "scans"        // by tree: cached directory listings
	Filters      = "filters"      // compiled seccomp programs
	Presets      = "presets"      // the registries that tools named
	Interpreters = "interpreters" // the programs behind version managers' shims
	TreesLock    = "trees.lock"   // one locked byte for each tree that is being changed
	Pruned       = "pruned"       // its time is that of the last automatic pruning
)
