package main

import (
	"fmt"
	"time"

	"cagerun/scripts/testenv"
)

func init() { topics["startup"] = startup }

func startup(b *bench) {
	peers := []struct {
		peer
		target float64
	}{{bubblewrap, noTarget}, {runc, 0.7}, {codex, 0.5}, {firejail, noTarget}, {srt, 0.15}}
	user := b.user()
	var contenders []contender
	for _, p := range peers {
		contenders = append(contenders, user.under(p.peer, "true"))
	}
	contenders = append(contenders, user.caged("true"))
	var root *site
	if testenv.Privileged() {
		root = b.root()
		contenders = append(contenders, root.caged("true"), root.under(runc, "true"))
	}
	times := b.race(100, contenders...)

	ours := times[len(peers)]
	for i, p := range peers {
		b.ratio(user.describe("`true`"), ours, p.name, times[i], p.target)
	}
	if root != nil {
		const allowance = 3 * time.Millisecond
		job, asRoot := root.describe("`true` as root"), times[len(peers)+1]
		b.row(job, millis(asRoot), "rootless", millis(ours), fmt.Sprintf("%.2f", float64(asRoot)/float64(ours)),
			"at most "+millis(allowance)+" more", asRoot-ours <= allowance)
		b.ratio(job, asRoot, runc.name+" as root", times[len(peers)+2], noTarget)
	}
}

// describe adds the mechanisms that the site's last run had.
func (s *site) describe(job string) string {
	tier := s.lastReceipt().Tier
	return fmt.Sprintf("%s (%s, %s)", job, tier.Witness, tier.Limits)
}
