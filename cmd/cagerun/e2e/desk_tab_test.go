package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// A tab is headless Chromium, in the network namespace of a host.
type tab struct {
	t   testing.TB
	ctx context.Context
}

func (h *host) openDesk(url string) *tab {
	h.t.Helper()
	h.need("chromium", "nsenter")
	chromium, _ := h.lookPath("chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(chromium), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Env("HOME="+h.mkdir(h.Base+"/browser")))
	if network := h.Network(); network != nil {
		options = append(options, chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) {
			cmd.Args = append([]string{"nsenter", fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), network.Fd())}, cmd.Args...)
			cmd.Path, _ = h.lookPath("nsenter")
		}))
	}
	ctx, stop := context.WithTimeout(context.Background(), patience)
	h.t.Cleanup(stop)
	ctx, stop = chromedp.NewExecAllocator(ctx, options...)
	h.t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	h.t.Cleanup(stop)
	b := &tab{h.t, ctx}
	b.do(chromedp.EmulateViewport(1280, 860), chromedp.Navigate(url))
	if slowdown > 1 { // emulated, the animation leaves a snippet too little of the processor for its time limit
		b.prefer("prefers-reduced-motion", "reduce")
	}
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	check(b.t, chromedp.Do(b.ctx, steps...))
}

// until waits for a JavaScript expression to be true. In it, $ finds an element.
func (b *tab) until(expression string) {
	b.t.Helper()
	script := "(($) => Boolean(" + expression + "))((s) => document.querySelector(s))"
	for began := time.Now(); b.ctx.Err() == nil && time.Since(began) < patience/3; time.Sleep(stretched(50 * time.Millisecond)) {
		if ok, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](script)); ok && err == nil {
			return
		}
	}
	page, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText")) // empty if the browser is gone
	b.t.Fatalf("never true: %s\nthe page shows:\n%s", expression, page)
}

func (b *tab) shows(selector, text string) {
	b.t.Helper()
	b.until(fmt.Sprintf("$(%q)?.checkVisibility() && $(%[1]q).textContent.replaceAll('\\n', ' ').includes(%q)", selector, text))
}

func (b *tab) hides(selector string) {
	b.t.Helper()
	b.until(fmt.Sprintf("!$(%q)?.checkVisibility()", selector))
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.until(fmt.Sprintf("$(%q)?.checkVisibility()", selector))
	b.do(chromedp.ScrollIntoView(chromedp.CSS(selector)), chromedp.Click(chromedp.CSS(selector)))
}

// inspect stamps a preset, and waits until the desk is ready for the next.
func (b *tab) inspect(preset, stamp string) {
	b.t.Helper()
	b.click("[data-preset=" + preset + "]")
	b.click("#inspect")
	b.shows("#stamp", stamp)
	b.until("!$('#inspect').ariaDisabled")
}

// tabTo presses Tab until the element has the focus, visibly.
func (b *tab) tabTo(selector string) {
	b.t.Helper()
	script := fmt.Sprintf("document.activeElement.matches(%q) && getComputedStyle(document.activeElement).outlineStyle === 'solid'", selector)
	for range 60 {
		b.do(chromedp.KeyEvent(kb.Tab))
		if there, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](script)); err == nil && there {
			return
		}
	}
	b.t.Fatalf("Tab never reaches %s", selector)
}

func (b *tab) prefer(feature, value string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: feature, Value: value}}})
	check(b.t, err)
}

// picture saves a screenshot if $CAGERUN_SCREENSHOTS names a folder.
func (b *tab) picture(name string) {
	b.t.Helper()
	if dir := os.Getenv("CAGERUN_SCREENSHOTS"); dir != "" {
		b.until("document.getAnimations().length === 0")
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		check(b.t, err)
		check(b.t, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o644))
	}
}

// evaluate gives the value of a JavaScript expression, once that has settled if it is a promise.
func evaluate[T any](b *tab, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T]("(($) => "+expression+")((s) => document.querySelector(s))", chromedp.EvalAwaitPromise))
	check(b.t, err)
	return value
}

// fill gives a field a value, as typing or choosing would. It waits for a list to have that option.
func (b *tab) fill(selector, value string) {
	b.t.Helper()
	b.until(fmt.Sprintf("($(%q).value = %s, !$(%[1]q).value === !%[2]s) && $(%[1]q).dispatchEvent(new Event('input', { bubbles: true }))", selector, jsonText(value)))
}

// declare pastes a text and has it inspected.
func (b *tab) declare(text string) {
	b.t.Helper()
	b.until("!$('#inspect').ariaDisabled")
	b.fill("#source", text)
	b.click("#inspect")
}

// sees is shows for a text that must also be within the window.
func (b *tab) sees(selector, text string) {
	b.t.Helper()
	b.shows(selector, text)
	b.until(fmt.Sprintf("((r) => r.top >= 0 && r.bottom <= innerHeight + 1 && r.right <= innerWidth)($(%q).getBoundingClientRect())", selector))
}

// wantClipboard presses Copy, and reads what another program would then paste.
func (b *tab) wantClipboard(want string) {
	b.t.Helper()
	for _, name := range []string{"clipboard-read", "clipboard-write"} {
		_, err := chromedp.CallBrowser(b.ctx, browser.SetPermission, browser.SetPermissionParams{Permission: &browser.PermissionDescriptor{Name: name}, Setting: browser.PermissionSettingGranted})
		check(b.t, err)
	}
	b.click("#copy")
	b.shows("#copy", "Copied")
	if got := evaluate[string](b, "navigator.clipboard.readText()"); got != want {
		b.t.Errorf("the clipboard has %q, want %q", got, want)
	}
}

// lists waits until the ledger has exactly these receipts.
func (b *tab) lists(ids ...string) {
	b.t.Helper()
	b.until(fmt.Sprintf("[...document.querySelectorAll('#entries button')].map((e) => e.dataset.id).join() === %q", strings.Join(ids, ",")))
}
