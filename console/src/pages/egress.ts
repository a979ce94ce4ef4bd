// What the gateways decided, as it happens.
import { firstPage, list, url } from "../api";
import { offerLoan } from "../egress/lend";
import { offerToAllow, policyCard, readPolicy } from "../egress/policy";
import { covers, describe, isLimited } from "../egress/rules";
import { live, nameOf, onChange } from "../live";
import { linkTo } from "../sandbox/actions";
import { may } from "../session";
import { events, keepRunning } from "../streams";
import type { AuditRecord, Credential, NetworkPolicy } from "../types";
import { type Child, fill, h } from "../ui/dom";
import { words } from "../ui/format";
import { badge, button, clipped, empty, filterBox, heading, problem, select } from "../ui/parts";
import { actionsColumn, type Column, table } from "../ui/table";

const KEPT = 300;
const REDRAW_MS = 200;
const VERDICTS: Record<string, string | undefined> = {
  allow: "allowed",
  deny: "denied",
  inject: "injected",
  fail: "failed",
};

type Row = AuditRecord & { sandbox: string };

function explain({ method, path, refs, detail, reason, kind, count = 1 }: AuditRecord): string {
  const request = method && (refs ? `push ${refs}` : `${method} ${path ?? ""}`);
  const isPlain = kind === "allow" || ["allowed", "not_allowed", "denied"].includes(reason ?? "");
  const cause = detail ?? (isPlain ? "" : words(reason ?? ""));
  return [request, cause, count > 1 && `${count} times`].filter(Boolean).join(" · ");
}

function ruleOf({ rule = "" }: AuditRecord): string {
  if (rule.startsWith("default_action:")) return `default: ${rule.slice(rule.indexOf(":") + 1)}`;
  return rule.startsWith("approval:") ? "an approval" : rule.replace(":", ": ");
}

function destinationOf({ host, address, port }: AuditRecord): string {
  return describe({ domain: host ?? address, ports: port ? [port] : [] });
}

/** Never cut, since it is the end of a name that says whose it is. */
export function hostOf(record: AuditRecord): HTMLElement {
  return h("code.wraps", {}, destinationOf(record));
}

function destinationCell(row: Row): HTMLElement {
  const onlyResolves =
    row.kind === "allow" && row.protocol === "dns" && row.rule === "default_action:ask";
  const detail = [row.protocol, explain(row), onlyResolves && "its requests wait"]
    .filter(Boolean)
    .join(" · ");
  return h("div.two-lines", {}, hostOf(row), clipped(detail));
}

function remedyButton({ sandbox_id = "", remedy }: Row): Child {
  if (!remedy) return null;
  const label = isLimited(remedy) ? "Allow this request" : "Allow this host";
  return button(label, () => offerToAllow(sandbox_id, remedy), "small");
}

function columns(showsSandbox: boolean): Column<Row>[] {
  const sandbox: Column<Row> = {
    title: "Sandbox",
    cell: (row) => clipped(row.sandbox, linkTo(row.sandbox_id ?? "", "egress")),
    style: "w-m",
  };
  const clock = ({ time }: Row) =>
    time &&
    h("time", { title: time }, new Date(time).toLocaleTimeString(undefined, { hour12: false }));
  return [
    { title: "Time", cell: clock, style: "w-time dim bare" },
    { title: "Verdict", cell: ({ kind }) => badge(VERDICTS[kind] ?? kind), style: "w-s bare" },
    ...(showsSandbox ? [sandbox] : []),
    { title: "Destination", cell: destinationCell, style: "lead" },
    { title: "Rule", cell: (row) => h("div.wraps", {}, ruleOf(row)), style: "w-l dim" },
    actionsColumn((row) => [remedyButton(row)], "w-wide"),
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

/** Gives the policy of a sandbox if it has been read, and reads it when the sandbox has changed. */
function policyCache(signal: AbortSignal, onRead: () => void) {
  const known = new Map<string, { version: string; policy?: NetworkPolicy }>();
  return (id: string): NetworkPolicy | undefined => {
    const version = live.sandboxes.get(id)?.updated_at;
    const old = known.get(id);
    if (!version) return undefined;
    if (old?.version !== version) {
      const entry = { version, policy: old?.policy };
      known.set(id, entry);
      readPolicy(id, signal).then(
        ({ policy }) => {
          entry.policy = policy;
          onRead();
        },
        () => known.delete(id),
      );
    }
    return old?.policy;
  };
}

/** Of one sandbox, or of all. */
function egressLog(signal: AbortSignal, id?: string): Child[] {
  const records = new Map<number, AuditRecord>();
  const failure = h("div");
  const rows = table(columns(!id), ({ sequence }) => String(sequence));
  const filter = filterBox("Filter by host or sandbox", draw);
  const verdicts = ["every verdict", "denied", "allowed", "injected", "failed"];
  const verdict = select("Verdict", verdicts, draw);
  let timer = 0;
  let hasLoaded = false;
  const drawSoon = () => (timer ||= setTimeout(draw, REDRAW_MS));
  const policyOf = policyCache(signal, drawSoon);

  function withOpenRemedy(row: Row): Row {
    const { remedy, sandbox_id = "" } = row;
    const egress = remedy && may("member") ? policyOf(sandbox_id)?.egress : undefined;
    const isOpen =
      remedy &&
      egress &&
      egress.default_action !== "allow" &&
      !egress.allow?.some((rule) => covers(rule, remedy));
    return { ...row, remedy: isOpen ? remedy : undefined };
  }

  function draw(): void {
    timer = 0;
    if (!hasLoaded) return;
    const sorted = [...records.values()].sort((a, b) => b.sequence - a.sequence);
    for (const kind of Object.keys(VERDICTS)) {
      for (const old of sorted.filter((one) => one.kind === kind).slice(KEPT))
        records.delete(old.sequence);
    }
    const query = filter.value.trim().toLowerCase();
    const found = sorted
      .filter(({ kind }) => verdict.selectedIndex === 0 || VERDICTS[kind] === verdict.value)
      .map((record) => ({ ...record, sandbox: nameOf(record.sandbox_id ?? "") }))
      .filter((row) => `${destinationOf(row)}\n${row.sandbox}`.toLowerCase().includes(query));
    const title = sorted.length > 0 ? "Nothing matches" : "No traffic yet";
    rows.show(
      found.slice(0, KEPT).map(withOpenRemedy),
      empty("globe", title, "Connections and denials show here as they happen."),
    );
  }

  const add = (news: AuditRecord[]) => {
    for (const record of news) if (VERDICTS[record.kind]) records.set(record.sequence, record);
    hasLoaded = true;
    fill(failure);
    drawSoon();
  };
  const scope = id ? url`&sandbox_id=${id}` : "";
  keepRunning(
    signal,
    (until) => follow(scope, until, add),
    (error) => fill(failure, problem(error)),
  );
  onChange(signal, drawSoon);
  return [h("div.toolbar", {}, verdict, filter), failure, rows.element];
}

export function egressTab(signal: AbortSignal, id: string): Child[] {
  const place = h("div");
  let [version, shown] = ["", ""];
  const load = async (wanted: string) => {
    const { policy, tag } = await readPolicy(id, signal);
    const all = await list<Credential>("/v1/credentials", signal);
    if (wanted !== version || tag === shown) return;
    shown = tag;
    const secrets = all.filter(({ sandbox_id }) => !sandbox_id || sandbox_id === id);
    const lend = button("Lend a secret", () => offerLoan(secrets, [id]), "small");
    fill(place, policyCard(id, policy, secrets, lend));
  };
  onChange(signal, () => {
    const latest = live.sandboxes.get(id)?.updated_at;
    if (!latest || latest === version) return;
    version = latest;
    load(version).catch((error: unknown) => {
      version = shown = "";
      fill(place, problem(error));
    });
  });
  return [place, ...egressLog(signal, id)];
}

export function egressPage(signal: AbortSignal): Child[] {
  return [
    heading("Egress", "What sandboxes tried to reach, and which rule decided."),
    ...egressLog(signal),
  ];
}
