// Two replicas, whose pids are in $REPLICAS and whose own addresses are in $ADDRESSES, stand behind the one address.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Sandbox } from 'e2b';
import { call, into, output, until, withKey } from './support.mjs';

const pids = process.env.REPLICAS.split(' ').map(Number);
const podOf = (box) => Number(box.sandboxId.match(/-cagerun-(\d)$/)[1]);
const direct = (pod, path) => fetch(`http://${process.env.ADDRESSES.split(' ')[pod]}:7463${path}`, { headers: withKey });

// onEach gives a sandbox of each pod, by its number.
async function onEach(...pods) {
  const boxes = [];
  await until(async () => {
    const box = await Sandbox.create();
    if (!boxes[podOf(box)] && pods.includes(podOf(box))) boxes[podOf(box)] = box;
    else await box.kill();
    return pods.every((pod) => boxes[pod]);
  });
  return boxes;
}

test('each call reaches its own sandbox', async () => {
  for (const box of await onEach(0, 1)) {
    await box.files.write('whose', box.sandboxId);
    await box.commands.run('python3 -m http.server 3000', { background: true });
    await until(async () => (await call('/whose', { headers: into(box, 3000) })).text === box.sandboxId);
    const { snapshotId } = await box.createSnapshot();
    for (let turn = 0; turn < 2; turn++) {
      assert.equal(await output(await Sandbox.connect(box.sandboxId), 'cat whose'), box.sandboxId);
      assert.equal((await box.getInfo()).sandboxId, box.sandboxId);
      assert.equal((await call('/whose', { headers: { Host: box.getHost(3000) } })).text, box.sandboxId);
      const copy = await Sandbox.create(snapshotId);
      assert.equal(await copy.files.read('whose'), box.sandboxId);
      await copy.kill();
    }
    assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
    assert.equal(await box.kill(), true);
    assert.equal((await call(`/receipts/${box.sandboxId}`, { headers: withKey })).status, 200);
  }
  for (const pod of ['cagerun-7', 'other', 'cagerun-0.other']) {
    assert.equal((await call(`/sandboxes/${'a'.repeat(42)}-${pod}`, { headers: withKey })).status, 404);
  }
});

test('a drained replica lets its sandboxes finish, and a killed one fails only its own', async () => {
  const [drained, killed] = await onEach(0, 1);
  const running = await drained.commands.run('until test -e go; do sleep 0.1; done; echo finished', { background: true });
  process.kill(pids[0], 'SIGTERM');
  await until(async () => (await direct(0, '/health')).status === 503);
  assert.match(await (await direct(0, '/metrics')).text(), /^cagerun_sandboxes 1$/m);
  for (let turn = 0; turn < 4; turn++) {
    const box = await Sandbox.create();
    assert.equal(podOf(box), 1);
    await box.kill();
  }

  process.kill(pids[1], 'SIGKILL');
  await assert.rejects(killed.commands.run('true'));
  await drained.files.write('go', '');
  assert.equal((await running.wait()).stdout, 'finished\n');
  assert.equal(await drained.kill(), true);
});
