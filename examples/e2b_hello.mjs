// Starts a command, pauses the sandbox, and finds the command still there.
// First: npm install e2b; eval "$(space env)"
import { Sandbox } from 'e2b'

const sandbox = await Sandbox.create()
try {
  const reader = await sandbox.commands.run('read name; echo "hello, $name"', {
    background: true,
    stdin: true,
    timeoutMs: 0,
  })
  await reader.disconnect()
  await sandbox.pause()

  await sandbox.connect()
  const again = await sandbox.commands.connect(reader.pid)
  await sandbox.commands.sendStdin(reader.pid, 'world\n')
  process.stdout.write((await again.wait()).stdout)
} finally {
  await sandbox.kill()
}
