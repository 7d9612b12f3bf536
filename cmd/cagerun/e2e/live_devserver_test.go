package e2e

import (
	"syscall"
	"testing"

	"cagerun/policy"
	"cagerun/scripts/testenv"
)

// Vite keeps what it has served until its watcher hears of a change, so new content proves the event.
func TestLiveNpmCiInstallsADevServerThatReloadsOnEitherSide(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("npm", "node", "curl")
		project, err := testenv.NPMDevServer()
		check(t, err)
		for _, name := range []string{"package.json", "package-lock.json"} {
			h.write(name, h.read(project+"/"+name))
		}
		check(t, shareTree(project+"/cache/_cacache", h.mkdir("~/cache")+"/_cacache"))
		h.write("main.js", "import.meta.hot.accept(); // first\n")
		h.sh("cp -R ~/cache /tmp; npm ci --offline --no-audit --cache /tmp/cache", "--live", "--allow-read", "~/cache").passed()

		vite := []string{"env", "NO_COLOR=1", "node_modules/.bin/vite", "--host", "127.0.0.1", "--strictPort", "--port"}
		reloads := func(server *process, port, word string, edit func(script string)) {
			server.expect("Local:")
			url := "http://127.0.0.1:" + port + "/main.js"
			h.native("curl", "-fsS", url).status(0).lacks(word)
			edit("echo '// " + word + "' >>main.js")
			server.expect("hmr update /main.js")
			h.native("curl", "-fsS", url).stdoutHas(word)
			server.signal(syscall.SIGTERM)
		}
		caged := h.startPiped(h.caged(append([]string{"--live", "--publish", "5173", "--"}, append(vite, "5173")...)...))
		reloads(caged, "5173", "from the host", func(script string) { h.must("sh", "-c", script) })
		caged.wait().stamped(policy.Passed, policy.Clean)
		reloads(h.startPiped(h.command(append(vite, "5174")...)), "5174", "from the cage", func(script string) { h.sh(script, "--live").passed() })
	})
}
