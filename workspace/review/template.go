package review

// Most projects are set up with `cp .env.example .env`. That copy holds no secret, displaces none,
// and says only what the project has published, so the secrets rule lets it through.

import (
	"bytes"
	"path/filepath"
	"slices"

	"cagerun/internal/fspath"
	"cagerun/internal/nolinks"
	"cagerun/policy"
	"cagerun/policy/protect"
	"cagerun/secret"
	"cagerun/workspace/change"
	"cagerun/workspace/git"
)

// admitTemplateCopies takes the class off each new .env that is a copy of its template.
func (r *review) admitTemplateCopies() {
	for i := range r.entries {
		e := &r.entries[i]
		switch {
		case e.Old.Exists() || e.Guard != "" || e.Dropped || e.Explained:
		case e.InTree && e.Shared && len(r.templatesFor(e.Name(), e.Class)) > 0:
			e.Dropped = true // a live run has let the copy through, and the user has filled it in
		case r.copiesTemplate(e.Name(), e.Class, e.NewAt, &e.New):
			e.Class = protect.Class{Rule: policy.Secrets}
		}
	}
}

// copiesTemplate reports whether the file at content may become a new file of that class at path.
func (r *review) copiesTemplate(path string, class protect.Class, content string, n *nolinks.Node) bool {
	templates := r.templatesFor(path, class)
	if len(templates) == 0 || !n.IsFile() || n.Linked() { // its other name would have no protection
		return false
	}
	data, err := nolinks.ReadContent(content, n, secret.MaxVariablesFile)
	return err == nil && slices.ContainsFunc(templates, func(matches template) bool { return matches(data) })
}

// A template reports whether a text is its own.
type template func(data []byte) bool

// templatesFor gives the templates of a path that only its name protects, as the run found them: in HEAD,
// or on disk where there is no repository. So nothing that the command writes or commits is one.
func (r *review) templatesFor(path string, class protect.Class) (templates []template) {
	t := r.Trees.Of(path)
	if class.Rule != policy.Secrets || !class.Revert || t == nil || t.Role != change.RoleProject || r.Guards.Of(path, t.Path) != "" {
		return nil
	}
	other := change.Entry{Class: r.Of(t).WithoutSecrets().Classify(t.RuleName(path), protect.File, func() bool { return r.ignored(t, path, false) })}
	r.classifyByWay(&other, path, protect.File)
	if other.KeepsOut() {
		return nil
	}
	p, names := r.projectOf(t, path), change.OwnTemplates(path)
	if !r.mayOverrideSecrets(path) {
		names = append(names, change.SharedTemplates(fspath.Parent(path))...)
	}
	if p.repo == nil {
		for _, name := range names {
			if text, err := git.ReadText(r.then, name); err == nil && r.then.exists(name) && r.Guards[name] == "" {
				templates = append(templates, func(data []byte) bool { return bytes.Equal(data, text) })
			}
		}
		return templates
	}
	head, _ := p.repo.Commit(p.repo.Head()) // what cannot be read holds no template
	for _, name := range names {
		if e, _ := p.repo.Lookup(head.Tree, fspath.Relative(name, p.dir)); e.ID != "" && e.Mode != git.ModeLink {
			templates = append(templates, func(data []byte) bool { return isStoredAs(p.repo, data, e.ID) })
		}
	}
	return templates
}

// mayOverrideSecrets reports whether tools may prefer a file of variables to a hidden one beside it, as they
// prefer .env.local to .env. The template for all would then displace the user's values.
func (r *review) mayOverrideSecrets(path string) bool {
	if filepath.Base(path) == ".env" {
		return false
	}
	for hidden := range r.Guards {
		if fspath.Parent(hidden) == fspath.Parent(path) && secret.IsEnvFile(filepath.Base(hidden)) {
			return true
		}
	}
	return false
}

// HasTemplate reports whether some content would let a new file of that class be made at a path.
func (h *History) HasTemplate(path string, class protect.Class) bool {
	return len(h.review.templatesFor(path, class)) > 0
}

// CopiesTemplate reports whether the file at content is such content.
func (h *History) CopiesTemplate(path string, class protect.Class, content string, n *nolinks.Node) bool {
	return h.review.copiesTemplate(path, class, content, n)
}
