import type { Shape } from "../types";
import { h } from "./dom";

export const MIB = 1 << 20;
const COLLATOR = new Intl.Collator(undefined, { numeric: true });

function rounded(value: number): string {
  return String(Number(value.toFixed(value < 10 ? 1 : 0)));
}

export function bytes(count: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${rounded(count / 1024 ** power)} ${units[power] ?? ""}`;
}

export function duration(ms: number): string {
  if (ms < 1000) return `${rounded(ms)} ms`;
  return ms < 120_000 ? `${rounded(ms / 1000)} s` : `${rounded(ms / 60_000)} min`;
}

export function shape({ vcpu, memory_mib }: Shape): string {
  return vcpu && memory_mib ? `${vcpu} vCPU · ${bytes(memory_mib * MIB)}` : "–";
}

export function plural(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`;
}

export function words(identifier: string): string {
  return identifier.replaceAll("_", " ");
}

export function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** Puts copy-2 before copy-10. */
export function byName(a: string, b: string): number {
  return COLLATOR.compare(a, b);
}

/** Splits at commas and white space. */
export function splitList(text: string): string[] {
  return text.split(/[\s,]+/).filter(Boolean);
}

function span(seconds: number): string {
  if (seconds < 60) return `${Math.ceil(seconds)} s`;
  if (seconds < 59.5 * 60) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600
    ? `${Math.round(seconds / 3600)} h`
    : `${Math.round(seconds / 86400)} days`;
}

function relative({ dateTime, className }: HTMLTimeElement): string {
  const ahead = (Date.parse(dateTime) - Date.now()) / 1000;
  if (className === "due") return ahead > 0 ? `in ${span(ahead)}` : "now";
  // The server's clock may be a little ahead of ours.
  if (Math.abs(ahead) < 60) return "just now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

function moment(className: string, time?: string | null): HTMLElement | string {
  if (!time || Number.isNaN(Date.parse(time))) return "–";
  const element = h("time", { className, dateTime: time, title: new Date(time).toLocaleString() });
  element.textContent = relative(element);
  return element;
}

/** When something happened. It keeps itself current. */
export function ago(time?: string | null): HTMLElement | string {
  return moment("ago", time);
}

/** The same for something that is going to happen. */
export function due(time?: string | null): HTMLElement | string {
  return moment("due", time);
}

setInterval(() => {
  for (const time of document.querySelectorAll<HTMLTimeElement>("time.ago, time.due")) {
    const text = relative(time);
    if (time.textContent !== text) time.textContent = text;
  }
}, 1000);
