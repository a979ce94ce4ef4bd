import { list, send, url } from "../api";
import { may } from "../session";
import type { Credential } from "../types";
import { ask, confirm, field, input } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { ago, sentence, splitList } from "../ui/format";
import {
  actionsColumn,
  button,
  type Choice,
  clipped,
  type Column,
  empty,
  heading,
  menuButton,
  problem,
  table,
  toast,
} from "../ui/parts";

type Refresh = () => Promise<void>;

function valueInput(): HTMLInputElement {
  return input({ type: "password", required: true });
}

function add(refresh: Refresh): void {
  const name = input({ required: true, placeholder: "API_TOKEN" });
  const value = valueInput();
  const hosts = input({ required: true, placeholder: "api.example.com" });
  const scope = h(
    "select",
    {},
    h("option", { value: "organization" }, "Every sandbox of the organization"),
    h("option", { value: "user" }, "Only the sandboxes that I make"),
  );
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

function choices({ credential_reference_id, name }: Credential, refresh: Refresh): Choice[] {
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
    { label: "Rotate", run: rotate },
    { label: "Delete", run: remove, isDangerous: true },
  ];
}

export function secretsPage(signal: AbortSignal): Child[] {
  const advice = "Store one here, then lend it to a sandbox:";
  const none = empty("lock", "No secrets yet", advice, "space create --secret NAME@HOST");
  const refresh = () =>
    list<Credential>("/v1/credentials", signal).then(
      (secrets) => rows.show(secrets, none),
      (error: unknown) => rows.show([], problem(error)),
    );
  const limit = ({ rate_limit: rate }: Credential) =>
    rate ? `${rate.requests} per ${rate.per}` : "–";
  const menu = (secret: Credential) =>
    menuButton(`Actions for ${secret.name}`, () => choices(secret, refresh));
  const columns: Column<Credential>[] = [
    { title: "Name", cell: ({ name }) => h("code", {}, clipped(name)), style: "w-l" },
    { title: "Sent only to", cell: ({ allowed_hosts }) => clipped(allowed_hosts.join(", ")) },
    { title: "Scope", cell: ({ scope }) => sentence(scope), style: "w-m dim" },
    { title: "Rate limit", cell: limit, style: "w-m dim" },
    { title: "Updated", cell: ({ updated_at }) => ago(updated_at), style: "w-s dim" },
    actionsColumn((secret) => [may("member") && menu(secret)], "w-xs"),
  ];
  const rows = table(columns, (secret) => secret.credential_reference_id);
  void refresh();
  return [
    heading(
      "Secrets",
      "The gateway adds them to requests on the way out, so no sandbox ever holds one.",
      may("member") && button("New secret", () => add(refresh), "primary"),
    ),
    rows.element,
  ];
}
