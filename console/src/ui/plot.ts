import { fill, h, svg } from "./dom";

const WINDOW_MS = 60_000;
/** Samples further apart than this are not joined. */
const GAP_MS = 8000;

interface Sample {
  time: number;
  values: number[];
}

interface PlotSpec {
  title: string;
  series: string[];
  format: (value: number) => string;
  /** The least top of the scale, which doubles until every sample fits. */
  top: number;
}

function runsOf(samples: Sample[]): Sample[][] {
  const runs: Sample[][] = [];
  for (const sample of samples) {
    const run = runs.at(-1);
    if (run && sample.time - (run.at(-1)?.time ?? 0) < GAP_MS) run.push(sample);
    else runs.push([sample]);
  }
  return runs;
}

/** The last minute of some series. */
export function plot({ title, series, format, top: leastTop }: PlotSpec) {
  let samples: Sample[] = [];
  const legend = h("div.legend", {}, h("b", {}, "–"));
  const scale = h("span.scale", {}, format(leastTop));
  const canvas = svg("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  });

  function add(time: number, values: number[]): void {
    samples = [...samples.filter((old) => time - old.time < WINDOW_MS + GAP_MS), { time, values }];
    let top = leastTop;
    while (samples.some((sample) => Math.max(...sample.values) > top)) top *= 2;
    const x = (sample?: Sample) => 100 - ((time - (sample?.time ?? time)) / WINDOW_MS) * 100;
    const shapes = runsOf(samples).flatMap((run) =>
      series.flatMap((_, index) => {
        const y = (sample: Sample) => 99 - ((sample.values[index] ?? 0) / top) * 98;
        const line = `M${run.map((sample) => `${x(sample)} ${y(sample)}`).join("L")}`;
        return [
          svg("path", { class: `area series-${index}`, d: `${line}V100H${x(run[0])}Z` }),
          svg("path", { class: `line series-${index}`, d: line }),
        ];
      }),
    );
    const latest = series.map((name, index) =>
      h(
        "span",
        {},
        name && h(`small.series-${index}`, {}, name),
        h("b", {}, format(values[index] ?? 0)),
      ),
    );
    fill(canvas, ...shapes);
    fill(scale, format(top));
    fill(legend, ...latest);
  }

  const element = h(
    "section.card.plot",
    { ariaLabel: title },
    h("h2", {}, title),
    legend,
    h("div.canvas", {}, canvas, scale),
    h("div.axis", {}, h("span", {}, "1 min ago"), h("span", {}, "now")),
  );
  return { element, add };
}
