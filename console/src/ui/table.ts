import { keepRunning } from "../streams";
import { type Child, fill, h, keyedList } from "./dom";
import { button, problem } from "./parts";

const ROWS_AT_ONCE = 500;
const REFRESH_MS = 3000;

export interface Column<T> {
  title: Child;
  cell: (item: T) => Child;
  /**
   * Classes of the column, which set its width. Without one it shares what is left. Where rows are
   * stacked for want of room, `lead` comes first and `bare` gets no label.
   */
  style?: string;
}

export interface Table<T> {
  element: HTMLElement;
  /** `none` takes the table's place if there are no items. */
  show: (items: T[], none: Child) => void;
}

function cellOf<T>({ title, cell, style = "" }: Column<T>, item: T): HTMLElement {
  const element = h("td", { className: style }, cell(item));
  if (typeof title === "string") element.dataset.label = title;
  return element;
}

export function table<T>(columns: Column<T>[], keyOf: (item: T) => string): Table<T> {
  const titles = columns.map(({ title, style = "" }) => h("th", { className: style }, title));
  const body = h("tbody");
  const grid = h("table", { hidden: true }, h("thead", {}, h("tr", {}, ...titles)), body);
  const foot = h("div", {}, h("p.loading", {}, "Loading…"));
  const update = keyedList(body, keyOf, (item) =>
    h("tr", {}, ...columns.map((column) => cellOf(column, item))),
  );
  let limit = ROWS_AT_ONCE;
  const show = (items: T[], none: Child) => {
    const showMore = () => {
      limit += ROWS_AT_ONCE;
      show(items, none);
    };
    const more = items.length > limit && button(`Show more of ${items.length}`, showMore, "more");
    update(items.slice(0, limit));
    grid.hidden = items.length === 0;
    fill(foot, grid.hidden ? none : more);
  };
  return { element: h("div.card.rows", {}, grid, foot), show };
}

export function actionsColumn<T>(cells: (item: T) => Child[], width = "w-s"): Column<T> {
  const cell = (item: T) => h("div.row.end", {}, ...cells(item));
  return { title: h("span.unseen", {}, "Actions"), cell, style: `${width} actions` };
}

export type Refresh = () => Promise<void>;

/** For what has no stream of events. The result loads the rows at once, as after a change, and never fails. */
export function keepFilled<T>(
  signal: AbortSignal,
  rows: Table<T>,
  load: () => Promise<T[]>,
  none: Child,
): Refresh {
  let latest = 0;
  const refresh = async () => {
    const turn = ++latest;
    const [items, otherwise] = await load().then(
      (loaded) => [loaded, none] as const,
      (error: unknown) => [[] as T[], problem(error)] as const,
    );
    if (turn === latest) rows.show(items, otherwise);
  };
  keepRunning(signal, refresh, console.error, REFRESH_MS);
  return refresh;
}
