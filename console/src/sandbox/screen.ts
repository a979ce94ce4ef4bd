// xterm.js, fitted to its place and to the content security policy.
import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";

/** Stands in for a <style>, and puts its text into a constructed sheet. */
function styleElement(signal: AbortSignal): Element {
  const sheet = new CSSStyleSheet();
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
  signal.addEventListener("abort", () => {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((other) => other !== sheet);
  });
  return Object.defineProperty(
    document.createElementNS(document.body.namespaceURI, "template"),
    "textContent",
    {
      set: (text: string) => sheet.replaceSync(text),
    },
  );
}

// xterm.js writes inline styles, which the policy forbids, so these two turn them into CSSOM calls.
// Its `documentOverride` option does not reach the renderer.
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

function openWithoutStyleElements(terminal: Terminal, place: HTMLElement, signal: AbortSignal) {
  const value = (tag: string) =>
    tag === "style" ? styleElement(signal) : document.createElementNS(place.namespaceURI, tag);
  Object.defineProperty(document, "createElement", { value, configurable: true });
  terminal.open(place);
  Reflect.deleteProperty(document, "createElement");
}

export type Screen = Terminal & { fit: () => void };

/** `place` must be in the page. Ctrl+. calls `leave`, since every other key is the guest's. */
export function openScreen(place: HTMLElement, signal: AbortSignal, leave: () => void): Screen {
  const style = getComputedStyle(place);
  const terminal = new Terminal({
    fontFamily: style.fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 10_000,
    minimumContrastRatio: 4.5,
    theme: { background: style.backgroundColor, foreground: style.color },
    // A guest's links stay text.
    linkHandler: { activate: () => undefined },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  openWithoutStyleElements(terminal, place, signal);
  fit.fit();
  terminal.attachCustomKeyEventHandler((event) => {
    const isLeaving = event.ctrlKey && event.key === ".";
    if (isLeaving) leave();
    return !isLeaving;
  });
  const observer = new ResizeObserver(() => fit.fit());
  observer.observe(place);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    terminal.dispose();
  });
  return Object.assign(terminal, { fit: () => fit.fit() });
}
