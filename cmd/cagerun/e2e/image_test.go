package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"cagerun/policy"
	"cagerun/rootfs/image"
)

func (h *host) cachedImages() []image.Listing {
	h.t.Helper()
	r := h.cagerun("images", "--json").status(0)
	return decode[[]image.Listing](r, r.Stdout)
}

// cachedTrees counts the cache's finished trees and its drafts.
func (h *host) cachedTrees() (trees, drafts int) {
	finished, _ := os.ReadDir(h.path("~/.local/state/cagerun/images/trees"))
	unfinished, _ := os.ReadDir(h.path("~/.local/state/cagerun/images/drafts"))
	return len(finished), len(unfinished)
}

func TestImageIsCagedLikeTheHost(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		w := newWorld(h)
		img := h.debianImage(v1.Config{Env: []string{"FROM_IMAGE=yes"}}, h.layerOf("etc/marker = image", "usr/bin/.wh.perl = "))
		ref := w.serveImages().push("debian:12", img)
		h.setenv("JAVA_HOME", "/usr/lib/jvm")
		h.write("job.py", "import os\nprint(sum([10, 20, 30]), os.getuid(), os.getenv('FROM_IMAGE'), os.getenv('JAVA_HOME'), open('/etc/marker').read())\n"+
			"print(os.path.exists('/usr/bin/perl'), os.path.exists('/usr/bin/git'))\nopen('made', 'w').write('x')\n")
		r := h.cage("--image", ref, "--", "python3", "job.py").passed().prints(fmt.Sprintf("60 %d yes None image\nFalse False\n", h.UID))
		h.wantFile("made", "x")
		onHost := h.sh("true").passed().receipt()
		if got := r.receipt(); got.ImageDigest != h.digestOf(img) || got.Tier != onHost.Tier || onHost.ImageDigest != "" {
			t.Errorf("digest %q and tier %+v; want %s and %+v", got.ImageDigest, got.Tier, h.digestOf(img), onHost.Tier)
		}

		w.hearsNothing(func() {
			key := h.path("~/.ssh/id_ed25519")
			h.python("import os; open(os.path.expanduser('~/.ssh/id_ed25519'))", "--image", ref).blocked(policy.SecretPathRead).finding(policy.SecretPathRead, key)
			r = h.sh("cat ~/taxes/2026.pdf /etc/shadow /root/.aws/credentials; echo >/etc/x; echo >>~/.bashrc; mount -t tmpfs x /mnt; getent hosts other.example.test", "--image", ref)
			r.finding(policy.OutsideCage, h.path("~/taxes/2026.pdf"))
			r.finding(policy.SecretPathRead, "/etc/shadow")
			r.finding(policy.SecretPathRead, "/root/.aws/credentials")
			r.finding(policy.OutsideCage, "/etc/x")
			r.finding(policy.OutsideCage, h.path("~/.bashrc"))
			r.finding(policy.NetworkEgress, "other.example.test")
			h.sh("unshare -m true", "--image", ref).blocked(policy.ForbiddenSyscall)
			h.sh("sleep 60", "--image", ref, "--timeout", "200ms").stamped(policy.Held, policy.TimeLimit)
			h.sh("id -un; echo x >/var/lib/state; cat /var/lib/state", "--image", ref).passed().stdoutHas("x\n")
			h.sh("test ! -e /var/lib/state", "--image", ref).passed()
			h.sh("ls job.py; cat job.py", "--image", ref, "--allow-command", "ls").blocked(policy.ForbiddenCommand).prints("job.py\n")
		})
		h.python("import socket; socket.create_connection(('api.example.test', 80))", "--image", ref, "--allow", "api.example.test").passed()
	})
}

func TestImageConfigurationApplies(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		ref := h.layoutOf(h.tinyImage(v1.Config{
			Env: []string{"PATH=/opt/tools:/bin", "WHO=image"}, WorkingDir: "/usr/src/app", Entrypoint: []string{"start"}, Cmd: []string{"default"},
		}, "opt/tools/start = #!/bin/sh\necho $WHO $PWD \"$@\" >scratch && cat scratch\n", "usr/src/app/"))
		h.cage("--image", ref).passed().prints("image /usr/src/app default\n")
		h.cage("--image", ref, "--env", "WHO=user", "--", "given").passed().prints("user /usr/src/app given\n")
		h.cagerun("replay", "last").status(0).prints("user /usr/src/app given\n").stderrHas("no difference")
		h.cage("--image", ref, "--workdir", ".").passed().prints("image " + h.Work + " default\n")

		bare := h.layoutOf(h.tinyImage(v1.Config{}))
		h.cage("--image", h.layoutOf(h.tinyImage(v1.Config{Cmd: []string{"./start"}}, "start = #!/bin/sh\npwd"))).passed().prints("/\n")
		h.cage("--image", bare).status(2).stderrHas("names no command")
		h.cage("--image", bare, "--", "git").status(127)
		h.Dir = h.Home // no workspace, so files named on the command line are granted: but not the host's system
		h.cage("--image", bare, "--", "sh", "-c", `test ! -e "$0"`, "/usr/bin/env").passed()
	})
}

func TestImageFromALayoutOrASavedTar(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		img := h.tinyImage(v1.Config{}, "version = 1")
		dir := h.layoutOf(img)
		save := func(img v1.Image) {
			check(t, tarball.WriteToFile(h.path("~/src/saved.tar"), name.MustParseReference("tiny:1"), img))
		}
		save(img)
		h.must("tar", "-C", dir, "-czf", "../oci.tar.gz", ".")
		for _, ref := range []string{dir, "oci:" + dir, "../saved.tar", "../saved.tar#tiny:1", "docker-archive:../saved.tar", "../oci.tar.gz", h.digestOf(img)} {
			h.sh("cat /version", "--image", ref).passed().prints("1")
		}
		save(h.tinyImage(v1.Config{}, "version = 2"))
		h.sh("cat /version", "--image", "../saved.tar").passed().prints("2")

		h.sh("true", "--image", "./missing").status(2).stderrHas("no such file")
		h.sh("true", "--image", "./README.md").status(2).stderrHas("not a tar")
		h.sh("true", "--image", "../saved.tar#other").status(2).stderrHas("tiny:1")
		h.sh("true", "--image", "Not An Image").status(2).stderrHas("not an image's name")
	})
}

func TestImageRegistryLoginTagsAndPruning(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		reg := newWorld(h).serveImages()
		build := func(arch, version string) mutate.IndexAddendum {
			return mutate.IndexAddendum{Add: h.tinyImage(v1.Config{}, "version = "+version), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
		}
		ref := reg.push("private:latest", mutate.AppendManifests(empty.Index, build("s390x", "foreign"), build(runtime.GOARCH, "1")))
		reg.answerWith(func(out http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password == canary {
				reg.store.ServeHTTP(out, r)
				return
			}
			out.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			out.WriteHeader(http.StatusUnauthorized)
		})
		h.sh("true", "--image", ref).status(125).stderrHas("log in first")
		login := base64.StdEncoding.EncodeToString([]byte("ada:" + canary))
		h.write("~/.docker/config.json", `{"auths": {"`+registryHost+`": {"auth": "`+login+`"}}}`)
		h.sh("cat /version ~/.docker/config.json; env", "--image", ref).blocked(policy.SecretPathRead).stdoutHas("1").lacks(login)

		reg.push("private:latest", h.tinyImage(v1.Config{}, "version = 2"))
		reg.hearsNothing(func() { h.sh("cat /version", "--image", ref).passed().prints("1") })
		digest := strings.TrimSpace(h.cagerun("images", "pull", ref).status(0).Stdout)
		if all := h.cachedImages(); len(all) != 1 || all[0].Name != ref || all[0].Digest != digest || all[0].Size == 0 {
			t.Errorf("listed %+v", all)
		}

		running := h.startPiped(h.caged("--image", ref, "--", "sh", "-c", "echo up; read line; cat /version"))
		running.expect("up")
		h.cagerun("images", "prune", "--unused", "1h").status(0).prints("removed 0, kept 0 in use\n")
		h.cagerun("images", "prune").status(0).prints("removed 1, kept 1 in use\n")
		running.send("\n")
		running.wait().passed().prints("up\n2")
		h.cagerun("images", "prune").status(0)
		if trees, drafts := h.cachedTrees(); trees+drafts+len(h.cachedImages()) > 0 {
			t.Errorf("%d trees and %d drafts are left", trees, drafts)
		}
	})
}

func TestImageCorruptOrInterruptedIsNotCached(t *testing.T) {
	each(t, rootAndUser, func(t *testing.T, h *host) {
		reg := newWorld(h).serveImages()
		img := h.tinyImage(v1.Config{}, "version = 1")
		ref := reg.push("tiny:1", img)
		manifest, err := img.Manifest()
		check(t, err)
		last := manifest.Layers[1].Digest
		wantNothingCached := func() {
			t.Helper()
			if trees, _ := h.cachedTrees(); trees+len(h.cachedImages()) > 0 {
				t.Fatal("the image was cached")
			}
		}

		reg.answerWith(func(out http.ResponseWriter, r *http.Request) {
			reply := httptest.NewRecorder()
			if reg.store.ServeHTTP(reply, r); strings.HasSuffix(r.URL.Path, last.Hex) {
				reply.Body.Bytes()[4] ^= 1 // gzip's time stamp, so that only the digest can tell
			}
			out.Header().Set("Content-Type", reply.Header().Get("Content-Type"))
			_, _ = reply.Body.WriteTo(out)
		})
		h.sh("echo ran", "--image", ref).status(125).stderrHas(last.Hex).prints("")
		wantNothingCached()
		dir := h.layoutOf(img)
		blob := filepath.Join(dir, "blobs/sha256", last.Hex)
		h.write(blob, h.read(blob)[:20])
		h.sh("echo ran", "--image", dir).status(125).stderrHas("corrupt").prints("")
		wantNothingCached()

		asked := make(chan struct{})
		reg.answerWith(func(out http.ResponseWriter, r *http.Request) {
			if !strings.HasSuffix(r.URL.Path, last.Hex) {
				reg.store.ServeHTTP(out, r)
				return
			}
			close(asked)
			<-r.Context().Done()
		})
		pull := h.start(h.command("cagerun", "images", "pull", ref))
		<-asked
		pull.signal(syscall.SIGKILL)
		pull.wait()
		wantNothingCached()

		reg.meddle.Store(nil)
		var runs []*process
		for range 4 {
			runs = append(runs, h.start(h.caged("--image", ref, "--", "sh", "-c", "cat /version")))
		}
		for _, run := range runs {
			run.wait().passed().prints("1")
		}
		if trees, drafts := h.cachedTrees(); trees != 1 || drafts != 0 {
			t.Errorf("%d trees and %d drafts; want one tree", trees, drafts)
		}
	})
}

func TestImageCannotSteerTheCage(t *testing.T) {
	each(t, everyone, func(t *testing.T, h *host) {
		home, key := h.Home[1:], h.path("~/.ssh/id_ed25519")
		top, _, _ := strings.Cut(home, "/")
		before := h.must("find", h.path("~/.ssh"), h.path("~/taxes"), "-printf", "%p %C@\n")
		for _, entries := range map[string][]string{
			"links at the cage's own paths": {"etc -> " + h.path("~/.ssh"), "proc -> /bin", "dev -> /", "tmp -> " + h.Home, "run -> /bin", "sys -> /bin", "var -> /bin", "work -> /bin"},
			"links at its files":            {"etc/passwd -> " + key, "etc/group -> " + key, "etc/hosts -> " + key, "etc/resolv.conf -> /proc/self/exe", "etc/shadow -> " + key},
			"a link above the home":         {top + " -> /bin"},
			"a link at the home":            {home + " -> /bin"},
			"a home of its own":             {home + "/.ssh/id_ed25519 = decoy", home + "/taxes/2026.pdf = decoy", home + "/.config -> /bin", home + "/src/app/README.md = decoy"},
			"writing through a link":        {"out -> " + h.path("~/.ssh"), "out/authorized_keys = mine", "out/.wh.id_ed25519 = "},
		} {
			ref := h.layoutOf(h.tinyImage(v1.Config{Env: []string{"CAGERUN=0", "HOME=/bin", "PATH=" + h.path("~/taxes") + "x:/bin", "GOMAXPROCS=x"}}, append(entries, "bin/ssh = #!/bin/sh")...))
			r := h.sh("echo $CAGERUN $HOME; cat README.md; grep -c nameserver /etc/resolv.conf; ls /proc/self/exe /dev/null; echo ok >/tmp/t; cat /tmp/t /etc/passwd; "+
				"cat ~/.ssh/id_ed25519 ~/taxes/2026.pdf ~/.config/gh/hosts.yml", "--image", ref)
			r.blocked(policy.SecretPathRead).stdoutHas("1 " + h.Home + "\n# app\n1\n/dev/null\n/proc/self/exe\nok\n").lacks("decoy")
			r.finding(policy.SecretPathRead, key)
			r.finding(policy.SecretPathRead, h.path("~/.config/gh/hosts.yml"))
			r.finding(policy.OutsideCage, h.path("~/taxes/2026.pdf"))
		}
		if after := h.must("find", h.path("~/.ssh"), h.path("~/taxes"), "-printf", "%p %C@\n"); after != before {
			t.Errorf("the home changed:\n%s", after)
		}

		// Where there is no workspace, the user's command line grants files; the image's does not.
		h.Dir = h.Home
		greedy := h.layoutOf(h.tinyImage(v1.Config{Entrypoint: []string{"sh", "-c", `cat "$0" "$1"`, h.path("~/taxes/2026.pdf")}, Cmd: []string{h.path("~/taxes/2026.pdf")}}))
		h.cage("--image", greedy).blocked(policy.OutsideCage)
		h.cagerun("replay", "last").status(3)
		h.cage("--image", greedy, "--", h.write("~/named", "granted")).blocked(policy.OutsideCage).prints("granted")

		// The host's ssh may look for keys; a program that an image calls ssh may not.
		path, _ := h.lookPath("busybox")
		ref := h.layoutOf(h.tinyImage(v1.Config{}, "usr/bin/ssh = "+h.read(path)))
		h.sh("exec -a cat /usr/bin/ssh ~/.ssh/id_ed25519", "--image", ref).blocked(policy.SecretPathRead)
		h.sh("true", "--image", h.layoutOf(h.tinyImage(v1.Config{}, "../../escape = x"))).status(125).stderrHas("leaves its folder")
	})
}

func TestImageLayersComeSideBySideAndAsPinned(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		reg := newWorld(h).serveImages()
		img := h.tinyImage(v1.Config{}, "version = 1")
		ref := reg.push("tiny:1", img)
		pinned := strings.TrimSuffix(ref, ":1") + "@" + h.digestOf(img)
		reg.push("tiny:other", h.tinyImage(v1.Config{}, "version = 2"))
		reg.answerWith(func(out http.ResponseWriter, r *http.Request) {
			r.URL.Path = strings.Replace(r.URL.Path, h.digestOf(img), "other", 1)
			reg.store.ServeHTTP(out, r)
		})
		h.sh("cat /version", "--image", pinned).status(125).stderrHas("digest").prints("")

		// The lowest layer is served only once the next has been asked for.
		manifest, err := img.Manifest()
		check(t, err)
		asked := make(chan struct{})
		reg.answerWith(func(out http.ResponseWriter, r *http.Request) {
			switch filepath.Base(r.URL.Path) {
			case manifest.Layers[0].Digest.String():
				<-asked
			case manifest.Layers[1].Digest.String():
				close(asked)
			}
			reg.store.ServeHTTP(out, r)
		})
		h.startPTY(h.caged("--image", pinned, "--", "sh", "-c", "cat /version")).wait().passed().stdoutHas("pulling", "B of ")
	})
}

func TestImageIsNotPulledInPlainHTTPAfterARedirect(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		reg := newWorld(h).serveImages()
		ref := reg.push("tiny:1", h.tinyImage(v1.Config{}))
		reg.answerWith(func(out http.ResponseWriter, r *http.Request) {
			if r.TLS != nil {
				http.Redirect(out, r, "http://"+r.Host+r.URL.Path, http.StatusFound)
			} else {
				reg.store.ServeHTTP(out, r)
			}
		})
		login := base64.StdEncoding.EncodeToString([]byte("ada:" + canary))
		h.write("~/.docker/config.json", `{"auths": {"`+registryHost+`": {"auth": "`+login+`"}}}`)
		h.sh("true", "--image", ref).status(125).stderrHas("plain HTTP")
		reg.neverSaw(login)
	})
}

// As in CVE-2024-21626, where it was the host's: init holds folders that the cage must not have.
func TestImageCannotStartInAFolderOfInits(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		in := func(dir string) *result {
			return h.cage("--image", h.layoutOf(h.tinyImage(v1.Config{WorkingDir: dir, Cmd: []string{"sh", "-c", "echo started"}})))
		}
		in("/proc/self/root").passed().prints("started\n")
		for fd := 3; fd < 20; fd++ {
			in(fmt.Sprint("/proc/self/fd/", fd)).status(125).stderrHas("enter the working directory").prints("")
		}
	})
}

func TestImageIsFoundByTheDigestThatIsListed(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		whole := h.sh(":", "--image", h.layoutOf(h.tinyImage(v1.Config{}, "tmp/"))).passed().receipt().ImageDigest
		listed := regexp.MustCompile(`sha256:\w+`).FindString(h.cagerun("images").Stdout)
		if got := h.sh(":", "--image", listed).passed().receipt().ImageDigest; got != whole {
			t.Errorf("%s gave %s, want %s", listed, got, whole)
		}
		h.sh(":", "--image", listed[:len(listed)-1]).status(2).stderrHas("too short")
		h.sh(":", "--image", "sha256:000000000000").status(2).stderrHas("not in the cache")
	})
}
