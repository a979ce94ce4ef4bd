import { call, list, send } from "../api";
import { shortId } from "../live";
import { templateChoice } from "../sandbox/create";
import { may } from "../session";
import type { Host, Pool, Template } from "../types";
import { ask, field, input } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { MIB, shape } from "../ui/format";
import { badge, button, clipped, empty, heading, usage } from "../ui/parts";
import { actionsColumn, type Column, keepFilled, type Refresh, table } from "../ui/table";

/** `reference` names the pool's own release: by a tag if it has one, or else by its digest. */
type Row = Pool & { reference?: string };

function used(label: string, totalMib = 0, freeMib = 0): Child {
  return totalMib ? usage(label, (totalMib - freeMib) * MIB, totalMib * MIB) : "–";
}

function runtimeOf({ runtime, accelerator }: Host): string {
  return runtime ? `${runtime}, ${accelerator === "tcg" ? "emulated" : "on KVM"}` : "–";
}

function nodeName({ node_id }: { node_id: string }): HTMLElement {
  return h("code.clip", { title: node_id }, node_id.length > 24 ? shortId(node_id) : node_id);
}

const NODE_COLUMNS: Column<Host>[] = [
  { title: "Node", cell: nodeName, style: "w-m lead" },
  { title: "State", cell: ({ state }) => badge(state), style: "w-m bare" },
  { title: "Runtime", cell: runtimeOf, style: "w-wide dim" },
  { title: "Sandboxes", cell: ({ sandbox_count }) => String(sandbox_count), style: "w-s number" },
  {
    title: "Memory",
    cell: ({ memory }) => used("Memory", memory?.total_mib, memory?.available_mib),
  },
  { title: "Disk", cell: ({ disk }) => used("Disk", disk?.total_mib, disk?.free_mib) },
];

async function loadPools(signal: AbortSignal): Promise<Row[]> {
  const { pools } = await call<{ pools: Pool[] }>("GET", "/v1/pools", { signal });
  const templates = await list<Template>("/v1/templates", signal);
  return pools.map((pool) => {
    const variants = templates.find(({ name }) => name === pool.template)?.variants;
    const own = variants?.find(({ content_hash }) => content_hash === pool.template_digest);
    return { ...pool, reference: own?.reference.replace(/:latest$/, "") };
  });
}

async function resize(refresh: Refresh, pool?: Row): Promise<void> {
  const template = await templateChoice(pool?.reference);
  template.disabled = Boolean(pool);
  const size = input({
    type: "number",
    min: "0",
    required: true,
    name: "size",
    value: String(pool?.size ?? 1),
  });
  const submit = async () => {
    const body = { template: template.value, resources: pool?.shape, size: size.valueAsNumber };
    await send("PUT", "/v1/pools", { body });
    await refresh();
  };
  const content = [
    field("Template", template),
    field("Always keep", size, "The pool grows beyond this with demand."),
  ];
  ask({ title: "Keep sandboxes warm", content, verb: "Set", submit });
}

function poolColumns(refresh: Refresh): Column<Row>[] {
  return [
    {
      title: "Template",
      cell: (pool) => clipped(pool.reference ?? pool.template ?? "–"),
      style: "lead",
    },
    { title: "Size", cell: (pool) => shape(pool.shape), style: "w-m dim" },
    { title: "Node", cell: nodeName, style: "w-m dim" },
    { title: "Ready", cell: ({ ready, target }) => `${ready} of ${target}`, style: "w-s number" },
    { title: "Hits", cell: ({ hits = 0 }) => String(hits), style: "w-s dim number" },
    { title: "Misses", cell: ({ misses = 0 }) => String(misses), style: "w-s dim number" },
    actionsColumn((pool) => [
      pool.reference && button("Resize", () => resize(refresh, pool), "quiet small"),
    ]),
  ];
}

export function nodesPage(signal: AbortSignal): Child[] {
  const about = "The hosts that run sandboxes, and what they keep warm for quick creates.";
  if (!may("operator")) {
    return [
      heading("Nodes and pools", about),
      empty("server", "For operators", "Sign in with an operator’s key."),
    ];
  }
  const nodes = table(NODE_COLUMNS, ({ node_id }) => node_id);
  const pools = table(
    poolColumns(() => refresh()),
    (pool) => JSON.stringify([pool.node_id, pool.template, pool.template_digest, pool.shape]),
  );
  const noNodes = empty("server", "No nodes", "No worker has joined.");
  const noPools = empty(
    "box",
    "No warm pools",
    "They grow with demand, or to a size that you set.",
  );
  keepFilled(signal, nodes, () => list<Host>("/v1/nodes", signal), noNodes);
  const refresh: Refresh = keepFilled(signal, pools, () => loadPools(signal), noPools);
  return [
    heading(
      "Nodes and pools",
      about,
      button("Keep warm", () => resize(refresh), "primary"),
    ),
    nodes.element,
    h("h2", {}, "Warm pools"),
    pools.element,
  ];
}
