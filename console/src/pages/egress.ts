// What the gateways decided, as it happens.
import { events, firstPage, keepRunning, operate, send, url } from "../api";
import { live, nameOf, onChange } from "../live";
import { linkTo, pathOf } from "../sandbox/actions";
import { may } from "../session";
import type { AuditRecord, Destination, NetworkPolicy, Sandbox } from "../types";
import { ask } from "../ui/dialog";
import { type Child, fill, h } from "../ui/dom";
import { words } from "../ui/format";
import {
  actionsColumn,
  badge,
  button,
  clipped,
  type Column,
  empty,
  filterBox,
  heading,
  problem,
  select,
  table,
  toast,
} from "../ui/parts";

const KEPT = 300;
const REDRAW_MS = 200;
const VERDICTS: Record<string, string | undefined> = {
  allow: "allowed",
  deny: "denied",
  inject: "injected",
  fail: "failed",
};

type Row = AuditRecord & { sandbox: string; remedy: Destination | null };

function describePlace({ domain, wildcard_domain, ip, cidr, ports }: Destination): string {
  const host = domain ?? wildcard_domain ?? ip ?? cidr ?? "–";
  if (!ports?.length) return host;
  return `${host.includes(":") ? `[${host}]` : host}:${ports.join(",")}`;
}

function describe(destination: Destination): string {
  const { access, methods, paths, push } = destination;
  const pushes = push && `push ${push.repository}${push.refs ? `:${push.refs.join(",")}` : ""}`;
  const parts = [describePlace(destination), access, methods?.join(","), paths?.join(","), pushes];
  return parts.filter(Boolean).join(" ");
}

/** The guest chose the name, so only a plain one is offered: never a wildcard or a range. */
function remedyFor({ reason, protocol, host, address, port }: AuditRecord): Destination | null {
  if (reason !== "not_allowed") return null;
  const ports = port ? [port] : undefined;
  // No rule for a name covers UDP.
  if (!host || host === address || protocol === "udp")
    return address ? { ip: address, ports } : null;
  if (!/^[\w-]+(\.[\w-]+)*$/.test(host)) return null;
  return port === 80 || port === 443 ? { domain: host } : { domain: host, ports };
}

async function readPolicy(id: string, signal?: AbortSignal) {
  const response = await send("GET", `${pathOf(id)}/network-policy`, { signal });
  return {
    policy: (await response.json()) as NetworkPolicy,
    tag: response.headers.get("ETag") ?? "",
  };
}

function offerToAllow(id: string, destination: Destination, onAllowed: () => void): void {
  const submit = async () => {
    const { policy, tag } = await readPolicy(id);
    const allowed = policy.egress.allow ?? [];
    if (!allowed.some((entry) => describe(entry) === describe(destination))) {
      policy.egress.allow = [...allowed, destination];
      const body = { network_policy: { mode: "set", policy } };
      await operate("PATCH", pathOf(id), { body, headers: { "If-Match": tag } });
    }
    toast(`Allowed ${describe(destination)}`);
    onAllowed();
  };
  const content = [
    h("p", {}, h("b", {}, nameOf(id)), " will be able to send anything that it has to:"),
    h("code.block", {}, describe(destination)),
  ];
  ask({ title: "Allow this host?", content, verb: "Allow", submit });
}

function policyCard({ egress }: NetworkPolicy): HTMLElement {
  const chips = (entries: Destination[] = []) =>
    entries.map((entry) => h("code.chip", {}, describe(entry)));
  const allowed =
    egress.default_action === "allow" ? ["every public address"] : chips(egress.allow);
  const denied = chips(egress.deny);
  return h(
    "section.policy",
    { ariaLabel: "Network policy" },
    h("span.dim", {}, "May reach"),
    ...(allowed.length > 0 ? allowed : ["nothing"]),
    denied.length > 0 && h("span.dim", {}, "except"),
    ...denied,
    egress.default_action === "ask" && h("span.dim", {}, "Other requests wait for approval"),
  );
}

function explain({ method, path, detail, reason, rule, kind, count = 1 }: AuditRecord): string {
  const cause = kind === "allow" ? rule : words(reason ?? "");
  const text = method ? `${method} ${path ?? ""}` : (detail ?? cause ?? "");
  return count > 1 ? `${text} · ${count} times` : text;
}

function destinationOf({ host, address, port }: AuditRecord): string {
  return describe({ domain: host ?? address, ports: port ? [port] : [] });
}

function columns(showsSandbox: boolean, allow: (row: Row) => void): Column<Row>[] {
  const sandbox: Column<Row> = {
    title: "Sandbox",
    cell: (row) => clipped(row.sandbox, linkTo(row.sandbox_id ?? "", "egress")),
    style: "w-m",
  };
  const clock = ({ time }: Row) =>
    time &&
    h("time", { title: time }, new Date(time).toLocaleTimeString(undefined, { hour12: false }));
  return [
    { title: "Time", cell: clock, style: "w-s dim" },
    { title: "Verdict", cell: ({ kind }) => badge(VERDICTS[kind] ?? kind), style: "w-s" },
    ...(showsSandbox ? [sandbox] : []),
    { title: "Destination", cell: (row) => h("code", {}, clipped(destinationOf(row))) },
    { title: "Via", cell: ({ protocol }) => protocol, style: "w-xs dim" },
    { title: "Detail", cell: (row) => clipped(explain(row)), style: "w-l dim" },
    actionsColumn(
      (row) => [row.remedy && button("Allow this host", () => allow(row), "small")],
      "w-m",
    ),
  ];
}

/** Gives `add` the latest records of each kind, and then each new one. */
async function follow(scope: string, signal: AbortSignal, add: (records: AuditRecord[]) => void) {
  const latest = (query: string) =>
    firstPage<AuditRecord>(`/v1/audit?order=desc${scope}${query}`, signal);
  const [newest] = await latest("&limit=1");
  const pages = await Promise.all(
    Object.keys(VERDICTS).map((kind) => latest(`&limit=${KEPT}&kind=${kind}`)),
  );
  add(pages.flat());
  await events(`/v1/audit?after=${newest?.sequence ?? 0}${scope}`, signal, (_, record) =>
    add([record as AuditRecord]),
  );
}

/** Of one sandbox, or of all. */
export function egressLog(signal: AbortSignal, id?: string): Child[] {
  const records = new Map<number, AuditRecord>();
  const granted = new Set<string>();
  const grant = (sandboxId: string, remedy: Destination) => `${sandboxId} ${describe(remedy)}`;
  const [policy, failure] = [h("div"), h("div")];
  const loadPolicy = async () => {
    if (id)
      fill(policy, await readPolicy(id, signal).then((read) => policyCard(read.policy), problem));
  };
  const allow = ({ sandbox_id = "", remedy }: Row) => {
    if (!remedy) return;
    offerToAllow(sandbox_id, remedy, () => {
      granted.add(grant(sandbox_id, remedy));
      draw();
      void loadPolicy();
    });
  };
  const rows = table(columns(!id, allow), ({ sequence }) => String(sequence));
  const filter = filterBox("Filter by host or sandbox", draw);
  const verdict = select(
    "Verdict",
    ["every verdict", "denied", "allowed", "injected", "failed"],
    draw,
  );
  let timer = 0;

  function toRow(record: AuditRecord): Row {
    const { sandbox_id = "" } = record;
    const remedy = may("member") && live.sandboxes.has(sandbox_id) ? remedyFor(record) : null;
    const isOpen = remedy && !granted.has(grant(sandbox_id, remedy));
    return { ...record, sandbox: nameOf(sandbox_id), remedy: isOpen ? remedy : null };
  }

  function draw(): void {
    timer = 0;
    const sorted = [...records.values()].sort((a, b) => b.sequence - a.sequence);
    for (const kind of Object.keys(VERDICTS)) {
      for (const old of sorted.filter((one) => one.kind === kind).slice(KEPT))
        records.delete(old.sequence);
    }
    const query = filter.value.trim().toLowerCase();
    const found = sorted
      .filter(({ kind }) => verdict.selectedIndex === 0 || VERDICTS[kind] === verdict.value)
      .map(toRow)
      .filter((row) => `${destinationOf(row)}\n${row.sandbox}`.toLowerCase().includes(query));
    const title = sorted.length > 0 ? "Nothing matches" : "No traffic yet";
    rows.show(
      found.slice(0, KEPT),
      empty("globe", title, "Connections and denials show here as they happen."),
    );
  }

  const add = (news: AuditRecord[]) => {
    for (const record of news) if (VERDICTS[record.kind]) records.set(record.sequence, record);
    fill(failure);
    timer ||= setTimeout(draw, REDRAW_MS);
  };
  const scope = id ? url`&sandbox_id=${id}` : "";
  keepRunning(
    signal,
    (until) => follow(scope, until, add),
    (error) => fill(failure, problem(error)),
  );
  let known: Sandbox | undefined;
  onChange(signal, () => {
    const sandbox = live.sandboxes.get(id ?? "");
    if (records.size > 0) add([]);
    if (sandbox !== known) void loadPolicy();
    known = sandbox;
  });
  return [policy, h("div.toolbar", {}, verdict, filter), failure, rows.element];
}

export function egressPage(signal: AbortSignal): Child[] {
  return [
    heading("Egress", "What sandboxes tried to reach, and what came of it."),
    ...egressLog(signal),
  ];
}
