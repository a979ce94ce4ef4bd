// A tour of the JavaScript SDK whose package is named in the first argument.
import assert from 'node:assert/strict'

const { Sandbox } = await import(process.argv[2])
const patient = { requestTimeoutMs: 180_000 }
const metadata = { 'a b': `c&d=%41+${process.argv[2]}` }
const sandbox = await Sandbox.create({ metadata, envs: { GREETING: 'grüß' }, ...patient })
const { commands, files, pty } = sandbox

const listed = await Sandbox.list({ query: { metadata } }).nextItems()
assert.deepEqual(listed.map((info) => info.sandboxId), [sandbox.sandboxId])

assert.equal((await commands.run('echo $GREETING $USER $PWD')).stdout, 'grüß user /home/user\n')
await assert.rejects(commands.run('echo no >&2; exit 3'), { exitCode: 3, stderr: 'no\n' })
await assert.rejects(commands.run('sleep 600', { timeoutMs: 500 }), { name: 'TimeoutError' })

let screen = ''
const onData = (bytes) => { screen += Buffer.from(bytes) }
const terminal = await pty.create({ cols: 80, rows: 24, onData })
await pty.resize(terminal.pid, { cols: 101, rows: 31 })
await pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
await terminal.wait()
assert.match(screen, /31 101/)

await files.makeDir('seen')
let notice
const noticed = new Promise((resolve) => { notice = resolve })
const watch = await files.watchDir('seen', notice)
const written = await files.write([
  { path: 'seen/"ü".txt', data: 'one' },
  { path: 'deep/er/two', data: 'two' },
])
assert.deepEqual(written.map((entry) => entry.path), ['/home/user/seen/"ü".txt', '/home/user/deep/er/two'])
assert.equal((await noticed).name, '"ü".txt')
await watch.stop()

const large = 'x'.repeat(1 << 20)
await files.write('large', large, { gzip: true })
assert.equal(await (await fetch(await sandbox.downloadUrl('large'))).text(), large)

const running = await commands.run('sleep 600', { background: true })
assert.equal(await sandbox.kill(), true)
await assert.rejects(running.wait(), /killed|not found/)
assert.equal(await sandbox.isRunning(), false)
