import { ApiError, call, send } from "../api";
import { live, onChange } from "../live";
import type { FileInfo } from "../types";
import { ask, confirm, field, input, modal } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { ago, bytes, plural } from "../ui/format";
import { icon } from "../ui/icons";
import {
  actionsColumn,
  button,
  type Choice,
  clipped,
  type Column,
  empty,
  filterBox,
  menuButton,
  problem,
  report,
  table,
  toast,
} from "../ui/parts";
import { linkTo, pathOf } from "./actions";
import { type Bytes, fromText, percentDecode, percentEncode, toText } from "./bytes";

const PREVIEW_BYTES = 256 << 10;
const PAGE_SIZE = 1000;

/** Kept from folder to folder. */
let asRoot = false;

function user(): string | undefined {
  return asRoot ? "root" : undefined;
}

function pathOfEntry(entry: FileInfo): Bytes {
  return entry.path_base64 ? atob(entry.path_base64) : fromText(entry.path);
}

function typeOf(entry: FileInfo): string {
  return entry.resolved_type ?? entry.file_type;
}

function permissions(mode: number): string {
  return "rwxrwxrwx".replace(/./g, (letter, place: number) =>
    mode & (0o400 >> place) ? letter : "-",
  );
}

interface Listing {
  entries: FileInfo[];
  next_cursor?: string;
}

/** One folder of a sandbox, and what can be done in it. */
class Folder {
  entries: FileInfo[] = [];
  /** Set while the folder has more entries than those. */
  cursor?: string;

  constructor(
    private readonly sandboxId: string,
    private readonly path: Bytes,
    private readonly refresh: () => Promise<void>,
  ) {}

  linkTo(path: Bytes): string {
    return `${linkTo(this.sandboxId, "files")}${percentEncode(path)}`;
  }

  /** Loads the first page, or adds the one at `cursor`. */
  async load(signal: AbortSignal, cursor?: string): Promise<void> {
    const body = { path_base64: btoa(this.path), user: user(), limit: PAGE_SIZE, cursor };
    const route = `${pathOf(this.sandboxId)}/files:list`;
    const page = await call<Listing>("POST", route, { body, signal });
    if (cursor && cursor !== this.cursor) return;
    const entries = cursor ? [...this.entries, ...page.entries] : page.entries;
    this.cursor = page.next_cursor;
    const rank = (entry: FileInfo) => (typeOf(entry) === "directory" ? 0 : 1);
    this.entries = entries.sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name));
  }

  async preview(entry: FileInfo): Promise<void> {
    const content = await (
      await this.verb("read", pathOfEntry(entry), { length: PREVIEW_BYTES })
    ).text();
    const isCut = entry.size_bytes > PREVIEW_BYTES;
    const dialog = modal(
      entry.name,
      content.includes("\0")
        ? empty("file", "Not text", "Download it to see what it holds.")
        : h("pre.log", { tabIndex: 0 }, content.replaceAll("\r\n", "\n")),
      h(
        "div.row.end",
        {},
        h(
          "span.dim",
          {},
          (isCut ? `The first ${bytes(PREVIEW_BYTES)} of ` : "") + bytes(entry.size_bytes),
        ),
        button("Download", () => this.download(entry)),
        button("Close", () => dialog.close(), "primary"),
      ),
    );
    dialog.classList.add("wide");
  }

  choices(entry: FileInfo): Choice[] {
    const remove = async () => {
      await this.verb("remove", pathOfEntry(entry), { recursive: true });
      await this.refresh();
    };
    const effect =
      entry.file_type === "directory" ? "All that is in it goes too." : "This is final.";
    return [
      { label: "Download", run: () => this.download(entry) },
      {
        label: "Delete",
        run: () => confirm("Delete", entry.name, effect, remove),
        isDangerous: true,
      },
    ];
  }

  makeFolder(): void {
    const name = input({ required: true });
    const submit = async () => {
      await this.verb("mkdir", this.child(name.value));
      await this.refresh();
    };
    ask({ title: "New folder", content: [field("Name", name)], verb: "Create", submit });
  }

  async upload(files: File[]): Promise<void> {
    const write = async () => {
      for (const body of files)
        await send("PUT", this.stream("content", this.child(body.name)), { body });
      toast(`Uploaded ${plural(files.length, "file")}`);
      await this.refresh();
    };
    const exists = await Promise.all(files.map(({ name }) => this.has(name)));
    const taken = files.filter((_, index) => exists[index]);
    if (taken.length === 0) await write();
    else
      confirm(
        "Replace",
        plural(taken.length, "file"),
        taken.map(({ name }) => name).join(", "),
        write,
      );
  }

  private async download(entry: FileInfo): Promise<void> {
    const isFolder = typeOf(entry) === "directory";
    const response = await send(
      "GET",
      this.stream(isFolder ? "tar" : "content", pathOfEntry(entry)),
    );
    // A blob has this page's origin, so it must never have a type that a browser renders.
    const blob = new Blob([await response.blob()], { type: "application/octet-stream" });
    const href = URL.createObjectURL(blob);
    h("a", { href, download: entry.name + (isFolder ? ".tar" : "") }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  private async has(name: string): Promise<boolean> {
    try {
      await this.verb("stat", this.child(name));
      return true;
    } catch (error) {
      if (error instanceof ApiError && error.status === 404) return false;
      throw error;
    }
  }

  private child(name: string): Bytes {
    return `${this.path.replace(/\/$/, "")}/${fromText(name)}`;
  }

  private verb(name: string, path: Bytes, fields = {}): Promise<Response> {
    const body = { path_base64: btoa(path), user: user(), ...fields };
    return send("POST", `${pathOf(this.sandboxId)}/files:${name}`, { body });
  }

  private stream(kind: string, path: Bytes): string {
    const query = `path=${percentEncode(path)}${asRoot ? "&user=root" : ""}`;
    return `${pathOf(this.sandboxId)}/files/${kind}?${query}`;
  }
}

function columns(folder: Folder): Column<FileInfo>[] {
  const name = (entry: FileInfo) => {
    const isFolder = typeOf(entry) === "directory";
    const opener = isFolder
      ? clipped(entry.name, folder.linkTo(pathOfEntry(entry)))
      : button(clipped(entry.name), () => folder.preview(entry), "link");
    const target = entry.symlink_target && h("span.dim.clip", {}, `→ ${entry.symlink_target}`);
    return h("span.row", {}, icon(isFolder ? "folder" : "file"), opener, target);
  };
  const size = (entry: FileInfo) => (entry.file_type === "file" ? bytes(entry.size_bytes) : "");
  return [
    { title: "Name", cell: name },
    { title: "Size", cell: size, style: "w-s dim number" },
    {
      title: "Owner",
      cell: (entry) => clipped(entry.owner ?? String(entry.owner_uid)),
      style: "w-s dim",
    },
    { title: "Mode", cell: ({ mode }) => h("code", {}, permissions(mode)), style: "w-s dim" },
    { title: "Modified", cell: ({ modified_at }) => ago(modified_at), style: "w-m dim" },
    actionsColumn(
      (entry) => [menuButton(`Actions for ${entry.name}`, () => folder.choices(entry))],
      "w-xs",
    ),
  ];
}

function breadcrumbs(folder: Folder, path: Bytes): HTMLElement {
  const names = path.split("/").filter(Boolean);
  const links = names.map((name, depth) =>
    clipped(toText(name), folder.linkTo(`/${names.slice(0, depth + 1).join("/")}`)),
  );
  const root = h("a", { href: folder.linkTo("/"), ariaLabel: "Root folder" }, icon("folder"));
  return h("nav.crumbs", { ariaLabel: "Path" }, root, ...links.flatMap((link) => ["/", link]));
}

export function filesTab(signal: AbortSignal, id: string, argument: string): Child[] {
  const path = `/${percentDecode(argument)}`;
  const refresh = () =>
    folder.load(signal).then(show, (error: unknown) => rows.show([], problem(error)));
  const folder: Folder = new Folder(id, path, refresh);
  const rows = table(columns(folder), pathOfEntry);
  const filter = filterBox("Filter this folder", show);
  const more = button("Load more", () => folder.load(signal, folder.cursor).then(show));
  const rest = h(
    "div.row",
    { hidden: true },
    h("span.dim", {}, "This folder has more than is listed and filtered here."),
    more,
  );
  function show(): void {
    rest.hidden = !folder.cursor;
    const query = filter.value.toLowerCase();
    const found = folder.entries.filter(({ name }) => name.toLowerCase().includes(query));
    rows.show(found, empty("folder", query ? "Nothing matches" : "This folder is empty", ""));
  }

  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.onchange = () => {
    folder.upload([...(picker.files ?? [])]).catch(report);
    picker.value = "";
  };
  const root = h("input", { type: "checkbox", checked: asRoot });
  root.onchange = () => {
    asRoot = root.checked;
    void refresh();
  };
  // Only looking at a sandbox does not wake it.
  let before = "";
  onChange(signal, () => {
    const state = live.sandboxes.get(id)?.state ?? "";
    if (state === before) return;
    before = state;
    if (state === "running") void refresh();
    else rows.show([], empty("folder", `The sandbox is ${state}`, "Its files show when it runs."));
  });
  const tools = [
    h("label.row", {}, root, "As root"),
    button("Refresh", refresh),
    button("New folder", () => folder.makeFolder()),
    button("Upload", () => picker.click()),
  ];
  const toolbar = h("div.toolbar", {}, breadcrumbs(folder, path), filter, ...tools, picker);
  return [toolbar, rows.element, rest];
}
