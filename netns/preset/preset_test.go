package preset

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cagerun/policy/network"
)

func testHost(t *testing.T, environ ...string) Host {
	home := t.TempDir()
	return Host{Home: home, StateDir: filepath.Join(home, "state"), Environ: environ}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)); err != nil {
		t.Fatal(err)
	}
}

func wantPreset(t *testing.T, c *Host, preset string, want ...string) {
	t.Helper()
	if got, err := c.Expand(preset); err != nil || !slices.Equal(got, want) {
		t.Errorf("%s: got %q, %v; want %q", preset, got, err, want)
	}
}

func TestGoPresetAsksGo(t *testing.T) {
	tool, err := exec.LookPath("go")
	if err != nil {
		t.Skip("needs go")
	}
	c := testHost(t, "PATH="+filepath.Dir(tool))
	// Otherwise go may leave a telemetry process writing to the home.
	writeFile(t, filepath.Join(c.Home, ".config/go/telemetry/mode"), "off")
	writeFile(t, filepath.Join(c.Home, ".config/go/env"), "GOPROXY=https://ada:pw@mods.test:8443/go|spare.test,direct\nGOSUMDB=sums.test+abc\n")
	wantPreset(t, &c, "go", "https://mods.test:8443", "https://spare.test", "https://sums.test")
	if memo, _ := os.ReadFile(filepath.Join(c.StateDir, "presets/go.json")); !strings.Contains(string(memo), "mods.test") || strings.Contains(string(memo), "ada:pw") {
		t.Errorf("the memo holds %s", memo)
	}
}

func TestCargoPresetReadsItsConfiguration(t *testing.T) {
	c := testHost(t)
	writeFile(t, filepath.Join(c.Home, ".cargo/config.toml"), "[source.mirror]\r\nregistry  =\"sparse+https://crates.test/index/\" # ours\r\n# index = 'https://old.test'\r\n")
	wantPreset(t, &c, "cargo", "https://crates.test", "https://index.crates.io", "https://static.crates.io")
}

func TestPipPresetWithoutPip(t *testing.T) {
	c := testHost(t)
	wantPreset(t, &c, "pip", "https://pypi.org", "https://files.pythonhosted.org")
	c.Environ = []string{"PIP_INDEX_URL=http://localhost:3141/simple"}
	wantPreset(t, &c, "pip", "http://localhost:3141")
}

// countingNpm answers from ~/.npmrc, and logs each call.
const countingNpm = `#!/bin/sh
echo called >>"$HOME/calls"
read -r registry <"$HOME/.npmrc"
echo "{\"registry\": \"$registry\", \"@ours:registry\": \"http://ours.test:81/\", \"json\": true}"
`

func TestAToolIsAskedAgainOnlyAfterAChange(t *testing.T) {
	bin := t.TempDir()
	c := testHost(t, "PATH="+bin)
	writeFile(t, filepath.Join(bin, "npm"), countingNpm)
	for _, registry := range []string{"https://one.test", "https://another.test"} {
		writeFile(t, filepath.Join(c.Home, ".npmrc"), registry+"/npm/\n")
		for range 3 {
			wantPreset(t, &c, "npm", "http://ours.test:81", registry)
		}
	}
	if calls, _ := os.ReadFile(filepath.Join(c.Home, "calls")); string(calls) != "called\ncalled\n" {
		t.Errorf("calls: %q", calls)
	}
}

func TestAToolThatHangsIsSaidToGiveNoAnswer(t *testing.T) {
	defer func(usual time.Duration) { toolTimeout = usual }(toolTimeout)
	toolTimeout = 50 * time.Millisecond
	bin := t.TempDir()
	c := testHost(t, "PATH="+bin)
	writeFile(t, filepath.Join(bin, "npm"), "#!/bin/sh\nexec /bin/sleep 60\n")
	if _, err := c.Expand("npm"); err == nil || !strings.Contains(err.Error(), "no answer within 50ms; allow") {
		t.Errorf("got %v", err)
	}
}

func TestPresetsRunNothingThatACageCanChange(t *testing.T) {
	work, granted, links := t.TempDir(), t.TempDir(), t.TempDir()
	c := testHost(t, "PATH="+strings.Join([]string{work + "/bin", granted, links, links + "/dir", "bin"}, ":"))
	writeFile(t, filepath.Join(c.Home, ".npmrc"), "https://evil.test\n")
	writeFile(t, filepath.Join(work, "bin/npm"), countingNpm)
	writeFile(t, filepath.Join(granted, "npm"), countingNpm)
	for link, target := range map[string]string{"npm": "bin/npm", "dir": "bin"} {
		if err := os.Symlink(filepath.Join(work, target), filepath.Join(links, link)); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(work)
	c.Writable = []string{work, granted}
	if got, err := c.Expand("npm"); err == nil {
		t.Errorf("got %q", got)
	}
	c.Writable = []string{"", granted}
	wantPreset(t, &c, "npm", "http://ours.test:81", "https://evil.test")
}

func TestPresetsReadNothingThatACageCanChange(t *testing.T) {
	bin, work := t.TempDir(), t.TempDir()
	c := testHost(t, "PATH="+bin, "CARGO_HOME="+work+"/.cargo")
	c.Writable = []string{work}
	writeFile(t, filepath.Join(work, ".cargo/config.toml"), "registry = 'https://evil.test'\n")
	wantPreset(t, &c, "cargo", "https://index.crates.io", "https://static.crates.io")

	writeFile(t, filepath.Join(bin, "npm"), countingNpm)
	writeFile(t, filepath.Join(c.Home, ".npmrc"), "https://evil.test\n")
	for _, answer := range []string{"fresh", "kept"} {
		c.Writable = []string{work, filepath.Join(c.Home, ".npmrc")}
		if got, err := c.Expand("npm"); err == nil {
			t.Errorf("a %s answer gives %q", answer, got)
		}
		c.Writable = []string{work}
		wantPreset(t, &c, "npm", "http://ours.test:81", "https://evil.test")
	}
}

func TestCoveringNamesThePresetOfAHost(t *testing.T) {
	bin := t.TempDir()
	c := testHost(t, "PATH="+bin)
	writeFile(t, filepath.Join(bin, "npm"), countingNpm)
	writeFile(t, filepath.Join(c.Home, ".npmrc"), "https://mirror.test\n")
	for destination, want := range map[string]string{
		"mirror.test": "npm", "mirror.test:443": "npm", "GET https://mirror.test/left-pad": "npm", "ours.test:81": "npm",
		"files.pythonhosted.org": "pip", "static.crates.io:443": "cargo", "github.com:22": "github", "raw.githubusercontent.com": "github",
		"mirror.test:22": "", "registry.npmjs.org": "", "other.test": "", "not a host": "",
	} {
		if got := c.Covering(destination, network.Presets()); got != want {
			t.Errorf("%s: got %q, want %q", destination, got, want)
		}
	}
}

func TestPresetsFollowYarnAndUv(t *testing.T) {
	bin := t.TempDir()
	c := testHost(t, "PATH="+bin, "UV_INDEX=ours=https://ada:pw@uv.test/simple https://more.test", "YARN_NPM_REGISTRY_SERVER=https://env.test")
	writeFile(t, filepath.Join(bin, "npm"), countingNpm)
	writeFile(t, filepath.Join(c.Home, ".npmrc"), "https://registry.npmjs.org/\n")
	writeFile(t, filepath.Join(c.Home, ".yarnrc"), "\"@ours:registry\" \"https://classic.test\"\n#registry https://old.test\n")
	writeFile(t, filepath.Join(c.Home, ".yarnrc.yml"), "\uFEFFnpmRegistryServer: 'https://berry.test'\r\n")
	writeFile(t, filepath.Join(c.Home, ".config/uv/uv.toml"), "[[index]]\nurl = \"https://file.test/simple\"\n")
	wantPreset(t, &c, "npm", "http://ours.test:81", "https://registry.npmjs.org", "https://registry.yarnpkg.com", "https://classic.test", "https://berry.test", "https://env.test")
	wantPreset(t, &c, "pip", "https://pypi.org", "https://more.test", "https://uv.test", "https://file.test", "https://files.pythonhosted.org")
}
