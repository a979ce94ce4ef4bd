// What the pages are made of.
import { type Child, fill, h, keyedList, visible } from "./dom";
import { sentence, words } from "./format";
import { type Icon, icon } from "./icons";

const TOAST_MS = 4000;

export const toasts = h("div.toasts", { role: "status" });

export function messageOf(error: unknown): string {
  return sentence(error instanceof Error ? error.message : String(error));
}

export function toast(message: string): void {
  const note = toasts.appendChild(h("div.toast", {}, message));
  setTimeout(() => note.remove(), TOAST_MS);
}

/** Stays until it is dismissed. Leaving a page aborts its requests, which is no failure. */
export function report(error: unknown): void {
  if (error instanceof DOMException && error.name === "AbortError") return;
  const dismiss = button("Dismiss", () => note.remove(), "small");
  const note = h("div.toast.failure", {}, h("span", {}, messageOf(error)), dismiss);
  toasts.append(note);
}

/** Ignores clicks while `action` runs, and reports its failure. */
export function button(label: Child, action: () => unknown, classes = ""): HTMLButtonElement {
  const element = h("button", { type: "button", className: classes }, label);
  element.onclick = () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    void Promise.resolve()
      .then(action)
      .catch(report)
      .finally(() => (element.ariaBusy = null));
  };
  return element;
}

export interface Choice {
  label: string;
  run: () => unknown;
  isDangerous?: boolean;
}

export function menuButton(label: string, choices: () => Choice[]): HTMLButtonElement {
  const open = () => {
    const items = choices().map((choice) => {
      const run = () => {
        menu.hidePopover();
        return choice.run();
      };
      const item = button(choice.label, run, choice.isDangerous ? "danger" : "");
      return Object.assign(item, { role: "menuitem" });
    });
    const menu = h("div.menu", { popover: "auto", role: "menu", ariaLabel: label }, ...items);
    menu.addEventListener("toggle", ({ newState }) => {
      if (newState === "closed") menu.remove();
    });
    menu.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.key === "Tab") menu.hidePopover();
      if (!step) return;
      event.preventDefault();
      items.at((items.indexOf(event.target as (typeof items)[0]) + step) % items.length)?.focus();
    };
    items[0]?.setAttribute("autofocus", "");
    document.body.appendChild(menu).showPopover();
    const { right, top, bottom } = opener.getBoundingClientRect();
    const fitsBelow = bottom + menu.offsetHeight + 8 < innerHeight;
    menu.style.left = `${Math.max(0, right - menu.offsetWidth)}px`;
    menu.style.top = `${fitsBelow ? bottom + 4 : top - menu.offsetHeight - 4}px`;
  };
  const opener = button(icon("more"), open, "quiet square");
  return Object.assign(opener, { ariaLabel: label, ariaHasPopup: "menu" });
}

const TONES = {
  good: ["running", "ready", "succeeded", "allowed"],
  bad: ["failed", "denied", "unreachable"],
  warm: ["paused"],
  cool: ["suspended", "injected"],
  plain: ["stopped", "deleted"],
};

/** A state that has no tone is one on the way to another. */
export function badge(state: string): HTMLElement {
  const tone = Object.entries(TONES).find(([, states]) => states.includes(state))?.[0] ?? "busy";
  return h(`span.badge.${tone}`, {}, words(state));
}

/** One line of somebody's text, cut to fit. */
export function clipped(text: string, href?: string): HTMLElement {
  const line = text.replaceAll("\n", "\\n").replaceAll("\t", "\\t");
  const title = visible(line);
  return href ? h("a.clip", { href, title }, line) : h("span.clip", { title }, line);
}

export function heading(title: string, about: Child, ...actions: Child[]): HTMLElement {
  document.title = `${visible(title)} · space`;
  const text = h("div.titles", {}, h("h1", {}, clipped(title)), h("div.about", {}, about));
  return h("header.heading", {}, text, h("div.row", {}, ...actions));
}

export function empty(symbol: Icon, title: string, advice: string, command?: string): HTMLElement {
  const example = command ? h("code", {}, command) : null;
  return h("div.empty", {}, icon(symbol), h("h2", {}, title), h("p", {}, advice), example);
}

export function problem(error: unknown): HTMLElement {
  return h("p.notice", { role: "alert" }, messageOf(error));
}

/** A place for what `load` gives, or for the reason that it failed. */
export function later(load: () => Promise<Child[]>): HTMLElement {
  const place = h("div.stack", {}, h("p.loading", {}, "Loading…"));
  load().then(
    (children) => fill(place, ...children),
    (error: unknown) => fill(place, problem(error)),
  );
  return place;
}

export function filterBox(label: string, oninput: () => void): HTMLInputElement {
  return h("input.filter", { type: "search", placeholder: label, ariaLabel: label, oninput });
}

export function select(label: string, options: string[], onchange: () => void): HTMLSelectElement {
  const choices = options.map((value) => h("option", { value }, sentence(value)));
  return h("select", { ariaLabel: label, onchange }, ...choices);
}

export interface Column<T> {
  title: Child;
  cell: (item: T) => Child;
  /** Classes of the column, which set its width. Without one it shares what is left. */
  style?: string;
}

export interface Table<T> {
  element: HTMLElement;
  /** `none` takes the table's place if there are no items. */
  show: (items: T[], none: Child) => void;
}

const ROWS_AT_ONCE = 500;

export function table<T>(columns: Column<T>[], keyOf: (item: T) => string): Table<T> {
  const titles = columns.map(({ title, style = "" }) => h("th", { className: style }, title));
  const body = h("tbody");
  const grid = h("table", { hidden: true }, h("thead", {}, h("tr", {}, ...titles)), body);
  const foot = h("div", {}, h("p.loading", {}, "Loading…"));
  const update = keyedList(body, keyOf, (item) =>
    h(
      "tr",
      {},
      ...columns.map(({ cell, style = "" }) => h("td", { className: style }, cell(item))),
    ),
  );
  let limit = ROWS_AT_ONCE;
  const show = (items: T[], none: Child) => {
    const showMore = () => {
      limit += ROWS_AT_ONCE;
      show(items, none);
    };
    const more = items.length > limit && button(`Show more of ${items.length}`, showMore, "more");
    update(items.slice(0, limit));
    grid.hidden = items.length === 0;
    fill(foot, grid.hidden ? none : more);
  };
  return { element: h("div.card.scrolls", {}, grid, foot), show };
}

export function actionsColumn<T>(cells: (item: T) => Child[], width = "w-s"): Column<T> {
  const cell = (item: T) => h("div.row.end", {}, ...cells(item));
  return { title: h("span.unseen", {}, "Actions"), cell, style: width };
}
