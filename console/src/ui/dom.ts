// Building elements. Strings only ever become text nodes.

export type Child = Node | string | null | undefined | false;

/** Characters that are unseen, or that reorder their neighbours, and so could disguise a name. */
const UNSEEN = /[^\P{Cc}\n\t]|[\u00ad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/gu;

export function visible(text: string): string {
  return text.replace(
    UNSEEN,
    (unseen) => `\\u${unseen.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

function nodes(children: Child[]): (Node | string)[] {
  return children.flatMap((child) => (typeof child === "string" ? visible(child) : child || []));
}

export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...nodes(children));
}

/** `h("a.button.primary", {href}, "Open")`: a tag with its classes, properties and children. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  selector: Tag | `${Tag}.${string}`,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag as Tag);
  element.classList.add(...classes);
  element.append(...nodes(children));
  return Object.assign(element, properties);
}

export function svg(
  tag: string,
  attributes: Record<string, string>,
  ...children: Node[]
): SVGElement {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const CONTROLS = "a, button, input";

/**
 * Returns a function that makes `parent` show one element for each item. Unchanged items keep
 * their elements, and focus stays in its place, so a live list can be used by keyboard.
 */
export function keyedList<T>(
  parent: HTMLElement,
  keyOf: (item: T) => string,
  render: (item: T) => HTMLElement,
): (items: T[]) => void {
  let shown = new Map<string, { version: string; element: HTMLElement }>();
  return (items) => {
    const before = shown;
    const focused = document.activeElement;
    let refocus: HTMLElement | undefined;
    shown = new Map();
    for (const item of items) {
      const version = JSON.stringify(item);
      const old = before.get(keyOf(item));
      const element = old?.version === version ? old.element : render(item);
      shown.set(keyOf(item), { version, element });
      if (focused && old?.element.contains(focused)) {
        const place = [...old.element.querySelectorAll(CONTROLS)].indexOf(focused);
        refocus = element.querySelectorAll<HTMLElement>(CONTROLS)[place];
      }
    }
    for (const [key, old] of before) {
      if (shown.get(key)?.element !== old.element) old.element.remove();
    }
    let next = parent.firstElementChild;
    for (const { element } of shown.values()) {
      if (element === next) next = next.nextElementSibling;
      else parent.insertBefore(element, next);
    }
    refocus?.focus({ preventScroll: true });
  };
}
