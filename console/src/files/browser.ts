// The page of a folder, in a sandbox or a volume.
import { onState } from "../live";
import { linkTo, pathOf } from "../sandbox/actions";
import { percentDecode, toText } from "../sandbox/bytes";
import type { FileInfo } from "../types";
import { ask, confirm, field, input } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { ago, bytes } from "../ui/format";
import { icon } from "../ui/icons";
import {
  button,
  type Choice,
  clipped,
  empty,
  filterBox,
  menuButton,
  problem,
  report,
} from "../ui/parts";
import { actionsColumn, type Column, type Refresh, table } from "../ui/table";
import { type Disk, Folder, isFolder, pathOfEntry } from "./folder";
import { download, preview, upload } from "./transfer";

function permissions(mode: number): string {
  return "rwxrwxrwx".replace(/./g, (letter, place: number) =>
    mode & (0o400 >> place) ? letter : "-",
  );
}

function choices(folder: Folder, entry: FileInfo, refresh: Refresh): Choice[] {
  const effect = entry.file_type === "directory" ? "All that is in it goes too." : "This is final.";
  return [
    { label: "Download", run: () => download(folder, entry) },
    {
      label: "Delete",
      run: () => confirm("Delete", entry.name, effect, () => folder.remove(entry).then(refresh)),
      isDangerous: true,
    },
  ];
}

function columns(folder: Folder, refresh: Refresh): Column<FileInfo>[] {
  const name = (entry: FileInfo) => {
    const opener = isFolder(entry)
      ? clipped(entry.name, folder.linkTo(pathOfEntry(entry)))
      : button(clipped(entry.name), () => preview(folder, entry), "link");
    const target = entry.symlink_target && h("span.dim.clip", {}, `→ ${entry.symlink_target}`);
    return h("span.row", {}, icon(isFolder(entry) ? "folder" : "file"), opener, target);
  };
  const size = (entry: FileInfo) => (entry.file_type === "file" ? bytes(entry.size_bytes) : "");
  return [
    { title: "Name", cell: name, style: "lead" },
    { title: "Size", cell: size, style: "w-s dim number bare" },
    {
      title: "Owner",
      cell: (entry) => clipped(entry.owner ?? String(entry.owner_uid)),
      style: "w-s dim bare",
    },
    { title: "Mode", cell: ({ mode }) => h("code", {}, permissions(mode)), style: "w-s dim bare" },
    { title: "Modified", cell: ({ modified_at }) => ago(modified_at), style: "w-m dim bare" },
    actionsColumn(
      (entry) => [menuButton(`Actions for ${entry.name}`, () => choices(folder, entry, refresh))],
      "w-xs",
    ),
  ];
}

function breadcrumbs(folder: Folder): HTMLElement {
  const names = folder.path.split("/").filter(Boolean);
  const links = names.map((name, depth) => {
    const address = folder.linkTo(`/${names.slice(0, depth + 1).join("/")}`);
    return h("span.row", {}, "/", clipped(toText(name), address));
  });
  const root = h("a", { href: folder.linkTo("/"), ariaLabel: "Root folder" }, icon("folder"));
  return h("nav.crumbs", { ariaLabel: "Path" }, root, ...links);
}

function tools(folder: Folder, refresh: Refresh): Child[] {
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.onchange = () => {
    upload(folder, [...(picker.files ?? [])], refresh).catch(report);
    picker.value = "";
  };
  const makeFolder = () => {
    const name = input({ required: true, name: "path" });
    const submit = () => folder.makeFolder(name.value).then(refresh);
    ask({ title: "New folder", content: [field("Name", name)], verb: "Create", submit });
  };
  return [
    button("Refresh", refresh),
    button("New folder", makeFolder),
    button("Upload", () => picker.click()),
    picker,
  ];
}

/** It lists nothing until `refresh` is called. `cover` puts something in the listing's place. */
export function fileBrowser(signal: AbortSignal, disk: Disk, address: string, option?: Child) {
  const folder = new Folder(disk, `/${percentDecode(address)}`);
  let obstacle: Child = h("p.loading", {}, "Loading…");
  const cover = (child: Child) => {
    obstacle = child;
    show();
  };
  const refresh = () =>
    folder.load(signal).then(
      () => cover(null),
      (error: unknown) => cover(problem(error)),
    );
  const rows = table(columns(folder, refresh), pathOfEntry);
  const filter = filterBox("Filter this folder", show);
  const rest = h(
    "div.toolbar",
    { hidden: true },
    h("span.dim", {}, "This folder has more than is listed and filtered here."),
    button("Load more", () => folder.load(signal, folder.cursor).then(show)),
  );
  function show(): void {
    rest.hidden = !folder.cursor || Boolean(obstacle);
    const query = filter.value.toLowerCase();
    const found = folder.entries.filter(({ name }) => name.toLowerCase().includes(query));
    const none = empty("folder", query ? "Nothing matches" : "This folder is empty", "");
    rows.show(obstacle ? [] : found, obstacle ?? none);
  }
  const toolbar = h(
    "div.toolbar",
    {},
    breadcrumbs(folder),
    filter,
    option,
    ...tools(folder, refresh),
  );
  return { content: [toolbar, rows.element, rest], refresh, cover };
}

/** The sandboxes whose files are used as root. */
const asRoot = new Set<string>();

export function filesTab(signal: AbortSignal, id: string, address: string): Child[] {
  const user = () => (asRoot.has(id) ? "root" : undefined);
  const disk = { route: pathOf(id), link: linkTo(id, "files"), hasPages: true, user: user() };
  const root = h("input", { type: "checkbox", checked: asRoot.has(id) });
  const option = h("label.row", {}, root, "As root");
  const { content, refresh, cover } = fileBrowser(signal, disk, address, option);
  root.onchange = () => {
    asRoot[root.checked ? "add" : "delete"](id);
    disk.user = user();
    void refresh();
  };
  // Only looking at a sandbox does not wake it.
  onState(signal, id, (state) => {
    if (state === "running") void refresh();
    else cover(empty("folder", `The sandbox is ${state}`, "Its files show when it runs."));
  });
  return content;
}
