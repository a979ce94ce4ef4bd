import { call } from "../api";
import { keepSession, type Session } from "../session";
import { field, form, input } from "../ui/dialog";
import { h } from "../ui/dom";
import { problem } from "../ui/parts";

export async function redeem(ticket: string): Promise<void> {
  keepSession(await call<Session>("POST", "/v1/sign-ins", { body: { ticket }, token: "" }));
}

export function brand(): HTMLElement {
  return h("div.brand", {}, h("img", { src: "/console/icon.svg", alt: "" }), "space");
}

/** The key is used once, for a ticket, and is not kept. */
export function signInPage(failure: unknown, onSignedIn: () => void): HTMLElement {
  const key = input({ type: "password", required: true, autofocus: true });
  const submit = async () => {
    const token = key.value.trim();
    if (!/^[!-~]+$/.test(token)) throw new Error("that is not an API key");
    await redeem((await call<{ ticket: string }>("POST", "/v1/sign-in-tickets", { token })).ticket);
    onSignedIn();
  };
  return h(
    "main.gate",
    {},
    brand(),
    h(
      "div.card.stack",
      {},
      h("h1", {}, "Sign in"),
      failure ? problem(failure) : null,
      h("p.dim", {}, "Run this, and open the link that it prints:"),
      h("code.block", {}, "space console"),
      form([field("Or paste an API key", key)], [h("button.primary", {}, "Sign in")], submit),
    ),
  );
}
