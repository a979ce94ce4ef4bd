// The organization's sandboxes, kept current by one event stream.
import { events, keepRunning } from "./api";
import type { Sandbox } from "./types";

export const live = {
  sandboxes: new Map<string, Sandbox>(),
  hasLoaded: false,
};

const changes = new EventTarget();

/** Calls back now, if the sandboxes have loaded, and after each change. */
export function onChange(signal: AbortSignal, callback: () => void): void {
  changes.addEventListener("change", callback, { signal });
  if (live.hasLoaded) callback();
}

export function nameOf(id: string): string {
  return live.sandboxes.get(id)?.name?.trim() || shortId(id);
}

/** Ids begin with the time, so it is their ends that differ. */
export function shortId(id: string): string {
  return `${id.slice(0, id.indexOf("_") + 1)}…${id.slice(-8)}`;
}

export function followSandboxes(onConnection: (isConnected: boolean) => void): void {
  const attempt = (signal: AbortSignal) => {
    const sandboxes = new Map<string, Sandbox>();
    return events("/v1/sandbox-events", signal, (type, data) => {
      const sandbox = data as Sandbox;
      if (type === "sandbox") sandboxes.set(sandbox.id, sandbox);
      if (type === "deleted") sandboxes.delete(sandbox.id);
      if (type !== "synced") return;
      Object.assign(live, { sandboxes, hasLoaded: true });
      onConnection(true);
      changes.dispatchEvent(new Event("change"));
    });
  };
  keepRunning(new AbortController().signal, attempt, () => onConnection(false));
}
