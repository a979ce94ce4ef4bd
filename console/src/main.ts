import "@xterm/xterm/css/xterm.css";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/pages.css";

import { send } from "./api";
import { applyTheme, startFrame } from "./frame";
import { approvalBanner, approvalsPage } from "./pages/approvals";
import { egressPage } from "./pages/egress";
import { latencyPage } from "./pages/latency";
import { networksPage } from "./pages/networks";
import { nodesPage } from "./pages/nodes";
import { sandboxPage } from "./pages/sandbox";
import { sandboxesPage } from "./pages/sandboxes";
import { secretPage, secretsPage } from "./pages/secrets";
import { redeem, signInPage } from "./pages/sign-in";
import { snapshotsPage } from "./pages/snapshots";
import { templatePage, templatesPage } from "./pages/templates";
import { volumePage, volumesPage } from "./pages/volumes";
import { percentDecode, toText } from "./sandbox/bytes";
import { borrowSession, session } from "./session";
import { type Child, fill, h } from "./ui/dom";
import { empty, toasts } from "./ui/parts";

const TICKET = "#ticket_";

/** An address is #/SECTION/NAME/PART/REST. A page's work ends when `signal` aborts. */
function pageFor(
  signal: AbortSignal,
  section: string,
  [name, part = "", ...rest]: string[],
): Child[] {
  switch (section) {
    case "sandboxes":
      return name ? sandboxPage(signal, name, part, rest.join("/")) : sandboxesPage(signal);
    case "approvals":
      return approvalsPage(signal);
    case "volumes":
      return name ? volumePage(signal, name, [part, ...rest].join("/")) : volumesPage(signal);
    case "snapshots":
      return snapshotsPage(signal);
    case "egress":
      return egressPage(signal);
    case "templates":
      return name ? templatePage(signal, toText(percentDecode(name)), part) : templatesPage(signal);
    case "networks":
      return networksPage(signal);
    case "secrets":
      return name ? secretPage(signal, name) : secretsPage(signal);
    case "nodes":
      return nodesPage(signal);
    case "latency":
      return latencyPage(signal);
    default:
      return [empty("box", "No such page", "Choose one from the sidebar.")];
  }
}

function showConsole(): void {
  const main = h("main", { tabIndex: -1 });
  const [sidebar, markSection] = startFrame(main);
  fill(document.body, sidebar, h("div.content", {}, approvalBanner(), main), toasts);
  let visit = new AbortController();
  const navigate = () => {
    const [section, ...parts] = location.hash.split("/").slice(1);
    visit.abort();
    visit = new AbortController();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    markSection(section || "sandboxes");
    fill(main, ...pageFor(visit.signal, section || "sandboxes", parts));
    main.focus();
    main.scrollTop = 0;
  };
  addEventListener("hashchange", navigate);
  navigate();
}

/** A link's ticket leaves the address before it is used. */
async function signIn(): Promise<void> {
  if (location.hash.startsWith(TICKET)) {
    const ticket = location.hash.slice(1);
    history.replaceState(null, "", location.pathname);
    await redeem(ticket);
  } else if (!session()) {
    await borrowSession(({ token }) => send("GET", "/v1/sandboxes?limit=1", { token }));
  }
}

applyTheme();
addEventListener("hashchange", () => {
  if (location.hash.startsWith(TICKET)) location.reload();
});
const failure = await signIn().catch((error: unknown) => error);
if (session()) showConsole();
else fill(document.body, signInPage(failure, showConsole));
