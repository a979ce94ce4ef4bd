// A tour of the JavaScript code-interpreter SDK.
import assert from 'node:assert/strict'
import { Sandbox } from '@e2b/code-interpreter'

const patient = { timeoutMs: 180_000, requestTimeoutMs: 180_000 }
const sandbox = await Sandbox.create(patient)
const run = (code) => sandbox.runCode(code, patient)

assert.deepEqual((await run('x = 6; print("set")')).logs.stdout, ['set\n'])
assert.equal((await run('x * 7')).text, '42')
assert.equal((await run('1 / 0')).error.name, 'ZeroDivisionError')
assert.deepEqual((await run('{"a": [1, None]}')).results[0].json, { a: [1, null] })
assert.equal((await sandbox.listCodeContexts()).length, 1)
await sandbox.kill()
