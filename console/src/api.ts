// The public API, as any other client uses it.
import { dropSession, session } from "./session";
import type { Operation } from "./types";

const RETRY_MS = 1500;

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

interface Options {
  /** A Blob is sent as it is, anything else as JSON. */
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
  /** In place of the session's. */
  token?: string;
}

/** A template literal whose values each stay one part of the URL. */
export function url(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

async function refusal(response: Response): Promise<ApiError> {
  const body = (await response.json().catch(() => ({}))) as { message?: string };
  return new ApiError(response.status, body.message ?? `the server answered ${response.status}`);
}

export async function send(method: string, path: string, options: Options = {}): Promise<Response> {
  const { body, signal, token = session()?.token } = options;
  const isJson = body !== undefined && !(body instanceof Blob);
  const headers = new Headers(options.headers);
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (body) headers.set("Content-Type", isJson ? "application/json" : "application/octet-stream");
  if (method !== "GET") {
    headers.set("Idempotency-Key", crypto.getRandomValues(new Uint32Array(4)).join("-"));
  }
  const response = await fetch(path, {
    method,
    headers,
    signal,
    body: isJson ? JSON.stringify(body) : body,
    credentials: "same-origin",
    cache: "no-store",
  }).catch(() => {
    signal?.throwIfAborted();
    throw new ApiError(0, "the server cannot be reached");
  });
  if (response.status === 401 && options.token === undefined) dropSession();
  if (!response.ok) throw await refusal(response);
  return response;
}

export async function call<T>(method: string, path: string, options?: Options): Promise<T> {
  return (await (await send(method, path, options)).json()) as T;
}

/** The first page alone. */
export async function firstPage<T>(path: string, signal?: AbortSignal): Promise<T[]> {
  return (await call<{ data: T[] }>("GET", path, { signal })).data;
}

/** The items of every page. `path` has no query. */
export async function list<T>(path: string, signal?: AbortSignal): Promise<T[]> {
  const items: T[] = [];
  for (let query = ""; ;) {
    const page = await call<{ data: T[]; next_cursor: string | null }>(
      "GET",
      `${path}?limit=1000${query}`,
      { signal },
    );
    items.push(...page.data);
    if (!page.next_cursor) return items;
    query = url`&cursor=${page.next_cursor}`;
  }
}

/** Queues an operation, and waits until it has succeeded. */
export async function operate(method: string, path: string, options?: Options): Promise<Operation> {
  const { operation_id } = await call<{ operation_id: string }>(method, path, options);
  for (;;) {
    const operation = await call<Operation>("GET", url`/v1/operations/${operation_id}`, {
      headers: { Prefer: "wait=5" },
    });
    if (operation.state === "succeeded") return operation;
    if (operation.completed_at) throw new Error(operation.progress_message);
  }
}

export type OnEvent = (type: string, data: unknown) => void;

/** Reads server-sent events to their end. EventSource cannot send a key. */
export async function events(path: string, signal: AbortSignal, onEvent: OnEvent): Promise<void> {
  const response = await send("GET", path, { signal, headers: { Accept: "text/event-stream" } });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let type = "";
  for (let chunk; (chunk = (await reader?.read())?.value);) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event:")) type = line.slice("event:".length).trim();
      if (line.startsWith("data:")) onEvent(type, JSON.parse(line.slice("data:".length)));
    }
  }
}

/**
 * Runs `attempt` again and again until `signal` aborts. It rests while the tab is hidden, since
 * all tabs together get only six connections to a server.
 */
export function keepRunning(
  signal: AbortSignal,
  attempt: (signal: AbortSignal) => Promise<void>,
  onFailure: (error: unknown) => void,
  pauseMs = RETRY_MS,
): void {
  let shown = new AbortController();
  const run = async (until: AbortSignal) => {
    while (!until.aborted) {
      await attempt(until).catch((error: unknown) => {
        if (!until.aborted) onFailure(error);
      });
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
  };
  const restart = () => {
    shown.abort();
    shown = new AbortController();
    if (!document.hidden) void run(AbortSignal.any([signal, shown.signal]));
  };
  document.addEventListener("visibilitychange", restart, { signal });
  restart();
}
