package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// project runs `cagerun run ARGS`, with a receipt.
func (h *host) project(args ...string) *result {
	h.t.Helper()
	cmd := h.caged(args...)
	cmd.Args = slices.Insert(cmd.Args, 1, "run")
	return h.run(cmd)
}

// files writes names and contents, in turn, below dir.
func (h *host) files(dir string, files ...string) string {
	h.t.Helper()
	for file := range slices.Chunk(files, 2) {
		h.write(filepath.Join(dir, file[0]), file[1])
	}
	return h.path(dir)
}

// serveGit serves the repositories in ~/src with git's own server.
func (w *world) serveGit() {
	w.h.t.Helper()
	git, err := exec.LookPath("git")
	check(w.h.t, err)
	config := w.h.write("~/server.gitconfig", "[safe]\n\tdirectory = *\n")
	w.web.Handle("git.example.test/", &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Logger: log.New(io.Discard, "", 0), Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + w.h.path("~/src"), "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_GLOBAL=" + config},
	})
}

// commit commits all of a folder in ~/src, and gives its URL and the commit.
func (h *host) commit(dir string) (url, commit string) {
	h.t.Helper()
	commit = h.must("sh", "-ec", `cd "$0"; git init -q -b main; git add -A; git commit -qm Change; git rev-parse HEAD`, h.path(dir))
	return "https://git.example.test/" + filepath.Base(dir), strings.TrimSpace(commit)
}

func (w *world) serveFiles(hostname, dir string) {
	w.web.Handle(hostname+"/", http.FileServer(http.Dir(w.h.path(dir))))
}

// servePip serves the package tiny in versions 1.0, 2.0 and so on, with these sources.
func (w *world) servePip(sources ...string) {
	h, index := w.h, "<!DOCTYPE html>"
	h.mkdir("~/index")
	for i, source := range sources {
		version := fmt.Sprintf("%d.0", i+1)
		wheel, info := "tiny-"+version+"-py3-none-any.whl", "tiny-"+version+".dist-info/"
		dir := h.files("~/wheel"+version, "tiny.py", source, info+"METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: "+version+"\n",
			info+"WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", info+"RECORD", "")
		h.must("sh", "-c", `cd "$0" && python3 -m zipfile -c "../index/$1" *`, dir, wheel)
		index += `<a href="/` + wheel + `">` + wheel + `</a>`
	}
	h.write("~/index/simple/tiny/index.html", index)
	w.serveFiles("pypi.example.test", "~/index")
	h.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://pypi.example.test/simple\n")
}

// serveNpm serves the package left-pad, whose module has the given source.
func (w *world) serveNpm(source string) {
	h := w.h
	h.files("~/registry", "package/package.json", `{"name": "left-pad", "version": "1.0.0"}`, "package/index.js", source,
		"left-pad", `{"name": "left-pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "left-pad", "version": "1.0.0", "dist": {"tarball": "https://npm.example.test/left-pad.tgz"}}}}`)
	h.must("sh", "-c", "cd ~/registry && tar czf left-pad.tgz package")
	w.serveFiles("npm.example.test", "~/registry")
	h.write("~/.npmrc", h.read("~/.npmrc")+"registry=https://npm.example.test/\n")
}

// serveNpmVersions adds a package with a program of its name. Each version
// exports its number, and the program records its arguments.
func (w *world) serveNpmVersions(name string, versions ...string) {
	h := w.h
	var listed []string
	for _, version := range versions {
		about := fmt.Sprintf(`"name": %q, "version": %q, "bin": {%[1]q: "tool"}`, name, version)
		h.files("~/registry/package", "package.json", "{"+about+"}", "index.js", fmt.Sprintf("module.exports = %q", version),
			"tool", "#!/bin/sh\nmkdir node_modules; echo "+version+` "$@" >node_modules/arguments`)
		h.must("sh", "-c", `cd ~/registry && tar czf "$0" package`, name+version+".tgz")
		listed = append(listed, fmt.Sprintf(`%q: {%s, "dist": {"tarball": "https://npm.example.test/%s%[1]s.tgz"}}`, version, about, name))
	}
	h.write("~/registry/"+name, fmt.Sprintf(`{"name": %q, "dist-tags": {"latest": %q}, "versions": {%s}}`, name, versions[len(versions)-1], strings.Join(listed, ",")))
}

// serveGoProxy serves the module example.test/tiny, with the given source.
func (w *world) serveGoProxy(source string) {
	const mod = "module example.test/tiny\n"
	h := w.h
	h.files("~/module/example.test/tiny@v1.0.0", "go.mod", mod, "tiny.go", source)
	h.files("~/proxy/example.test/tiny/@v", "list", "v1.0.0\n", "v1.0.0.info", `{"Version": "v1.0.0"}`, "v1.0.0.mod", mod)
	h.must("python3", "-c", "import glob, os, zipfile; os.chdir(os.path.expanduser('~/module'))\n"+
		"with zipfile.ZipFile('../proxy/example.test/tiny/@v/v1.0.0.zip', 'w') as z: [z.write(f) for f in glob.glob('*/*/*')]")
	w.serveFiles("go.example.test", "~/proxy")
	h.setenv("GOPROXY", "https://go.example.test")
	h.setenv("GOSUMDB", "off")
}
