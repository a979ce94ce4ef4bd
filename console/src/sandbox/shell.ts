// A shell in a guest, joined to a screen. It outlives the page: coming back finds it again.
import type { Terminal } from "@xterm/xterm";
import { ApiError, call, url } from "../api";
import { messageOf } from "../ui/parts";
import { pathOf } from "./actions";
import { type Bytes, fromText, toArray } from "./bytes";

const COMMAND = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];
const INPUT_FRAME_BYTES = 16 << 10;
/** A WebSocket has no back-pressure, so past this it is closed until the screen has caught up. */
const BACKLOG_BYTES = 2 << 20;

interface Handle {
  attach: { url: string; token: string };
}

type Frame = { id?: string } & (
  | { type: "process_started"; process_id: string }
  | { type: "stdout"; data_base64: string }
  | { type: "process_exited"; exit_code: number }
  | { type: "error"; message: string }
);

export class Shell {
  private socket?: WebSocket;
  private isConnecting = false;
  private lastEventId = "";
  private sequence = 0;
  private backlog = 0;
  /** What is typed while the screen catches up, such as the Ctrl-C that ends the flood. */
  private typedAhead?: Bytes;
  /** The name under which the process's id is kept. */
  private readonly memo: string;

  constructor(
    private readonly sandboxId: string,
    private readonly screen: Terminal,
    private readonly signal: AbortSignal,
    private readonly setStatus: (status: string) => void,
  ) {
    this.memo = `shell ${sandboxId}`;
    screen.onData((text) => this.type(fromText(text)));
    screen.onBinary((bytes) => this.type(bytes));
    screen.onResize((size) => this.send({ type: "resize", ...size }));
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
      const handle = (await this.find()) ?? (await this.start(user));
      if (!this.signal.aborted) this.open(handle);
    } catch (error) {
      this.setStatus(`${messageOf(error)}. Press Enter to try again.`);
    }
    this.isConnecting = false;
  }

  /** Hangs up on the shell, as closing a terminal's window does, and starts another. */
  async replace(user?: string): Promise<void> {
    this.send({ type: "signal", seq: ++this.sequence, signal: 1 });
    this.disconnect();
    sessionStorage.removeItem(this.memo);
    this.screen.reset();
    this.screen.focus();
    await this.connect(user);
  }

  private async find(): Promise<Handle | null> {
    const processId = sessionStorage.getItem(this.memo);
    if (!processId) return null;
    const path = pathOf(this.sandboxId) + url`/processes/${processId}:attach`;
    return call<Handle>("POST", path).catch((error: unknown) => {
      if (error instanceof ApiError && error.status === 404) return null;
      throw error;
    });
  }

  private start(user?: string): Promise<Handle> {
    const { cols, rows } = this.screen;
    const body = { command: COMMAND, user, size: { cols, rows } };
    this.lastEventId = "";
    this.typedAhead = undefined;
    return call<Handle>("POST", `${pathOf(this.sandboxId)}/terminal-sessions`, { body });
  }

  private open({ attach }: Handle): void {
    const address = new URL(attach.url, location.origin.replace("http", "ws"));
    if (this.lastEventId) address.searchParams.set("last_event_id", this.lastEventId);
    const socket = (this.socket = new WebSocket(address));
    socket.onopen = () => this.send({ type: "attach", token: attach.token });
    socket.onmessage = ({ data }: MessageEvent<string>) => this.receive(JSON.parse(data) as Frame);
    socket.onclose = () => this.end("Disconnected. Press Enter to connect again.");
  }

  private receive(frame: Frame): void {
    this.lastEventId = frame.id ?? this.lastEventId;
    switch (frame.type) {
      case "process_started":
        sessionStorage.setItem(this.memo, frame.process_id);
        this.send({ type: "resize", cols: this.screen.cols, rows: this.screen.rows });
        this.setStatus("Connected");
        this.sendTypedAhead();
        break;
      case "stdout":
        this.show(toArray(atob(frame.data_base64)));
        break;
      case "process_exited":
        sessionStorage.removeItem(this.memo);
        this.end(`The shell exited with ${frame.exit_code}. Press Enter for a new one.`);
        break;
      case "error":
        this.end(`${messageOf(frame.message)}. Press Enter to connect again.`);
    }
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
    this.setStatus(status);
  }

  private disconnect(): void {
    if (!this.socket) return;
    this.socket.onmessage = this.socket.onclose = null;
    this.socket.close();
    this.socket = undefined;
  }
}
