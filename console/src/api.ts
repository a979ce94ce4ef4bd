// The public API, as any other client uses it.
import { dropSession, session } from "./session";
import type { Operation } from "./types";

export class ApiError extends Error {
  /** A `status` of 0 means that no answer came. */
  constructor(
    readonly status: number,
    message: string,
    readonly details: Record<string, string | undefined> = {},
    readonly code = "",
  ) {
    super(message);
  }
}

/** One thing that the user wants done. Each try of it has the same key, so it is done once. */
export class Intent {
  key = "";

  constructor() {
    this.renew();
  }

  renew(): void {
    this.key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  }
}

interface Options {
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
  intent?: Intent;
  /** In place of the session's. */
  token?: string;
}

/** A template literal whose values each stay one part of the URL. */
export function url(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export function unreachable(): ApiError {
  return new ApiError(0, "the server cannot be reached");
}

interface Refusal {
  code?: string;
  message?: string;
  details?: { key: string; value: string }[];
}

function refusal(status: number, body: Refusal | null): ApiError {
  const details = Object.fromEntries(body?.details?.map(({ key, value }) => [key, value]) ?? []);
  return new ApiError(
    status,
    body?.message ?? `the server answered ${status}`,
    details,
    body?.code,
  );
}

export async function send(method: string, path: string, options: Options = {}): Promise<Response> {
  const { body, signal, intent = new Intent(), token = session()?.token } = options;
  const headers = new Headers(options.headers);
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (body) headers.set("Content-Type", "application/json");
  if (method !== "GET") headers.set("Idempotency-Key", intent.key);
  const response = await fetch(path, {
    method,
    headers,
    signal,
    body: JSON.stringify(body),
    credentials: "same-origin",
    cache: "no-store",
  }).catch(() => {
    signal?.throwIfAborted();
    throw unreachable();
  });
  if (response.status === 401 && options.token === undefined) dropSession();
  if (response.ok) return response;
  throw refusal(response.status, (await response.json().catch(() => null)) as Refusal | null);
}

export async function call<T>(method: string, path: string, options?: Options): Promise<T> {
  return (await (await send(method, path, options)).json()) as T;
}

interface Upload {
  file: Blob;
  replaces: boolean;
  signal: AbortSignal;
  onProgress: (sentBytes: number) => void;
}

/** Not with fetch, which tells nothing of an upload's progress. */
export function put(path: string, { file, replaces, signal, onProgress }: Upload): Promise<void> {
  signal.throwIfAborted();
  const request = new XMLHttpRequest();
  request.open("PUT", path);
  request.responseType = "json";
  request.setRequestHeader("Authorization", `Bearer ${session()?.token ?? ""}`);
  request.setRequestHeader("Content-Type", "application/octet-stream");
  if (!replaces) request.setRequestHeader("If-None-Match", "*");
  request.upload.onprogress = ({ loaded }) => onProgress(loaded);
  signal.addEventListener("abort", () => request.abort());
  return new Promise((resolve, reject) => {
    request.onloadend = () => {
      const { status } = request;
      if (status === 200) resolve();
      else reject(status ? refusal(status, request.response as Refusal | null) : unreachable());
    };
    request.send(file);
  });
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
    if (!operation.completed_at) continue;
    // Its outcome is known, so another try is another request.
    options?.intent?.renew();
    if (operation.state === "succeeded") return operation;
    throw new Error(operation.progress_message);
  }
}
