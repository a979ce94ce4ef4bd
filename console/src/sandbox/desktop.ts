// The screen of a sandbox that has a display.
import { ApiError, call, send } from "../api";
import { onState } from "../live";
import { keepRunning } from "../streams";
import { type Child, fill, h } from "../ui/dom";
import { button, empty, problem, report } from "../ui/parts";
import { pathOf } from "./actions";

const REFRESH_MS = 2000;
const VIEWER_PORT = 6080;

/** On the preview's own origin, since the guest serves it. */
async function openLiveView(id: string): Promise<void> {
  const route = `${pathOf(id)}/ports/${VIEWER_PORT}/tickets`;
  open((await call<{ url: string }>("POST", route, { body: {} })).url, "_blank", "noopener");
}

export function desktopTab(signal: AbortSignal, id: string): Child[] {
  const canvas = h("canvas.desktop", { role: "img", ariaLabel: "The sandbox’s screen" });
  const tools = h(
    "div.toolbar",
    {},
    button("Open the live view", () => openLiveView(id)),
    h("span.dim", {}, "This picture takes clicks. The live view takes the keyboard too."),
  );
  const place = h("div.stack", {}, h("p.loading", {}, "Loading…"));
  const explain = (title: string, advice: string, command?: string) =>
    fill(place, h("div.card", {}, empty("screen", title, advice, command)));
  const draw = async (until: AbortSignal) => {
    const response = await send("GET", `${pathOf(id)}/desktop/screenshot`, { signal: until });
    const picture = await createImageBitmap(await response.blob());
    Object.assign(canvas, { width: picture.width, height: picture.height });
    canvas.getContext("bitmaprenderer")?.transferFromImageBitmap(picture);
    if (!canvas.isConnected && !until.aborted) fill(place, tools, canvas);
  };
  canvas.onclick = ({ offsetX, offsetY }) => {
    const scale = canvas.width / canvas.clientWidth;
    const click = { type: "click", x: Math.floor(offsetX * scale), y: Math.floor(offsetY * scale) };
    send("POST", `${pathOf(id)}/desktop:input`, { body: { actions: [click] } })
      .then(() => draw(signal))
      .catch(report);
  };
  let watch = new AbortController();
  const onFailure = (error: unknown) => {
    if (error instanceof ApiError && error.details.reason === "no_desktop") {
      watch.abort();
      const advice = "To get one, build the desktop template and make a sandbox from it:";
      explain("No desktop", advice, "space template desktop");
    } else fill(place, problem(error));
  };
  // Only looking at a sandbox does not wake it.
  onState(signal, id, (state) => {
    watch.abort();
    watch = new AbortController();
    if (state === "running")
      keepRunning(AbortSignal.any([signal, watch.signal]), draw, onFailure, REFRESH_MS);
    else explain(`The sandbox is ${state}`, "Its screen shows when it runs.");
  });
  return [place];
}
