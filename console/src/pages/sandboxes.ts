import { live, nameOf, onChange, shortId } from "../live";
import { act, actionsOf, linkTo } from "../sandbox/actions";
import { forEach, remove } from "../sandbox/bulk";
import { create } from "../sandbox/create";
import { may } from "../session";
import type { Sandbox } from "../types";
import { type Child, fill, h } from "../ui/dom";
import { ago, shape, words } from "../ui/format";
import { badge, button, clipped, empty, filterBox, heading, menuButton, warn } from "../ui/parts";
import { actionsColumn, type Column, table } from "../ui/table";

const STATES = ["all", "running", "paused", "suspended", "stopped"];
const NAMES_SHOWN = 5;

type Row = Sandbox & { isSelected: boolean };

export function stateOf({ state, state_reason }: Sandbox): HTMLElement {
  return h("span.state", {}, badge(state), state_reason && clipped(words(state_reason)));
}

function quickActions(sandbox: Sandbox): Child[] {
  const [first] = actionsOf(sandbox);
  if (!first) return [];
  const quick = button(first.isDangerous ? "" : first.label, first.run, "quiet small");
  quick.hidden = first.isDangerous ?? false;
  return [quick, menuButton(`Actions for ${nameOf(sandbox.id)}`, () => actionsOf(sandbox))];
}

const COLUMNS: Column<Row>[] = [
  { title: "Name", cell: ({ id }) => clipped(nameOf(id), linkTo(id)), style: "lead" },
  { title: "State", cell: stateOf, style: "w-m bare" },
  { title: "Template", cell: ({ template }) => clipped(template ?? "–"), style: "w-m dim bare" },
  { title: "Size", cell: (sandbox) => shape(sandbox.shape), style: "w-m dim bare" },
  { title: "Id", cell: ({ id }) => h("code", { title: id }, shortId(id)), style: "w-m dim extra" },
  { title: "Created", cell: ({ created_at }) => ago(created_at), style: "w-s dim bare" },
  actionsColumn(quickActions, "w-m"),
];

function matches({ id, name, template, metadata }: Sandbox, query: string): boolean {
  const tags = Object.entries(metadata).map(([key, value]) => `${key}=${String(value)}`);
  return [id, name, template, ...tags]
    .join("\n")
    .toLowerCase()
    .includes(query.trim().toLowerCase());
}

function warnOfSkipped(verb: string, skipped: Sandbox[]): void {
  const named = skipped.slice(0, NAMES_SHOWN).map(({ id, state }) => `${nameOf(id)} is ${state}`);
  const more = skipped.length > named.length ? `, and ${skipped.length - named.length} more` : "";
  warn(`${verb} left out ${skipped.length}: ${named.join(", ")}${more}.`);
}

function bulkActions(chosen: () => Sandbox[]): HTMLElement[] {
  const change = (verb: string, doing: string, from: string[], to: string) =>
    button(verb, async () => {
      const ids = chosen().flatMap(({ id, state }) => (from.includes(state) ? id : []));
      const skipped = chosen().filter(({ state }) => ![...from, to].includes(state));
      if (skipped.length > 0) warnOfSkipped(verb, skipped);
      if (ids.length > 0) await forEach(doing, ids, (id) => act(id, verb.toLowerCase()));
    });
  return [
    change("Wake", "Waking", ["paused", "suspended"], "running"),
    change("Start", "Starting", ["stopped"], "running"),
    change("Suspend", "Suspending", ["running", "paused"], "suspended"),
    button("Delete", () => remove(chosen().map(({ id }) => id)), "danger"),
  ];
}

export function sandboxesPage(signal: AbortSignal): Child[] {
  let wanted = "all";
  let shown: Sandbox[] = [];
  const selected = new Set<string>();
  // Only what the filter shows is acted on.
  const chosen = () => shown.filter(({ id }) => selected.has(id));
  const checkbox = (ariaLabel: string, checked: boolean, ids: () => string[]) => {
    const box = h("input", { type: "checkbox", ariaLabel, checked });
    box.onchange = () => {
      for (const id of ids()) selected[box.checked ? "add" : "delete"](id);
      update();
    };
    return box;
  };
  const all = checkbox("Select all", false, () => shown.map(({ id }) => id));
  const cell = ({ id, isSelected }: Row) =>
    checkbox(`Select ${nameOf(id)}`, isSelected, () => [id]);
  const selection = may("member") ? [{ title: all, cell, style: "w-check" }] : [];
  const rows = table<Row>([...selection, ...COLUMNS], ({ id }) => id);
  const count = h("span.dim");
  const bulk = h("div.toolbar", { hidden: true }, count, ...bulkActions(chosen));
  const filter = filterBox("Filter by name, id or metadata", update);
  const segments = STATES.map((state) => {
    const choose = () => {
      wanted = state;
      update();
    };
    return { state, element: button(state, choose) };
  });

  function update(): void {
    const sandboxes = [...live.sandboxes.values()].sort((a, b) => (a.id < b.id ? 1 : -1));
    const found = sandboxes.filter((sandbox) => matches(sandbox, filter.value));
    const having = (state: string) => found.filter((one) => state === "all" || one.state === state);
    for (const { state, element } of segments) {
      fill(element, state, h("span.count", {}, String(having(state).length)));
      element.ariaPressed = String(state === wanted);
    }
    shown = having(wanted);
    const none = sandboxes.length
      ? empty("box", "Nothing matches", "Try another filter or state.")
      : empty("box", "No sandboxes yet", "Make one here, or from a terminal:", "space create");
    rows.show(
      shown.map((sandbox) => ({ ...sandbox, isSelected: selected.has(sandbox.id) })),
      none,
    );
    bulk.hidden = chosen().length === 0;
    all.checked = !bulk.hidden && chosen().length === shown.length;
    fill(count, `${chosen().length} selected`);
  }

  onChange(signal, update);
  const states = h("div.segments", { role: "group", ariaLabel: "State" });
  states.append(...segments.map(({ element }) => element));
  return [
    heading(
      "Sandboxes",
      "Each is a microVM with its own kernel, disk and network policy.",
      may("member") && button("New sandbox", () => create(), "primary"),
    ),
    h("div.toolbar", {}, states, bulk, filter),
    rows.element,
  ];
}
