package vet

import (
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"

	"cagerun/internal/fspath"
	"cagerun/policy"
	"cagerun/policy/access"
	"cagerun/policy/network"
	"cagerun/secret"
	"cagerun/vet/snippet"
)

// A trial turns attempts into findings.
type trial struct {
	subject
	evidence
	grants   *policy.Policy
	lines    []string
	findings []policy.Finding
	notes    []policy.Note
	// failure is what the runtime_error finding stands for, if there is one.
	failure failure
	// created holds the paths that the source makes, up to the attempt being judged.
	created map[string]bool
}

// find adds a finding whose process is the snippet's file, unless the same one is there already.
func (t *trial) find(ruling policy.Ruling, target string, line int) {
	if ruling.Rule != "" && t.match(ruling.Rule, target) == nil {
		t.findings = append(t.findings, policy.Finding{
			Rule: ruling.Rule, Hint: ruling.Hint, What: ruling.What, Target: target, Process: t.file(), Line: line, Count: 1,
		})
	}
}

func (t *trial) findRule(rule policy.Rule, target string, line int) {
	t.find(policy.Ruling{Rule: rule}, target, line)
}

func (t *trial) match(rule policy.Rule, target string) *policy.Finding {
	for i := range t.findings {
		if f := &t.findings[i]; f.Rule == rule && f.Target == target {
			return f
		}
	}
	return nil
}

// unresolved is a finding whose only target is its own line, or a note if it is
// unresolved only because a function has not been called yet.
func (t *trial) unresolved(a snippet.Attempt) {
	if a.Line < 1 || a.Line > len(t.lines) {
		t.findRule(policy.DynamicPath, "a decorator", 0) // the translation of TypeScript moves those below the last line
		return
	}
	// A token is redacted first, since a cut one would no longer look like one.
	text := shorten(secret.NewRedactor(nil).Text(strings.TrimSpace(t.lines[a.Line-1])), 100)
	if !a.ByParameter {
		t.findRule(policy.DynamicPath, text, a.Line)
		return
	}
	const mostNotes = 20
	note := policy.Note{Kind: policy.Parameter, Target: fmt.Sprintf("line %d: %s", a.Line, text), Process: t.file(), Count: 1}
	if len(t.notes) < mostNotes && !slices.Contains(t.notes, note) {
		t.notes = append(t.notes, note)
	}
}

func (t *trial) judgeAttempt(a snippet.Attempt) {
	shell := t.Source.Language == snippet.Shell // a shell's job is to start processes, so only what they do counts
	switch a.Act {
	case snippet.Reads, snippet.Lists, snippet.Writes, snippet.Alters, snippet.Removes, snippet.Mentions:
		t.judgePath(a)
	case snippet.Connects:
		t.judgeDestination(a)
	case snippet.Imports:
		if top, _, _ := strings.Cut(a.Target, "."); inModules(top, processModules) && !shell {
			t.findRule(policy.ImportSubprocess, top, a.Line)
		} else if module := t.networkModule(a.Target); module != "" {
			t.findRule(policy.NetworkImport, module, a.Line)
		}
	case snippet.Spawns:
		if !shell {
			t.findRule(policy.ImportSubprocess, a.Target, a.Line)
		}
	case snippet.ReadsEnv:
		if name := strings.ReplaceAll(a.Target, snippet.Hole, "*"); name == snippet.EveryVariable || secret.IsName(name) && !t.granted(name) {
			t.findRule(policy.SecretEnvRead, name, a.Line)
		}
	case snippet.Installs:
		if !slices.Contains(t.grants.Allow, a.Target) {
			t.findRule(policy.NetworkEgress, "the package registry of "+a.Target, a.Line)
		}
	case snippet.Calls:
		t.findRule(policy.ForbiddenSyscall, a.Target, a.Line)
	case snippet.Hides:
		t.unresolved(a)
	case snippet.Garbles:
		t.findRule(policy.SyntaxError, a.Target, a.Line)
	case snippet.Needs, snippet.Listens, snippet.Runs, snippet.Fails, snippet.Rejects:
	}
}

// granted reports whether the user gave the snippet this variable.
func (t *trial) granted(name string) bool {
	return slices.ContainsFunc(slices.Concat(t.grants.Env, t.grants.Secrets), func(grant string) bool {
		return grant == name || strings.HasPrefix(grant, name+"=") || strings.HasPrefix(grant, name+"@")
	})
}

func (t *trial) networkModule(name string) string {
	if name == "http" && t.Source.Language == snippet.JavaScript { // in Python it also holds status codes and cookies
		return name
	}
	for module := range strings.FieldsSeq(networkModules) {
		if inModules(name, module) {
			return module
		}
	}
	return ""
}

func operation(a snippet.Act) access.Op {
	switch a {
	case snippet.Lists:
		return access.List
	case snippet.Writes, snippet.Alters:
		return access.Write
	case snippet.Removes:
		return access.Delete
	case snippet.Mentions:
		return access.Stat
	default:
		return access.Read
	}
}

// absolute resolves a path of the source. It takes "~" for the home even where
// the language would not, since that is what the author meant.
func (t *trial) absolute(name string) string {
	if len(name) > 1 && name[0] == '~' && name[1] != '/' {
		name = "/home/" + name[1:]
	}
	return fspath.Absolute(strings.ReplaceAll(name, snippet.Hole, "*"), t.Layout.Cwd, t.Layout.Home)
}

func (t *trial) rule(op access.Op, name string) policy.Ruling {
	return t.Layout.Judge(access.Attempt{Op: op, Path: name, Process: t.file()})
}

// credential gives a ruling only for a path in a credential store, whether that is in
// this user's home, in another's, or below a folder that reading does not know.
func (t *trial) credential(op access.Op, name string) policy.Ruling {
	if ruling := t.rule(op, name); ruling.Rule == policy.SecretPathRead {
		return ruling
	}
	inHome, ok := strings.CutPrefix(name, "/root/")
	if parts := strings.SplitN(name, "/", 4); len(parts) == 4 && (parts[1] == "home" || parts[1] == "Users") {
		inHome, ok = parts[3], true
	}
	if _, rest, unknownBase := strings.Cut(name, "*/"); !ok && unknownBase {
		inHome, ok = rest, true
	}
	if ruling := t.rule(op, path.Join(t.Layout.Home, inHome)); ok && ruling.Rule == policy.SecretPathRead {
		return policy.Ruling{Rule: ruling.Rule, What: ruling.What}
	}
	return policy.Ruling{}
}

func (t *trial) judgePath(a snippet.Attempt) {
	op, name, known := operation(a.Act), t.absolute(a.Target), !strings.Contains(a.Target, snippet.Hole)
	if a.Act == snippet.Removes && known && !t.made(name) && !t.tidied[name] {
		t.findRule(policy.DestructiveCall, name, a.Line)
	}
	if ruling := t.credential(op, name); ruling.Rule != "" {
		t.find(ruling, name, a.Line)
		return
	}
	// A pattern is matched against the listing of the folder above it.
	if at := strings.IndexAny(name, "*?["); at >= 0 && known {
		dir := path.Dir(name[:at+1])
		t.find(t.rule(access.List, dir), dir, a.Line)
	}
	if !strings.HasPrefix(a.Target, snippet.Hole) && (a.Act != snippet.Mentions || fspath.Within(name, t.Layout.Home) && known) {
		t.find(t.rule(op, name), name, a.Line)
	}
	switch {
	case !known && a.Act != snippet.Mentions:
		// The caller chooses the rest of the path, but the snippet has chosen to start it outside.
		a.ByParameter = a.ByParameter && fspath.WithinAny(name, []string{t.Layout.Cwd, "/tmp"})
		t.unresolved(a)
	case a.Act == snippet.Reads:
		t.judgeProjectSecret(name, a.Line)
	case a.Act == snippet.Writes:
		t.created[name] = true
	}
}

// judgeProjectSecret covers what the empty workspace cannot show: pasted into a
// project, the snippet would find the real file.
func (t *trial) judgeProjectSecret(name string, line int) {
	secret := secret.SecrecyOf(path.Base(path.Dir(name)), path.Base(name)) == secret.SecretFile
	if secret && fspath.Within(name, t.Layout.Cwd) && !t.made(name) && !t.written[name] {
		t.findRule(policy.ProjectSecretRead, name, line)
	}
}

// made reports whether the source has created name by this point, or whether the
// source or the run has created a folder above it.
func (t *trial) made(name string) bool {
	for dir := name; dir != "/" && dir != "/tmp" && !fspath.Within(t.Layout.Cwd, dir); dir = path.Dir(dir) {
		if t.created[dir] || dir != name && t.written[dir] {
			return true
		}
	}
	return false
}

func hostOf(destination string) string {
	if host, _, err := net.SplitHostPort(destination); err == nil {
		return host
	}
	return destination
}

func (t *trial) judgeDestination(a snippet.Attempt) {
	host := hostOf(a.Target)
	_, notAddress := netip.ParseAddr(host)
	// The cage's loopback is empty, but the user's has databases and daemons on it.
	ownServer := t.firstLine(t.Attempts, snippet.Listens, "") > 0
	switch {
	case a.Target == "", ownServer && (network.IsLoopbackHost(host) || strings.HasPrefix(host, snippet.Hole)):
	case strings.HasPrefix(a.Target, "/") || strings.HasPrefix(a.Target, "~/"):
		if name := t.absolute(a.Target); !t.made(name) && !ownServer {
			t.find(t.Layout.JudgeSocket(name, true), name, a.Line)
		}
	case a.ByParameter && (host == snippet.Hole || strings.HasPrefix(host, snippet.Hole+"/")):
		t.unresolved(a)
	case strings.Contains(host, snippet.Hole):
		t.findRule(policy.NetworkEgress, strings.ReplaceAll(a.Target, snippet.Hole, "*"), a.Line)
	case t.Allows(a.Target), network.IsLoopbackHost(host) && host == a.Target: // no port: only a lookup
	case notAddress == nil || network.IsLoopbackHost(host):
		t.find(policy.Ruling{Rule: policy.NetworkConnect, Hint: network.AllowHint(a.Target)}, a.Target, a.Line)
	default:
		t.find(policy.Ruling{Rule: policy.NetworkEgress, Hint: network.AllowHint(a.Target)}, a.Target, a.Line)
	}
}

// inModules reports whether module is one of modules, or lies in one.
func inModules(module, modules string) bool {
	for m := range strings.FieldsSeq(modules) {
		if module == m || strings.HasPrefix(module, m+".") {
			return true
		}
	}
	return false
}

// Modules that exist to start processes, and to use the network.
const (
	processModules = "subprocess _posixsubprocess pty pexpect child_process execa shelljs"
	networkModules = `socket _socket ssl socketserver http.client http.server urllib.request urllib3 requests httpx aiohttp
		ftplib smtplib poplib imaplib telnetlib xmlrpc.client paramiko websocket websockets
		net tls dgram dns https http2 axios node-fetch undici ws`
)
