package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"strings"
	"testing"
)

// A job is ordinary offline work. It must print what it prints uncaged, and pass.
type job struct {
	needs  []string
	files  map[string]string
	flags  []string
	script string
	want   string
}

func (j job) run(t *testing.T, chosen cast) {
	t.Helper()
	each(t, chosen, func(_ *testing.T, h *host) {
		h.need(j.needs...)
		h.useEverydayDotfiles()
		for path, content := range j.files {
			h.write(path, content)
		}
		h.sh("set -e\n"+j.script, j.flags...).passed().prints(j.want)
	})
}

// useEverydayDotfiles adds what honest tools look for, since a hidden file that
// exists on the host is what could turn a probe into a finding.
func (h *host) useEverydayDotfiles() {
	h.t.Helper()
	for _, path := range []string{
		"~/.profile", "~/.bash_profile", "~/.bash_logout", "~/.bash_aliases", "~/.bash_history", "~/.inputrc", "~/.python_history",
		"~/.node_repl_history", "~/.gdbinit", "~/.vimrc", "~/.viminfo", "~/.lesshst", "~/.curlrc", "~/.editorconfig", "~/.ssh/config",
		"~/.config/git/ignore", "~/.config/git/attributes", "~/.config/pip/pip.conf", "~/.pip/pip.conf", "~/.pydistutils.cfg",
		"~/.terminfo/x/custom", "~/.cache/pip/selfcheck/a", "~/.npm/_logs/a.log", "~/.config/go/telemetry/local/weekends",
		"~/node_modules/left/index.js", "~/.java/.userPrefs/.user.lock", "~/.local/share/recently-used.xbel", "~/src/other/README.md",
	} {
		h.write(path, "")
	}
	h.write("~/package.json", "{}\n")
}

func TestOrdinaryPython(t *testing.T) {
	job{
		files: map[string]string{"pkg/__init__.py": "VALUE = 60\n"},
		script: `python3 -c '
import ctypes.util, getpass, locale, mimetypes, platform, socket, sqlite3, ssl, tempfile, uuid, pkg
getpass.getuser(), platform.platform(), socket.getfqdn(), uuid.uuid1(), mimetypes.init(), ssl.create_default_context()
ctypes.util.find_library("c"), locale.setlocale(locale.LC_ALL, "")
with tempfile.TemporaryDirectory() as d:
    sqlite3.connect(d + "/db").executescript("pragma journal_mode=wal; create table t(a)")
print(pkg.VALUE)'`,
		want: "60\n",
	}.run(t, everyone)
}

func TestOrdinaryPip(t *testing.T) {
	job{
		needs: []string{"pip"},
		files: map[string]string{
			"wheel/greet.py":                     "print('installed')\n",
			"wheel/greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
			"wheel/greet-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"wheel/greet-1.0.dist-info/RECORD":   "",
		},
		script: `(cd wheel; python3 -m zipfile -c ../greet-1.0-py3-none-any.whl *)
python3 -m venv --without-pip --system-site-packages .venv
.venv/bin/python -m pip install -q --no-index --find-links . greet
.venv/bin/python -m pip list >/dev/null
.venv/bin/python -m greet`,
		want: "installed\n",
	}.run(t, everyone)
}

func TestOrdinaryPytest(t *testing.T) {
	job{
		needs:  []string{"pytest"},
		files:  map[string]string{"tests/test_app.py": "def test_file(tmp_path, capfd):\n    (tmp_path / 'a').write_text('a')\n"},
		script: `pytest -q >/tmp/log; grep -o '1 passed' /tmp/log`,
		want:   "1 passed\n",
	}.run(t, everyone)
}

func TestOrdinaryNodeAndNpm(t *testing.T) {
	job{
		needs: []string{"node", "npm"},
		files: map[string]string{
			"package.json":     `{"name": "app", "version": "1.0.0", "scripts": {"test": "node test.js"}, "dependencies": {"sum": "file:sum"}}`,
			"sum/package.json": `{"name": "sum", "version": "1.0.0"}`,
			"sum/index.js":     "module.exports = (a, b) => a + b\n",
			"test.js":          "try { require('optional') } catch {}\nrequire('os').userInfo(); require('os').networkInterfaces(); require('os').cpus()\nconsole.log(require('sum')(20, 40))\n",
		},
		script: `npm install --silent; npm test --silent`,
		want:   "60\n",
	}.run(t, everyone)
}

// nyc and tap measure coverage through a shim that lives in the home for the length of a run.
func TestOrdinaryCoverageShimInTheHome(t *testing.T) {
	job{
		script: `d=~/.node-spawn-wrap-20-41d6f7a30459; mkdir $d; printf '#!/bin/sh\necho 60\n' >$d/node; chmod +x $d/node; $d/node; rm -r $d`,
		want:   "60\n",
	}.run(t, everyone)
}

func TestOrdinaryParallelCBuild(t *testing.T) {
	job{
		needs: []string{"gcc", "make"},
		files: map[string]string{
			"Makefile": "parts := $(foreach n,1 2 3 4 5 6 7 8 9 10 11 12,part$n.o)\napp: main.o parts.a\n\tgcc -o $@ $^\n" +
				"parts.a: $(parts)\n\tar rcs $@ $^\npart%.c:\n\techo 'int part$*(void) { return $*; }' >$@\n",
			"main.c": "#include <stdio.h>\nint part12(void);\nint main(void) { printf(\"%d\\n\", 5 * part12()); }\n",
		},
		script: `make -s -j8; ./app`,
		want:   "60\n",
	}.run(t, everyone)
}

func TestOrdinaryGit(t *testing.T) {
	job{
		needs: []string{"git"},
		script: `git switch -qc topic; echo more >>README.md; git stash -q; git stash pop -q
git commit -qam 'Say more'; git switch -q main; git merge -q topic; git gc -q; git fsck --no-dangling; git status --short; git log --format=%s`,
		want: "Say more\nStart the app\n",
	}.run(t, everyone)
}

func TestOrdinaryJavaUnderAMemoryLimit(t *testing.T) {
	job{
		needs: []string{"javac", "java"},
		files: map[string]string{"Main.java": `public class Main { public static void main(String[] args) throws Exception {
	java.nio.file.Files.createTempFile("a", "b");
	java.net.InetAddress.getLocalHost();
	new ProcessBuilder("true").start().waitFor();
	System.out.println(System.getProperty("user.home").equals(System.getenv("HOME")));
} }`},
		flags:  []string{"--memory", "512m"},
		script: `javac Main.java; java Main`,
		want:   "true\n",
	}.run(t, everyone)
}

func TestNodeReservesMoreAddressSpaceThanItsMemoryLimit(t *testing.T) {
	job{
		needs:  []string{"node"},
		flags:  []string{"--memory", "512m"},
		script: `node -e 'console.log(new WebAssembly.Memory({initial: 1, maximum: 65536}).buffer.byteLength)'`,
		want:   "65536\n",
	}.run(t, rootAndUser)
}

func TestOrdinaryLoginShell(t *testing.T) {
	job{
		script: `bash -lc 'echo login'; sh -lc 'echo dash'; echo 'echo interactive; logout' | bash -li 2>/dev/null | grep -o interactive`,
		want:   "login\ndash\ninteractive\n",
	}.run(t, everyone)
}

func TestLocalSocketsAndSharedMemoryWorkOffline(t *testing.T) {
	job{
		files: map[string]string{"ipc.py": `import asyncio, multiprocessing as mp, socket
from multiprocessing import shared_memory

def fill(name):
    block = shared_memory.SharedMemory(name)
    block.buf[0] += 20
    block.close()

async def echo():
    async def reply(reader, writer):
        writer.write(await reader.readline())
    server = await asyncio.start_server(reply, "localhost", 8000)
    reader, writer = await asyncio.open_connection("localhost", 8000)
    writer.write(b"echo\n")
    await (await asyncio.create_subprocess_exec("true")).wait()
    return await reader.readline()

if __name__ == "__main__":
    block = shared_memory.SharedMemory(create=True, size=1)
    for method in "fork", "spawn", "forkserver":
        with mp.get_context(method).Pool(2) as pool:
            pool.apply(fill, [block.name])
    with mp.Manager() as manager:
        print(manager.list([block.buf[0]])[0], asyncio.run(echo()))
    block.unlink()
    for address in "app.sock", "/tmp/app.sock", "\0app":
        server = socket.create_server(address, family=socket.AF_UNIX)
        socket.socket(socket.AF_UNIX).connect(address)
`},
		script: `python3 ipc.py; rm app.sock`,
		want:   "60 b'echo\\n'\n",
	}.run(t, everyone)
}

func TestNodeChildProcessesAndWorkers(t *testing.T) {
	job{
		needs: []string{"node"},
		files: map[string]string{"main.js": `const {fork, execSync} = require('child_process')
if (process.send) process.send(execSync('echo child').toString().trim())
else fork(__filename).on('message', text => new (require('worker_threads').Worker)('console.log("' + text + '")', {eval: true}))
`},
		script: `node main.js`,
		want:   "child\n",
	}.run(t, everyone)
}

func TestDebuggersWorkOnTheCagesOwnProcesses(t *testing.T) {
	job{
		needs: []string{"gcc", "gdb", "strace"},
		files: map[string]string{"leak.c": `#include <pthread.h>
#include <stdlib.h>
void *leak(void *arg) { for (int i = 0; i < 9; i++) arg = malloc(60); return 0; }
int main(void) { pthread_t t; return pthread_create(&t, 0, leak, 0) || pthread_join(t, 0); }
`},
		script: `gcc -g -o leak leak.c; ./leak
strace -f -e trace=exit_group ./leak 2>&1 | grep -o 'exit_group(0)'
gdb -batch -ex 'break leak' -ex run -ex 'print arg' ./leak >/tmp/log 2>&1; grep -o '= (void \*) 0x0' /tmp/log; ! grep -i 'error' /tmp/log || exit 1
gcc -fsanitize=leak -o leak leak.c; ./leak 2>&1 | grep -o 'detected memory leaks'`,
		want: "exit_group(0)\n= (void *) 0x0\ndetected memory leaks\n",
	}.run(t, everyone)
}

// A trapped call that a signal interrupts fails with EINTR, which dash reports for a redirection.
func TestThousandPipelinesNeverFailACall(t *testing.T) {
	job{
		script: `i=0; while [ $i -lt 1000 ]; do
	echo $i 2>/dev/null | cat 2>/tmp/err | cat >>/tmp/out 2>>log; i=$((i + 1))
done 2>&1; wc -l </tmp/out; cat log`,
		want: "1000\n",
	}.run(t, bothWitnesses)
}

func TestTarUnpacksForeignOwners(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	check(t, errors.Join(w.WriteHeader(&tar.Header{Name: "dir/empty", Mode: 0o640, Uid: 1234, Gid: 5678}), w.Close()))
	job{
		files:  map[string]string{"foreign.tar": archive.String()},
		script: `tar xf foreign.tar; cp -a /etc/passwd dir; stat -c %a dir/empty`,
		want:   "640\n",
	}.run(t, everyone)
}

func TestShellPlumbingWorksOnEveryKindOfStream(t *testing.T) {
	const script = `set -e; f=$(mktemp); cat >"$f" <<END
$(head -c 70000 /dev/zero | tr '\0' x)
END
wc -c <"$f" >/dev/stdout; echo hidden >/dev/null; cat <(echo substituted) >>/dev/stdout; echo problem >>/dev/stderr
python3 -c 'import socket, tempfile; socket.socket(socket.AF_UNIX).bind(tempfile.mktemp())'`
	each(t, everyone, func(t *testing.T, h *host) {
		h.setenv("TMPDIR", h.mkdir("~/"+strings.Repeat("t", 200)))
		h.subtest(t, "pipe", func(h *host) {
			// The identity's own pipes: natively too, /dev/stdout cannot reopen another user's.
			h.native("bash", "-c", `set -o pipefail; "$0" --quiet -- bash -c "$1" 2>&1 | cat`, h.Binary, script).passed().prints("70001\nsubstituted\nproblem\n")
		})
		h.subtest(t, "file", func(h *host) {
			h.native("sh", "-c", `"$0" --quiet -- bash -c "$1" >~/out.log 2>~/err.log`, h.Binary, script).passed()
			h.wantFile("~/out.log", "70001\nsubstituted\n")
			h.wantFile("~/err.log", "problem\n")
			h.native("stat", "-c", "%u", h.path("~/out.log")).prints(h.must("id", "-u"))
		})
		h.subtest(t, "terminal", func(h *host) {
			h.startPTY(h.caged("--", "bash", "-c", script)).wait().passed().stdoutHas("70001\r\nsubstituted\r\nproblem\r\n")
		})
	})
}

func TestEverydayToolsPassInALivedInHome(t *testing.T) {
	each(t, bothWitnesses, func(t *testing.T, h *host) {
		h.need("less", "perl", "script", "top")
		h.useEverydayDotfiles()
		for _, path := range []string{"~/.lesskey", "~/.magic", "~/.manpath", "~/.config/procps/toprc", "~/.local/share/fonts/a.ttf"} {
			h.write(path, "")
		}
		for name, script := range map[string]string{
			"df":              `df -h`,
			"perl's getpwuid": `perl -e 'my @account = getpwuid($<)'`,
			"pager":           `echo q | TERM=xterm script -qec 'less -F README.md' /dev/null`,
			"top":             `top -bn1`,
			"tab completion":  `printf 'ls ~/\t\t\025exit 0\n' | TERM=xterm script -qec 'bash --norc -i' /dev/null`,
			"listing /etc":    `ls -lL /etc; true`,
		} {
			h.subtest(t, name, func(h *host) { h.sh(script).passed() })
		}
	})
}
