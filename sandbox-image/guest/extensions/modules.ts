// Turns an extension's file into its factory, with jiti, as Pi does.
//
// Starting jiti, and Deno's Node layer under it, takes longer than all the rest of a small extension's load. So a file
// that imports no other file is compiled by jiti once, and from then on runs from that result without it.

import { node, requireFromImage, virtualModules } from "./libraries.ts";
import type { Foreign } from "./types.ts";

const CACHE = "/picket/cache/jiti";

interface Compiled {
  path: string;
  source: string;
  /** Null for a file that needs jiti to run. */
  code: string | null;
}

export async function importDefault(file: string): Promise<unknown> {
  const path = Deno.realPathSync(file);
  const modules = await virtualModules();
  const jiti = () =>
    requireFromImage("jiti").createJiti(path, {
      fsCache: CACHE,
      moduleCache: false,
      tryNative: false,
      virtualModules: modules,
    });

  const code = path.endsWith(".ts") && cached(path, (source) => {
    const code: string = jiti().transform({ filename: path, source, ts: true, async: true });
    return standsAlone(code, modules) ? code : null;
  });
  if (!code) return await jiti().import(path, { default: true });

  // On the code's first line, so that a stack trace has the file's own line numbers.
  const head = "(async function (exports, __filename, __dirname, jitiImport) {";
  const run = (0, eval)(`${head}${code}\n})\n//# sourceURL=${encodeURI(path)}`);
  const exports: Foreign = {};
  await run(exports, path, path.slice(0, path.lastIndexOf("/")), (name: string) => modules[name] ?? node(name));
  return exports.default;
}

/** Whether compiled code is an ES module that imports only libraries and `node:` modules, and only at its top level. */
function standsAlone(code: string, modules: Record<string, unknown>): boolean {
  const isProvided = (name: string) => Object.hasOwn(modules, name) || (name.startsWith("node:") && node(name));
  const rest = code.replace(/await jitiImport\("([^"]+)"\)/g, (call, name) => isProvided(name) ? "" : call);
  return code.includes("exports.default") &&
    !/jitiImport|jitiESMResolve|__JITI|\brequire\s*[(.]|\bmodule\s*[.[]\w/.test(rest);
}

function cached(path: string, compile: (source: string) => string | null): string | null {
  const source = Deno.readTextFileSync(path);
  const file = `${CACHE}/${path.replace(/\W/g, "-").slice(-200)}.json`;
  try {
    const known: Compiled = JSON.parse(Deno.readTextFileSync(file));
    if (known.path === path && known.source === source) return known.code;
  } catch {
    // Not there yet, or another run is writing it.
  }
  const compiled: Compiled = { path, source, code: compile(source) };
  Deno.mkdirSync(CACHE, { recursive: true });
  Deno.writeTextFileSync(file, JSON.stringify(compiled));
  return compiled.code;
}
