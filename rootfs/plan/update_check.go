package plan

import "slices"

// wranglerMarkers show a project that uses Wrangler, or is about to install it.
var wranglerMarkers = []string{"node_modules/wrangler", "node_modules/.pnpm/node_modules/wrangler", "wrangler.toml", "wrangler.json", "wrangler.jsonc"}

// answerUpdateCheck turns off an update check that no variable does. Before nearly every
// command, Wrangler has npm's update-check read ~/.npmrc and ask the registry, which from a
// project's dependency cannot be told from a theft. It does neither while it has a recent answer.
func (p *Plan) answerUpdateCheck() {
	const path = "/tmp/update-check/wrangler-latest.json"
	if !p.shown(path) && (slices.ContainsFunc(wranglerMarkers, p.inProject) || p.commandWords()["wrangler"]) {
		p.Provide(path, []byte(`{"latest": "0.0.0", "lastUpdate": 1e15}`))
	}
}
