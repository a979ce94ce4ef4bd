import { onState } from "../live";
import { type Child, fill, h } from "../ui/dom";
import { button } from "../ui/parts";
import { usagePlots } from "./overview";
import { openScreen } from "./screen";
import { Shell } from "./shell";

export function terminalTab(signal: AbortSignal, id: string): Child[] {
  const place = h("div.screen");
  const status = h("span.clip", { role: "status" });
  const bar = h("div.bar", {}, status);

  // The screen measures itself, so it waits until the caller has put it in the page.
  queueMicrotask(() => {
    const screen = openScreen(place, signal, () => fresh.focus());
    const shell = new Shell(id, screen, signal, (text) => fill(status, text));
    const fresh = button("New shell", () => shell.replace(), "small");
    const hint = h(
      "span.hint",
      {},
      h("kbd", {}, "Ctrl"),
      h("kbd", {}, "."),
      " leaves the terminal",
    );
    bar.append(
      hint,
      fresh,
      button("New root shell", () => shell.replace("root"), "small"),
    );
    screen.focus();
    // Only looking at a sandbox does not wake it.
    onState(signal, id, (state) => {
      if (state === "running") void shell.connect();
      else if (!status.firstChild)
        fill(status, `The sandbox is ${state}. The shell opens when it runs.`);
    });
  });
  const plots = usagePlots(signal, id);
  plots.classList.add("beside");
  return [
    h(
      "div.workbench.grows",
      {},
      h("div.terminal-frame", {}, h("div.inset", {}, place), bar),
      plots,
    ),
  ];
}
