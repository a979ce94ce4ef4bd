// One folder of a sandbox or a volume, as the API has it.
import { call, put, send } from "../api";
import { type Bytes, fromText, percentEncode } from "../sandbox/bytes";
import type { FileInfo } from "../types";
import { byName } from "../ui/format";

const PAGE_SIZE = 1000;

/** A sandbox or a volume. */
export interface Disk {
  route: string;
  /** The page of its root folder, without the last slash. */
  link: string;
  hasPages: boolean;
  user?: string;
}

export function pathOfEntry(entry: FileInfo): Bytes {
  return entry.path_base64 ? atob(entry.path_base64) : fromText(entry.path);
}

export function isFolder(entry: FileInfo): boolean {
  return (entry.resolved_type ?? entry.file_type) === "directory";
}

export class Folder {
  entries: FileInfo[] = [];
  /** Set while the folder has more entries than those. */
  cursor?: string;

  constructor(
    private readonly disk: Disk,
    readonly path: Bytes,
  ) {}

  linkTo(path: Bytes): string {
    return this.disk.link + percentEncode(path);
  }

  /** Loads the first page, or adds the one at `cursor`. */
  async load(signal: AbortSignal, cursor?: string): Promise<void> {
    const { route, user, hasPages } = this.disk;
    const limit = hasPages ? PAGE_SIZE : undefined;
    const page = await call<{ entries: FileInfo[]; next_cursor?: string }>(
      "POST",
      `${route}/files:list`,
      { body: { path_base64: btoa(this.path), user, limit, cursor }, signal },
    );
    if (cursor && cursor !== this.cursor) return;
    const entries = cursor ? [...this.entries, ...page.entries] : page.entries;
    this.cursor = page.next_cursor;
    this.entries = entries.sort((a, b) => +isFolder(b) - +isFolder(a) || byName(a.name, b.name));
  }

  /** A folder comes as a tar. */
  read(entry: FileInfo): Promise<Response> {
    return send("GET", this.stream(isFolder(entry) ? "tar" : "content", pathOfEntry(entry)));
  }

  write(name: string, upload: Parameters<typeof put>[1]): Promise<void> {
    return put(this.stream("content", this.child(name)), upload);
  }

  /** False too if that cannot be told. */
  has(name: string): Promise<boolean> {
    return this.verb("stat", this.child(name)).then(
      () => true,
      () => false,
    );
  }

  remove(entry: FileInfo): Promise<unknown> {
    return this.verb("remove", pathOfEntry(entry), { recursive: true });
  }

  makeFolder(name: string): Promise<unknown> {
    return this.verb("mkdir", this.child(name));
  }

  private child(name: string): Bytes {
    return `${this.path.replace(/\/$/, "")}/${fromText(name)}`;
  }

  private verb(name: string, path: Bytes, fields = {}): Promise<Response> {
    const body = { path_base64: btoa(path), user: this.disk.user, ...fields };
    return send("POST", `${this.disk.route}/files:${name}`, { body });
  }

  private stream(kind: string, path: Bytes): string {
    const { route, user } = this.disk;
    return `${route}/files/${kind}?path=${percentEncode(path)}${user ? `&user=${user}` : ""}`;
  }
}
