import { type Child, fill, h } from "./dom";
import { button, problem, report } from "./parts";

type Control = HTMLInputElement | HTMLSelectElement;

export function field(label: string, control: Control, hint?: string): HTMLElement {
  return h("div.field", {}, h("label", {}, label, control), hint && h("small", {}, hint));
}

export function input(properties: Partial<HTMLInputElement> = {}): HTMLInputElement {
  return h("input", { autocomplete: "off", spellcheck: false, ...properties });
}

/** A form that stays, with what was typed and the cause, if `submit` fails. */
export function form(
  content: Child[],
  buttons: HTMLButtonElement[],
  submit: () => Promise<unknown>,
): HTMLFormElement {
  const failure = h("div");
  const element = h("form.stack", {}, ...content, failure, h("div.row.end", {}, ...buttons));
  element.onsubmit = (event) => {
    event.preventDefault();
    const submitter = buttons.at(-1);
    if (!submitter || submitter.ariaBusy) return;
    submitter.ariaBusy = "true";
    fill(failure);
    void submit()
      .catch((error: unknown) => fill(failure, problem(error)))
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

interface Question {
  title: string;
  content: Child[];
  verb: string;
  isDangerous?: boolean;
  submit: () => Promise<unknown>;
}

export function ask({ title, content, verb, isDangerous, submit }: Question): void {
  const buttons = [
    button("Cancel", () => dialog.close()),
    h(isDangerous ? "button.primary.danger" : "button.primary", {}, verb),
  ];
  const answer = async () => {
    try {
      await submit();
    } catch (error) {
      if (!dialog.open) report(error);
      throw error;
    }
    dialog.close();
  };
  const dialog = modal(title, form(content, buttons, answer));
}

export function confirm(
  verb: string,
  what: string,
  effect: string,
  submit: Question["submit"],
): void {
  ask({
    title: `${verb} ${what}?`,
    content: [h("p", {}, effect)],
    verb,
    isDangerous: true,
    submit,
  });
}
