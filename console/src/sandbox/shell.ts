// A shell in a guest, joined to a screen. It outlives the page: coming back finds it again.
//
// Coming back takes two connections. The first fetches the output so far, which is drawn on a
// cleared screen, at the sizes that it was written for, and with the screen's answers to its
// queries thrown away. The second follows from there.
import { ApiError, call, url } from "../api";
import { socketAddress } from "../streams";
import { messageOf } from "../ui/parts";
import { pathOf } from "./actions";
import { type Bytes, fromText, toArray } from "./bytes";
import type { Screen } from "./screen";

const COMMAND = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];
const INPUT_FRAME_BYTES = 16 << 10;
/** A WebSocket has no back-pressure, so past this it is closed until the screen has caught up. */
const BACKLOG_BYTES = 2 << 20;
const SIZES_KEPT = 200;

interface Handle {
  attach: { url: string; token: string };
}

/** An `id` counts the bytes of output up to the frame's end. */
type Frame = { id?: number } & (
  | { type: "process_started"; process_id: string }
  | { type: "stdout"; data_base64: string }
  | { type: "process_exited"; exit_code: number }
  | { type: "error"; message: string }
  | { type: "closed"; reason: string }
);

/** What the tab keeps of a shell: its process, and the screen's size after each position. */
interface Memo {
  processId: string;
  sizes: { position: number; cols: number; rows: number }[];
}

function openSocket({ attach }: Handle, query: string, onFrame: (frame: Frame) => void): WebSocket {
  const socket = new WebSocket(socketAddress(attach.url + query));
  socket.onopen = () => socket.send(JSON.stringify({ type: "attach", token: attach.token }));
  socket.onmessage = ({ data }: MessageEvent<string>) => onFrame(JSON.parse(data) as Frame);
  return socket;
}

function fetchHistory(handle: Handle): Promise<Frame[]> {
  const frames: Frame[] = [];
  return new Promise((resolve, reject) => {
    const socket = openSocket(handle, "?follow=false", (frame) => {
      frames.push(frame);
      if (frame.type === "error") reject(new Error(frame.message));
      if (frame.type === "closed" && frame.reason === "backend_closed") resolve(frames);
    });
    socket.onclose = () => reject(new Error("disconnected"));
  });
}

export class Shell {
  private socket?: WebSocket;
  private isConnecting = false;
  private position = 0;
  private sequence = 0;
  private backlog = 0;
  /** What is typed while the screen catches up, such as the Ctrl-C that ends the flood. */
  private typedAhead?: Bytes;

  constructor(
    private readonly sandboxId: string,
    private readonly screen: Screen,
    private readonly signal: AbortSignal,
    private readonly setStatus: (status: string) => void,
  ) {
    screen.onData((text) => this.type(fromText(text)));
    screen.onBinary((bytes) => this.type(bytes));
    screen.onResize(() => this.sendSize());
    screen.onKey(({ key }) => {
      if (key === "\r" && this.backlog === 0) void this.connect();
    });
    signal.addEventListener("abort", () => this.disconnect());
  }

  /** Goes back to the last shell if it is still there, or else starts one. */
  async connect(user?: string): Promise<void> {
    if (this.socket || this.isConnecting) return;
    this.isConnecting = true;
    this.setStatus("Connecting…");
    try {
      const found = await this.find();
      if (found && this.typedAhead === undefined) await this.replay(await fetchHistory(found));
      const handle = found ?? (await this.start(user));
      if (!this.signal.aborted) this.follow(handle);
    } catch (error) {
      this.end(`${messageOf(error)}. Press Enter to try again.`);
    }
    this.isConnecting = false;
  }

  /** Hangs up on the shell, as closing a terminal's window does, and starts another. */
  async replace(user?: string): Promise<void> {
    if (this.isConnecting) return;
    this.send({ type: "signal", seq: ++this.sequence, signal: 1 });
    this.disconnect();
    this.memo = null;
    this.screen.reset();
    this.screen.focus();
    await this.connect(user);
  }

  private get memo(): Memo | null {
    return JSON.parse(
      sessionStorage.getItem(`terminal ${this.sandboxId}`) ?? "null",
    ) as Memo | null;
  }

  private set memo(memo: Memo | null) {
    sessionStorage.setItem(`terminal ${this.sandboxId}`, JSON.stringify(memo));
  }

  private async find(): Promise<Handle | null> {
    if (!this.memo) return null;
    const path = pathOf(this.sandboxId) + url`/processes/${this.memo.processId}:attach`;
    return call<Handle>("POST", path).catch((error: unknown) => {
      if (error instanceof ApiError && error.status === 404) return null;
      throw error;
    });
  }

  private start(user?: string): Promise<Handle> {
    const { cols, rows } = this.screen;
    const body = { command: COMMAND, user, size: { cols, rows } };
    this.position = 0;
    this.memo = null;
    this.typedAhead = undefined;
    return call<Handle>("POST", `${pathOf(this.sandboxId)}/terminal-sessions`, { body });
  }

  /** No socket is open meanwhile, so nothing that the screen says reaches the guest. */
  private async replay(history: Frame[]): Promise<void> {
    this.signal.throwIfAborted();
    const sizes = this.memo?.sizes ?? [];
    const write = (bytes: Uint8Array) =>
      new Promise<void>((resolve) => this.screen.write(bytes, resolve));
    this.screen.reset();
    this.position = 0;
    for (const frame of history) {
      this.position = frame.id ?? this.position;
      if (frame.type !== "stdout") continue;
      let rest = toArray(atob(frame.data_base64));
      for (let size; (size = sizes[0]) && size.position < this.position; sizes.shift()) {
        const before = Math.max(0, size.position - (this.position - rest.length));
        await write(rest.subarray(0, before));
        rest = rest.subarray(before);
        this.screen.resize(size.cols, size.rows);
      }
      this.screen.write(rest);
    }
    await write(new Uint8Array());
    this.screen.fit();
  }

  private follow(handle: Handle): void {
    const query = this.position ? `?last_event_id=${this.position}` : "";
    this.socket = openSocket(handle, query, (frame) => this.receive(frame));
    this.socket.onclose = () => this.end("Disconnected. Press Enter to connect again.");
  }

  private receive(frame: Frame): void {
    this.position = frame.id ?? this.position;
    switch (frame.type) {
      case "process_started":
        this.memo ??= { processId: frame.process_id, sizes: [] };
        this.sendSize();
        this.setStatus("Connected");
        this.sendTypedAhead();
        break;
      case "stdout":
        this.show(toArray(atob(frame.data_base64)));
        break;
      case "process_exited":
        this.memo = null;
        this.end(`The shell exited with ${frame.exit_code}. Press Enter for a new one.`);
        break;
      case "error":
        this.end(`${messageOf(frame.message)}. Press Enter to connect again.`);
    }
  }

  private sendSize(): void {
    const { memo, position } = this;
    const { cols, rows } = this.screen;
    if (!memo || !this.socket) return;
    // After a rollback, some are of output that no longer exists.
    const sizes = memo.sizes.filter((size) => size.position < position).slice(-SIZES_KEPT);
    this.memo = { ...memo, sizes: [...sizes, { position, cols, rows }] };
    this.send({ type: "resize", cols, rows });
  }

  private show(output: Uint8Array): void {
    this.backlog += output.length;
    const isBehind = this.backlog > BACKLOG_BYTES;
    if (isBehind) {
      this.disconnect();
      this.typedAhead = "";
    }
    this.screen.write(output, () => {
      this.backlog -= output.length;
      if (isBehind) void this.connect();
    });
  }

  private sendTypedAhead(): void {
    const bytes = this.typedAhead ?? "";
    this.typedAhead = undefined;
    this.type(bytes);
  }

  private type(bytes: Bytes): void {
    if (this.typedAhead !== undefined) {
      this.typedAhead += bytes;
      return;
    }
    for (let start = 0; start < bytes.length; start += INPUT_FRAME_BYTES) {
      const data_base64 = btoa(bytes.slice(start, start + INPUT_FRAME_BYTES));
      this.send({ type: "input", seq: ++this.sequence, data_base64 });
    }
  }

  private send(frame: object): void {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(frame));
  }

  private end(status: string): void {
    this.disconnect();
    this.typedAhead = undefined;
    this.setStatus(status);
  }

  private disconnect(): void {
    if (!this.socket) return;
    this.socket.onmessage = this.socket.onclose = null;
    this.socket.close();
    this.socket = undefined;
  }
}
