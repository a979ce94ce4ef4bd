// The form for a new sandbox.
import { type Intent, list, operate } from "../api";
import { DEFAULT_ACTIONS } from "../egress/policy";
import { parseRule } from "../egress/rules";
import type { Operation, Template, VolumeMount } from "../types";
import { ask, choice, field, input, numberIn, numberInput } from "../ui/dialog";
import { h } from "../ui/dom";
import { splitList } from "../ui/format";
import { toast } from "../ui/parts";
import { linkTo, pathOf } from "./actions";

/** What can be started from. A name alone means the tag `latest`, which a template may lack. */
export function referencesOf({ name, variants }: Template): string[] {
  const all = variants.map(({ reference }) => reference.replace(/:latest$/, ""));
  const tagged = all.filter((reference) => !reference.includes("@"));
  return tagged.length > 0 ? tagged.sort((a, b) => +(b === name) - +(a === name)) : all;
}

/** `first` is a template's reference or a snapshot's id. */
export async function templateChoice(first = "seed", label = first): Promise<HTMLSelectElement> {
  const references = (await list<Template>("/v1/templates")).flatMap(referencesOf);
  const others = references.filter((reference) => reference !== first);
  return choice([[first, label], ...others.map((one): [string, string] => [one, one])], "template");
}

function parseMount(text: string): VolumeMount {
  const [, volume, subpath, path, mode] =
    /^([^:/]+)(?:\/([^:]+))?:([^:]+)(:r[ow])?$/.exec(text) ?? [];
  if (!volume || !path) throw new Error(`\`volume_mounts\`: ${text} is not VOLUME:/PATH[:ro]`);
  return { volume, subpath, path, read_only: mode === ":ro" };
}

function parseMembership(text: string) {
  const [name, ...aliases] = text.split(":");
  return { name, aliases };
}

function unlessEmpty<T>(items: T[]): T[] | undefined {
  return items.length > 0 ? items : undefined;
}

async function discard({ target_id }: Operation): Promise<void> {
  await operate("DELETE", pathOf(target_id));
  toast("Canceled: the new sandbox has been deleted");
}

export async function create(source?: string, label?: string): Promise<void> {
  const template = await templateChoice(source, label);
  const name = input({ name: "name" });
  const vcpu = numberInput("resources.vcpu", "Default");
  const memory = numberInput("resources.memory_mib", "Default");
  const disk = numberInput("resources.disk_mib", "Default");
  const hosts = input({ name: "network_policy", placeholder: "pip, api.example.com:8443" });
  const others = choice([["", "Default"], ...Object.entries(DEFAULT_ACTIONS)]);
  const volumes = input({ name: "volume_mounts", placeholder: "data:/data[:ro]" });
  const networks = input({ name: "networks", placeholder: "name[:alias]" });
  const submit = async (intent: Intent) => {
    const allow = splitList(hosts.value).map(parseRule);
    const egress = { default_action: others.value || "deny", allow };
    const resources = {
      vcpu: numberIn(vcpu),
      memory_mib: numberIn(memory),
      disk_mib: numberIn(disk),
    };
    const body = {
      template: template.value,
      name: name.value.trim() || undefined,
      resources: Object.values(resources).some(Boolean) ? resources : undefined,
      network_policy: allow.length > 0 || others.value ? { egress } : undefined,
      volume_mounts: unlessEmpty(splitList(volumes.value).map(parseMount)),
      networks: unlessEmpty(splitList(networks.value).map(parseMembership)),
    };
    return operate("POST", "/v1/sandboxes", { body, intent });
  };
  const shape = [field("vCPUs", vcpu), field("Memory in MiB", memory), field("Disk in MiB", disk)];
  const content = [
    field("Name", name),
    field("Template", template),
    h("div.fields", {}, ...shape),
    field("Allowed hosts", hosts, "Names, *.domains, addresses, ranges or profiles."),
    field("Any other request", others, "With no hosts and Default, the template’s policy applies."),
    h("div.fields", {}, field("Volumes", volumes), field("Networks", networks)),
  ];
  const onDone = ({ target_id }: Operation) => (location.hash = linkTo(target_id));
  ask({ title: "New sandbox", content, verb: "Create", submit, onDone, undo: discard });
}
