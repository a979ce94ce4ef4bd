// What surrounds every page: the sidebar, the theme and the keyboard's shortcuts.
import { send } from "./api";
import { followApprovals, followSandboxes } from "./live";
import { brand } from "./pages/sign-in";
import { dropSession, session, signOutEverywhere } from "./session";
import { fill, h } from "./ui/dom";
import { type Icon, icon } from "./ui/icons";
import { button, messageOf, report, setTabTitle } from "./ui/parts";

const SECTIONS: { path: string; title: string; symbol: Icon; key: string }[] = [
  { path: "sandboxes", title: "Sandboxes", symbol: "box", key: "s" },
  { path: "approvals", title: "Approvals", symbol: "hand", key: "a" },
  { path: "snapshots", title: "Snapshots", symbol: "tree", key: "c" },
  { path: "egress", title: "Egress", symbol: "globe", key: "e" },
  { path: "templates", title: "Templates", symbol: "layers", key: "t" },
  { path: "volumes", title: "Volumes", symbol: "disk", key: "v" },
  { path: "networks", title: "Networks", symbol: "link", key: "w" },
  { path: "secrets", title: "Secrets", symbol: "lock", key: "k" },
  { path: "nodes", title: "Nodes and pools", symbol: "server", key: "n" },
  { path: "latency", title: "Latency", symbol: "chart", key: "l" },
];

const THEMES = ["system", "light", "dark"];

export function applyTheme(theme = localStorage.getItem("theme") ?? "system"): string {
  localStorage.setItem("theme", theme);
  document.documentElement.dataset.theme = theme;
  return theme;
}

function themeButton(): HTMLElement {
  const show = (theme: string) => fill(element, icon("theme"), `Theme: ${theme}`);
  const next = () => THEMES[(THEMES.indexOf(applyTheme()) + 1) % THEMES.length];
  const element = button("", () => show(applyTheme(next())), "quiet");
  show(applyTheme());
  return element;
}

/** Up and down go to the same place in the next row. */
function moveInTable(from: Element, key: string): boolean {
  const cell = from.closest("td");
  const sibling = key === "ArrowDown" ? "nextElementSibling" : "previousElementSibling";
  for (let row = cell?.parentElement?.[sibling]; cell && row; row = row[sibling]) {
    const control = row.children[cell.cellIndex]?.querySelector<HTMLElement>(
      "a, input, button:not([hidden])",
    );
    control?.focus();
    if (control) return true;
  }
  return false;
}

function listenForShortcuts(): void {
  let previous = "";
  document.addEventListener("keydown", (event) => {
    const { key, ctrlKey, metaKey, altKey } = event;
    const target = event.target as Element;
    const isTyping = target.closest("input:not([type=checkbox]), textarea, select, dialog, .menu");
    if (isTyping || ctrlKey || metaKey || altKey) return;
    const section = previous === "g" && SECTIONS.find((candidate) => candidate.key === key);
    previous = key;
    if (section) location.hash = `#/${section.path}`;
    if (key === "/") document.querySelector<HTMLElement>(".filter")?.focus();
    const hasMoved = ["ArrowDown", "ArrowUp"].includes(key) && moveInTable(target, key);
    if (key === "/" || hasMoved) event.preventDefault();
  });
}

/** The tab stays signed in until the server has ended its token. */
function endSession(): Promise<void> {
  return send("DELETE", "/v1/sign-ins/current").then(dropSession, (error: unknown) =>
    report(`You are still signed in. ${messageOf(error)}.`),
  );
}

/** Returns the sidebar, and a function that marks the current section in it. */
export function startFrame(main: HTMLElement): [HTMLElement, (path: string) => void] {
  const tally = h("span.tally");
  const links = SECTIONS.map(({ path, title, symbol, key }) =>
    h(
      "a",
      { href: `#/${path}`, title: `g, then ${key}` },
      icon(symbol),
      title,
      path === "approvals" && tally,
    ),
  );
  followApprovals((waiting) => {
    fill(tally, waiting > 0 && String(waiting));
    setTabTitle({ waiting });
  });
  const connection = h("span.badge.busy", { role: "status" }, "connecting");
  followSandboxes((isConnected) => {
    const text = isConnected ? "live" : "reconnecting";
    connection.className = `badge ${isConnected ? "good" : "bad"}`;
    if (connection.textContent !== text) fill(connection, text);
  });
  listenForShortcuts();
  const signOut = button("Sign out", signOutEverywhere(endSession), "quiet");
  signOut.prepend(icon("exit"));
  // On a narrow screen, the sidebar folds into a bar.
  const unfold = (isOpen: boolean) => (toggle.ariaExpanded = String(isOpen));
  const toggle: HTMLElement = button(
    icon("menu"),
    () => unfold(toggle.ariaExpanded !== "true"),
    "quiet square",
  );
  toggle.ariaLabel = "Menu";
  for (const link of links) link.onclick = () => unfold(false);
  const sidebar = h(
    "aside",
    {},
    button("Skip to the page", () => main.focus(), "skip"),
    h("header", {}, brand(), toggle),
    h("nav", { ariaLabel: "Sections" }, ...links),
    h(
      "footer",
      {},
      themeButton(),
      signOut,
      h("div.row", {}, connection, h("span.dim", {}, session()?.role)),
    ),
  );
  const mark = (path: string) => {
    unfold(false);
    for (const link of links) link.ariaCurrent = link.hash === `#/${path}` ? "page" : null;
  };
  return [sidebar, mark];
}
