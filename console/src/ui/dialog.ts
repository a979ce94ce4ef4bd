import { ApiError, Intent } from "../api";
import { type Child, fill, h } from "./dom";
import { button, problem, report } from "./parts";

type Control = HTMLInputElement | HTMLSelectElement;

/** Give the control the API's name for it, and the API's errors will use `label` instead. */
export function field(label: string, control: Control, hint?: string): HTMLElement {
  control.dataset.label = label;
  return h("div.field", {}, h("label", {}, label, control), hint && h("small", {}, hint));
}

export function input(properties: Partial<HTMLInputElement> = {}): HTMLInputElement {
  return h("input", { autocomplete: "off", spellcheck: false, ...properties });
}

export function numberInput(name: string, placeholder: string): HTMLInputElement {
  return input({ type: "number", min: "1", name, placeholder });
}

export function numberIn({ value, valueAsNumber }: HTMLInputElement): number | undefined {
  return value ? valueAsNumber : undefined;
}

/** Each option is a value and its label. */
export function choice(options: [string, string][], name = ""): HTMLSelectElement {
  return h("select", { name }, ...options.map(([value, label]) => h("option", { value }, label)));
}

/** Puts an error in the form's own words, and marks the control that it is about. */
function explain(element: HTMLFormElement, error: unknown): unknown {
  if (!(error instanceof Error)) return error;
  if (error instanceof ApiError && error.status === 0)
    return `${error.message}. It may have got the request; trying again does nothing twice.`;
  if (error instanceof ApiError && error.code === "idempotency_conflict")
    return "The first try did reach the server, with the values that it had. Close this to see it.";
  for (const control of element.querySelectorAll<Control>("[name][data-label]")) {
    // Such as "`size`", "hosts[0]" or "`policy`: allow[0]".
    const name = control.name.replaceAll(".", "\\.");
    const mention = new RegExp(`(\`${name}\`|^${name}(?=\\[))((: [\\w.]+)?\\[\\d+\\])?`);
    if (!name || !mention.test(error.message)) continue;
    control.ariaInvalid = "true";
    control.focus();
    return error.message.replace(mention, control.dataset.label ?? "");
  }
  return error;
}

/** A form that stays, with what was typed and the cause, if `submit` fails. */
export function form(
  content: Child[],
  buttons: HTMLButtonElement[],
  submit: (submitter: HTMLElement) => Promise<unknown>,
): HTMLFormElement {
  const failure = h("div");
  const element = h("form.stack", {}, ...content, failure, h("div.row.end", {}, ...buttons));
  element.onsubmit = (event) => {
    event.preventDefault();
    const submitter = event.submitter ?? buttons.at(-1);
    if (!submitter || buttons.some(({ ariaBusy }) => ariaBusy)) return;
    submitter.ariaBusy = "true";
    fill(failure);
    for (const control of element.elements) control.ariaInvalid = null;
    void submit(submitter)
      .catch((error: unknown) => fill(failure, problem(explain(element, error))))
      .finally(() => (submitter.ariaBusy = null));
  };
  return element;
}

export function modal(title: string, ...content: Child[]): HTMLDialogElement {
  const dialog = h("dialog", { ariaLabel: title }, h("h2", {}, title), ...content);
  dialog.onclose = () => dialog.remove();
  document.body.appendChild(dialog).showModal();
  return dialog;
}

/** A wide dialog that only shows something. `footer` stands before its Close button. */
export function viewer(title: string, content: Child, ...footer: Child[]): HTMLDialogElement {
  const close = button("Close", () => dialog.close(), "primary");
  const dialog = modal(title, content, h("div.row.end", {}, ...footer, close));
  dialog.classList.add("wide");
  return dialog;
}

interface Question<T> {
  title: string;
  content: Child[];
  verb: string;
  isDangerous?: boolean;
  submit: (intent: Intent) => Promise<T>;
  /** A second answer. */
  otherwise?: { verb: string; submit: (intent: Intent) => Promise<T> };
  /** Follows a success, unless the user has left the dialog. */
  onDone?: (result: T) => void;
  /** Follows a success that the user canceled meanwhile. Without it, Cancel turns into Hide. */
  undo?: (result: T) => Promise<unknown>;
}

export function ask<T>(question: Question<T>): HTMLDialogElement {
  const { title, content, verb, isDangerous, otherwise, onDone, undo } = question;
  const intent = new Intent();
  let isCanceled = false;
  const leave = () => {
    isCanceled = true;
    dialog.close();
  };
  const cancel = button("Cancel", leave);
  const other = otherwise && h("button.danger", {}, otherwise.verb);
  const answer = async (submitter: HTMLElement) => {
    if (!undo) fill(cancel, "Hide");
    try {
      const result = await (otherwise && submitter === other ? otherwise : question).submit(intent);
      if (isCanceled) await undo?.(result);
      else if (dialog.open) onDone?.(result);
      dialog.close();
    } catch (error) {
      fill(cancel, "Cancel");
      if (!dialog.open) report(error);
      throw error;
    }
  };
  const main = h(isDangerous ? "button.primary.danger" : "button.primary", {}, verb);
  const dialog = modal(
    title,
    form(content, other ? [cancel, other, main] : [cancel, main], answer),
  );
  dialog.oncancel = leave;
  return dialog;
}

export function confirm(
  verb: string,
  what: string,
  effect: string | Child[],
  submit: (intent: Intent) => Promise<unknown>,
): void {
  const content = typeof effect === "string" ? [h("p", {}, effect)] : effect;
  ask({ title: `${verb} ${what}?`, content, verb, isDangerous: true, submit });
}
