// What can be done to a sandbox, and in which states.
import { call, list, operate, url } from "../api";
import { live, nameOf } from "../live";
import { may } from "../session";
import type { Sandbox, Template } from "../types";
import { ask, confirm, field, input } from "../ui/dialog";
import { h } from "../ui/dom";
import { plural, splitList } from "../ui/format";
import { type Choice, messageOf, toast } from "../ui/parts";

export function pathOf(id: string): string {
  return url`/v1/sandboxes/${id}`;
}

export function linkTo(id: string, tab = ""): string {
  return url`#/sandboxes/${id}/${tab}`;
}

export function act(id: string, verb: string, body?: unknown) {
  return operate("POST", `${pathOf(id)}:${verb}`, { body });
}

function checkpoint(id: string): void {
  const label = input();
  ask({
    title: `Checkpoint ${nameOf(id)}`,
    content: [
      field("Label", label, "Optional. A checkpoint saves memory and disk at one instant."),
    ],
    verb: "Checkpoint",
    submit: async () => {
      await act(id, "checkpoint", { label: label.value || undefined });
      toast("Saved a checkpoint");
    },
  });
}

function fork(id: string): void {
  const count = input({ type: "number", min: "1", value: "1", required: true });
  ask({
    title: `Fork ${nameOf(id)}`,
    content: [field("Copies", count, "Each has the files and running processes of the original.")],
    verb: "Fork",
    submit: async () => {
      const results = (await act(id, "fork", { count: count.valueAsNumber })).result?.results ?? [];
      const failures = results.flatMap(({ error }) => error?.message ?? []);
      const made = `Made ${plural(results.length - failures.length, "copy", "copies")}`;
      if (failures[0]) throw new Error(`${made}; ${failures.length} failed: ${failures[0]}`);
      toast(made);
    },
  });
}

export function remove(ids: string[]): void {
  const what = ids.length === 1 ? nameOf(ids[0] ?? "") : `${ids.length} sandboxes`;
  const deleteOne = (id: string) => operate("DELETE", pathOf(id));
  confirm("Delete", what, "Files and processes are lost. Checkpoints stay.", () =>
    forEach(
      ids.filter((id) => live.sandboxes.has(id)),
      deleteOne,
    ),
  );
}

/** Goes on after a failure. Works on two at a time, to leave connections for the rest of the page. */
export async function forEach(ids: string[], action: (id: string) => Promise<unknown>) {
  const waiting = [...ids];
  const failures: string[] = [];
  const work = async () => {
    for (let id; (id = waiting.shift());) {
      const name = nameOf(id);
      await action(id).catch((error: unknown) => failures.push(`${name}: ${messageOf(error)}`));
    }
  };
  await Promise.all([work(), work()]);
  if (failures[0]) throw new Error(`${failures.length} of ${ids.length} failed. ${failures[0]}`);
}

/** The first is the likeliest. */
export function actionsOf({ id, state }: Sandbox): Choice[] {
  if (!may("member")) return [];
  const simple = (label: string) => ({ label, run: () => act(id, label.toLowerCase()) });
  const halt = (label: string, effect: string) => ({
    label,
    run: () => confirm(label, nameOf(id), effect, () => act(id, label.toLowerCase())),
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

/** Profiles are the names that the server lists; any other is a host. */
async function policyAllowing(entries: string[]) {
  const { profiles } = await call<{ profiles: object }>("GET", "/v1/network-profiles");
  const allow = entries.map((entry) => {
    if (Object.hasOwn(profiles, entry)) return { profile: entry };
    return entry.startsWith("*.") ? { wildcard_domain: entry } : { domain: entry };
  });
  return { egress: { default_action: "deny", allow } };
}

/** `source` is a template or a snapshot to offer first. */
export async function create(source?: string): Promise<void> {
  const templates = await list<Template>("/v1/templates");
  const usable = templates.filter(({ variants }) => variants.length > 0).map(({ name }) => name);
  const sources = new Set([source ?? "seed", ...usable]);
  const template = h("select", {}, ...[...sources].map((value) => h("option", { value }, value)));
  const name = input();
  const memory = input({ type: "number", min: "1", placeholder: "The template’s" });
  const hosts = input({ placeholder: "pip, api.example.com" });
  const submit = async () => {
    const allowed = splitList(hosts.value);
    const body = {
      template: template.value,
      name: name.value.trim() || undefined,
      resources: memory.value ? { memory_mib: memory.valueAsNumber } : undefined,
      network_policy: allowed.length > 0 ? await policyAllowing(allowed) : undefined,
    };
    location.hash = linkTo((await operate("POST", "/v1/sandboxes", { body })).target_id);
  };
  const content = [
    field("Name", name),
    field("Template", template),
    field("Memory in MiB", memory),
    field(
      "Allowed hosts",
      hosts,
      "Names, *.domains or profiles. Leave it empty for the template’s.",
    ),
  ];
  ask({ title: "New sandbox", content, verb: "Create", submit });
}
