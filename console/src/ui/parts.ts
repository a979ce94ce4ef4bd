// What the pages are made of.
import { type Child, fill, h, visible } from "./dom";
import { bytes, sentence, words } from "./format";
import { type Icon, icon } from "./icons";

const TOAST_MS = 4000;

export const toasts = h("div.toasts", { role: "status" });

export function messageOf(error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  // It may begin with a host or a file, whose case matters.
  return /^[a-z]+[ :]/.test(text) ? sentence(text) : text;
}

export function toast(message: string): void {
  const note = toasts.appendChild(h("div.toast", {}, message));
  setTimeout(() => note.remove(), TOAST_MS);
}

/** Stays until it is dismissed. */
export function warn(message: string, tone = "warning"): void {
  const dismiss = button("Dismiss", () => note.remove(), "small");
  const note = h(`div.toast.${tone}`, {}, h("span", {}, message), dismiss);
  toasts.append(note);
}

/** Leaving a page aborts its requests, which is no failure. */
export function report(error: unknown): void {
  if (error instanceof DOMException && error.name === "AbortError") return;
  warn(messageOf(error), "failure");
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
  good: ["running", "ready", "succeeded", "allowed", "healthy"],
  bad: ["failed", "denied", "unreachable", "unhealthy"],
  warm: ["paused"],
  cool: ["suspended", "injected"],
  plain: ["stopped", "deleted", "canceled", "exited", "inactive", "unknown"],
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

const tabTitle = { page: "", waiting: 0 };

export function setTabTitle(change: Partial<typeof tabTitle>): void {
  const { page, waiting } = Object.assign(tabTitle, change);
  document.title = `${waiting > 0 ? `(${waiting}) ` : ""}${visible(page)} · space`;
}

export function heading(title: string, about: Child, ...actions: Child[]): HTMLElement {
  setTabTitle({ page: title });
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

/** Some names, or elements that stand for them. */
export function chips(items: (string | HTMLElement)[], none = ""): HTMLElement {
  const each = items.map((item) => (typeof item === "string" ? h("code.chip", {}, item) : item));
  return h("div.chips", {}, ...each, items.length === 0 && h("span.dim", {}, none));
}

export function usage(label: string, used: number, total: number): HTMLElement {
  const bar = h("progress", { max: total, value: used, ariaLabel: label });
  return h("span.row.dim", {}, bar, clipped(`${bytes(used)} of ${bytes(total)}`));
}

/** A chip with a button that takes it away, unless `remove` is false. */
export function removable(text: string, remove: false | (() => void), href?: string): HTMLElement {
  const cross =
    remove && Object.assign(button(icon("cross"), remove), { ariaLabel: `Remove ${text}` });
  return h("code.chip", {}, href ? h("a", { href }, text) : text, cross);
}

/** It stays at the bottom as it grows, unless the reader has scrolled up. */
export function logBox(label: string): HTMLElement {
  const log = h("pre.log", { tabIndex: 0, role: "log", ariaLabel: label });
  let isAtEnd = true;
  log.onscroll = () => (isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40);
  new MutationObserver(() => {
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }).observe(log, { childList: true });
  return log;
}
