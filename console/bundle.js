// Usage: node bundle.js FOLDER
// Writes main.js and main.css there, and main.d, which tells ninja what they were made from.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const folder = process.argv[2];
const esbuild = createRequire(resolve(folder, "package.json"))("esbuild");
const licence = readFileSync(join(folder, "node_modules/@xterm/xterm/LICENSE"), "utf8");

const { metafile } = esbuild.buildSync({
  entryPoints: [fileURLToPath(new URL("src/main.ts", import.meta.url))],
  nodePaths: [resolve(folder, "node_modules")],
  outdir: folder,
  bundle: true,
  minify: true,
  format: "esm",
  loader: { ".sh": "text" },
  target: "es2022",
  metafile: true,
  banner: { js: `/*! This file includes xterm.js.\n\n${licence}*/` },
});
const inputs = Object.keys(metafile.inputs).map((path) => path.replace(/ /g, "\\ "));
writeFileSync(join(folder, "main.d"), `${join(folder, "main.js")}: ${inputs.join(" ")}\n`);
