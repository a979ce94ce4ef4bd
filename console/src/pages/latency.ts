// How long recent operations took, by the server's own clock.
import { firstPage, url } from "../api";
import type { Operation } from "../types";
import { type Child, fill, h } from "../ui/dom";
import { duration, plural, words } from "../ui/format";
import { button, empty, heading, later, select } from "../ui/parts";
import { table } from "../ui/table";

const KINDS = ["create", "wake", "suspend", "checkpoint", "fork", "delete"];
const SAMPLE = 1000;
const BARS = 48;
const PERCENTILES = [50, 90, 99];

/** By nearest rank, so it is always a time that was measured. */
function percentile(times: number[], rank: number): number {
  return times.toSorted((a, b) => a - b)[Math.ceil((times.length * rank) / 100) - 1] ?? 0;
}

function tile(title: string, ms: number): HTMLElement {
  return h("section.card.tile", { ariaLabel: title }, h("h2", {}, title), h("b", {}, duration(ms)));
}

/** On a logarithmic scale, since a warm create and a first boot are a thousandfold apart. */
function histogram(times: number[]): HTMLElement {
  const low = Math.log(Math.max(Math.min(...times), 0.01) / 1.5);
  const high = Math.log(Math.max(...times, 0.01) * 1.5);
  const edge = (bar: number) => Math.exp(low + ((high - low) * bar) / BARS);
  const counts = Array.from(
    { length: BARS },
    (_, bar) => times.filter((ms) => ms >= edge(bar) && ms < edge(bar + 1)).length,
  );
  const bars = counts.map((count, bar) => {
    const element = h("span", {
      title: `${count} from ${duration(edge(bar))} to ${duration(edge(bar + 1))}`,
    });
    element.style.height = count ? `max(3px, ${(count / Math.max(...counts)) * 100}%)` : "0";
    return element;
  });
  const ticks = [0, 1, 2, 3, 4].map((quarter) =>
    h("span", {}, duration(edge((quarter * BARS) / 4))),
  );
  return h(
    "section.card.padded",
    {},
    h("h2", {}, `Distribution of the last ${plural(times.length, "success", "successes")}`),
    h("div.bars", { role: "img", ariaLabel: "Histogram of the times" }, ...bars),
    h("div.axis", {}, ...ticks),
  );
}

function phaseTable(samples: Record<string, number>[]): HTMLElement {
  const timesOf = (name: string) =>
    samples.flatMap((phases) => phases[name] ?? []).map((us) => us / 1000);
  const label = (name: string) =>
    name.startsWith("worker.") ? h("span.indented", {}, words(name.slice("worker.".length))) : name;
  const rows = table<string>(
    [
      { title: "Phase", cell: label, style: "lead" },
      { title: "Count", cell: (name) => String(timesOf(name).length), style: "w-s dim number" },
      ...PERCENTILES.map((rank) => ({
        title: `p${rank}`,
        cell: (name: string) => duration(percentile(timesOf(name), rank)),
        style: "w-s number",
      })),
    ],
    (name) => name,
  );
  rows.show(
    [...new Set(["queued", "performed", ...samples.flatMap((phases) => Object.keys(phases))])],
    null,
  );
  return rows.element;
}

async function report(kind: string, signal: AbortSignal): Promise<Child[]> {
  const operations = await firstPage<Operation>(
    url`/v1/operations?kind=${kind}_sandbox&limit=${SAMPLE}`,
    signal,
  );
  const samples = operations.flatMap(({ state, phases }) =>
    state === "succeeded" && phases ? [phases] : [],
  );
  const failures = operations.filter(({ state }) => state === "failed").length;
  const failed = failures > 0 && h("p.dim", {}, `${plural(failures, "failure")} left out.`);
  if (samples.length === 0) {
    const advice = `Times show here after the first ${kind}.`;
    return [h("div.card", {}, empty("chart", "Nothing measured yet", advice)), failed];
  }
  const times = samples.map(({ queued = 0, performed = 0 }) => (queued + performed) / 1000);
  const tiles = PERCENTILES.map((rank) => tile(`p${rank}`, percentile(times, rank)));
  return [
    h("div.tiles", {}, ...tiles, tile("Slowest", Math.max(...times))),
    histogram(times),
    phaseTable(samples),
    failed,
  ];
}

export function latencyPage(signal: AbortSignal): Child[] {
  const place = h("div");
  const show = () =>
    fill(
      place,
      later(() => report(kind.value, signal)),
    );
  const kind = select("Operation", KINDS, show);
  show();
  const about = "From the moment that a request is accepted until its work is done.";
  return [heading("Latency", about, kind, button("Refresh", show)), place];
}
