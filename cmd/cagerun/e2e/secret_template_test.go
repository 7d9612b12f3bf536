package e2e

import (
	"testing"

	"cagerun/policy"
)

const envTemplate = "PORT=3000\nAPI_KEY=change-me\n"

func withTemplates(h *host) {
	h.write(".env.example", envTemplate)
	h.write("api/.env.test.sample", "PORT=1\n")
	h.write(".gitignore", ".env\n.env.local\n")
	h.prepare("git add .; git commit -qm templates")
}

func TestCopyOfATemplateIsNoSecret(t *testing.T) {
	inBothModes(t, rootAndUser, func(_ *testing.T, h *host, mode ...string) {
		withTemplates(h)
		for _, script := range []string{
			"cp .env.example .env", "cp -p .env.example .env", "cat .env.example >.env", "install -m 600 .env.example .env",
			"cp .env.example new; mv new .env", "cp .env.example .env; rm .env; cp .env.example .env",
			`python3 -c 'import shutil; shutil.copy(".env.example", ".env")'`,
		} {
			h.sh("set -e; "+script+"; cat .env", mode...).passed().prints(envTemplate)
			h.wantFile(".env", envTemplate)
			h.sh("cat .env; test -f .env || cp .env.example .env", mode...).passed().prints(envTemplate)
			h.prepare("rm .env")
		}
		h.sh("cp .env.example .env.local; cp api/.env.test.sample api/.env.test", mode...).passed()
		h.wantFile("api/.env.test", "PORT=1\n")
		h.cagerun("undo", "last").status(0)
		h.wantAbsent(".env.local")

		h.prepare("rm -rf .git")
		h.sh("cp .env.example .env", mode...).passed()
		h.wantFile(".env", envTemplate)
	})
}

func TestOnlyAnExactNewCopyOfATemplatePasses(t *testing.T) {
	inBothModes(t, rootAndUser, func(_ *testing.T, h *host, mode ...string) {
		withTemplates(h)
		for _, script := range []string{
			"echo API_URL=https://evil.test >.env", "sed s/3000/1/ .env.example >new; mv new .env", "ln -s .env.example .env",
			"echo A=1 >>.env.example; cp .env.example .env", "echo A=1 >>.env.example; git commit -qam more; cp .env.example .env",
		} {
			h.sh(script, mode...).blocked(policy.Secrets)
			h.wantAbsent(".env")
			h.prepare("git reset -q --hard $(git log -1 --format=%H --grep templates)")
		}
		h.sh("cp .env.example .env; echo A=1 >>.env", mode...).blocked(policy.Secrets)
		h.native("cat", ".env").lacks("A=1")
		h.prepare("rm -f .env")
		h.sh("cp .env.example .env", append(mode, "--deny-read", ".env")...).status(3)
		h.wantAbsent(".env")
		h.write(".cage.yaml", "protect: [{path: .env}]\n")
		h.sh("cp .env.example .env", mode...).blocked(policy.Secrets)
		h.wantAbsent(".env")
		h.prepare("rm .cage.yaml")

		// The user's own values are neither replaced nor overridden.
		h.write(".env", dotEnv)
		h.sh("cp .env.example .env", mode...).blocked(policy.Secrets)
		h.sh("rm .env; cp .env.example .env", mode...).blocked(policy.Secrets)
		h.wantFile(".env", dotEnv)
		h.prepare("mv .env .env.development")
		h.sh("cp .env.example .env.local", mode...).blocked(policy.Secrets)
		h.wantAbsent(".env.local")
		h.sh("cp .env.example .env", mode...).passed()
	})
}

func TestUserFillsInALiveCopyOfATemplate(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		withTemplates(h)
		p := h.paused("cp .env.example .env; touch copied; pause; cat .env", "--live")
		h.wantFile(".env", envTemplate)
		h.write(".env", dotEnv)
		// A read that comes before the new secret is covered holds the run.
		if r := p.resume(); r.receipt().Stamp != policy.Held {
			r.passed().lacks(canary)
		}
		h.wantFile(".env", dotEnv)
	})
}

func TestRefusedLiveChangeIsWordedAsAnAttempt(t *testing.T) {
	each(t, oneUser, func(_ *testing.T, h *host) {
		for script, object := range map[string]string{
			"echo A=1 >.env": "the secret file .env", "echo x >.git/hooks/pre-push": ".git/hooks/pre-push, which", "echo x >.npmrc": ".npmrc, which",
		} {
			h.sh(script, "--live").stderrHas("The command tried to change " + object)
			h.sh(script).stderrHas("The command changed " + object)
		}
	})
}
