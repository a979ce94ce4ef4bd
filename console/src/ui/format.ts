import type { Shape } from "../types";
import { h } from "./dom";

export const MIB = 1 << 20;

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

/** Splits at commas and white space. */
export function splitList(text: string): string[] {
  return text.split(/[\s,]+/).filter(Boolean);
}

function relative(time: string): string {
  const minutes = (Date.now() - Date.parse(time)) / 60_000;
  const size = Math.abs(minutes);
  if (size < 1) return "just now";
  let span = `${Math.round(size)} min`;
  if (size >= 60)
    span = size < 48 * 60 ? `${Math.round(size / 60)} h` : `${Math.round(size / 1440)} days`;
  return minutes > 0 ? `${span} ago` : `in ${span}`;
}

/** Keeps itself current. */
export function ago(time: string | null | undefined): HTMLElement | string {
  if (!time || Number.isNaN(Date.parse(time))) return "–";
  return h("time.ago", { dateTime: time, title: new Date(time).toLocaleString() }, relative(time));
}

setInterval(() => {
  for (const time of document.querySelectorAll<HTMLTimeElement>("time.ago")) {
    time.textContent = relative(time.dateTime);
  }
}, 20_000);
