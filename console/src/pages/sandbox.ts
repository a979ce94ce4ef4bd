// One sandbox: its heading, and the tabs under it.
import { filesTab } from "../files/browser";
import { live, nameOf, onChange } from "../live";
import { actionsOf, linkTo } from "../sandbox/actions";
import { changesTab, hasProject } from "../sandbox/changes";
import { desktopTab } from "../sandbox/desktop";
import { overviewTab } from "../sandbox/overview";
import { servicesTab } from "../sandbox/services";
import { terminalTab } from "../sandbox/terminal";
import { may } from "../session";
import type { Sandbox } from "../types";
import { type Child, fill, h, keyedList } from "../ui/dom";
import { sentence } from "../ui/format";
import { button, empty, heading, menuButton } from "../ui/parts";
import { egressTab } from "./egress";
import { stateOf } from "./sandboxes";
import { familyTree } from "./snapshots";

const SHOWN_ACTIONS = ["Wake", "Start", "Suspend", "Checkpoint", "Fork"];

type Tab = (signal: AbortSignal, id: string, argument: string) => Child[];

function tabsOf(sandbox: Sandbox): Map<string, Tab> {
  const inside: [string, Tab][] = [
    ["terminal", terminalTab],
    ["files", filesTab],
    ["services", servicesTab],
    ["desktop", desktopTab],
  ];
  if (hasProject(sandbox)) inside.push(["changes", changesTab]);
  return new Map([
    ["overview", overviewTab],
    ...(may("member") ? inside : []),
    ["egress", egressTab],
    ["snapshots", familyTree],
  ]);
}

function head(sandbox: Sandbox): HTMLElement {
  const choices = actionsOf(sandbox);
  const shown = choices.filter(({ label }) => SHOWN_ACTIONS.includes(label));
  const rest = choices.filter((choice) => !shown.includes(choice));
  return heading(
    nameOf(sandbox.id),
    h("span.row", {}, stateOf(sandbox), h("code.clip", {}, sandbox.id)),
    ...shown.map(({ label, run }) => button(label, run)),
    rest.length > 0 && menuButton("More actions", () => rest),
  );
}

function content(signal: AbortSignal, sandbox: Sandbox, tab: string, argument: string): Child[] {
  const tabs = tabsOf(sandbox);
  const current = tabs.has(tab) ? tab : "overview";
  const links = [...tabs.keys()].map((name) =>
    h(
      "a",
      { href: linkTo(sandbox.id, name), ariaCurrent: name === current ? "page" : null },
      sentence(name),
    ),
  );
  const bar = h("nav.tabs", { ariaLabel: "Sandbox" }, ...links);
  return [bar, ...(tabs.get(current)?.(signal, sandbox.id, argument) ?? [])];
}

export function sandboxPage(
  signal: AbortSignal,
  id: string,
  tab: string,
  argument: string,
): Child[] {
  const top = h("div");
  const showHead = keyedList(top, () => id, head);
  const body = h("div.stack.grows");
  let hasBegun = false;
  onChange(signal, () => {
    const sandbox = live.sandboxes.get(id);
    showHead(sandbox ? [sandbox] : []);
    if (!sandbox) {
      if (!hasBegun) fill(body, empty("box", "No such sandbox", "It may have been deleted."));
      else location.replace("#/sandboxes");
    } else if (!hasBegun) {
      hasBegun = true;
      fill(body, ...content(signal, sandbox, tab, argument));
    }
  });
  return [top, body];
}
