// Acting on several sandboxes, and deleting them.
import { list, operate, url } from "../api";
import { live, nameOf } from "../live";
import type { Credential } from "../types";
import { ask } from "../ui/dialog";
import { h } from "../ui/dom";
import { plural } from "../ui/format";
import { chips, messageOf, report } from "../ui/parts";
import { withProgress } from "../ui/progress";

/** Goes on after a failure. Works on two at a time, to leave connections for the rest of the page. */
export function forEach(title: string, ids: string[], action: (id: string) => Promise<unknown>) {
  return withProgress(
    `${title} ${plural(ids.length, "sandbox", "sandboxes")}`,
    async (show, stop) => {
      const waiting = [...ids];
      const failures: string[] = [];
      const advance = (done: number) => show(done / ids.length, `${done} of ${ids.length} done`);
      let done = 0;
      const work = async () => {
        for (let id; !stop.aborted && (id = waiting.shift());) {
          const name = nameOf(id);
          await action(id).catch((error: unknown) => failures.push(`${name}: ${messageOf(error)}`));
          advance(++done);
        }
      };
      advance(0);
      await Promise.all([work(), work()]);
      if (failures[0])
        throw new Error(`${failures.length} of ${ids.length} failed. ${failures[0]}`);
    },
  );
}

export async function remove(ids: string[]): Promise<void> {
  const secrets = (await list<Credential>("/v1/credentials")).flatMap(({ name, sandbox_id }) =>
    sandbox_id && ids.includes(sandbox_id) ? name : [],
  );
  const isOne = ids.length === 1;
  const content = [
    !isOne && chips(ids.map(nameOf)),
    h("p", {}, "Files and processes are lost. Checkpoints and volumes stay."),
    secrets.length > 0 && h("p", {}, `${isOne ? "Its" : "Their"} own secrets are deleted too:`),
    secrets.length > 0 && chips([...new Set(secrets)]),
  ];
  const deleteOne = (id: string) => operate("DELETE", url`/v1/sandboxes/${id}`);
  // The dialog closes at once, or it would cover the progress.
  const submit = () => {
    const left = ids.filter((id) => live.sandboxes.has(id));
    if (left.length > 0) forEach("Deleting", left, deleteOne).catch(report);
    return Promise.resolve();
  };
  const title = `Delete ${isOne ? nameOf(ids[0] ?? "") : `${ids.length} sandboxes`}?`;
  ask({ title, content, verb: "Delete", isDangerous: true, submit });
}
