import { url } from "../api";
import { live, nameOf, onChange } from "../live";
import { events, keepRunning } from "../streams";
import type { Sandbox, Stats, VolumeMount } from "../types";
import { type Child, h, keyedList } from "../ui/dom";
import { ago, bytes, due, MIB, shape } from "../ui/format";
import { clipped } from "../ui/parts";
import { plot } from "../ui/plot";
import { linkTo, pathOf } from "./actions";

/** Events that arrive bunched would give rates that never were. */
const SHORTEST_INTERVAL_MS = 500;

function hasStats(id: string): boolean {
  return ["running", "paused"].includes(live.sandboxes.get(id)?.state ?? "");
}

function newPlots(id: string) {
  const percent = (value: number) => `${Math.round(value)}%`;
  const cpu = plot({ title: "CPU", series: [""], format: percent, top: 100 });
  const memory = plot({ title: "Memory", series: [""], format: bytes, top: 64 * MIB });
  const rate = (value: number) => `${bytes(value)}/s`;
  const network = plot({ title: "Network", series: ["in", "out"], format: rate, top: 4096 });
  return { id, cpu, memory, network };
}

/** Those of the last sandbox, so that going from tab to tab keeps their past. */
let kept = newPlots("");

/** Plots of CPU, memory and network, which follow the sandbox while it has any to show. */
export function usagePlots(signal: AbortSignal, id: string): HTMLElement {
  if (kept.id !== id) kept = newPlots(id);
  const { cpu, memory, network } = kept;
  const plots = h("div.plots", {}, cpu.element, memory.element, network.element);

  const follow = async (until: AbortSignal) => {
    let last: { time: number; stats: Stats } | undefined;
    if (!hasStats(id)) return;
    await events(`${pathOf(id)}/metrics-stream`, until, (type, data) => {
      const [time, stats, before] = [performance.now(), data as Stats, last];
      if (type !== "metrics" || (before && time - before.time < SHORTEST_INTERVAL_MS)) return;
      last = { time, stats };
      memory.add(time, [stats.memory_current]);
      if (!before) return;
      const perSecond = (key: keyof Stats) =>
        (Math.max(0, stats[key] - before.stats[key]) * 1000) / (time - before.time);
      cpu.add(time, [perSecond("cpu_usage_usec") / 10_000]);
      network.add(time, [perSecond("network_rx_bytes"), perSecond("network_tx_bytes")]);
    });
  };
  keepRunning(signal, follow, console.info);
  onChange(signal, () => plots.classList.toggle("stale", !hasStats(id)));
  return plots;
}

function facts(title: string, entries: [string, Child][], none = ""): HTMLElement {
  const rows = entries.flatMap(([name, value]) => [
    h("dt", {}, h("bdi", {}, name)),
    h("dd", {}, value),
  ]);
  const content = rows.length > 0 ? h("dl", {}, ...rows) : h("p.dim", {}, none);
  return h("section.card.padded", {}, h("h2", {}, title), content);
}

function mountOf({ volume, subpath, path, read_only }: VolumeMount): [string, Child] {
  const source = `${volume}${subpath ? `/${subpath}` : ""}${read_only ? ", read-only" : ""}`;
  return [path, clipped(source, url`#/volumes/${volume}/`)];
}

function details(sandbox: Sandbox): HTMLElement {
  const { parent_id, runtime, accelerator, shape: size } = sandbox;
  const machine = `${runtime ?? ""}, ${accelerator === "tcg" ? "emulated" : "on KVM"}`;
  const mounts = sandbox.volume_mounts ?? [];
  const metadata = Object.entries(sandbox.metadata);
  return h(
    "div.columns",
    {},
    facts("Details", [
      ["Template", sandbox.template ?? "–"],
      ["Size", shape(size)],
      ["Disk", size.disk_mib ? bytes(size.disk_mib * MIB) : "–"],
      ["Runtime", runtime ? machine : "–"],
      ["Created", ago(sandbox.created_at)],
      ["Idle policy acts", sandbox.expires_at ? due(sandbox.expires_at) : "never"],
      ["Time to live ends", sandbox.delete_at ? due(sandbox.delete_at) : "never"],
      ["Copy of", parent_id ? clipped(nameOf(parent_id), linkTo(parent_id)) : "–"],
    ]),
    h(
      "div.stack",
      {},
      mounts.length > 0 && facts("Volumes", mounts.map(mountOf)),
      facts(
        "Metadata",
        metadata.map(([key, value]) => [key, String(value)]),
        "None.",
      ),
    ),
  );
}

export function overviewTab(signal: AbortSignal, id: string): Child[] {
  const place = h("div");
  const show = keyedList(place, () => id, details);
  onChange(signal, () => show([live.sandboxes.get(id) ?? []].flat()));
  return [usagePlots(signal, id), place];
}
