// Following what changes on the server.
import { send, unreachable } from "./api";
import { session } from "./session";

const RETRY_MS = 1500;
const NORMAL_CLOSURE = 1000;

export type OnEvent = (type: string, data: unknown) => void;
type Feed = (text: string) => void;

function eventParser(onEvent: OnEvent): Feed {
  let rest = "";
  let type = "";
  return (text) => {
    const lines = (rest + text).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event:")) type = line.slice("event:".length).trim();
      if (line.startsWith("data:")) onEvent(type, JSON.parse(line.slice("data:".length)));
    }
  };
}

export function socketAddress(path: string): URL {
  return new URL(path, location.origin.replace("http", "ws"));
}

/** False if the socket never opened. */
function readSocket(path: string, signal: AbortSignal, feed: Feed): Promise<boolean> {
  signal.throwIfAborted();
  const socket = new WebSocket(socketAddress(path), ["events", `bearer.${session()?.token ?? ""}`]);
  const close = () => socket.close();
  signal.addEventListener("abort", close);
  let hasOpened = false;
  socket.onopen = () => (hasOpened = true);
  socket.onmessage = ({ data }: MessageEvent<string>) => feed(data);
  return new Promise((resolve, reject) => {
    socket.onclose = ({ code }) => {
      signal.removeEventListener("abort", close);
      if (hasOpened && code !== NORMAL_CLOSURE) reject(unreachable());
      else resolve(hasOpened);
    };
  });
}

/**
 * Reads a stream of events to its end. All tabs together get only six HTTP connections to a server,
 * so it takes a WebSocket. If that is refused, a plain request learns why, or else gets the events.
 */
export async function events(path: string, signal: AbortSignal, onEvent: OnEvent): Promise<void> {
  const feed = eventParser(onEvent);
  if (await readSocket(path, signal, feed)) return;
  const response = await send("GET", path, { signal, headers: { Accept: "text/event-stream" } });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk; (chunk = (await reader?.read())?.value);) feed(chunk);
}

type Attempt = (signal: AbortSignal) => Promise<void>;
type OnFailure = (error: unknown) => void;

/** Runs `attempt` again and again until `signal` aborts. */
export async function repeat(
  signal: AbortSignal,
  attempt: Attempt,
  onFailure: OnFailure,
  pauseMs = RETRY_MS,
): Promise<void> {
  while (!signal.aborted) {
    await attempt(signal).catch((error: unknown) => {
      if (!signal.aborted) onFailure(error);
    });
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}

/** The same, but it rests while the tab is hidden. */
export function keepRunning(
  signal: AbortSignal,
  attempt: Attempt,
  onFailure: OnFailure,
  pauseMs?: number,
): void {
  let shown = new AbortController();
  const restart = () => {
    shown.abort();
    shown = new AbortController();
    if (!document.hidden)
      void repeat(AbortSignal.any([signal, shown.signal]), attempt, onFailure, pauseMs);
  };
  document.addEventListener("visibilitychange", restart, { signal });
  restart();
}
