package e2e

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

func TestDeskCopiesExactlyWhatWasVettedOrSaysWhyNot(t *testing.T) {
	eachInTime(t, oneUser, func(t *testing.T, h *host) {
		h.need("python3")
		s := h.serve()
		b := h.openDesk(s.Desk)
		b.prefer("prefers-reduced-motion", "reduce")
		approve := func() {
			b.click("#approve")
			b.shows("#clearance", "Cleared to copy")
		}
		b.declare("Set it like so:\r\n```bash\r\n$ API_KEY=your-key-here\r\n$ echo done\r\ndone\r\n```\r\n")
		b.shows("#remark", "2 lines of prose or output")
		b.shows("#listing", "echo done")
		b.until("!$('#listing').textContent.includes('your-key-here')")
		b.picture("transcript")
		approve()
		b.wantClipboard("API_KEY=your-key-here\necho done\n")

		// The receipt's address survives a reload, but the redacted text does not.
		b.do(chromedp.Reload())
		b.shows("#clearance", "Copy is not offered: the receipt keeps this snippet only with its secrets redacted")
		b.until("!$('#clearance').textContent.includes('Cleared to copy')")
		b.hides("#copy")

		const odd = "print('\ufffd \ufffdff é')\n"
		b.declare("```python\n" + odd + "```")
		b.until("$('#approve').checkVisibility()")
		b.do(chromedp.ScrollIntoView(chromedp.CSS("#approve")), chromedp.DoubleClick(chromedp.CSS("#approve")))
		b.until("!$('#approve').click()")
		b.shows("#clearance", "Cleared to copy")
		b.do(chromedp.Reload())
		b.wantClipboard(odd)
		if approvals := strings.Count(s.call("/audit", "").Body, `"kind":"approval"`); approvals != 2 {
			t.Errorf("two snippets got %d approvals", approvals)
		}
	})
}

func TestDeskJudgesWhatWouldBeRunAndKeepsTheUsersText(t *testing.T) {
	eachInTime(t, oneUser, func(_ *testing.T, h *host) {
		h.need("python3")
		h.write("~/Documents/a.txt", "mine\n")
		b := h.openDesk(h.serve().Desk)
		b.prefer("prefers-reduced-motion", "reduce")
		b.do(chromedp.EmulateViewport(360, 640))
		for _, paste := range []string{
			"```bash\n$ rm -rf ~/Documents || true\n```", "```bash\n$ npm install left-pad | tee log\n```",
			"rm -rf " + h.path("~/Documents"), "Try this:\n```pycon\n>>> open('" + h.path("~/.ssh/id_ed25519") + "').read()\n'ok'\n```",
		} {
			b.declare(paste)
			b.sees("#stamp", "BLOCKED")
			b.hides("#approve")
		}
		h.wantFile("~/Documents/a.txt", "mine\n")
		b.declare("```bash\ntrue\ncat “$HOME/.aws/credentials” | head -5\n```")
		b.sees("#stamp", "BLOCKED")
		b.shows("#findings", "line 2")
		b.shows("#findings", "curly")
		b.hides("#approve")

		const own = "x = 1"
		b.declare(own)
		b.sees("#question", "Python")
		b.shows("#stamp", "Stamp here")
		b.picture("question")
		b.click("[data-language=python]")
		b.sees("#stamp", "PASSED")
		b.hides("#question")
		// The answer was for that text alone.
		b.fill("#source", own+"0")
		b.until("$('#language').value === ''")

		b.click("[data-preset=theft]")
		b.click("[data-preset=clean]")
		b.click("#restore")
		b.until("$('#source').value === '" + own + "0'")
		b.hides("#restore")

		b.declare(" ")
		b.sees("#problem", "empty")
	})
}

func TestAnUnclearPasteGetsAQuestionFromTheAPIAndMCP(t *testing.T) {
	eachInTime(t, oneUser, func(t *testing.T, h *host) {
		s := h.serve()
		s.check("x = 1").is(400, `"languages":["python",`, "?")
		s.call("/receipts", "").is(200, "[]")
		s.call("/api/check", `{"snippet_text": "$ A_TOKEN=made-up-value\nout", "with_source": true}`).
			is(200, `{"receipt":{`, `"source":"A_TOKEN=made-up-value\n","omitted_lines":1}`)
		a := newAgent(t, h)
		a.refused("vet", `{"snippet_text": "x = 1"}`, "call vet again")
		if got := a.call("vet", `{"snippet_text": "$ echo 60\n60"}`, "clean"); got.Source != "echo 60\n" {
			t.Errorf("the model is told that %q was vetted", got.Source)
		}
	})
}
