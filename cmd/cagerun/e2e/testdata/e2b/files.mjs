import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { describe, test } from 'node:test';
import { FileNotFoundError, InvalidArgumentError, Sandbox } from 'e2b';
import { call, into, output, shared, until } from './support.mjs';

describe('files', () => {
  const s = shared(Sandbox);

  test('every way to write and read keeps every byte', async () => {
    const data = randomBytes(3 << 20);
    const ways = { form: [new Blob([data])], plain: [new Blob([data]), { useOctetStream: true }], gzip: [new Blob([data]), { gzip: true }], stream: [new Blob([data]).stream()] };
    for (const [name, args] of Object.entries(ways)) {
      assert.deepEqual(await s.box.files.write(`ways/${name}`, ...args), { name, type: 'file', path: `/home/user/ways/${name}`, metadata: undefined });
      assert.ok(data.equals(await s.box.files.read(`~/ways/${name}`, { format: 'bytes', gzip: true })), name);
    }
    for (const format of ['blob', 'stream']) assert.ok(data.equals(Buffer.from(await new Response(await s.box.files.read('ways/form', { format })).arrayBuffer())));
    for (const text of ['\ufffdé\r\n\0', '']) {
      await s.box.files.write('ways/form', text);
      assert.equal(await s.box.files.read('ways/form'), text);
    }
  });

  test('several files, with odd names', async () => {
    const files = ['many/a b/é.txt', '/tmp/"quoted"; x', 'many/-rf', 'many/100%', 'many/new\nline'].map((path) => ({ path, data: path }));
    assert.equal((await s.box.files.writeFiles(files)).length, files.length);
    for (const { path } of files) assert.equal(await s.box.files.read(path), path);
  });

  test('folders, entries, moving and removing', async () => {
    const { files } = s.box;
    assert.deepEqual([await files.makeDir('tree/a/b'), await files.makeDir('tree/a/b')], [true, false]);
    await s.box.commands.run('cd tree; printf abc > a/f; chmod 640 a/f; touch -d @1000000000 a/f; ln -s a link');
    const listed = async (depth) => (await files.list('tree', { depth })).map((e) => `${e.type} ${e.path.slice('/home/user/tree/'.length)}`);
    assert.deepEqual(await listed(1), ['dir a', 'symlink link']);
    assert.deepEqual(await listed(5), ['dir a', 'dir a/b', 'file a/f', 'symlink link']);
    assert.equal((await files.list('tree/link')).length, 2);
    assert.equal((await files.getInfo('tree/link')).symlinkTarget, 'a');
    assert.deepEqual(await files.rename('tree/a/f', 'tree/new/g'), {
      name: 'g', type: 'file', path: '/home/user/tree/new/g', size: 3, mode: 0o640, permissions: '-rw-r-----', owner: 'user', group: 'user',
      modifiedTime: new Date(1e12), symlinkTarget: undefined, metadata: undefined,
    });
    assert.deepEqual([await files.exists('tree/a/f'), await files.exists('tree/new/g'), await files.exists('tree/new/g/h')], [false, true, false]);
    await files.rename('tree/new/g', '/tmp/moved');
    assert.equal(await files.read('/tmp/moved'), 'abc');
    await files.remove('tree');
    await files.remove('tree');
    assert.equal(await files.exists('tree'), false);
  });

  test('metadata stays with a file until it is written again', async (t) => {
    const written = await s.box.files.write('noted/f', 'x', { metadata: { Author: 'Ada', empty: '' } }).catch((error) => error);
    if (/501: .*not supported/.test(written.message)) return t.diagnostic('before Linux 6.6, tmpfs has no such attributes');
    const [fork] = await s.box.fork();
    t.after(() => fork.kill());
    for (const entry of [written, await s.box.files.getInfo('noted/f'), ...(await fork.files.list('noted'))]) assert.deepEqual(entry.metadata, { author: 'Ada', empty: '' });
    await s.box.commands.run(`python3 -c "import os; os.setxattr('noted/f', 'user.e2b.long', b'x' * 5000)"`);
    assert.equal((await s.box.files.getInfo('noted/f')).metadata, undefined);
    await s.box.files.write('noted/f', 'y');
    assert.equal((await s.box.files.getInfo('noted/f')).metadata, undefined);
  });

  test('a listing is bounded in bytes', async () => {
    const make = `import os\nos.makedirs('long/few')\nos.symlink('x' * 4000, 'long/few/0')\nfor i in range(9000): os.link('long/few/0', f'long/{i}', follow_symlinks=False)`;
    await s.box.commands.run('python3 -c "$MAKE"', { envs: { MAKE: make } });
    assert.equal((await s.box.files.list('long/few')).length, 1);
    // The cage's side stops reading such a folder. Two that fit alone are the server's to add up.
    await assert.rejects(s.box.files.list('long'), /listing is over 32 MiB of names/);
    await s.box.commands.run('cd long; mv [1-4]??? few');
    await assert.rejects(s.box.files.list('long', { depth: 2 }), /ask for less depth/);
    await s.box.files.remove('long');
  });

  test('each failure has its own error', async () => {
    const { files } = s.box;
    await s.box.commands.run('touch plain; mkfifo pipe');
    for (const attempt of [() => files.read('no'), () => files.list('no'), () => files.getInfo('no'), () => files.rename('no', 'x'), () => files.watchDir('no', () => {})]) {
      await assert.rejects(attempt, FileNotFoundError, String(attempt));
    }
    for (const attempt of [
      () => files.read('/tmp'), () => files.write('/tmp', 'x'), () => files.list('plain'), () => files.makeDir('plain'), () => files.watchDir('plain', () => {}),
      () => files.read('pipe'), () => files.read('a\0b'), () => files.remove(''),
    ]) {
      await assert.rejects(attempt, InvalidArgumentError, String(attempt));
    }
    await assert.rejects(files.write('/usr/bin/x', new Blob([new Uint8Array(8 << 20)])), /403: .*read-only/);
  });

  test('watches', async () => {
    await s.box.files.makeDir('watched/old');
    const [flat, deep] = [[], []];
    const watches = [
      await s.box.files.watchDir('watched', (e) => void flat.push(`${e.type} ${e.name}`)),
      await s.box.files.watchDir('watched', (e) => void deep.push(e), { recursive: true, includeEntry: true }),
    ];
    await s.box.commands.run('cd watched; echo x > old/inner; echo x > f; chmod 600 f; mv f g; rm g');
    await until(() => flat.includes('remove g') && deep.some((e) => e.type === 'remove'));
    assert.deepEqual([...new Set(flat)], ['create f', 'write f', 'chmod f', 'rename f', 'create g', 'remove g']);
    assert.equal(deep.find((e) => e.name === 'old/inner').entry.path, '/home/user/watched/old/inner');
    for (const watch of watches) await watch.stop();
  });

  test("the watcher that Python's client polls", async () => {
    const headers = into(s.box, 49983, { 'X-Access-Token': s.box.envdAccessToken, 'Content-Type': 'application/json' });
    const rpc = async (name, message) => JSON.parse((await call(`/filesystem.Filesystem/${name}`, { headers, body: JSON.stringify(message) })).text);
    const watcher = await rpc('CreateWatcher', { path: '/tmp' });
    await s.box.files.makeDir('/tmp/polled');
    await until(async () => (await rpc('GetWatcherEvents', watcher)).events?.some((e) => e.name === 'polled' && e.type === 'EVENT_TYPE_CREATE'));
    assert.deepEqual(await rpc('RemoveWatcher', watcher), {});
    assert.equal((await rpc('GetWatcherEvents', watcher)).code, 'not_found');
  });

  test('a signed address opens one file, one way, for a time', async () => {
    const body = new FormData();
    body.append('file', new Blob(['<script>1</script>']), 'ignored');
    assert.equal((await fetch(await s.box.uploadUrl('page.html'), { method: 'POST', body })).status, 200);
    assert.equal(await output(s.box, 'cat page.html'), '<script>1</script>');
    const address = await s.box.downloadUrl('page.html', { useSignatureExpiration: 600 });
    const response = await fetch(address);
    assert.equal(await response.text(), '<script>1</script>');
    assert.deepEqual(['content-type', 'content-disposition', 'x-content-type-options'].map((name) => response.headers.get(name)), ['application/octet-stream', 'attachment; filename=page.html', 'nosniff']);
    assert.match(response.headers.get('content-security-policy'), /\bsandbox$/);
    for (const [url, options] of [
      [address, { method: 'POST', body }],
      [address.replace('page.html', 'plain')],
      [address.replace(/&signature_expiration=\d+/, '')],
      [await s.box.downloadUrl('page.html', { useSignatureExpiration: -5 })],
      [address.replace('/files', '/envs'), { headers: into(s.box, 49983) }],
    ]) {
      assert.equal((await fetch(url, options)).status, 401, url);
    }
  });
});
