// Prints what a streamed command gave. With "live", the command ends only once its output has come.
import { e2b } from "@computesdk/e2b";

const isLive = process.argv[2] === "live";
const sandbox = await e2b({ timeout: 3_600_000 }).sandbox.create();
try {
  await sandbox.filesystem.writeFile("/tmp/sum.js", "console.log(40 + 2)");
  // Its server in the guest gets 8 s to start, which an emulated Node may miss. It starts anyway.
  for (let triesLeft = 5; ; triesLeft--) {
    try {
      await sandbox.runCommand("true", { timeout: 300_000, onStdout() {} });
      break;
    } catch (error) {
      if (triesLeft === 1) throw error;
    }
  }
  const wait = "until [ -e /tmp/heard ]; do echo waiting >&2; sleep 1; done; ";
  let streamed = "";
  const result = await sandbox.runCommand(`${isLive ? wait : ""}node /tmp/sum.js`, {
    timeout: 300_000,
    onStdout: (text) => (streamed += text),
    onStderr: () => sandbox.filesystem.writeFile("/tmp/heard", ""),
  });
  console.log(JSON.stringify([result.exitCode, result.stdout, streamed]));
} finally {
  await sandbox.destroy();
}
