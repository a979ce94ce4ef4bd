import { call, firstPage, list, send, url } from "../api";
import { shortId } from "../live";
import { create, referencesOf } from "../sandbox/create";
import { may } from "../session";
import { events, keepRunning } from "../streams";
import type { Build, Template } from "../types";
import { type Child, fill, h } from "../ui/dom";
import { ago, bytes, duration, sentence } from "../ui/format";
import { badge, button, clipped, empty, heading, logBox, problem } from "../ui/parts";
import { actionsColumn, type Column, keepFilled, table } from "../ui/table";

const REFRESH_MS = 3000;
const LOG_LINES = 5000;
const BUILD_COMMAND = "space template build NAME FOLDER";

type Variant = Template["variants"][number];

function launcher(reference?: string): Child {
  return (
    reference && may("member") && button("New sandbox", () => create(reference), "quiet small")
  );
}

const TEMPLATE_COLUMNS: Column<Template>[] = [
  { title: "Name", cell: ({ name }) => clipped(name, url`#/templates/${name}`), style: "w-l lead" },
  {
    title: "Description",
    cell: ({ description }) => clipped(description ?? "–"),
    style: "dim bare",
  },
  {
    title: "Releases",
    cell: ({ variants }) => String(new Set(variants.map((one) => one.content_hash)).size),
    style: "w-s dim number",
  },
  { title: "Updated", cell: ({ updated_at }) => ago(updated_at), style: "w-s dim" },
  actionsColumn((template) => [launcher(referencesOf(template)[0])], "w-m"),
];

const VARIANT_COLUMNS: Column<Variant>[] = [
  { title: "Reference", cell: ({ reference }) => h("code", {}, clipped(reference)), style: "lead" },
  {
    title: "Digest",
    cell: ({ content_hash }) => h("code", {}, clipped(content_hash)),
    style: "w-l dim",
  },
  {
    title: "Size",
    cell: ({ artifact_size_bytes: size }) => (size ? bytes(size) : "–"),
    style: "w-s dim number",
  },
  { title: "Built", cell: ({ built_at }) => ago(built_at), style: "w-s dim" },
  actionsColumn(({ reference }) => [launcher(reference)], "w-m"),
];

export function templatesPage(signal: AbortSignal): Child[] {
  const rows = table(TEMPLATE_COLUMNS, ({ name }) => name);
  const none = empty("layers", "No templates", "Build one from a Dockerfile:", BUILD_COMMAND);
  keepFilled(signal, rows, () => list<Template>("/v1/templates", signal), none);
  const about = h(
    "span",
    {},
    "What sandboxes start from. Add one with ",
    h("code", {}, "space template build"),
    ".",
  );
  return [heading("Templates", about), rows.element];
}

function stateOf({ state, canceled, completed_at }: Build): string {
  if (!canceled) return state;
  return completed_at ? "canceled" : "canceling";
}

/** `ms` is for how long it ran, or has run so far. */
type BuildRow = Build & { ms: number };

function withTime(build: Build): BuildRow {
  const end = build.completed_at ? Date.parse(build.completed_at) : Date.now();
  return { ...build, ms: Math.max(0, end - Date.parse(build.created_at)) };
}

function buildColumns(name: string): Column<BuildRow>[] {
  const cancel = (id: string) =>
    send("POST", url`/admin/api/v1/templates/${name}/builds/${id}:cancel`);
  const outcome = (build: Build) =>
    build.error ??
    (build.completed_at ? `${build.steps_run} run, ${build.steps_cached} cached` : "–");
  return [
    {
      title: "Build",
      cell: ({ job_id }) => clipped(shortId(job_id), url`#/templates/${name}/${job_id}`),
      style: "w-m lead",
    },
    { title: "State", cell: (build) => badge(stateOf(build)), style: "w-m bare" },
    { title: "Steps", cell: (build) => clipped(outcome(build)), style: "dim" },
    { title: "Took", cell: ({ ms }) => duration(ms), style: "w-s dim number" },
    { title: "Started", cell: ({ created_at }) => ago(created_at), style: "w-s dim" },
    actionsColumn(({ job_id, completed_at }) => [
      !completed_at && may("member") && button("Cancel", () => cancel(job_id), "quiet small"),
    ]),
  ];
}

/** Follows the build to its end. */
function buildLog(signal: AbortSignal, name: string, id: string, isOpen: boolean): Child[] {
  const log = logBox("Build log");
  const [failure, cut] = [h("div"), h("p.dim", { hidden: true }, `The last ${LOG_LINES} lines.`)];
  const step = h("span.clip", {}, "Waiting for its turn");
  const progress = h("div.row", { hidden: !isOpen }, h("progress", { ariaLabel: "Build" }), step);
  const ended = new AbortController();
  let offset = 0;

  const follow = (until: AbortSignal) =>
    events(
      url`/admin/api/v1/templates/${name}/builds/${id}/logs?offset=${offset}`,
      until,
      (type, data) => {
        fill(failure);
        if (type === "build") {
          progress.remove();
          ended.abort();
        }
        if (type !== "line") return;
        const { kind, message } = data as { kind: string; message: string };
        offset++;
        if (kind === "step") fill(step, sentence(message));
        log.append(h("div", { className: kind }, message || " "));
        cut.hidden = offset <= LOG_LINES;
        if (!cut.hidden) log.firstChild?.remove();
      },
    );
  keepRunning(AbortSignal.any([signal, ended.signal]), follow, (error) =>
    fill(failure, problem(error)),
  );
  return [h("h2", {}, `Log of ${shortId(id)}`), progress, failure, cut, log];
}

export function templatePage(signal: AbortSignal, name: string, buildId: string): Child[] {
  const variants = table(VARIANT_COLUMNS, ({ reference }) => reference);
  const builds = table(buildColumns(name), ({ job_id }) => job_id);
  const [about, log] = [h("span"), h("div.stack")];
  let shown = { id: "", visit: new AbortController() };
  const showLog = (id: string, isOpen: boolean) => {
    if (id === shown.id) return;
    shown.visit.abort();
    shown = { id, visit: new AbortController() };
    fill(log, ...buildLog(AbortSignal.any([signal, shown.visit.signal]), name, id, isOpen));
  };
  const refresh = async (until: AbortSignal) => {
    const template = await call<Template>("GET", url`/v1/templates/${name}`, { signal: until });
    const latest = await firstPage<Build>(
      url`/admin/api/v1/templates/${name}/builds?limit=10`,
      until,
    );
    fill(about, template.description ?? "A template");
    variants.show(template.variants, h("p.loading", {}, "None yet."));
    builds.show(
      latest.map(withTime),
      empty("layers", "No builds", "Build a template from a Dockerfile:", BUILD_COMMAND),
    );
    const id = buildId || latest[0]?.job_id;
    const isOpen = latest.some((build) => build.job_id === id && !build.completed_at);
    if (id && may("member")) showLog(id, isOpen);
  };
  const fail = (error: unknown) => {
    variants.show([], problem(error));
    builds.show([], null);
  };
  keepRunning(signal, refresh, fail, REFRESH_MS);
  return [
    heading(name, about),
    h("h2", {}, "Releases"),
    variants.element,
    h("h2", {}, "Latest builds"),
    builds.element,
    log,
  ];
}
