// Finds the file that a relative import means, in jiti's order.

const ENDINGS = [".js", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts"];

export class Neighbours {
  /** A look at a file that is not there throws, which costs more than listing its folder. */
  readonly #listings = new Map<string, Map<string, Deno.DirEntry>>();
  readonly #found = new Map<string, string | undefined>();

  /** The real path, or nothing where jiti must look. */
  find(folder: string, name: string): string | undefined {
    if (!/^\.\.?\//.test(name)) return undefined;
    const path = `${folder}/${name}`;
    if (!this.#found.has(path)) {
      const spellings = [
        path,
        ...ENDINGS.map((ending) => path + ending),
        ...this.#entry(path)?.isFile === false ? ENDINGS.map((ending) => `${path}/index${ending}`) : [],
        path.replace(/\.([cm]?)js(x?)$/, ".$1ts$2"),
      ];
      const file = spellings.find((spelling) => this.#entry(spelling)?.isDirectory === false);
      this.#found.set(path, file && this.#entry(file)?.isFile ? Deno.realPathSync(file) : undefined);
    }
    return this.#found.get(path);
  }

  #entry(path: string): Deno.DirEntry | undefined {
    const folder = path.slice(0, path.lastIndexOf("/") + 1);
    if (!this.#listings.has(folder)) this.#listings.set(folder, list(folder));
    return this.#listings.get(folder)?.get(path.slice(folder.length));
  }
}

function list(folder: string): Map<string, Deno.DirEntry> {
  try {
    return new Map(Array.from(Deno.readDirSync(folder), (entry) => [entry.name, entry]));
  } catch {
    // jiti says what is wrong.
    return new Map();
  }
}
