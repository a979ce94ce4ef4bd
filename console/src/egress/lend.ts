// Lending a secret: a rule of a sandbox's policy, by which its gateway adds the secret.
import { live, nameOf } from "../live";
import { sandboxChoice } from "../sandbox/actions";
import type { Binding, Credential, NetworkPolicy } from "../types";
import { ask, choice, field, input } from "../ui/dialog";
import { toast } from "../ui/parts";
import { changePolicy } from "./policy";
import { coversHost, hostMatches } from "./rules";

const FORMS: Record<string, { label: string; named?: string; bind: (name: string) => Binding }> = {
  bearer: {
    label: "Authorization: Bearer",
    bind: () => ({ header_name: "Authorization", value_format: "bearer" }),
  },
  basic: {
    label: "A Basic password, as git wants",
    bind: () => ({ header_name: "Authorization", value_format: "basic" }),
  },
  header: { label: "Another header", named: "X-Api-Key", bind: (name) => ({ header_name: name }) },
  query: { label: "A query parameter", named: "key", bind: (name) => ({ query_parameter: name }) },
};

/** A name could stand for a narrower secret. But only by its name does a fork find its copy. */
function reference({ scope, name, credential_reference_id }: Credential): Binding {
  const placeholder_env = /^[a-z_]\w*$/i.test(name) ? name : undefined;
  return scope === "sandbox"
    ? { credential_name: name, placeholder_env }
    : { credential_reference_id, placeholder_env };
}

function addLoan(policy: NetworkPolicy, secret: Credential, place: string, binding: Binding): void {
  const [, host = "", port = "443", path_prefix] = /^([^:/]+)(?::(\d+))?(\/.*)?$/.exec(place) ?? [];
  const exact_host = host.toLowerCase();
  if (!secret.allowed_hosts.some((pattern) => hostMatches(pattern, exact_host)))
    throw new Error(`the secret ${secret.name} is sent only to ${secret.allowed_hosts.join(", ")}`);
  const rule_id = `${secret.name}@${place}`.slice(0, 100);
  const destination = { exact_host, port: Number(port), path_prefix };
  const others = policy.network_credential_rules?.filter((rule) => rule.rule_id !== rule_id) ?? [];
  // The first match wins.
  policy.network_credential_rules = [
    { rule_id, destination, credential_header_bindings: [{ ...binding, ...reference(secret) }] },
    ...others,
  ];
  const { allow = [] } = policy.egress;
  const whole = { domain: exact_host, ports: port === "443" ? undefined : [Number(port)] };
  if (!allow.some((rule) => coversHost(rule, whole))) policy.egress.allow = [...allow, whole];
}

export function offerLoan(secrets: Credential[], sandboxIds = [...live.sandboxes.keys()]): void {
  if (secrets.length === 0) throw new Error("store a secret on the Secrets page first");
  const secret = choice(
    secrets.map(({ name, scope }, index) => [String(index), `${name} (${scope})`]),
  );
  const sandbox = sandboxChoice(sandboxIds);
  const host = input({ required: true, name: "network_policy" });
  const form = choice(Object.entries(FORMS).map(([key, { label }]) => [key, label]));
  const name = input();
  const nameField = field("Header or parameter", name);
  const chosen = () => secrets[secret.selectedIndex] as Credential;
  const offerHost = () => (host.value = chosen().allowed_hosts[0]?.replace(/^\*\./, "api.") ?? "");
  const offerName = () => {
    name.value = FORMS[form.value]?.named ?? "";
    nameField.hidden = !name.value;
  };
  secret.onchange = offerHost;
  form.onchange = offerName;
  offerHost();
  offerName();
  const submit = async () => {
    const binding = FORMS[form.value]?.bind(name.value.trim()) ?? {};
    await changePolicy(sandbox.value, (policy) =>
      addLoan(policy, chosen(), host.value.trim(), binding),
    );
    toast(`Lent ${chosen().name} to ${nameOf(sandbox.value)}`);
  };
  const content = [
    field("Secret", secret),
    field("Sandbox", sandbox),
    field("Host", host, "HOST[:PORT][/PATH]. If no rule names the host, it is allowed in full."),
    field("Sent as", form),
    nameField,
  ];
  ask({ title: "Lend a secret", content, verb: "Lend", submit });
}
