// One sandbox: its heading, and the tabs under it.
import { live, nameOf, onChange } from "../live";
import { actionsOf, linkTo } from "../sandbox/actions";
import { filesTab } from "../sandbox/files";
import { overviewTab } from "../sandbox/overview";
import { terminalTab } from "../sandbox/terminal";
import { may } from "../session";
import type { Sandbox } from "../types";
import { type Child, fill, h, keyedList } from "../ui/dom";
import { sentence } from "../ui/format";
import { button, empty, heading, menuButton } from "../ui/parts";
import { egressLog } from "./egress";
import { stateOf } from "./sandboxes";
import { familyTree } from "./snapshots";

const SHOWN_ACTIONS = ["Wake", "Start", "Suspend", "Checkpoint", "Fork"];

type Tab = (signal: AbortSignal, id: string, argument: string) => Child[];

function tabs(): Map<string, Tab> {
  const inside: [string, Tab][] = [
    ["terminal", terminalTab],
    ["files", filesTab],
  ];
  return new Map([
    ["overview", overviewTab],
    ...(may("member") ? inside : []),
    ["egress", egressLog],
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

export function sandboxPage(
  signal: AbortSignal,
  id: string,
  tab: string,
  argument: string,
): Child[] {
  const current = tabs().has(tab) ? tab : "overview";
  const links = [...tabs().keys()].map((name) =>
    h(
      "a",
      { href: linkTo(id, name), ariaCurrent: name === current ? "page" : null },
      sentence(name),
    ),
  );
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
      const content = tabs().get(current)?.(signal, id, argument) ?? [];
      fill(body, h("nav.tabs", { ariaLabel: "Sandbox" }, ...links), ...content);
    }
  });
  return [top, body];
}
