// Moving files between a folder and the browser.
import { ApiError } from "../api";
import type { FileInfo } from "../types";
import { confirm, viewer } from "../ui/dialog";
import { h } from "../ui/dom";
import { bytes, plural } from "../ui/format";
import { button, chips, empty, messageOf, report, toast } from "../ui/parts";
import { withProgress } from "../ui/progress";
import type { Refresh } from "../ui/table";
import { type Folder, isFolder } from "./folder";

const PREVIEW_BYTES = 256 << 10;
/** A browser may miss a refusal that comes while it sends, so a larger file is looked for first. */
const SMALL_FILE_BYTES = 64 << 10;

/** Returns the files that the server would not write without leave to replace them. */
function writeAll(folder: Folder, files: File[], replaces: boolean) {
  const total = files.reduce((sum, { size }) => sum + size, 0);
  return withProgress(`Uploading ${plural(files.length, "file")}`, async (show, signal) => {
    const refused: { file: File; isSurelyTaken: boolean }[] = [];
    let [sent, written] = [0, 0];
    for (const file of files) {
      const onProgress = (more: number) =>
        show(
          (sent + more) / (total || 1),
          `${bytes(sent + more)} of ${bytes(total)} · ${file.name}`,
        );
      onProgress(0);
      try {
        if (!replaces && file.size > SMALL_FILE_BYTES && (await folder.has(file.name))) {
          refused.push({ file, isSurelyTaken: true });
        } else {
          await folder.write(file.name, { file, replaces, signal, onProgress });
          written++;
        }
      } catch (error) {
        if (signal.aborted) break;
        // With ENOSYS, the sandbox's agent is too old to tell.
        const errno = !replaces && error instanceof ApiError && error.details.errno;
        if (errno === "EEXIST" || errno === "ENOSYS")
          refused.push({ file, isSurelyTaken: errno === "EEXIST" });
        else report(`Could not upload ${file.name}. ${messageOf(error)}`);
      }
      sent += file.size;
    }
    if (written > 0) toast(`Uploaded ${plural(written, "file")}`);
    return refused;
  });
}

export async function upload(folder: Folder, files: File[], refresh: Refresh): Promise<void> {
  const refused = await writeAll(folder, files, false);
  void refresh();
  if (refused.length === 0) return;
  const again = refused.map(({ file }) => file);
  const cause = refused.every(({ isSurelyTaken }) => isSurelyTaken)
    ? "The folder has these names already:"
    : "This sandbox cannot check its folder until it is stopped and started. It may have:";
  const content = [h("p", {}, cause), chips(again.map(({ name }) => name))];
  // The dialog closes at once, or it would cover the progress.
  confirm("Replace", plural(again.length, "file"), content, () => {
    void writeAll(folder, again, true).then(refresh);
    return Promise.resolve();
  });
}

export async function download(folder: Folder, entry: FileInfo): Promise<void> {
  const content = await (await folder.read(entry)).blob();
  // A blob has this page's origin, so it must never have a type that a browser renders.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: entry.name + (isFolder(entry) ? ".tar" : "") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function readStart({ body }: Response): Promise<Blob> {
  const reader = body?.getReader();
  let start = new Blob();
  for (let chunk; start.size <= PREVIEW_BYTES && (chunk = (await reader?.read())?.value);)
    start = new Blob([start, chunk]);
  await reader?.cancel();
  return start;
}

export async function preview(folder: Folder, entry: FileInfo): Promise<void> {
  const start = await readStart(await folder.read(entry));
  const text = await start.slice(0, PREVIEW_BYTES).text();
  const isCut = start.size > PREVIEW_BYTES;
  viewer(
    entry.name,
    text.includes("\0")
      ? empty("file", "Not text", "Download it to see what it holds.")
      : h("pre.log", { tabIndex: 0 }, text.replaceAll("\r\n", "\n")),
    h("span.dim", {}, isCut ? `The first ${bytes(PREVIEW_BYTES)}` : bytes(start.size)),
    button("Download", () => download(folder, entry)),
  );
}
