// Runs the extensions' factories, in order.

import type { Load, LoadFailure } from "../messages/extension.ts";
import { createApi } from "./api.ts";
import { keepBytecode } from "./compiled.ts";
import { Loaded, startGeneration } from "./generation.ts";
import { locate, settings } from "./host.ts";
import { importDefault } from "./modules.ts";
import { models, ui } from "./parts.ts";

type Factory = (pi: unknown) => unknown;

/** A new session runs the factories again, and leaves the modules' own state as it is. */
const factories = new Map<string, Factory>();

export async function load(request: Load): Promise<LoadFailure[]> {
  Object.assign(settings, request);
  if (request.reread) factories.clear();
  const generation = startGeneration();
  models.reset();
  ui.reset();

  const failures: LoadFailure[] = [];
  for (const [index, file] of request.files.entries()) {
    const extension = new Loaded(generation, index, file);
    try {
      const factory = factories.get(file.path) ?? await importFactory(file.path);
      factories.set(file.path, factory);
      await factory(createApi(extension));
      await Promise.all(extension.registrations);
      extension.state = "active";
      generation.extensions.push(extension);
    } catch (error) {
      extension.state = "failed";
      failures.push({ extension: index, error: locate(error) });
    }
    await models.loaded(extension, extension.state === "active");
  }
  generation.isLoading = false;
  keepBytecode();
  return failures;
}

async function importFactory(path: string): Promise<Factory> {
  const factory = await importDefault(path);
  if (typeof factory !== "function") {
    throw new Error("its default export is not a function. Write `export default function (pi) { ... }`");
  }
  return factory as Factory;
}
