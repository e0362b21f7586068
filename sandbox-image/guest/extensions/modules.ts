// Turns an extension's file into its factory.
//
// Pi does that with jiti, and so does this: jiti compiles, finds packages, and decides what Deno loads by itself. But
// starting jiti takes longer than all the rest of a small extension's load, and it fails dozens of times before it finds
// a neighbouring file. So what it has compiled once is linked here.

import { compile, runnable, type Source } from "./compiled.ts";
import { node, requireFromImage, virtualModules } from "./libraries.ts";
import { Neighbours } from "./neighbours.ts";
import type { Foreign } from "./types.ts";

export async function importDefault(file: string): Promise<unknown> {
  const path = Deno.realPathSync(file);
  const exports = await new Graph(await virtualModules()).load(path);
  return exports?.default;
}

/** A part of Node's. */
interface Module {
  path: string;
  exports: Foreign;
  loaded: boolean;
  children: Module[];
}

/** The modules of one extension. As in Pi, another extension or a reload gets instances of its own. */
class Graph {
  /** By real path. jiti reads and writes this too, so no module runs twice. */
  readonly #modules: Record<string, Module> = {};
  readonly #neighbours = new Neighbours();

  constructor(readonly libraries: Record<string, unknown>) {}

  async load(path: string, parent?: Module): Promise<Foreign> {
    if (path in this.#modules) return interop(this.#modules[path].exports);
    const run = runnable(path);
    if (!run) return await this.#jiti(path, parent).import(path);

    let made: Foreign;
    const jiti = () => made ??= this.#jiti(path, module);
    const require = new Proxy((name: string) => jiti()(name), { get: (_, key) => jiti()[key] });
    const folder = path.slice(0, path.lastIndexOf("/"));
    const module = {
      ...{ id: path, filename: path, path: folder, exports: {}, require, loaded: false, parent, children: [] },
      get paths(): string[] {
        return node("module")._nodeModulePaths(folder);
      },
    };
    this.#modules[path] = module;
    parent?.children.push(module);
    const importing = (name: unknown) => this.#import(String(name), module, jiti);
    const resolve = (...parts: unknown[]) => jiti().esmResolve(...parts);
    await run(module.exports, require, module, path, folder, importing, resolve);
    module.loaded = true;
    return interop(module.exports);
  }

  async #import(name: string, from: Module, jiti: () => Foreign): Promise<Foreign> {
    if (Object.hasOwn(this.libraries, name)) return interop(this.libraries[name]);
    const neighbour = this.#neighbours.find(from.path, name);
    if (neighbour) return await this.load(neighbour, from);
    // Deno has `sqlite` without its prefix, where Node means the package.
    const builtin = name !== "sqlite" && node(name);
    // The methods that `process` inherits need binding.
    if (builtin) return interop(builtin === node("process") ? await import("node:process") : builtin);
    if (/^(?!file:)\w+:/.test(name)) return await jiti().import(name);
    return await this.load(node("url").fileURLToPath(jiti().esmResolve(name)), from);
  }

  #jiti(path: string, parentModule?: Module): Foreign {
    const transform = (file: Source) => compile(file, () => this.#modules[file.filename]?.loaded);
    const options = { fsCache: false, moduleCache: false, tryNative: false, virtualModules: this.libraries };
    return requireFromImage("./jiti/dist/jiti.cjs")(path, { ...options, transform }, {
      parentModule,
      parentCache: this.#modules,
      createRequire: node("module").createRequire,
      nativeImport: (name: string) => import(name),
      onError(error: unknown) {
        throw error;
      },
    });
  }
}

/** As under jiti, a module with no default export is its own, and a name that it lacks is looked for in the default. */
function interop(exports: Foreign): Foreign {
  if (Object(exports) !== exports || exports instanceof Promise) return exports;
  const bound: Record<string | symbol, unknown> = Object.create(null);
  return new Proxy(exports, {
    get(_, key) {
      if (key === "__esModule") return true;
      if (key !== "default" && key in exports) return exports[key];
      const main = exports.default;
      const isWrappedTwice = exports.__esModule && typeof main?.default === "function";
      if (key === "default") return isWrappedTwice ? main.default : main ?? exports;
      const value = Object(main) === main && !(main instanceof Promise) ? main[key] : undefined;
      return typeof value === "function" ? bound[key] ??= value.bind(main) : value;
    },
  });
}
