package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
)

// row selects the row of a changed path.
func row(path string) string { return fmt.Sprintf(".row:has(> details > [data-path=%q])", path) }

// decide presses a decision's button within scope. Discard asks again.
func (b *tab) decide(scope, decision string) {
	b.t.Helper()
	button := scope + " > [data-decision=" + decision + "]"
	b.click(button)
	if decision == "discard" {
		b.shows(button, "for good?")
		b.click(button)
	}
}

func (b *tab) decideOn(path, decision string) {
	b.t.Helper()
	b.decide(row(path)+" > .decisions", decision)
}

func TestDeskReviewsARunFileByFile(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.write("a.txt", "one\ntwo\n")
		id := h.sh(`sed -i s/two/2/ a.txt; echo '<b id=forged>' >b.txt; rm README.md; printf 'x\0' >"$(printf 'odd\377')"
			mkdir -p node_modules/p; for i in $(seq 30); do echo $i >node_modules/p/$i.js; done`, "--hold").receipt().ID
		s := h.serve()
		b := h.openDesk(s.Desk + "&receipt=" + id)
		b.prefer("prefers-reduced-motion", "reduce")
		b.shows("#project", h.Work)
		b.shows("#command", "sed -i s/two/2/ a.txt")
		b.shows("#standing", "On disk now: 0 of 34 changes. 34 waiting")
		b.shows(row("a.txt")+" del", "-two")
		b.shows(row("a.txt")+" ins", "+2")
		b.shows(row("b.txt")+" ins", "<b id=forged>")
		b.shows(row("odd\ufffdff"), "binary")
		b.shows(row("node_modules"), "30 waiting")
		b.hides(row("node_modules/p/7.js"))
		b.shows("#entries [data-state]", "waiting")
		b.picture("review")
		b.click(row("node_modules") + " summary")
		b.click(row("node_modules/p/7.js") + " summary")
		b.shows(row("node_modules/p/7.js")+" ins", "+7")
		b.click(row("node_modules") + " summary")

		b.decideOn("a.txt", "approve")
		b.shows("#standing", "On disk now: 1 of 34 changes. 33 waiting")
		b.shows(row("a.txt"), "applied")
		h.wantFile("a.txt", "one\n2\n")
		h.wantAbsent("b.txt")
		b.decideOn("README.md", "discard")
		b.shows(row("README.md"), "discarded")
		b.decideOn("odd\ufffdff", "approve")
		b.shows("#standing", "2 of 34")
		h.wantFile("odd\xff", "x\x00")

		// A conflict is reported at the button that met it, however small the window.
		b.do(chromedp.EmulateViewport(360, 640))
		h.write("b.txt", "host\n")
		b.decideOn("b.txt", "approve")
		b.sees("#problem", "b.txt")
		b.until("document.documentElement.scrollWidth <= 360")
		b.picture("review-narrow")
		h.wantFile("b.txt", "host\n")
		b.decideOn("b.txt", "discard")
		b.shows(row("b.txt"), "discarded")
		b.decide("#decisions", "approve")
		b.shows("#standing", "On disk now: 32 of 34 changes. 2 discarded.")
		b.hides("#entries [data-state]:not([hidden])")
		h.wantFile("node_modules/p/7.js", "7\n")
		h.wantFile("README.md", "# app\n")

		b.decideOn("a.txt", "undo")
		b.shows("#standing", "31 of 34")
		h.wantFile("a.txt", "one\ntwo\n")
		b.decide("#decisions", "undo")
		b.shows("#standing", "On disk now: 0 of 34 changes. 32 undone, 2 discarded.")
		h.wantAbsent("node_modules")

		// What is done in a terminal shows by itself.
		h.cagerun("approve", id, "a.txt").status(0)
		b.shows("#standing", "1 of 34")
		h.write("a.txt", "edited\n")
		b.until("dispatchEvent(new Event('focus'))")
		b.shows(row("a.txt"), "edited since")
		h.write("a.txt", "one\n2\n")
		h.cagerun("undo", id).status(0)
		b.shows("#standing", "0 of 34")
		b.decide("#decisions", "discard")
		b.shows("#standing", "On disk now: 0 of 34 changes. 34 discarded.")
		b.until("!$('#changes button') && !$('#forged')")
		h.wantFile("a.txt", "one\ntwo\n")
		h.cagerun("verify").status(0)
	})
}

func TestDeskShowsABlockedRunAndNeverAppliesIt(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		r := h.sh("echo x >made; for i in $(seq 140); do cat ~/.ssh/key$i; done").receipt()
		s := h.serve()
		b := h.openDesk(s.Desk + "&receipt=" + r.ID)
		b.shows("#dropped", fmt.Sprintf("lists %d of %d findings", len(r.Findings), len(r.Findings)+r.Dropped.Findings))
		b.shows("#standing", "0 of 1 change. 1 withheld. A BLOCKED run cannot be approved.")
		b.shows(row("made")+" ins", "+x")
		b.hides("[data-decision=approve]")
		b.picture("blocked-run")
		s.call("/api/approve", `{"receipt_id": "`+r.ID+`", "paths": ["made"]}`).is(403)
		s.call("/api/salvage", `{"receipt_id": "`+r.ID+`"}`).is(404)
		b.decide("#decisions", "discard")
		b.shows("#standing", "1 discarded")
		h.wantAbsent("made")
	})
}

func TestDeskFollowsARunningCageAndAnswersItsQuestions(t *testing.T) {
	each(t, oneUser, func(t *testing.T, h *host) {
		h.need("curl")
		w := newWorld(h)
		s := h.serve()
		b := h.openDesk(s.Desk)
		p := h.startPiped(h.caged("--ask", "--", "sh", "-c", "read go; cat ~/.ssh/id_ed25519; curl -s http://"+apiHost+"; curl -s http://no.example.test; echo over; read end"))
		b.shows("#cages", "No findings so far")
		b.shows("#cages", h.Work)
		p.send("\n")
		b.shows("#cages .seen", "secret_path_read")
		b.shows("#cages .so-far", "BLOCKED so far")
		b.shows("#cages .questions", apiHost)
		b.sees("#to-running", "1 running, 1 question")
		b.picture("running")
		w.neverSaw(apiHost)
		b.click("[data-allow=true]")
		p.expect("hello from " + apiHost)
		b.shows("#cages .questions", "no.example.test")
		s.call("/api/answer", `{"receipt_id": "../x", "host": "no.example.test", "allow": true}`).is(404)
		s.call("/api/answer", `{"receipt_id": "x", "host": "no.example.test"}`).is(400)
		b.click("[data-allow=false]")
		p.expect("over")
		b.shows("#cages .seen", "no.example.test")
		w.neverSaw("no.example")
		p.send("\n")
		b.lists(p.wait().receipt().ID)
		b.hides("#running")
	})
}

func TestServeDecidesByPathAndLogsOneApproval(t *testing.T) {
	eachInTime(t, rootAndUser, func(t *testing.T, h *host) {
		s := h.serve()
		run := h.sh("mkdir d; echo 1 >d/a; echo 2 >d/b; seq 100000 >long; chmod 0 d/a", "--hold").receipt().ID
		body := func(paths string) string { return `{"receipt_id": "` + run + `", "paths": ` + paths + `}` }
		for _, paths := range []string{`[]`, `[""]`, `["other"]`, `["../d"]`, `"d"`} {
			s.call("/api/discard", body(paths)).is(400)
		}
		s.call("/receipts/"+run+"/diff?path=d/a", "").is(200, `\n+1\n`, `"cut":false`)
		s.call("/receipts/"+run+"/diff?path=long", "").is(200, `"cut":true`)
		s.call("/receipts/"+run+"/diff?path=/etc/passwd", "").is(400)
		s.call("/api/discard", body(`["long"]`)).is(200, `"changes":1`)
		s.call("/receipts/"+run+"/changes", "").is(200, `"counts":{"discarded":1,"waiting":2}`)

		for _, id := range []string{run, answered[struct {
			ID string `json:"receipt_id"`
		}](s.check("#!/bin/sh\ntrue")).ID} {
			answers := make([]*answer, 6)
			var calls sync.WaitGroup
			for i := range answers {
				calls.Go(func() { answers[i] = s.approve(id) })
			}
			calls.Wait()
			for _, a := range answers {
				a.is(200, answers[0].Body)
			}
			if approvals := strings.Count(s.call("/audit", "").Body, `"approves":"`+id); approvals != 1 {
				t.Errorf("%s has %d approvals", id, approvals)
			}
		}
		h.wantFile("d/b", "2\n")
		h.wantAbsent("long")
		h.write("d/b", "host\n")
		s.call("/api/undo", body("null")).is(409, "d/b")
		s.call("/api/undo", body(`["d/a"]`)).is(200, `"changes":1`)
		h.wantAbsent("d/a")
	})
}
