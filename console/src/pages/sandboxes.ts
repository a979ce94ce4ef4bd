import { live, nameOf, onChange, shortId } from "../live";
import { act, actionsOf, create, forEach, linkTo, remove } from "../sandbox/actions";
import { may } from "../session";
import type { Sandbox } from "../types";
import { type Child, fill, h } from "../ui/dom";
import { ago, shape, words } from "../ui/format";
import {
  actionsColumn,
  badge,
  button,
  clipped,
  type Column,
  empty,
  filterBox,
  heading,
  menuButton,
  table,
} from "../ui/parts";

const STATES = ["all", "running", "paused", "suspended", "stopped"];

type Row = Sandbox & { isSelected: boolean };

export function stateOf({ state, state_reason }: Sandbox): HTMLElement {
  return h(
    "span.row",
    {},
    badge(state),
    state_reason && h("span.dim.clip", {}, words(state_reason)),
  );
}

function quickActions(sandbox: Sandbox): Child[] {
  const [first] = actionsOf(sandbox);
  if (!first) return [];
  const quick = button(first.isDangerous ? "" : first.label, first.run, "quiet small");
  quick.hidden = first.isDangerous ?? false;
  return [quick, menuButton(`Actions for ${nameOf(sandbox.id)}`, () => actionsOf(sandbox))];
}

const COLUMNS: Column<Row>[] = [
  { title: "Name", cell: ({ id }) => clipped(nameOf(id), linkTo(id)) },
  { title: "State", cell: stateOf, style: "w-m" },
  { title: "Template", cell: ({ template }) => clipped(template ?? "–"), style: "w-m dim" },
  { title: "Size", cell: (sandbox) => shape(sandbox.shape), style: "w-m dim" },
  { title: "Id", cell: ({ id }) => h("code", { title: id }, shortId(id)), style: "w-m dim extra" },
  { title: "Created", cell: ({ created_at }) => ago(created_at), style: "w-s dim" },
  actionsColumn(quickActions, "w-m"),
];

function matches({ id, name, template, metadata }: Sandbox, query: string): boolean {
  const tags = Object.entries(metadata).map(([key, value]) => `${key}=${String(value)}`);
  return [id, name, template, ...tags]
    .join("\n")
    .toLowerCase()
    .includes(query.trim().toLowerCase());
}

function bulkActions(chosen: () => Sandbox[]): HTMLElement[] {
  const change = (verb: string, from: string[]) => () => {
    const ids = chosen().flatMap(({ id, state }) => (from.includes(state) ? id : []));
    return forEach(ids, (id) => act(id, verb));
  };
  return [
    button("Wake", change("wake", ["paused", "suspended"])),
    button("Suspend", change("suspend", ["running", "paused"])),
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
  const bulk = h("div.row", { hidden: true }, count, ...bulkActions(chosen));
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
      may("member") && button("New sandbox", create, "primary"),
    ),
    h("div.toolbar", {}, states, bulk, filter),
    rows.element,
  ];
}
