import { fill, h } from "./dom";
import { button, clipped, toasts } from "./parts";

export type ShowProgress = (fraction: number, text: string) => void;

/** Shows a bar while `work` runs, on whichever page. Its Stop button aborts the signal. */
export async function withProgress<T>(
  title: string,
  work: (show: ShowProgress, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const stop = new AbortController();
  const bar = h("progress", { max: 1, value: 0, ariaLabel: title });
  const status = h("div.dim");
  const note = h(
    "div.toast",
    {},
    h("div.task", {}, clipped(title), bar, status),
    button("Stop", () => stop.abort(), "small"),
  );
  const show: ShowProgress = (fraction, text) => {
    bar.value = fraction;
    fill(status, clipped(text));
  };
  // Closing the tab would end the work.
  const warn = (event: Event) => event.preventDefault();
  addEventListener("beforeunload", warn);
  toasts.append(note);
  try {
    return await work(show, stop.signal);
  } finally {
    note.remove();
    removeEventListener("beforeunload", warn);
  }
}
