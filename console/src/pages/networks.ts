import { list, send, url } from "../api";
import { live, nameOf } from "../live";
import { linkTo, sandboxChoice } from "../sandbox/actions";
import { may } from "../session";
import type { Network } from "../types";
import { ask, confirm, field, input } from "../ui/dialog";
import type { Child } from "../ui/dom";
import { ago, splitList } from "../ui/format";
import { button, chips, clipped, empty, heading, menuButton, removable } from "../ui/parts";
import { actionsColumn, type Column, keepFilled, type Refresh, table } from "../ui/table";

function add(refresh: Refresh): void {
  const name = input({ required: true, name: "name" });
  const submit = () =>
    send("POST", "/v1/networks", { body: { name: name.value.trim() } }).then(refresh);
  ask({ title: "New network", content: [field("Name", name)], verb: "Create", submit });
}

function connect({ id, name, members }: Network, refresh: Refresh): void {
  const taken = members.map(({ sandbox_id }) => sandbox_id);
  const sandbox = sandboxChoice([...live.sandboxes.keys()].filter((one) => !taken.includes(one)));
  const aliases = input({ name: "aliases", placeholder: "db, cache" });
  const submit = async () => {
    const body = { sandbox_id: sandbox.value, aliases: splitList(aliases.value) };
    await send("POST", url`/v1/networks/${id}:connect`, { body });
    await refresh();
  };
  const content = [
    field(
      "Sandbox",
      sandbox,
      "It and the other members can then reach all of each other’s TCP ports.",
    ),
    field("Aliases", aliases, "Optional. It answers to its own name and id too."),
  ];
  ask({ title: `Connect to ${name}`, content, verb: "Connect", submit });
}

function membersCell({ id, name, members }: Network, refresh: Refresh): HTMLElement {
  const each = members.map(({ sandbox_id, aliases }) => {
    const leave = () =>
      send("POST", url`/v1/networks/${id}:disconnect`, { body: { sandbox_id } }).then(refresh);
    const effect = `It leaves ${name}, and its connections there are closed.`;
    const text = nameOf(sandbox_id) + (aliases.length > 0 ? ` as ${aliases.join(", ")}` : "");
    const offer = () => confirm("Disconnect", nameOf(sandbox_id), effect, leave);
    return removable(text, may("member") && offer, linkTo(sandbox_id));
  });
  return chips(each, "None");
}

function columns(refresh: Refresh): Column<Network>[] {
  const actions = (network: Network) => {
    const remove = () => send("DELETE", url`/v1/networks/${network.id}`).then(refresh);
    const run = () => confirm("Delete", network.name, "It must have no members.", remove);
    return [
      button("Connect", () => connect(network, refresh), "quiet small"),
      menuButton(`Actions for ${network.name}`, () => [
        { label: "Delete", run, isDangerous: true },
      ]),
    ];
  };
  return [
    { title: "Name", cell: ({ name }) => clipped(name), style: "w-l lead" },
    { title: "Members", cell: (network) => membersCell(network, refresh) },
    { title: "Created", cell: ({ created_at }) => ago(created_at), style: "w-s dim" },
    actionsColumn((network) => (may("member") ? actions(network) : []), "w-m"),
  ];
}

export function networksPage(signal: AbortSignal): Child[] {
  const rows = table(
    columns(() => refresh()),
    ({ id }) => id,
  );
  // The names are part of a row, so that it is drawn again when they load or change.
  const load = async () =>
    (await list<Network>("/v1/networks", signal)).map((network) => ({
      ...network,
      names: network.members.map(({ sandbox_id }) => nameOf(sandbox_id)),
    }));
  const none = empty(
    "link",
    "No networks yet",
    "Make one here, or with a sandbox:",
    "space create --network NAME",
  );
  const refresh: Refresh = keepFilled(signal, rows, load, none);
  return [
    heading(
      "Networks",
      "The members of a network reach each other’s TCP ports by name.",
      may("member") && button("New network", () => add(refresh), "primary"),
    ),
    rows.element,
  ];
}
