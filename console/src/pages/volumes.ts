import { call, list, send, url } from "../api";
import { fileBrowser } from "../files/browser";
import { nameOf } from "../live";
import { may } from "../session";
import type { Volume } from "../types";
import { ask, confirm, field, input, numberIn, numberInput } from "../ui/dialog";
import { type Child, fill, h } from "../ui/dom";
import { ago, MIB } from "../ui/format";
import {
  badge,
  button,
  type Choice,
  clipped,
  empty,
  heading,
  menuButton,
  usage,
} from "../ui/parts";
import { actionsColumn, type Column, keepFilled, type Refresh, table } from "../ui/table";

type Row = Volume & { users: string };

function add(refresh: Refresh, source?: Volume): void {
  const name = input({ required: true, name: "name" });
  const size = numberInput("size_mib", source ? String(source.size_mib) : "10240");
  const submit = async () => {
    const body = { name: name.value.trim(), size_mib: numberIn(size), source: source?.id };
    await send("POST", "/v1/volumes", { body });
    await refresh();
  };
  const content = [field("Name", name), field("Size in MiB", size, "The most that it may hold.")];
  const [title, verb] = source ? [`Clone ${source.name}`, "Clone"] : ["New volume", "Create"];
  ask({ title, content, verb, submit });
}

function choices(volume: Volume, refresh: Refresh): Choice[] {
  const remove = () => send("DELETE", url`/v1/volumes/${volume.id}`).then(refresh);
  return [
    { label: "Clone", run: () => add(refresh, volume) },
    {
      label: "Delete",
      run: () => confirm("Delete", volume.name, "All its files are lost.", remove),
      isDangerous: true,
    },
  ];
}

function columns(refresh: Refresh): Column<Row>[] {
  const name = ({ name }: Row) =>
    clipped(name, may("member") ? url`#/volumes/${name}/` : undefined);
  const menu = (row: Row) => menuButton(`Actions for ${row.name}`, () => choices(row, refresh));
  return [
    { title: "Name", cell: name, style: "lead" },
    { title: "State", cell: ({ state }) => badge(state), style: "w-s bare" },
    {
      title: "Used",
      cell: (row) =>
        row.used_bytes === null ? "–" : usage("Used", row.used_bytes, row.size_mib * MIB),
      style: "w-l bare",
    },
    { title: "Mounted by", cell: ({ users }) => clipped(users || "–"), style: "dim" },
    { title: "Created", cell: ({ created_at }) => ago(created_at), style: "w-s dim" },
    actionsColumn((row) => [may("member") && menu(row)], "w-xs"),
  ];
}

export function volumesPage(signal: AbortSignal): Child[] {
  const rows = table(
    columns(() => refresh()),
    ({ id }) => id,
  );
  const load = async () =>
    (await list<Volume>("/v1/volumes", signal)).map((volume) => ({
      ...volume,
      users: volume.sandbox_ids.map(nameOf).join(", "),
    }));
  const advice = "Make one here, then mount it in a new sandbox:";
  const none = empty("disk", "No volumes yet", advice, "space create -v NAME:/data");
  const refresh: Refresh = keepFilled(signal, rows, load, none);
  return [
    heading(
      "Volumes",
      "Directories that outlive sandboxes, and that many can mount at once.",
      may("member") && button("New volume", () => add(refresh), "primary"),
    ),
    rows.element,
  ];
}

export function volumePage(signal: AbortSignal, name: string, address: string): Child[] {
  const disk = { route: url`/v1/volumes/${name}`, link: url`#/volumes/${name}`, hasPages: false };
  const { content, refresh } = fileBrowser(signal, disk, address);
  const about = h("span", {}, "A volume");
  call<Volume>("GET", disk.route, { signal }).then(({ sandbox_ids: ids }) => {
    if (ids.length > 0) fill(about, clipped(`A volume, mounted by ${ids.map(nameOf).join(", ")}`));
  }, console.info);
  void refresh();
  return [heading(name, about), ...content];
}
