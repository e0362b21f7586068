// Reads the files that a `resources_discover` handler names. The zone reads them so that the host never has to open a
// path of a zone's choosing.

import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import type { Loaded } from "./generation.ts";
import { report, settings } from "./host.ts";

const LARGEST_FILE = 4 << 20;
const DEEPEST = 8;

type Paths = Partial<Record<"skillPaths" | "promptPaths" | "themePaths", string[]>>;

export function readResources(extension: Loaded, { skillPaths = [], promptPaths = [], themePaths = [] }: Paths) {
  const read = (kind: string, paths: string[], inFolder: (folder: string) => string[]) =>
    paths.flatMap((named) => {
      try {
        const path = resolve(settings.cwd, named.replace(/^~(?=\/|$)/, homedir()));
        const files = statSync(path).isDirectory() ? inFolder(path) : [path];
        return files.map((path) => ({ kind, path, text: readText(path), extension: extension.index }));
      } catch (error) {
        report(extension, "resources_discover", error);
        return [];
      }
    });
  return [
    ...read("skill", skillPaths, (folder) => skillsIn(folder, 0)),
    ...read("prompt", promptPaths, (folder) => children(folder).filter((path) => path.endsWith(".md"))),
    ...read("theme", themePaths, (folder) => children(folder).filter((path) => path.endsWith(".json"))),
  ];
}

function children(folder: string): string[] {
  const names = readdirSync(folder).filter((name) => !name.startsWith(".") && name !== "node_modules");
  return names.sort().map((name) => join(folder, name));
}

/** A folder with a SKILL.md is one skill. Loose Markdown files count only at the top. */
function skillsIn(folder: string, depth: number): string[] {
  if (existsSync(join(folder, "SKILL.md"))) return [join(folder, "SKILL.md")];
  return children(folder).flatMap((path) => {
    if (statSync(path, { throwIfNoEntry: false })?.isDirectory()) {
      return depth < DEEPEST ? skillsIn(path, depth + 1) : [];
    }
    return depth === 0 && path.endsWith(".md") ? [path] : [];
  });
}

function readText(path: string): string {
  const status = statSync(path);
  if (!status.isFile() || status.size > LARGEST_FILE) throw new Error(`${path} is not a file of at most 4 MiB.`);
  return new TextDecoder().decode(readFileSync(path));
}
