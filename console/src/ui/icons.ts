import { svg } from "./dom";

/** Strokes on a grid of 16 by 16. */
const PATHS = {
  box: "M8 1.5l6 3v7l-6 3-6-3v-7zM2 4.5l6 3 6-3M8 7.5v7",
  tree: "M2 1.5h4v4H2zM10 6h4v3h-4zM10 11.5h4v3h-4zM4 5.5V13h6M4 7.5h6",
  globe:
    "M8 1.5a6.5 6.5 0 100 13 6.5 6.5 0 000-13zM1.5 8h13M8 1.5c-3.5 3.5-3.5 9.5 0 13 3.5-3.5 3.5-9.5 0-13",
  layers: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  lock: "M3 7h10v7H3zM5 7V5a3 3 0 016 0v2M8 10v1",
  server: "M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.75h.5M4.5 11.25h.5",
  chart: "M3 14V9M6.3 14V2.5M9.7 14V6M13 14v-3",
  camera: "M1.5 4.5h3l1.2-2h4.6l1.2 2h3v9h-13zM8 6.5a2.2 2.2 0 100 4.4 2.2 2.2 0 000-4.4z",
  folder: "M1.5 3h4.5l1.5 2h7v8h-13z",
  file: "M3.5 1.5H9L12.5 5v9.5h-9zM9 1.5V5h3.5",
  hand: "M5 8.5V3.2a1 1 0 012 0V7M7 7V2.3a1 1 0 012 0V7M9 7V3a1 1 0 012 0v4.5M11 7.5V4.8a1 1 0 012 0V10a4.5 4.5 0 01-8.3 2.4L2.6 9a1.1 1.1 0 011.8-1.2L5 8.5",
  disk: "M2.5 4c0-3 11-3 11 0s-11 3-11 0v8c0 3 11 3 11 0V4M2.5 8c0 3 11 3 11 0",
  link: "M6 1.5h4v4H6zM1.5 10.5h4v4h-4zM10.5 10.5h4v4h-4zM8 5.5V8M3.5 10.5V8h9v2.5",
  cycle: "M13.5 8A5.5 5.5 0 014 11.8M2.5 8A5.5 5.5 0 0112 4.2M12 1.5v2.7H9.3M4 14.5v-2.7h2.7",
  screen: "M1.5 2.5h13v8.5h-13zM8 11v2.5M5 13.5h6",
  menu: "M2 4h12M2 8h12M2 12h12",
  cross: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  more: "M3 8h.4M7.8 8h.4M12.6 8h.4",
  theme: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 2v12M8 5h5M8 8h6M8 11h5",
  exit: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
};

export type Icon = keyof typeof PATHS;

export function icon(name: Icon): SVGElement {
  const attributes = { class: `icon icon-${name}`, viewBox: "0 0 16 16", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}
