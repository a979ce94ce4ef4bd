import { call, events, firstPage, keepRunning, list, send, url } from "../api";
import { shortId } from "../live";
import { create } from "../sandbox/actions";
import { may } from "../session";
import type { Build, Template } from "../types";
import { type Child, fill, h } from "../ui/dom";
import { ago, bytes, duration } from "../ui/format";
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
const LOG_LINES = 5000;
const BUILD_COMMAND = "space template build NAME FOLDER";

type Variant = Template["variants"][number];

function launcher(reference: string): Child {
  return may("member") && button("New sandbox", () => create(reference), "quiet small");
}

const TEMPLATE_COLUMNS: Column<Template>[] = [
  { title: "Name", cell: ({ name }) => clipped(name, url`#/templates/${name}`), style: "w-l" },
  { title: "Description", cell: ({ description }) => clipped(description ?? "–"), style: "dim" },
  {
    title: "Releases",
    cell: ({ variants }) => String(new Set(variants.map((one) => one.content_hash)).size),
    style: "w-s dim number",
  },
  { title: "Updated", cell: ({ updated_at }) => ago(updated_at), style: "w-s dim" },
  actionsColumn(({ name, variants }) => [variants.length > 0 && launcher(name)], "w-m"),
];

const VARIANT_COLUMNS: Column<Variant>[] = [
  { title: "Reference", cell: ({ reference }) => h("code", {}, clipped(reference)) },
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
  const refresh = async (until: AbortSignal) => rows.show(await list("/v1/templates", until), none);
  keepRunning(signal, refresh, (error) => rows.show([], problem(error)), REFRESH_MS);
  const about = h(
    "span",
    {},
    "What sandboxes start from. Add one with ",
    h("code", {}, "space template build"),
    ".",
  );
  return [heading("Templates", about), rows.element];
}

function buildColumns(name: string): Column<Build>[] {
  const took = ({ created_at, completed_at }: Build) =>
    completed_at ? duration(Date.parse(completed_at) - Date.parse(created_at)) : "–";
  const cancel = (id: string) =>
    send("POST", url`/admin/api/v1/templates/${name}/builds/${id}:cancel`);
  const outcome = (build: Build) =>
    build.error ?? `${build.steps_run} run, ${build.steps_cached} cached`;
  return [
    {
      title: "Build",
      cell: ({ job_id }) => clipped(shortId(job_id), url`#/templates/${name}/${job_id}`),
      style: "w-m",
    },
    { title: "State", cell: ({ state }) => badge(state), style: "w-m" },
    { title: "Steps", cell: (build) => clipped(outcome(build)), style: "dim" },
    { title: "Took", cell: took, style: "w-s dim number" },
    { title: "Started", cell: ({ created_at }) => ago(created_at), style: "w-s dim" },
    actionsColumn(({ job_id, completed_at }) => [
      !completed_at && may("member") && button("Cancel", () => cancel(job_id), "quiet small"),
    ]),
  ];
}

/** Follows the build to its end, and stays at the bottom unless the reader has scrolled up. */
function buildLog(signal: AbortSignal, name: string, id: string): Child[] {
  const log = h("pre.log", { tabIndex: 0, role: "log", ariaLabel: "Build log" });
  const [failure, cut] = [h("div"), h("p.dim", { hidden: true }, `The last ${LOG_LINES} lines.`)];
  const ended = new AbortController();
  let offset = 0;
  let isAtEnd = true;
  log.onscroll = () => (isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40);
  new MutationObserver(() => {
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }).observe(log, { childList: true });

  const follow = (until: AbortSignal) =>
    events(
      url`/admin/api/v1/templates/${name}/builds/${id}/logs?offset=${offset}`,
      until,
      (type, data) => {
        fill(failure);
        if (type === "build") ended.abort();
        if (type !== "line") return;
        const { kind, message } = data as { kind: string; message: string };
        offset++;
        log.append(h("div", { className: kind }, message || " "));
        cut.hidden = offset <= LOG_LINES;
        if (!cut.hidden) log.firstChild?.remove();
      },
    );
  keepRunning(AbortSignal.any([signal, ended.signal]), follow, (error) =>
    fill(failure, problem(error)),
  );
  return [h("h2", {}, `Log of ${shortId(id)}`), failure, cut, log];
}

export function templatePage(signal: AbortSignal, name: string, buildId: string): Child[] {
  const variants = table(VARIANT_COLUMNS, ({ reference }) => reference);
  const builds = table(buildColumns(name), ({ job_id }) => job_id);
  const [about, log] = [h("span"), h("div.stack")];
  const refresh = async (until: AbortSignal) => {
    const template = await call<Template>("GET", url`/v1/templates/${name}`, { signal: until });
    const latest = await firstPage<Build>(
      url`/admin/api/v1/templates/${name}/builds?limit=10`,
      until,
    );
    fill(about, template.description ?? "A template");
    variants.show(template.variants, h("p.loading", {}, "None yet."));
    builds.show(
      latest,
      empty("layers", "No builds", "Build a template from a Dockerfile:", BUILD_COMMAND),
    );
    const shown = buildId || latest[0]?.job_id;
    if (shown && may("member") && !log.firstChild) fill(log, ...buildLog(signal, name, shown));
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
