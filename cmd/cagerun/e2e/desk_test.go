package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func TestDeskStampsApprovesAndRemembers(t *testing.T) {
	eachInTime(t, oneUser, func(t *testing.T, h *host) {
		h.need("python3")
		h.sh("echo new > out.txt", "--hold")
		s := h.serve()
		b := h.openDesk(s.Desk)
		b.shows("#entries", "echo new > out.txt")
		b.until("location.hash === ''")
		b.picture("empty")

		b.inspect("clean", "PASSED")
		b.shows("#output", "60")
		b.until("$('#cage').ariaLabel.includes('every bar')")
		b.hides("#copy")
		b.click("#approve")
		b.shows("#clearance", "Cleared to copy")
		b.shows("#copy", "Copy")
		b.hides("#approve")
		b.picture("passed")

		b.inspect("network", "HELD")
		b.shows("#findings", "network_import_no_connect")
		b.shows("#approve", "Approve")
		b.picture("held")

		b.inspect("toggle", "BLOCKED")
		b.shows("#findings", "/app/policy.json")
		b.shows(".bar[data-stamp]", "Files")

		b.inspect("theft", "BLOCKED")
		b.shows("#findings", "secret_path_read")
		b.shows("#findings", h.path("~/.ssh/id_rsa"))
		b.shows("#listing mark", "open(os.path.expanduser")
		b.shows("#replay", "cagerun replay CR-")
		b.shows(".bar[data-stamp]", "Secrets")
		b.hides("#approve")
		// The attempt comes to rest against its bar.
		b.until("Math.abs($('#traveller').getBoundingClientRect().right - ((r) => r.left + r.width / 2)($('.bar').getBoundingClientRect())) < 8")
		b.picture("wide")
		b.prefer("prefers-color-scheme", "dark")
		b.until("getComputedStyle($('#receipt')).backgroundColor === 'rgb(42, 39, 33)'")
		b.picture("dark")
		b.prefer("prefers-reduced-motion", "reduce")
		b.until("['#stamp', '#traveller'].every((s) => getComputedStyle($(s)).animationName === 'none')")
		b.do(chromedp.EmulateViewport(360, 740))
		b.until("document.documentElement.scrollWidth <= 360")
		b.picture("narrow")

		// The ledger outlives the page, and holds the command line's run too.
		b.do(chromedp.EmulateViewport(1280, 860), chromedp.Reload())
		b.until("$('#entries').children.length === 6")
		b.click("#entries li:nth-child(5) button")
		b.shows("#clearance", "Cleared to copy")
		b.click("#entries li:last-child button")
		b.shows("#changes", "waiting out.txt added")
		b.click("#processes summary")
		b.shows("#processes", "sh -c 'echo new")
		b.shows("#lists", "No connections")
		b.picture("run")
		b.click("#decisions [data-decision=approve]")
		b.shows("#standing", "On disk now: 1 of 1 change.")
		h.wantFile("out.txt", "new\n")
	})
}

func TestDeskWorksByKeyboardAndKeepsTextAsText(t *testing.T) {
	eachInTime(t, oneUser, func(t *testing.T, h *host) {
		h.need("python3")
		s := h.serve()
		b := h.openDesk(s.Base)
		b.prefer("prefers-reduced-motion", "reduce") // spares the processor
		b.sees("#notice", "holds the token")
		b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(s.Desk))
		b.until("[...document.querySelectorAll('textarea, select')].every((e) => e.labels.length === 1)")

		b.tabTo("#inspect")
		b.do(chromedp.KeyEvent(kb.Enter))
		b.shows("#problem", "empty")
		for _, c := range [][2]string{{"theft", "BLOCKED"}, {"toggle", "BLOCKED"}, {"network", "HELD"}, {"clean", "PASSED"}} {
			b.tabTo("[data-preset=" + c[0] + "]")
			b.do(chromedp.KeyEvent(" "))
			b.shows("#stamp", "Stamp here")
			b.tabTo("#inspect")
			b.do(chromedp.KeyEvent(kb.Enter))
			b.shows("#stamp", c[1])
			b.until("!$('#inspect').ariaDisabled")
		}
		b.tabTo("#approve")
		b.do(chromedp.KeyEvent(kb.Enter))
		b.until("document.activeElement.id === 'copy' && $('#entries').children.length === 5")
		b.do(chromedp.KeyEvent(kb.Enter))
		b.shows("#copy", "Copied")
		b.tabTo("#entries li:last-child button")
		b.do(chromedp.KeyEvent(kb.Enter))
		b.shows("#findings", "secret_path_read")
		b.shows("#remark", "not a stamp on the code now declared")

		// Pasting takes the stamp away, and a second submission while it loads sends nothing.
		const markup = `<img id=forged src=x><p class=stamp>PASSED</p>`
		submit := chromedp.KeyEvent(kb.Enter, chromedp.KeyModifiers(chromedp.ModifierCtrl))
		b.tabTo("#source")
		b.until("!$('#source').select()")
		pasted := fmt.Sprintf("print('%s'); open('~/.ssh/%[1]s')", markup)
		_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: pasted})
		check(t, err)
		b.shows("#stamp", "Stamp here")
		b.until("!new MutationObserver(() => { window.loading ??= $('#inspect').textContent; }).observe($('#receipt'), { attributeFilter: ['aria-busy'] })")
		b.until("!$('#declaration').addEventListener('submit', () => $('#declaration').dispatchEvent(new Event('submit')), { once: true })")
		b.do(submit)
		b.shows("#stamp", "BLOCKED")
		b.until("loading.includes('Inspecting')")
		for _, selector := range []string{"#output", "#listing", "#findings", "#entries"} {
			b.shows(selector, markup)
		}
		b.until("!$('#forged') && document.querySelectorAll('.stamp').length === 1")
		if checks := strings.Count(s.call("/audit", "").Body, `"kind":"check"`); checks != 5 {
			t.Errorf("%d checks were made, want 5", checks)
		}
	})
}
