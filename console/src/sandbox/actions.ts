// What can be done to a sandbox, and in which states.
import { type Intent, operate, url } from "../api";
import { nameOf } from "../live";
import { may } from "../session";
import type { Sandbox } from "../types";
import { ask, choice, confirm, field, input } from "../ui/dialog";
import { byName, plural } from "../ui/format";
import { type Choice, toast } from "../ui/parts";
import { remove } from "./bulk";

export function pathOf(id: string): string {
  return url`/v1/sandboxes/${id}`;
}

export function linkTo(id: string, tab = ""): string {
  return url`#/sandboxes/${id}/${tab}`;
}

export function act(id: string, verb: string, body?: unknown, intent?: Intent) {
  return operate("POST", `${pathOf(id)}:${verb}`, { body, intent });
}

export function sandboxChoice(ids: string[]): HTMLSelectElement {
  if (ids.length === 0) throw new Error("there is no sandbox to choose");
  const options = ids.map((id): [string, string] => [id, nameOf(id)]);
  return choice(options.sort((a, b) => byName(a[1], b[1])));
}

function checkpoint(id: string): void {
  const label = input({ name: "label" });
  ask({
    title: `Checkpoint ${nameOf(id)}`,
    content: [
      field("Label", label, "Optional. A checkpoint saves memory and disk at one instant."),
    ],
    verb: "Checkpoint",
    submit: async (intent) => {
      await act(id, "checkpoint", { label: label.value || undefined }, intent);
      toast("Saved a checkpoint");
    },
  });
}

function fork(id: string): void {
  const count = input({ type: "number", min: "1", value: "1", required: true, name: "count" });
  const name = input({ name: "names" });
  // One more than the server takes is enough for it to name its limit.
  const names = (stem: string, length: number) =>
    Array.from({ length: Math.min(length, 101) }, (_, index) =>
      length > 1 ? `${stem}-${index + 1}` : stem,
    );
  ask({
    title: `Fork ${nameOf(id)}`,
    content: [
      field("Copies", count, "Each has the files and running processes of the original."),
      field("Name", name, "Optional. Several copies get -1, -2 and so on after it."),
    ],
    verb: "Fork",
    submit: async (intent) => {
      const stem = name.value.trim();
      const body = {
        count: count.valueAsNumber,
        names: stem ? names(stem, count.valueAsNumber) : undefined,
      };
      const results = (await act(id, "fork", body, intent)).result?.results ?? [];
      const failures = results.flatMap(({ error }) => error?.message ?? []);
      const made = `Made ${plural(results.length - failures.length, "copy", "copies")}`;
      if (failures[0]) throw new Error(`${made}; ${failures.length} failed: ${failures[0]}`);
      toast(made);
    },
  });
}

/** The first is the likeliest. */
export function actionsOf({ id, state }: Sandbox): Choice[] {
  if (!may("member")) return [];
  const simple = (label: string) => ({ label, run: () => act(id, label.toLowerCase()) });
  const halt = (label: string, effect: string) => ({
    label,
    run: () =>
      confirm(label, nameOf(id), effect, (intent) =>
        act(id, label.toLowerCase(), undefined, intent),
      ),
  });
  const choices: [string[], Choice][] = [
    [["paused", "suspended"], simple("Wake")],
    [["stopped"], simple("Start")],
    [["running", "paused"], simple("Suspend")],
    [["running"], simple("Pause")],
    [
      ["running", "paused", "suspended", "stopped"],
      { label: "Checkpoint", run: () => checkpoint(id) },
    ],
    [["running", "paused", "suspended"], { label: "Fork", run: () => fork(id) }],
    [["running", "paused", "suspended"], halt("Stop", "Its processes end. Its disk stays.")],
    [["running", "paused"], halt("Kill", "It stops at once, and what it has not written is lost.")],
    [[state], { label: "Delete", run: () => remove([id]), isDangerous: true }],
  ];
  return choices.filter(([states]) => states.includes(state)).map(([, choice]) => choice);
}
