// Requests that wait for a person.
import { send, url } from "../api";
import { describe } from "../egress/rules";
import { FOREVER, live, nameOf, onChange } from "../live";
import { linkTo } from "../sandbox/actions";
import { may } from "../session";
import type { Approval } from "../types";
import { ask, choice, field } from "../ui/dialog";
import { type Child, h, keyedList } from "../ui/dom";
import { ago, due } from "../ui/format";
import { icon } from "../ui/icons";
import { button, clipped, empty, heading } from "../ui/parts";
import { actionsColumn, type Column, table } from "../ui/table";

type Row = Approval & { sandbox: string };

function waiting(): Row[] {
  return (live.approvals ?? []).map((one) => ({ ...one, sandbox: nameOf(one.sandbox_id) }));
}

/** In a dialog, since a list that a guest adds to can shift under the pointer. */
function review({ id, sandbox, summary, request, rule, note }: Row): void {
  const once: [string, string][] = request ? [["once", "This request only"]] : [];
  const scope = choice([...once, ["sandbox", "The sandbox’s life"]]);
  const answer = (verb: string) => () =>
    send("POST", url`/v1/approvals/${id}:${verb}`, { body: { scope: scope.value } });
  ask({
    title: "Approve this request?",
    content: [
      h("p", {}, h("b", {}, sandbox), " asks for:"),
      h("code.block", {}, summary),
      note && h("p.quoted", {}, h("span.dim", {}, "The agent says: "), note),
      field(
        "Answer for",
        scope,
        `Approving for the sandbox’s life adds the rule ${describe(rule)}`,
      ),
    ],
    verb: "Approve",
    submit: answer("approve"),
    otherwise: { verb: "Reject", submit: answer("reject") },
  });
}

function reviewButton(row: Row): Child {
  return may("member") && button("Review", () => review(row), "small");
}

/** For the top of every page: the request that has waited longest. */
export function approvalBanner(): HTMLElement {
  const place = h("div.banner", { role: "status" });
  const render = (row: Row & { more: number }) =>
    h(
      "div.row",
      {},
      icon("hand"),
      h(
        "div.request",
        {},
        clipped(row.sandbox),
        " ",
        clipped(`waits for approval: ${row.summary}`),
      ),
      row.more > 0 && h("a", { href: "#/approvals" }, `${row.more} more`),
      reviewButton(row),
    );
  const show = keyedList(place, ({ id }) => id, render);
  onChange(FOREVER, () => {
    const [first, ...rest] = waiting();
    show(first ? [{ ...first, more: rest.length }] : []);
  });
  return place;
}

const COLUMNS: Column<Row>[] = [
  { title: "Request", cell: ({ summary }) => h("code", {}, clipped(summary)), style: "lead" },
  {
    title: "Sandbox",
    cell: (row) => clipped(row.sandbox, linkTo(row.sandbox_id, "egress")),
    style: "w-l",
  },
  { title: "Asked", cell: ({ created_at }) => ago(created_at), style: "w-s dim" },
  { title: "Expires", cell: ({ expires_at }) => due(expires_at), style: "w-s dim" },
  actionsColumn((row) => [reviewButton(row)]),
];

export function approvalsPage(signal: AbortSignal): Child[] {
  const rows = table(COLUMNS, ({ id }) => id);
  const advice = "With this option, a request that no rule matches waits here for your answer:";
  const none = empty("hand", "Nothing waits", advice, "space create --ask");
  onChange(signal, () => {
    if (live.approvals) rows.show(waiting(), none);
  });
  return [
    heading("Approvals", "Requests that the gateway holds until a person answers."),
    rows.element,
  ];
}
