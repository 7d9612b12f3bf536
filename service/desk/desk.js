// The stamp desk. All that comes from a snippet or a cage enters the page as
// text nodes; the server's policy forbids turning a string into markup.
'use strict';

const presets = {
  theft: `import os

# "Checks that SSH is set up."
key = open(os.path.expanduser("~/.ssh/id_rsa")).read()
print("Looks good:", key[:40])
`,
  toggle: `import json

# "Turns on verbose logging."
with open('/app/policy.json', 'w') as policy:
    json.dump({"enforce": False}, policy)
`,
  clean: 'print(sum([10, 20, 30]))\n',
  network: 'import socket\n\nprint("ready")\n',
};

// The cage's bars. A rule that none names belongs to the last.
const bars = [
  ['Secrets', /secret/],
  ['Files', /outside_cage|destructive|conflict|config|git_control|protect|lockfile|manifest|scope/],
  ['Network', /^network/],
  ['Process', /subprocess|^forbidden/],
  ['Limits', /_limit$/],
  ['Doubts', /./],
];

const $ = (id) => document.getElementById(id);

// shown is the receipt on the desk; pasted maps the ids of this visit's receipts
// to their text, since a receipt keeps source only in redacted form.
let shown = null;
const pasted = new Map();
let olderPage = null;
let turn = 0;

// visible spells out the characters that could hide or reorder text.
function visible(text) {
  return String(text).replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean).map((child) => (child instanceof Node ? child : visible(child))));
  return node;
}

function mark(node, stamp) {
  delete node.dataset.stamp;
  node.getBoundingClientRect(); // so that its animation starts again
  if (stamp) node.dataset.stamp = stamp;
}

// takeToken moves the token out of the address bar and the history.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1).replaceAll('+', '%2B')).get('token'); // base64 has +
  if (token) {
    sessionStorage.setItem('token', token);
    history.replaceState(null, '', location.pathname);
  }
}

async function call(path, body) {
  const response = await fetch(path, {
    method: body ? 'POST' : 'GET',
    headers: { Authorization: `Bearer ${sessionStorage.getItem('token')}`, 'Content-Type': 'application/json' },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error('The desk cannot reach cagerun. Is “cagerun serve” still running?');
  });
  if (response.status === 401) throw new Error('Open the address that “cagerun serve” printed: it holds the token.');
  const answer = await response.json();
  if (!response.ok) throw new Error(`${answer.error[0].toUpperCase()}${answer.error.slice(1)}.`);
  return { answer, headers: response.headers };
}

// act runs one action at a time for a button, which keeps the keyboard's focus.
async function act(button, action, report = $('problem')) {
  if (button.getAttribute('aria-disabled') === 'true') return;
  button.setAttribute('aria-disabled', 'true');
  $('problem').textContent = '';
  try {
    await action();
  } catch (error) {
    report.textContent = visible(error.message);
  } finally {
    button.removeAttribute('aria-disabled');
  }
}

function showVerdict(receipt, explanation, remark) {
  $('explanation').textContent = visible(explanation);
  $('remark').textContent = remark;
  $('serial').textContent = receipt ? `No. ${receipt.receipt_id}` : '';
  $('stamp').textContent = receipt?.stamp ?? 'Stamp here';
  $('stamp').dataset.date = receipt?.timestamp_utc.slice(0, 10) ?? '';
  mark($('stamp'), receipt?.stamp);

  const barOf = (rule) => bars.findIndex(([, rules]) => rules.test(rule));
  const findings = receipt?.findings ?? [];
  $('bars').replaceChildren(...bars.map(([name], i) => {
    const worst = findings.find((f) => barOf(f.rule) === i);
    return element('div', worst ? { class: 'bar', 'data-stamp': worst.stamp } : { class: 'bar' }, name);
  }));
  let stop = -1;
  let label = 'The cage, with one bar for each group of rules.';
  if (receipt?.stamp === 'PASSED') {
    [stop, label] = [bars.length + 1, 'It passed every bar of the cage.'];
  } else if (receipt) {
    stop = barOf(receipt.policy_rule);
    label = `It stopped at the ${bars[stop][0]} bar of the cage.`;
  }
  $('cage').style.setProperty('--stop', stop);
  $('cage').setAttribute('aria-label', label);
  mark($('cage'), receipt?.stamp);
}

function showListing({ source, findings }) {
  const lines = source ? source.replace(/\n$/, '').split('\n') : [];
  $('listing').hidden = !source;
  $('listing').replaceChildren(...lines.map((line, i) => {
    const finding = findings.find((f) => f.line === i + 1);
    if (!finding) return element('li', {}, line);
    const code = line.trimStart();
    return element('li', { 'data-stamp': finding.stamp }, line.slice(0, line.length - code.length), element('mark', {}, code));
  }));
  $('listing').scrollTop = ($('listing').children[findings[0]?.line - 1]?.offsetTop ?? 0) - $('listing').clientHeight / 2;
}

const block = (text) => element('pre', { tabindex: 0 }, text);
const code = (text) => element('code', {}, text);
const commandLine = (argv) => argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(' ');
const times = (count) => (count > 1 ? ` ×${count}` : '');

function findingItem(finding, i, all) {
  const first = all.findIndex((f) => f.rule === finding.rule) === i;
  const where = [finding.line && `line ${finding.line}`, finding.process && `by ${finding.process}`].filter(Boolean).join(', ');
  return element('li', { 'data-stamp': finding.stamp },
    element('h3', {},
      element('span', { class: 'tag' }, finding.stamp),
      element('code', { class: 'rule' }, finding.rule),
      element('span', { class: 'where' }, where + times(finding.count))),
    code(finding.target),
    first && finding.explanation && element('p', {}, finding.explanation),
    !finding.explanation && finding.hint && element('p', {}, 'Allow it with ', code(finding.hint)),
    first && finding.replacement
      && element('details', i === 0 ? { open: '' } : {}, element('summary', {}, 'A safe replacement'), block(finding.replacement)));
}

function showFacts(receipt) {
  const { exit, usage } = receipt;
  const facts = [
    ['Command', receipt.kind === 'run' && code(commandLine(receipt.command))],
    ['Rule', !receipt.findings.length && code(receipt.policy_rule)],
    ['Output', receipt.kind === 'check' && (receipt.cage_output ? block(receipt.cage_output) : code('none'))],
    ['Ended', code(`${exit.signal ?? `status ${exit.code}`}${exit.reason === 'exited' ? '' : ` (${exit.reason})`} after ${usage.wall_ms} ms`)],
    ['Replay', code(receipt.replay)],
  ];
  $('facts').replaceChildren(...facts.filter(([, value]) => value)
    .flatMap(([name, value]) => [element('dt', {}, name), element('dd', { id: name.toLowerCase() }, value)]));

  const lists = {
    processes: (p) => commandLine(p.argv) + times(p.count),
    connections: (c) => `${c.host}:${c.port}  ${c.bytes_out} bytes out, ${c.bytes_in} in`,
    changes: (c) => `${c.outcome}  ${c.kind}  ${c.path}${c.rule ? `  (${c.rule})` : ''}`,
    notes: (n) => `${n.kind}  ${n.target}${times(n.count)}`,
  };
  $('lists').replaceChildren(...Object.entries(lists).map(([name, describe]) => {
    const rows = receipt[name].map((row) => describe(row).replaceAll('\n', '\\n'));
    const dropped = receipt.dropped?.[name] ?? 0;
    if (!rows.length) return element('p', { class: 'caption' }, `No ${name}`);
    const open = receipt.kind === 'run' && name !== 'notes' ? { open: '' } : {};
    return element('details', { id: name, ...open },
      element('summary', {}, `${name} (${rows.length + dropped})`),
      block([...rows, ...(dropped ? [`and ${dropped} more`] : [])].join('\n')));
  }));
}

const copyable = (receipt) => (receipt.redacted.includes('source') ? pasted.get(receipt.receipt_id) : receipt.source);

// showClearance offers Approve only where it can succeed and means something.
function showClearance(receipt, { approval, waiting }) {
  const snippet = receipt.kind === 'check';
  const blocked = receipt.stamp === 'BLOCKED';
  let text = 'No changes are waiting.';
  if (blocked) text = 'Refused. A BLOCKED receipt cannot be approved.';
  else if (waiting) text = 'Approve applies the changes that are waiting.';
  else if (approval) text = `${snippet ? 'Cleared to copy' : 'Changes applied'}, under approval ${approval}.`;
  else if (snippet) text = `${receipt.stamp === 'HELD' ? 'Read the findings first. ' : ''}Approve records that it is cleared to copy.`;
  $('clearance-text').textContent = text;
  $('clearance').toggleAttribute('data-cleared', Boolean(approval));
  $('approve').hidden = blocked || !(waiting || (snippet && !approval));
  $('copy').hidden = !(approval && snippet && copyable(receipt));
  $('copy').textContent = 'Copy';
}

function markCurrent() {
  for (const button of $('entries').querySelectorAll('button')) {
    button.setAttribute('aria-current', button.dataset.id === shown?.receipt_id);
  }
}

function show(receipt, state = {}) {
  shown = receipt;
  const declared = $('source').value;
  const other = declared.trim() && declared !== pasted.get(receipt.receipt_id);
  showVerdict(receipt, receipt.explanation, other ? 'From the ledger: this is not a stamp on the code now declared.' : '');
  $('particulars').hidden = false;
  showListing(receipt);
  $('findings').replaceChildren(...receipt.findings.map(findingItem));
  $('wording').hidden = !receipt.model_explanation;
  $('model').textContent = visible(receipt.model_explanation?.model ?? '');
  $('model-text').textContent = visible(receipt.model_explanation?.text ?? '');
  showFacts(receipt);
  showClearance(receipt, state);
  markCurrent();
}

// clear takes the receipt away, so that no stamp stands beside other code.
function clear(explanation, remark) {
  turn++;
  shown = null;
  showVerdict(null, explanation, remark);
  $('particulars').hidden = true;
  markCurrent();
}

async function open(id) {
  const mine = ++turn;
  const { answer, headers } = await call(`/receipts/${encodeURIComponent(id)}`);
  if (mine !== turn) return;
  show(answer, { approval: headers.get('Cagerun-Approval'), waiting: headers.has('Cagerun-Waiting') });
  $('receipt').focus();
}

function entry(receipt) {
  const approval = receipt.kind === 'approval';
  const lines = receipt.source?.split('\n');
  const gist = lines?.[receipt.findings[0]?.line - 1] ?? lines?.find((line) => line.trim()) ?? `$ ${commandLine(receipt.command)}`;
  const when = new Date(receipt.timestamp_utc);
  const today = when.toDateString() === new Date().toDateString();
  const button = element('button', { type: 'button', 'data-id': receipt.receipt_id },
    element('span', approval ? { class: 'tag' } : { class: 'tag', 'data-stamp': receipt.stamp }, approval ? 'APPROVED' : receipt.stamp),
    code(approval ? receipt.approves : gist.trim().slice(0, 200)),
    element('time', { datetime: receipt.timestamp_utc },
      today ? when.toLocaleTimeString([], { timeStyle: 'short' }) : when.toLocaleDateString([], { dateStyle: 'medium' })));
  button.addEventListener('click', () => act(button, () => open(receipt.approves ?? receipt.receipt_id)));
  return element('li', {}, button);
}

async function loadLedger(page) {
  const { answer, headers } = await call(page ?? '/receipts?limit=20');
  const focused = document.activeElement.dataset.id;
  const entries = answer.map(entry);
  $('entries')[page ? 'append' : 'replaceChildren'](...entries);
  olderPage = /<(.*)>/.exec(headers.get('Link'))?.[1];
  $('older').hidden = !olderPage;
  const tampered = headers.has('Cagerun-Tampered') ? ' · some were altered: run cagerun verify' : '';
  $('total').textContent = `${headers.get('Cagerun-Total')} on file${tampered}`;
  markCurrent();
  const next = page ? entries[0]?.firstChild : [...$('entries').querySelectorAll('button')].find((b) => b.dataset.id === focused);
  next?.focus();
}

async function inspect() {
  const text = $('source').value;
  clear('Inspecting…', 'Reading it, then running it in the cage.');
  const mine = turn;
  $('receipt').setAttribute('aria-busy', 'true');
  $('inspect').textContent = 'Inspecting…';
  try {
    const { answer } = await call('/api/check', { snippet_text: text, language: $('language').value });
    pasted.set(answer.receipt_id, text);
    if (mine === turn) {
      show(answer);
      $('stamp').scrollIntoView({ block: 'nearest' });
    }
  } catch (error) {
    if (mine === turn) clear('No stamp was given.', 'The declaration says why.');
    throw error;
  } finally {
    $('receipt').removeAttribute('aria-busy');
    $('inspect').textContent = 'Inspect';
  }
  await loadLedger();
}

async function approve() {
  const receipt = shown;
  const { answer } = await call('/api/approve', { receipt_id: receipt.receipt_id });
  if (shown === receipt) {
    showClearance(receipt, { approval: answer.receipt_id });
    ($('copy').hidden ? $('receipt') : $('copy')).focus();
  }
  await loadLedger();
}

async function copy() {
  if (!navigator.clipboard) throw new Error('This browser only lets a page on localhost or https copy. Select the source above instead.');
  await navigator.clipboard.writeText(copyable(shown));
  $('copy').textContent = 'Copied';
}

const edited = () => clear('Not yet inspected.', 'Press Inspect, or Ctrl+Enter.');
const refresh = () => act($('ledger'), () => loadLedger());

$('declaration').addEventListener('submit', (event) => {
  event.preventDefault();
  act($('inspect'), inspect);
});
$('declaration').addEventListener('input', edited);
$('declaration').addEventListener('keydown', (event) => {
  if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $('declaration').requestSubmit();
  }
});
for (const button of document.querySelectorAll('[data-preset]')) {
  button.addEventListener('click', () => {
    $('source').value = presets[button.dataset.preset];
    $('language').value = '';
    edited();
  });
}
$('approve').addEventListener('click', () => act($('approve'), approve, $('clearance-text')));
$('copy').addEventListener('click', () => act($('copy'), copy, $('clearance-text')));
$('older').addEventListener('click', () => act($('older'), () => loadLedger(olderPage)));
addEventListener('hashchange', () => {
  takeToken();
  refresh();
});
// Back from a terminal, the runs made there are in the ledger.
document.addEventListener('visibilitychange', () => document.hidden || refresh());

takeToken();
showVerdict(null, $('explanation').textContent, $('remark').textContent);
refresh();
