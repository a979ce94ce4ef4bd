// A sandbox's network policy: reading it, showing it and changing it.
import { call, operate, send } from "../api";
import { nameOf } from "../live";
import { pathOf } from "../sandbox/actions";
import { may } from "../session";
import type { Credential, CredentialRule, Destination, NetworkPolicy } from "../types";
import { ask, choice, confirm, field, input } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { splitList } from "../ui/format";
import { button, chips, removable, toast } from "../ui/parts";
import { coversHost, describe, isLimited, parsePush, parseRule } from "./rules";

type DefaultAction = NetworkPolicy["egress"]["default_action"];

export const DEFAULT_ACTIONS: Record<DefaultAction, string> = {
  deny: "Denied",
  ask: "Waits for approval",
  allow: "Allowed, to every public address",
};

export async function readPolicy(id: string, signal?: AbortSignal) {
  const response = await send("GET", `${pathOf(id)}/network-policy`, { signal });
  return {
    policy: (await response.json()) as NetworkPolicy,
    tag: response.headers.get("ETag") ?? "",
  };
}

/** Fails if the policy is no longer the one with that tag. */
function writePolicy(id: string, policy: NetworkPolicy, tag: string) {
  const body = { network_policy: { mode: "set", policy } };
  return operate("PATCH", pathOf(id), { body, headers: { "If-Match": tag } });
}

export async function changePolicy(id: string, change: (policy: NetworkPolicy) => void) {
  const { policy, tag } = await readPolicy(id);
  change(policy);
  await writePolicy(id, policy, tag);
}

function without(rules: Destination[] = [], gone: Destination[]): Destination[] {
  return rules.filter((rule) => !gone.map(describe).includes(describe(rule)));
}

function addRules(id: string, list: "allow" | "deny", rules: Destination[]) {
  return changePolicy(id, ({ egress }) => {
    egress[list] = [...without(egress[list], rules), ...rules];
  });
}

export function offerToAllow(id: string, rule: Destination): void {
  const isRequest = isLimited(rule);
  const effect = isRequest ? "make these requests:" : "send anything that it has to:";
  ask({
    title: isRequest ? "Allow this request?" : "Allow this host?",
    content: [
      h("p", {}, h("b", {}, nameOf(id)), ` will be able to ${effect}`),
      h("code.block", {}, describe(rule)),
    ],
    verb: "Allow",
    submit: () => addRules(id, "allow", [rule]).then(() => toast(`Allowed ${describe(rule)}`)),
  });
}

function rulesFrom(kind: string, text: string, methods: string): Destination[] {
  if (kind === "push") return text.trim().split(/\s+/).map(parsePush);
  const rules = splitList(text).map(parseRule);
  if (kind === "read")
    return rules.map((rule) => (rule.profile ? rule : { ...rule, access: "read" }));
  if (kind !== "methods") return rules;
  return rules.map((rule) => ({ ...rule, methods: splitList(methods.toUpperCase()) }));
}

function offerRule(id: string): void {
  const kind = choice([
    ["read", "Allow reading"],
    ["methods", "Allow some methods"],
    ["push", "Allow git pushes"],
    ["allow", "Allow everything"],
    ["deny", "Deny"],
  ]);
  const place = input({ required: true, name: "network_policy" });
  const methods = input({ value: "GET, POST" });
  const methodsField = field("Methods", methods);
  const adapt = () => {
    methodsField.hidden = kind.value !== "methods";
    place.placeholder = kind.value === "push" ? "github.com/acme/app:agent/*" : "example.com/docs";
  };
  kind.onchange = adapt;
  adapt();
  const submit = async () => {
    const rules = rulesFrom(kind.value, place.value, methods.value);
    if (kind.value === "read" && rules.some(({ profile }) => profile?.endsWith(":write")))
      throw new Error("a :write profile does more than read; choose “Allow everything” for it");
    await addRules(id, kind.value === "deny" ? "deny" : "allow", rules);
  };
  const hint = "HOST[:PORT][/PATH] or a profile. For pushes, HOST/REPOSITORY[:BRANCH].";
  const content = [field("Rule", kind), field("Destination", place, hint), methodsField];
  ask({ title: "Add a rule", content, verb: "Add", submit });
}

function offerRemoval(
  id: string,
  policy: NetworkPolicy,
  list: "allow" | "deny",
  rule: Destination,
) {
  const wider = without(policy.egress.allow, [rule]).filter((other) => coversHost(other, rule));
  const content: Child[] = [h("code.block", {}, describe(rule))];
  if (list === "deny") content.push(h("p", {}, "The other rules then decide those requests."));
  else if (policy.egress.default_action === "allow")
    content.push(h("p", {}, "The host stays reachable, since all else is allowed."));
  else if (wider.length > 0)
    content.push(h("p", {}, "These rules still reach that host:"), chips(wider.map(describe)));
  else content.push(h("p", {}, "Its open connections are closed."));
  confirm("Remove", "this rule", content, () =>
    changePolicy(id, ({ egress }) => (egress[list] = without(egress[list], [rule]))),
  );
}

function offerDefault(id: string, current: DefaultAction): void {
  const action = choice(Object.entries(DEFAULT_ACTIONS));
  action.value = current;
  ask({
    title: "Change the default",
    content: [field("A request that no rule matches", action)],
    verb: "Change",
    submit: () =>
      changePolicy(id, ({ egress }) => (egress.default_action = action.value as DefaultAction)),
  });
}

function facts(rows: [string, Child][]): HTMLElement {
  return h("dl", {}, ...rows.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

async function offerSuggestion(id: string): Promise<void> {
  const { policy: current, tag } = await readPolicy(id);
  const { policy, is_complete } = await call<{ policy: NetworkPolicy; is_complete: boolean }>(
    "GET",
    `${pathOf(id)}/suggested-policy`,
  );
  const [before = [], after = []] = [current.egress.allow, policy.egress.allow];
  const added = without(after, before);
  const listed = (rules: Destination[]) => chips(rules.map(describe), "Nothing");
  const lent = ({ network_credential_rules = [] }: NetworkPolicy) =>
    network_credential_rules.map(({ rule_id }) => rule_id);
  const unused = lent(current).filter((rule) => !lent(policy).includes(rule));
  const content = [
    h(
      "p",
      {},
      "The narrowest policy that covers what the sandbox did or was denied. ",
      "The sandbox chose these hosts, so read them first.",
    ),
    facts([
      ["Adds", listed(added)],
      ["Keeps", listed(without(after, added))],
      ["Removes", listed(without(before, after))],
      ["Stops lending", chips(unused, "Nothing")],
      ["Anything else", DEFAULT_ACTIONS[policy.egress.default_action]],
    ]),
    !is_complete &&
      h("p.notice", {}, "The log is too long to read whole, so rules may be missing."),
  ];
  const submit = () => writePolicy(id, policy, tag);
  ask({ title: "Suggested policy", content, verb: "Apply", submit }).classList.add("wide");
}

function describeLoan(rule: CredentialRule, secrets: Credential[]): string {
  const names = rule.credential_header_bindings.map(
    ({ credential_name, credential_reference_id: id }) =>
      credential_name ?? secrets.find((one) => one.credential_reference_id === id)?.name,
  );
  const { exact_host, port = 443, path_prefix = "" } = rule.destination;
  const what = names.filter(Boolean).join(", ") || rule.rule_id;
  return `${what} → ${exact_host}${port === 443 ? "" : `:${port}`}${path_prefix}`;
}

/** `actions` come before the card's own. */
export function policyCard(
  id: string,
  policy: NetworkPolicy,
  secrets: Credential[],
  ...actions: Child[]
): HTMLElement {
  const { egress, network_credential_rules: loans = [] } = policy;
  const rules = (list: "allow" | "deny") =>
    (egress[list] ?? []).map((rule) =>
      removable(describe(rule), may("member") && (() => offerRemoval(id, policy, list, rule))),
    );
  const endLoan = (loan: CredentialRule) =>
    confirm("Stop lending", describeLoan(loan, secrets), "The host’s rules stay as they are.", () =>
      changePolicy(id, (latest) => {
        latest.network_credential_rules = latest.network_credential_rules?.filter(
          ({ rule_id }) => rule_id !== loan.rule_id,
        );
      }),
    );
  const lent = loans.map((loan) =>
    removable(describeLoan(loan, secrets), may("member") && (() => endLoan(loan))),
  );
  const change = button("Change", () => offerDefault(id, egress.default_action), "link");
  const tools = [
    ...actions,
    button("Suggest a policy", () => offerSuggestion(id), "small"),
    button("Add a rule", () => offerRule(id), "small"),
  ];
  return h(
    "section.card.padded.policy",
    { ariaLabel: "Network policy" },
    h("div.toolbar", {}, h("h2", {}, "Network policy"), ...(may("member") ? tools : [])),
    facts([
      ["Allowed", chips(rules("allow"), "Nothing")],
      ["Denied", chips(rules("deny"), "Nothing")],
      [
        "Anything else",
        h("div.chips", {}, DEFAULT_ACTIONS[egress.default_action], may("member") && change),
      ],
      ["Secrets", chips(lent, "None")],
    ]),
  );
}
