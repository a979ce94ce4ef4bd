import { call, firstPage, list, send, url } from "../api";
import { offerLoan } from "../egress/lend";
import { live, nameOf } from "../live";
import { linkTo } from "../sandbox/actions";
import { may } from "../session";
import type { AuditRecord, Credential } from "../types";
import { ask, choice, confirm, field, input } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { ago, sentence, splitList } from "../ui/format";
import {
  button,
  type Choice,
  clipped,
  empty,
  heading,
  later,
  menuButton,
  toast,
} from "../ui/parts";
import { actionsColumn, type Column, keepFilled, type Refresh, table } from "../ui/table";
import { hostOf } from "./egress";

const USES_SHOWN = 300;

function valueInput(): HTMLInputElement {
  return input({ type: "password", required: true, name: "value" });
}

function add(refresh: Refresh): void {
  const name = input({ required: true, name: "name", placeholder: "API_TOKEN" });
  const value = valueInput();
  const hosts = input({ required: true, name: "allowed_hosts", placeholder: "api.example.com" });
  const scope = choice([
    ["organization", "Every sandbox of the organization"],
    ["user", "Only the sandboxes that I make"],
  ]);
  const submit = async () => {
    const body = {
      name: name.value.trim(),
      value: value.value.trim(),
      allowed_hosts: splitList(hosts.value),
      scope: scope.value,
    };
    await send("POST", "/v1/credentials", { body });
    await refresh();
  };
  const content = [
    field("Name", name),
    field("Value", value, "It is stored encrypted, and never shown again."),
    field("Hosts", hosts, "Names or *.domains. It is sent nowhere else."),
    field("Scope", scope),
  ];
  ask({ title: "New secret", content, verb: "Store", submit });
}

function lend(secret: Credential): void {
  offerLoan([secret], secret.sandbox_id ? [secret.sandbox_id] : undefined);
}

function choices(secret: Credential, refresh: Refresh): Choice[] {
  const { credential_reference_id, name } = secret;
  const path = url`/v1/credentials/${credential_reference_id}`;
  const rotate = () => {
    const value = valueInput();
    const submit = async () => {
      await send("POST", `${path}:rotate`, { body: { value: value.value.trim() } });
      toast(`Rotated ${name}`);
      await refresh();
    };
    const content = [field("New value", value, "Running sandboxes use it within two seconds.")];
    ask({ title: `Rotate ${name}`, content, verb: "Rotate", submit });
  };
  const remove = () =>
    confirm("Delete", name, "Requests that need it will be refused.", () =>
      send("DELETE", path).then(refresh),
    );
  return [
    { label: "Lend to a sandbox", run: () => lend(secret) },
    { label: "Rotate", run: rotate },
    { label: "Delete", run: remove, isDangerous: true },
  ];
}

export function secretsPage(signal: AbortSignal): Child[] {
  const advice = "Store one here, then lend it to a sandbox:";
  const none = empty("lock", "No secrets yet", advice, "space create --secret NAME@HOST");
  const limit = ({ rate_limit: rate }: Credential) =>
    rate ? `${rate.requests} per ${rate.per}` : "–";
  const menu = (secret: Credential) =>
    menuButton(`Actions for ${secret.name}`, () => choices(secret, refresh));
  const columns: Column<Credential>[] = [
    {
      title: "Name",
      cell: (one) =>
        h("code", {}, clipped(one.name, url`#/secrets/${one.credential_reference_id}`)),
      style: "w-l lead",
    },
    { title: "Sent only to", cell: ({ allowed_hosts }) => clipped(allowed_hosts.join(", ")) },
    {
      title: "Scope",
      cell: ({ scope, sandbox_id }) =>
        clipped(sandbox_id ? `Only ${nameOf(sandbox_id)}` : sentence(scope)),
      style: "w-m dim",
    },
    { title: "Rate limit", cell: limit, style: "w-m dim" },
    { title: "Updated", cell: ({ updated_at }) => ago(updated_at), style: "w-s dim" },
    actionsColumn((secret) => [may("member") && menu(secret)], "w-xs"),
  ];
  const rows = table(columns, (secret) => secret.credential_reference_id);
  const refresh: Refresh = keepFilled(
    signal,
    rows,
    () => list<Credential>("/v1/credentials", signal),
    none,
  );
  return [
    heading(
      "Secrets",
      "The gateway adds them to requests on the way out, so no sandbox ever holds one.",
      may("member") && button("New secret", () => add(refresh), "primary"),
    ),
    rows.element,
  ];
}

const USE_COLUMNS: Column<AuditRecord>[] = [
  { title: "When", cell: ({ time }) => ago(time), style: "w-s dim bare" },
  {
    title: "Sandbox",
    cell: ({ sandbox_id: id = "" }) =>
      clipped(nameOf(id), live.sandboxes.has(id) ? linkTo(id, "egress") : undefined),
    style: "w-l",
  },
  { title: "Host", cell: hostOf, style: "lead" },
  {
    title: "Request",
    cell: ({ method = "", path = "" }) => clipped(`${method} ${path}`),
    style: "dim bare",
  },
  { title: "Times", cell: ({ count = 1 }) => String(count), style: "w-s dim number" },
];

/** Where one secret has been used. The log may be long, so it is searched only on request. */
export function secretPage(signal: AbortSignal, id: string): Child[] {
  const rows = table(USE_COLUMNS, ({ sequence }) => String(sequence));
  const none = empty("lock", "Not used yet", "Each request that carried it shows here.");
  const query = url`kind=inject&order=desc&limit=${USES_SHOWN}&credential_reference_id=${id}`;
  const refresh = async () => rows.show(await firstPage(`/v1/audit?${query}`, signal), none);
  const load = async () => {
    const secret = await call<Credential>("GET", url`/v1/credentials/${id}`, { signal });
    await refresh();
    return [
      heading(
        secret.name,
        `A secret that is sent only to ${secret.allowed_hosts.join(", ")}.`,
        button("Refresh", refresh),
        may("member") && button("Lend to a sandbox", () => lend(secret), "primary"),
      ),
      h("h2", {}, "Latest uses"),
      rows.element,
    ];
  };
  return [later(load)];
}
