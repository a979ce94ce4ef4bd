import { call, keepRunning, list, send } from "../api";
import { shortId } from "../live";
import { may } from "../session";
import type { Host, Pool } from "../types";
import { ask, field, input } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { bytes, MIB, shape } from "../ui/format";
import {
  actionsColumn,
  badge,
  button,
  clipped,
  type Column,
  empty,
  heading,
  problem,
  table,
} from "../ui/parts";

const REFRESH_MS = 3000;

function usage(label: string, totalMib = 0, freeMib = 0): Child {
  if (!totalMib) return "–";
  const used = totalMib - freeMib;
  const bar = h("progress", { max: totalMib, value: used, ariaLabel: label });
  return h(
    "span.row",
    {},
    bar,
    h("span.dim", {}, `${bytes(used * MIB)} of ${bytes(totalMib * MIB)}`),
  );
}

function runtimeOf({ runtime, accelerator }: Host): string {
  return runtime ? `${runtime}, ${accelerator === "tcg" ? "emulated" : "on KVM"}` : "–";
}

function nodeName({ node_id }: { node_id: string }): HTMLElement {
  return h("code.clip", { title: node_id }, node_id.length > 24 ? shortId(node_id) : node_id);
}

const NODE_COLUMNS: Column<Host>[] = [
  { title: "Node", cell: nodeName, style: "w-m" },
  { title: "State", cell: ({ state }) => badge(state), style: "w-s" },
  { title: "Runtime", cell: runtimeOf, style: "w-m dim" },
  { title: "Sandboxes", cell: ({ sandbox_count }) => String(sandbox_count), style: "w-s number" },
  {
    title: "Memory",
    cell: ({ memory }) => usage("Memory", memory?.total_mib, memory?.available_mib),
  },
  { title: "Disk", cell: ({ disk }) => usage("Disk", disk?.total_mib, disk?.free_mib) },
];

function resize(refresh: () => Promise<void>, pool?: Pool): void {
  const template = input({
    required: true,
    value: pool?.template ?? "seed",
    readOnly: Boolean(pool),
  });
  const size = input({ type: "number", min: "0", required: true, value: String(pool?.size ?? 1) });
  const submit = async () => {
    const body = {
      template: template.value.trim(),
      resources: pool?.shape,
      size: size.valueAsNumber,
    };
    await send("PUT", "/v1/pools", { body });
    await refresh();
  };
  const content = [field("Template", template), field("Always keep", size, "Demand can raise it.")];
  ask({ title: "Keep sandboxes warm", content, verb: "Set", submit });
}

function poolColumns(refresh: () => Promise<void>): Column<Pool>[] {
  return [
    { title: "Template", cell: ({ template }) => clipped(template ?? "–") },
    { title: "Size", cell: (pool) => shape(pool.shape), style: "w-m dim" },
    { title: "Node", cell: nodeName, style: "w-m dim" },
    { title: "Ready", cell: ({ ready, target }) => `${ready} of ${target}`, style: "w-s number" },
    { title: "Hits", cell: ({ hits = 0 }) => String(hits), style: "w-s dim number" },
    { title: "Misses", cell: ({ misses = 0 }) => String(misses), style: "w-s dim number" },
    actionsColumn((pool) => [
      pool.template && button("Resize", () => resize(refresh, pool), "quiet small"),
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
  const refresh = async () => {
    nodes.show(
      await list("/v1/nodes", signal),
      empty("server", "No nodes", "No worker has joined."),
    );
    const warm = await call<{ pools: Pool[] }>("GET", "/v1/pools", { signal });
    pools.show(
      warm.pools,
      empty("box", "No warm pools", "They grow with demand, or to a size that you set."),
    );
  };
  const nodes = table(NODE_COLUMNS, ({ node_id }) => node_id);
  const pools = table(poolColumns(refresh), (pool) =>
    JSON.stringify([pool.node_id, pool.template, pool.shape]),
  );
  keepRunning(signal, refresh, (error) => pools.show([], problem(error)), REFRESH_MS);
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
