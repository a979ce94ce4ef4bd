// The organization's sandboxes and waiting approvals, each kept current by one event stream.
import { events, keepRunning, repeat } from "./streams";
import type { Approval, Sandbox } from "./types";

export const live = {
  sandboxes: new Map<string, Sandbox>(),
  hasLoaded: false,
  /** Oldest first. */
  approvals: undefined as Approval[] | undefined,
};

const changes = new EventTarget();
export const FOREVER = new AbortController().signal;

/** Calls back now, if the sandboxes have loaded, and after each change. */
export function onChange(signal: AbortSignal, callback: () => void): void {
  changes.addEventListener("change", callback, { signal });
  if (live.hasLoaded) callback();
}

/** Calls back with the sandbox's state, and then with each new one. */
export function onState(signal: AbortSignal, id: string, callback: (state: string) => void): void {
  let before: string | undefined;
  onChange(signal, () => {
    const state = live.sandboxes.get(id)?.state ?? "deleted";
    if (state !== before) callback(state);
    before = state;
  });
}

export function nameOf(id: string): string {
  return live.sandboxes.get(id)?.name?.trim() || shortId(id);
}

/** Ids begin with the time, so it is their ends that differ. */
export function shortId(id: string): string {
  return `${id.slice(0, id.indexOf("_") + 1)}…${id.slice(-8)}`;
}

function announce(): void {
  if (live.hasLoaded) changes.dispatchEvent(new Event("change"));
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
      announce();
    });
  };
  keepRunning(FOREVER, attempt, () => onConnection(false));
}

/** Also in a hidden tab, whose title counts them. */
export function followApprovals(onCount: (count: number) => void): void {
  const attempt = (signal: AbortSignal) => {
    const waiting = new Map<string, Approval>();
    let isSynced = false;
    return events("/v1/approvals", signal, (type, data) => {
      const approval = data as Approval;
      if (type === "synced") isSynced = true;
      else if (approval.state === "pending") waiting.set(approval.id, approval);
      else waiting.delete(approval.id);
      if (!isSynced) return;
      live.approvals = [...waiting.values()];
      onCount(waiting.size);
      announce();
    });
  };
  void repeat(FOREVER, attempt, console.info);
}
