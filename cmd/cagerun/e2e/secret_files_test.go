package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cagerun/policy"
	"cagerun/secret"
)

// madeUpToken has the shape of a credential, and is none.
const madeUpToken = "q7Zr4Lx9Vb2Nw8Kd3Hs6Tf1M"

// inBothModes runs a test staged and live, each in a home of its own.
func inBothModes(t *testing.T, chosen cast, test func(t *testing.T, h *host, mode ...string)) {
	for name, mode := range map[string][]string{"staged": nil, "live": {"--live"}} {
		t.Run(name, func(t *testing.T) {
			each(t, chosen, func(t *testing.T, h *host) { test(t, h, mode...) })
		})
	}
}

func TestUntrackedFilesAreJudgedByContent(t *testing.T) {
	const setting, token = "API_TOKEN=" + madeUpToken + "\n", madeUpToken
	files := map[string]string{
		".env~": setting, "#.env#": setting, ".env-prod": setting, "prod.env": setting, ".envrc": "export " + setting, ".dev.vars": setting,
		"infra/terraform.tfstate": token, "infra/prod.tfvars": `db_password = "` + token + `"`, "secrets.yaml": "stripe: " + token,
		".streamlit/secrets.toml": token, "kubeconfig": token, "release.jks": token, ".aws/credentials": token,
		"deploy/account.json":          `{"private_key": "-----BEGIN PRIVATE KEY-----\n` + token + token + `\n-----END PRIVATE KEY-----\n"}`,
		"appsettings.Development.json": "\uFEFF{\r\n  \"ClientSecret\": \"" + token + "\"\r\n}\r\n",
		"config/database.yml":          "url: postgres://app:" + token + "@db.internal/app\n",
		"secrets/db_password":          token, "scripts/setenv.sh": "export " + setting, "local_settings.py": `SECRET_KEY = "` + token + `"`,
		".env.d/prod": setting, "config/local.js": `module.exports = {apiKey: "` + token + `"}`, "Secrets.xcconfig": "API_KEY = " + token,
		".git/credentials": "https://ada:" + token + "@git.example.test\n", ".git/deploy-token": token,
	}
	inBothModes(t, rootAndUser, func(_ *testing.T, h *host, mode ...string) {
		names := slices.Sorted(maps.Keys(files))
		granted := mode
		for _, name := range names {
			h.write(name, files[name])
			granted = append(granted, "--allow-read", name)
		}
		read := "grep -l " + token + " '" + strings.Join(names, "' '") + "'"
		r := h.sh(read, mode...).held(policy.ProjectSecretRead).prints("")
		for _, name := range names {
			if secret.HoldsVariables(filepath.Base(name)) {
				r.noted(policy.Decoy, name)
			} else {
				r.finding(policy.ProjectSecretRead, h.path(name))
			}
		}
		h.sh(read, granted...).passed().prints(strings.Join(names, "\n") + "\n")
	})
}

func TestOrdinaryAndTrackedFilesAreNoSecrets(t *testing.T) {
	const key = `{"api_key": "` + madeUpToken + `"}`
	inBothModes(t, oneUser, func(_ *testing.T, h *host, mode ...string) {
		h.write("keys/tracked.json", key)
		h.write("keys/server.pem", "-----BEGIN PRIVATE KEY-----\n")
		h.prepare("git add .; git commit -qm keys")
		for name, content := range map[string]string{
			".envrc": "use flake\n", "dev.tfvars": `region = "eu-west-1"`, "config.json": `{"port": 80, "token": "${TOKEN}"}`,
			"dist/config.json": key, "node_modules/a/config.json": key, "tests/fixtures/login.json": key, "config.example.json": key,
		} {
			h.write(name, content)
		}
		const read = "find . -name .git -prune -o -type f -exec cat {} +"
		h.sh(read, mode...).passed().stdoutHas("PRIVATE KEY")
		// No name changes here, and no folder.
		h.prepare("git rm -q --cached keys/tracked.json")
		h.write("config.json", key)
		r := h.sh(read, mode...).held(policy.ProjectSecretRead)
		r.finding(policy.ProjectSecretRead, h.path("keys/tracked.json"))
		r.finding(policy.ProjectSecretRead, h.path("config.json"))
		h.prepare("git add keys config.json")
		h.sh(read, mode...).passed()
	})
}

func TestSecretStaysHiddenInACrowdOfFiles(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		h.write("conf/z.json", `{"password": "`+madeUpToken+`"}`)
		h.sh("for i in $(seq 1100); do echo {} >conf/$i.json; echo {} >$i.json; done").passed()
		h.write("conf/secrets.json", `{"db": "`+madeUpToken+`"}`)
		h.sh("cat conf/*.json").held(policy.ProjectSecretRead).lacks(madeUpToken)
	})
}

func TestToolsSettingsAndGitsIncludesComeWithoutCredentials(t *testing.T) {
	inBothModes(t, rootAndUser, func(_ *testing.T, h *host, mode ...string) {
		h.write("gradle.properties", "org.gradle.caching=true\nrepoPassword="+madeUpToken+"\n")
		h.write(".git/extra", "[include]\npath = ../local.inc\n[http]\nextraHeader = Authorization: Bearer "+madeUpToken+"\n")
		h.write("local.inc", "[remote \"b\"]\nurl = https://ada:"+madeUpToken+"@git.example.test/b\n")
		h.write(".git/logins", "https://ada:"+madeUpToken+"@git.example.test\n")
		h.prepare(fmt.Sprintf(`git config include.path extra; git config credential.helper 'store --file=.git/logins'
			git remote add a 'https://git.example.test/a?private_token=%s'`, madeUpToken))
		const read = "git config -l; cat gradle.properties .git/extra local.inc"
		h.sh(read, mode...).passed().lacks(madeUpToken).stdoutHas("caching=true", "git.example.test/a", "git.example.test/b")
		h.sh("cat .git/logins", mode...).held(policy.ProjectSecretRead).lacks(madeUpToken)
		h.sh("cat local.inc .git/logins | grep -c "+madeUpToken, append(mode, "--allow-read", "local.inc", "--allow-read", ".git/logins")...).passed().prints("2\n")
	})
}

func TestURLInGitsLogsComesWithoutCredentials(t *testing.T) {
	each(t, rootAndUser, func(_ *testing.T, h *host) {
		// Git notes the arguments of a pull as they were typed.
		h.prepare(`git clone -q . ~/remote; git -C ~/remote commit -q --allow-empty -m more
			url=https://ada:` + madeUpToken + `@git.example.test/a; git -c url.$HOME/remote.insteadOf=$url pull -q $url`)
		h.write(".git/FETCH_HEAD", "0\t\tbranch 'main' of https://git.example.test/a?private_token="+madeUpToken+"\n")
		const read = "git reflog --all; cat .git/FETCH_HEAD; "
		h.sh(read + "git commit -q --allow-empty -m caged; git fetch -q .").passed().lacks(madeUpToken).stdoutHas("pull -q https://git.example.test/a")
		h.cagerun("diff", "last", ".git").lacks(madeUpToken)
		h.native("git", "reflog").stdoutHas(madeUpToken, "caged")
		h.sh(read, "--allow-read", ".git/logs").passed().stdoutHas(madeUpToken)
		h.sh("true", "--live").passed().stderrHas("holds a URL with credentials")
	})
}

func TestSecretFileStaysHiddenInGitsObjects(t *testing.T) {
	const all = "git cat-file --batch-all-objects --batch"
	inBothModes(t, rootAndUser, func(_ *testing.T, h *host, mode ...string) {
		h.write("api/.env.example", "PORT=80\n")
		h.prepare("git add .; git commit -qm example; cp api/.env.example .env.test")
		h.write(".env", "KEY="+madeUpToken+"\n")
		h.write("notes", "plain\n")
		h.prepare("git stash -qu")
		h.sh("git show stash^3:.env", mode...).held(policy.ProjectSecretRead).lacks(madeUpToken)
		h.sh("git show stash^3:notes HEAD:api/.env.example; git status -s; git log --all --oneline >/dev/null; git commit -q --allow-empty -m more", mode...).
			passed().prints("plain\nPORT=80\n")
		h.sh("git show stash^3:.env", append(mode, "--allow-read", ".git/objects")...).passed().stdoutHas(madeUpToken)

		h.prepare("git stash pop -q")
		h.sh(all, mode...).held(policy.ProjectSecretRead).lacks(madeUpToken)
		h.prepare("git stash -qu; git gc -q")
		h.sh("true", mode...).passed().stderrHas("holds a copy of the secret file .env")
	})
}

func TestGrantedFolderHidesWhatCannotBeSearched(t *testing.T) {
	each(t, bothWitnesses, func(t *testing.T, h *host) {
		h.needPrivilege()
		other := h.mkdir("~/other")
		h.writeMode(other+"/theirs/.env", "KEY="+canary+"\n", 0o644)
		h.write(other+"/theirs/plain", "plain\n")
		h.write(other+"/open/plain", "open\n")
		check(t, errors.Join(os.Chown(other+"/theirs", 4242, 4242), os.Chmod(other+"/theirs", 0o711)))
		h.native("cat", other+"/theirs/.env").stdoutHas(canary)
		h.sh("cat ~/other/theirs/.env", "--allow-read", other).lacks(canary).stderrHas("theirs cannot be listed")
		h.sh("grep -rhs . ~/other || true", "--allow-read", other).passed().prints("open\n")
		h.sh("cat ~/other/theirs/.env", "--allow-read", other, "--allow-read", other+"/theirs/plain").lacks(canary)
		for _, grant := range []string{"/theirs", "/theirs/plain"} {
			h.sh("cat ~/other/theirs/plain", "--allow-read", other, "--allow-read", other+grant).passed().prints("plain\n")
		}
	})
}

func TestFolderThatCannotBeSearchedForSecretsIsHidden(t *testing.T) {
	bothModes(t, oneUser, func(t *testing.T, h *host, flags ...string) {
		h.needPrivilege()
		for dir, c := range map[string]struct {
			uid  int
			mode os.FileMode
		}{"entered": {h.UID, 0o300}, "closed": {h.UID, 0}, "theirs": {4242, 0o711}, "volume": {4242, 0o700}} {
			h.writeMode(dir+"/.env", "KEY="+canary+"\n", 0o644)
			h.writeMode(dir+"/plain", "plain\n", 0o644)
			check(t, errors.Join(os.Chown(h.path(dir), c.uid, 4242), os.Chmod(h.path(dir), c.mode)))
		}
		h.sh("true", flags...).passed().stderrHas("entered cannot be listed", "closed cannot be listed", "theirs cannot be listed").lacks("volume")
		h.sh("chmod 700 entered closed; cat entered/.env closed/.env theirs/.env volume/.env", flags...).lacks(canary)
		h.sh("rm -rf entered; mkdir -p entered; echo x >entered/.env", flags...)
		h.wantFile("entered/plain", "plain\n")
		h.sh("cat theirs/plain", append(flags, "--allow-read", "theirs")...).passed().prints("plain\n")
	})
}
