// Reads the files that a `resources_discover` handler names. The zone reads them so that the host never has to open a
// path of a zone's choosing.

import type { Loaded } from "./generation.ts";
import { report, settings } from "./host.ts";
import { node } from "./libraries.ts";

const LARGEST_FILE = 4 << 20;
const DEEPEST = 8;

type Paths = Partial<Record<"skillPaths" | "promptPaths" | "themePaths", string[]>>;

export function readResources(extension: Loaded, { skillPaths = [], promptPaths = [], themePaths = [] }: Paths) {
  const read = (kind: string, paths: string[], inFolder: (folder: string) => string[]) =>
    paths.flatMap((named) => {
      try {
        const path = node("path").resolve(settings.cwd, named.replace(/^~(?=\/|$)/, Deno.env.get("HOME") ?? "~"));
        const files = Deno.statSync(path).isDirectory ? inFolder(path) : [path];
        return files.map((path) => ({ kind, path, base64: readFile(path), extension: extension.index }));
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
  const names = [...Deno.readDirSync(folder)].map(({ name }) => name).filter((name) =>
    !name.startsWith(".") && name !== "node_modules"
  );
  return names.sort().map((name) => `${folder}/${name}`);
}

/** A folder with a SKILL.md is one skill. Loose Markdown files count only at the top. */
function skillsIn(folder: string, depth: number): string[] {
  const paths = children(folder);
  if (paths.includes(`${folder}/SKILL.md`)) return [`${folder}/SKILL.md`];
  return paths.flatMap((path) => {
    if (Deno.statSync(path).isDirectory) {
      return depth < DEEPEST ? skillsIn(path, depth + 1) : [];
    }
    return depth === 0 && path.endsWith(".md") ? [path] : [];
  });
}

function readFile(path: string): string {
  const status = Deno.statSync(path);
  if (!status.isFile || status.size > LARGEST_FILE) throw new Error(`${path} is not a file of at most 4 MiB.`);
  return Deno.readFileSync(path).toBase64();
}
