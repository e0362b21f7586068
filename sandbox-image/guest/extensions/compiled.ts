// What jiti and V8 have made of the extensions' files, kept in the zone's cache.
//
// An entry is its parts with a zero byte after each: the file's path, its source, jiti's code, and then V8's bytecode if
// it has been made. JSON would cost as much as the bytecode saves.

import { hasNodeStarted, node, requireFromImage } from "./libraries.ts";

const CACHE = "/picket/cache/modules";
/** Each edit of an extension in the workspace gives its files new paths, and so new entries. */
const CACHE_BYTES = 64 << 20;
const TYPESCRIPT = /\.[cm]?tsx?$/;
/** On the code's first line, so that a stack trace has the file's own line numbers. */
const HEAD = "(async function (exports, require, module, __filename, __dirname, jitiImport, jitiESMResolve) {";

type Runnable = (...parts: unknown[]) => Promise<void>;

export interface Source {
  filename: string;
  source: string;
  ts: boolean;
  /** False for a file that is reached by `require`. */
  async: boolean;
}

interface Entry {
  code: string;
  bytecode?: Uint8Array;
  /** The code of a file with a syntax error only names the error. */
  error?: unknown;
}

/**
 * jiti's `transform`, with the cache before it. jiti compiles JavaScript when Deno could not load it. If that does not
 * help either, a package may be missing, so the next run must ask Deno again.
 */
export function compile(file: Source, hasLoaded = () => false): Entry {
  const known = read(file);
  if (known) return known;
  const made = requireFromImage("./jiti/dist/babel.cjs")({ interopDefault: true, ...file });
  if (!file.ts) unsaved.push(() => hasLoaded() && write(file, made));
  else if (!made.error) write(file, made);
  return made;
}

const unsaved: (() => void)[] = [];

/** The file as a function, if it is TypeScript or jiti has had to compile it before. Otherwise jiti must load it. */
export function runnable(path: string): Runnable | undefined {
  if (path.endsWith(".cjs")) return undefined;
  const ts = TYPESCRIPT.test(path);
  let source: string | undefined;
  const file = {
    filename: path,
    ts,
    async: true,
    get source() {
      return source ??= Deno.readTextFileSync(path);
    },
  };
  const entry = ts ? compile(file) : read(file);
  if (!entry || entry.error) return undefined;
  try {
    return evaluate(file, entry);
  } catch (error) {
    // The code has what only a module may have, such as `import.meta.main`.
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
}

function evaluate(file: Source, { code, bytecode }: Entry): Runnable {
  const path = file.filename;
  const text = `${HEAD}${code.replace(/^#!/, "//")}\n})`;
  // Bytecode takes Deno's Node layer, whose start costs more than compiling a file or two. But in a call site,
  // code from `eval` has no file name.
  if (!hasNodeStarted() && !code.includes("prepareStackTrace")) {
    return (0, eval)(`${text}\n//# sourceURL=${encodeURI(path)}`);
  }
  const { Script, constants } = node("vm");
  const importModuleDynamically = constants.USE_MAIN_CONTEXT_DEFAULT_LOADER;
  const script = new Script(text, { filename: path, cachedData: bytecode, importModuleDynamically });
  if (!bytecode || script.cachedDataRejected) {
    unsaved.push(() => write(file, { code, bytecode: script.createCachedData() }));
  }
  return script.runInThisContext({ displayErrors: false });
}

/** V8 compiles a function when it is first called, so the later this comes, the more the next run is spared. */
export function keepBytecode(): void {
  for (const save of unsaved.splice(0)) save();
  hasRoom = false;
}

function place({ filename, async }: Source): string {
  return `${CACHE}/${encodeURIComponent(filename).slice(-200)}${async ? "" : ".required"}`;
}

function read(file: Source): Entry | undefined {
  let rest: Uint8Array;
  try {
    rest = Deno.readFileSync(place(file));
  } catch {
    return undefined;
  }
  const next = () => {
    const part = rest.subarray(0, rest.indexOf(0));
    rest = rest.subarray(part.length + 1);
    return decoder.decode(part);
  };
  if (next() !== file.filename || next() !== file.source) return undefined;
  return { code: next(), bytecode: rest.length > 0 ? rest : undefined };
}

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

function write(file: Source, { code, bytecode }: Entry): void {
  const parts = [file.filename, file.source, code];
  if (parts.some((part) => part.includes("\0"))) return;
  const draft = `${CACHE}/${crypto.randomUUID()}`;
  try {
    Deno.mkdirSync(CACHE, { recursive: true });
    makeRoom();
    Deno.writeTextFileSync(draft, `${parts.join("\0")}\0`);
    if (bytecode) Deno.writeFileSync(draft, bytecode, { append: true });
    // V8 does not check bytecode, so another run must never see half of it.
    Deno.renameSync(draft, place(file));
  } catch {
    // The disk is full, or another run is making room too. The extension runs all the same.
  }
}

let hasRoom = false;

/** Keeps the newest entries. */
function makeRoom(): void {
  if (hasRoom) return;
  hasRoom = true;
  const paths = Array.from(Deno.readDirSync(CACHE), ({ name }) => `${CACHE}/${name}`);
  const entries = paths.map((path) => ({ path, found: Deno.lstatSync(path) }));
  let bytes = 0;
  for (const { path, found } of entries.sort((a, b) => Number(b.found.mtime) - Number(a.found.mtime))) {
    if ((bytes += found.size) > CACHE_BYTES) Deno.removeSync(path);
  }
}
