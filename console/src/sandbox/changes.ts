// What has changed in the copy of a project that `--project` put in a sandbox.
import script from "../../../src/client/project/guest.sh";
import { call } from "../api";
import { live, onState } from "../live";
import type { Sandbox } from "../types";
import { type Child, fill, h } from "../ui/dom";
import { plural } from "../ui/format";
import { button, clipped, empty, later, select } from "../ui/parts";
import { pathOf } from "./actions";

const BASE = "space.project.base";
const APPLIED = "space.project.applied";
/** Longer files, and those after the first so many, are drawn when they are opened. */
const OPEN_LINES_MAX = 400;
const OPEN_FILES_MAX = 30;

interface Outcome {
  exit_code: number;
  stdout: string;
  stderr: string;
  stdout_truncated: boolean;
}

export function hasProject({ metadata }: Sandbox): boolean {
  return BASE in metadata;
}

function lineOf(text: string): HTMLElement {
  const className = { "+": "added", "-": "removed", "@": "hunk" }[text.charAt(0)] ?? "";
  return h("div", { className }, text || " ");
}

/** `patch` follows git's "diff --git ". */
function fileCard(patch: string, index: number): HTMLElement {
  const [names = "", ...lines] = patch.replace(/\n$/, "").split("\n");
  const start = lines.findIndex((line) => line.startsWith("@@"));
  const [head, body] = start < 0 ? [lines, []] : [lines.slice(0, start), lines.slice(start)];
  const notes = head.filter((line) => !/^(index|similarity|---|\+\+\+) /.test(line));
  const name = /^a\/(.*) b\/\1$/.exec(names)?.[1] ?? names.replace(/^a\/(.*) b\//, "$1 → ");
  const count = (sign: string) => body.filter((line) => line.startsWith(sign)).length;
  const counts = [h("span.added", {}, `+${count("+")}`), h("span.removed", {}, `−${count("-")}`)];
  const text = h("pre");
  const card = h(
    "details.card.diff",
    {},
    h("summary", {}, h("code", {}, clipped(name)), ...counts),
    text,
  );
  card.ontoggle = () => {
    if (text.firstChild) return;
    for (const note of notes) text.append(h("div.hunk", {}, note));
    for (const line of body) text.append(lineOf(line));
  };
  card.open = index < OPEN_FILES_MAX && body.length <= OPEN_LINES_MAX;
  return card;
}

async function changes(
  sandbox: Sandbox,
  countsAll: boolean,
  signal: AbortSignal,
): Promise<Child[]> {
  const { id, metadata, workdir } = sandbox;
  const since = String((countsAll ? undefined : metadata[APPLIED]) ?? metadata[BASE]);
  const command = ["sh", "-c", script, "space-project", "patch", since];
  const body = { command, user: "0", cwd: workdir, timeout: "2m" };
  const outcome = await call<Outcome>("POST", `${pathOf(id)}:exec`, { body, signal });
  if (outcome.exit_code !== 0)
    throw new Error(`in the sandbox: ${outcome.stderr.slice(-1000) || "git failed"}`);
  const files = `\n${outcome.stdout}`.split("\ndiff --git ").slice(1);
  if (files.length === 0)
    return [h("div.card", {}, empty("file", "No changes", "Edits to the project show here."))];
  return [
    outcome.stdout_truncated
      ? h("p.notice", {}, "This is only the first 1 MiB of the changes. space diff shows them all.")
      : h("p.dim", {}, `${plural(files.length, "file")} changed`),
    ...files.map(fileCard),
  ];
}

export function changesTab(signal: AbortSignal, id: string): Child[] {
  const place = h("div");
  const show = () => {
    const sandbox = live.sandboxes.get(id);
    const resting = empty(
      "file",
      `The sandbox is ${sandbox?.state ?? ""}`,
      "Its changes show when it runs.",
    );
    fill(
      place,
      sandbox?.state === "running"
        ? later(() => changes(sandbox, since.selectedIndex > 0, signal))
        : h("div.card", {}, resting),
    );
  };
  const since = select("Changes since", ["since the last apply", "since the start"], show);
  onState(signal, id, show);
  const advice = h(
    "span.dim",
    {},
    "The sandbox reports this itself. ",
    h("code", {}, "space diff"),
    " checks it on your machine, and ",
    h("code", {}, "space apply"),
    " brings it back.",
  );
  return [h("div.toolbar", {}, since, button("Refresh", show), advice), place];
}
