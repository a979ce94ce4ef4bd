// Who came from whom: sandboxes, their checkpoints, and the copies of both.
import { type Intent, list, send, url } from "../api";
import { live, nameOf, onChange, shortId } from "../live";
import { act, linkTo } from "../sandbox/actions";
import { create } from "../sandbox/create";
import { may } from "../session";
import { keepRunning } from "../streams";
import type { Sandbox, Snapshot } from "../types";
import { confirm } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { ago, bytes } from "../ui/format";
import { icon } from "../ui/icons";
import {
  badge,
  type Choice,
  clipped,
  empty,
  heading,
  menuButton,
  problem,
  toast,
} from "../ui/parts";
import { actionsColumn, type Column, table } from "../ui/table";

const REFRESH_MS = 3000;
const DEEPEST_INDENT = 16;

/** With neither a sandbox nor a snapshot, it stands for a sandbox that has been deleted. */
interface Member {
  id: string;
  parent?: string;
  sandbox?: Sandbox;
  snapshot?: Snapshot;
}

/** `branches` has, for each level down to the row's, whether more rows follow on that level. */
type Row = Member & { branches: boolean[]; root: string; isCurrent: boolean };

function membersOf(snapshots: Snapshot[]): Member[] {
  const members = new Map<string, Member>();
  for (const snapshot of snapshots) {
    members.set(snapshot.id, { id: snapshot.id, parent: snapshot.sandbox_id, snapshot });
  }
  for (const sandbox of live.sandboxes.values()) {
    const parent =
      members.get(sandbox.source_snapshot_id ?? "")?.id ?? sandbox.parent_id ?? undefined;
    members.set(sandbox.id, { id: sandbox.id, parent, sandbox });
  }
  for (const { parent } of [...members.values()]) {
    if (parent && !members.has(parent)) members.set(parent, { id: parent });
  }
  // What follows an id's prefix sorts by time.
  const age = ({ id }: Member) => id.slice(id.indexOf("_"));
  return [...members.values()].sort((a, b) => (age(a) < age(b) ? -1 : 1));
}

/** Families, the newest first, without the sandboxes that stand alone. */
function rowsOf(members: Member[], current?: string): Row[] {
  const children = new Map<string | undefined, Member[]>();
  for (const member of members) {
    const siblings = children.get(member.parent) ?? [];
    siblings.push(member);
    children.set(member.parent, siblings);
  }
  const descend = (member: Member, branches: boolean[], root: string): Row[] => [
    { ...member, branches, root, isCurrent: member.id === current },
    ...(children.get(member.id) ?? []).flatMap((child, place, all) =>
      descend(child, [...branches, place < all.length - 1].slice(-DEEPEST_INDENT), root),
    ),
  ];
  const roots = (children.get(undefined) ?? []).filter(({ id }) => children.has(id));
  const rows = roots.reverse().flatMap((root) => descend(root, [], root.id));
  const family = rows.find(({ isCurrent }) => isCurrent)?.root;
  return current ? rows.filter(({ root }) => root === family) : rows;
}

function labelOf(snapshot: Snapshot): string {
  return snapshot.label ?? shortId(snapshot.id);
}

function nameCell({ id, sandbox, snapshot, branches, isCurrent }: Row): HTMLElement {
  const lines = branches.map((goesOn, level) =>
    h(`span.branch.${level === branches.length - 1 ? "turn" : "pass"}.${goesOn ? "on" : "last"}`),
  );
  const name = snapshot ? clipped(labelOf(snapshot)) : clipped(nameOf(id), sandbox && linkTo(id));
  const here = isCurrent && h("span.chip", {}, "this one");
  return h(
    "span.twig",
    {},
    ...lines,
    h("span.row", {}, icon(snapshot ? "camera" : "box"), name, here),
  );
}

function kindOf({ snapshot, sandbox, parent }: Row): string {
  if (snapshot) return snapshot.snapshot_type === "full" ? "Checkpoint" : "Disk checkpoint";
  if (sandbox?.source_snapshot_id) return "From checkpoint";
  return parent ? "Fork" : "Sandbox";
}

function choices(snapshot: Snapshot, refresh: () => Promise<void>): Choice[] {
  const { id, sandbox_id } = snapshot;
  const rollBack = async (intent: Intent) => {
    await act(sandbox_id, "rollback", { snapshot_name: id, auto_restart: true }, intent);
    toast(`Rolled back to ${labelOf(snapshot)}`);
  };
  const remove = () => send("DELETE", url`/v1/snapshots/${id}`).then(refresh);
  const loss = `It returns to ${labelOf(snapshot)}, and all that happened since is lost.`;
  const back = {
    label: "Roll back",
    run: () => confirm("Roll back", nameOf(sandbox_id), loss, rollBack),
  };
  const effect = "Sandboxes that were made from it are not harmed.";
  return [
    { label: "New sandbox from this", run: () => create(id, `Checkpoint ${labelOf(snapshot)}`) },
    ...(live.sandboxes.has(sandbox_id) ? [back] : []),
    {
      label: "Delete",
      run: () => confirm("Delete", labelOf(snapshot), effect, remove),
      isDangerous: true,
    },
  ];
}

function columns(refresh: () => Promise<void>): Column<Row>[] {
  const menu = (snapshot: Snapshot) =>
    menuButton(`Actions for ${labelOf(snapshot)}`, () => choices(snapshot, refresh));
  return [
    { title: "Name", cell: nameCell, style: "lead" },
    { title: "Kind", cell: kindOf, style: "w-m dim bare" },
    {
      title: "State",
      cell: (row) => badge((row.sandbox ?? row.snapshot)?.state ?? "deleted"),
      style: "w-m bare",
    },
    {
      title: "Size",
      cell: ({ snapshot }) => (snapshot?.size_bytes ? bytes(snapshot.size_bytes) : ""),
      style: "w-s dim number bare",
    },
    {
      title: "Created",
      cell: (row) => ago((row.sandbox ?? row.snapshot)?.created_at),
      style: "w-s dim bare",
    },
    actionsColumn(({ snapshot }) => [snapshot && may("member") && menu(snapshot)], "w-xs"),
  ];
}

/** The family of one sandbox, or every family. */
export function familyTree(signal: AbortSignal, id?: string): Child[] {
  let snapshots: Snapshot[] | undefined;
  const refresh = async () => {
    snapshots = await list<Snapshot>("/v1/snapshots", signal);
    draw();
  };
  const rows = table(columns(refresh), (row) => row.id);
  function draw(): void {
    if (!snapshots || !live.hasLoaded) return;
    const advice = "A checkpoint saves a sandbox to go back to. A fork copies it as it runs.";
    const none = empty("tree", "No checkpoints or forks yet", advice, "space checkpoint SANDBOX");
    rows.show(rowsOf(membersOf(snapshots), id), none);
  }
  keepRunning(signal, refresh, (error) => rows.show([], problem(error)), REFRESH_MS);
  onChange(signal, draw);
  return [rows.element];
}

export function snapshotsPage(signal: AbortSignal): Child[] {
  return [
    heading("Snapshots", "Checkpoints and forks, under the sandbox that each came from."),
    ...familyTree(signal),
  ];
}
