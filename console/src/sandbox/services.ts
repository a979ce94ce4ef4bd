// The programs that a sandbox keeps running.
import { call, firstPage, send, url } from "../api";
import { keepRunning } from "../streams";
import type { Service } from "../types";
import { ask, choice, confirm, field, input, viewer } from "../ui/dialog";
import { type Child, fill, h } from "../ui/dom";
import { ago, bytes } from "../ui/format";
import {
  badge,
  button,
  type Choice,
  clipped,
  empty,
  logBox,
  menuButton,
  problem,
} from "../ui/parts";
import { actionsColumn, type Column, keepFilled, type Refresh, table } from "../ui/table";
import { pathOf } from "./actions";

const LOG_BYTES = 64 << 10;

function stateOf({ state, ready, health }: Service): string {
  if (state !== "running") return state;
  if (health) return health.status;
  return ready ? state : "starting";
}

function remarkOn({ state, error, oom_killed, exit_code, health }: Service): string {
  if (error) return error;
  if (health?.status === "unhealthy") return `Its check says: ${health.output.trim()}`;
  if (state === "running" || exit_code === null) return "";
  return oom_killed ? "Killed for lack of memory" : `Exit code ${exit_code}`;
}

function commandOf({ command }: Service): string {
  const [shell, flag, script] = command;
  return shell === "sh" && flag === "-c" && command.length === 3
    ? (script ?? "")
    : command.join(" ");
}

function showLog(route: string, name: string): void {
  const log = logBox(`Log of ${name}`);
  const [failure, cut] = [h("div"), h("span.dim")];
  const closed = new AbortController();
  let shown: string | undefined;
  const load = async (signal: AbortSignal) => {
    const { output, truncated } = await call<{ output: string; truncated: boolean }>(
      "GET",
      route + url`/${name}/logs?max_bytes=${LOG_BYTES}`,
      { signal },
    );
    fill(failure);
    fill(cut, truncated && `The last ${bytes(LOG_BYTES)}`);
    if (output !== shown) fill(log, output.replaceAll("\r\n", "\n") || "No output yet.");
    shown = output;
  };
  keepRunning(closed.signal, load, (error) => fill(failure, problem(error)));
  const dialog = viewer(`Log of ${name}`, h("div.stack", {}, failure, log), cut);
  dialog.addEventListener("close", () => closed.abort());
}

function add(route: string, refresh: Refresh): void {
  const name = input({ required: true, name: "name", placeholder: "web" });
  const command = input({ required: true, name: "command", placeholder: "python3 -m http.server" });
  const restart = choice([
    ["always", "Whenever it ends"],
    ["on_failure", "When it fails"],
    ["never", "Never"],
  ]);
  const submit = async () => {
    const body = {
      name: name.value.trim(),
      command: ["sh", "-c", command.value],
      restart: restart.value,
    };
    await send("POST", route, { body });
    await refresh();
  };
  const content = [
    field("Name", name),
    field("Command", command, "A shell runs it, now and at each start of the sandbox."),
    field("Restart", restart),
  ];
  ask({ title: "New service", content, verb: "Start", submit });
}

function choices(route: string, { name, state }: Service, refresh: Refresh): Choice[] {
  const change = (method: string, verb: string) => () =>
    send(method, route + url`/${name}` + verb, { body: verb ? {} : undefined }).then(refresh);
  const restart = {
    label: state === "exited" ? "Start" : "Restart",
    run: change("POST", ":restart"),
  };
  const stop = { label: "Stop", run: change("POST", ":stop") };
  const remove = () =>
    confirm("Delete", name, "It is stopped, and its log is lost.", change("DELETE", ""));
  return [
    ...(state === "inactive" ? [] : [restart]),
    ...(["running", "restarting"].includes(state) ? [stop] : []),
    { label: "Delete", run: remove, isDangerous: true },
  ];
}

function columns(route: string, refresh: Refresh): Column<Service>[] {
  const name = (service: Service) =>
    h("div.two-lines", {}, h("b", {}, clipped(service.name)), clipped(commandOf(service)));
  const actions = (service: Service) => [
    service.state !== "inactive" &&
      button("Log", () => showLog(route, service.name), "quiet small"),
    menuButton(`Actions for ${service.name}`, () => choices(route, service, refresh)),
  ];
  return [
    { title: "Service", cell: name, style: "lead" },
    { title: "State", cell: (service) => badge(stateOf(service)), style: "w-m bare" },
    {
      title: "Detail",
      cell: (one) => remarkOn(one) && clipped(remarkOn(one)),
      style: "w-l dim bare",
    },
    { title: "Restarts", cell: ({ restarts }) => String(restarts), style: "w-s dim number" },
    { title: "Started", cell: ({ started_at }) => ago(started_at), style: "w-s dim" },
    actionsColumn(actions),
  ];
}

export function servicesTab(signal: AbortSignal, id: string): Child[] {
  const route = `${pathOf(id)}/services`;
  const rows = table(
    columns(route, () => refresh()),
    ({ name }) => name,
  );
  const none = empty(
    "cycle",
    "No services",
    "A service is a program that the sandbox keeps running.",
  );
  const refresh: Refresh = keepFilled(signal, rows, () => firstPage<Service>(route, signal), none);
  const tools = h(
    "div.toolbar.end",
    {},
    button("New service", () => add(route, refresh)),
  );
  return [tools, rows.element];
}
