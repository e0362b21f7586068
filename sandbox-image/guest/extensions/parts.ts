// The two parts of Pi's API that other areas of the guest implement: what draws, and what concerns models.

import { ZoneUi } from "../ui/api.ts";
import { context } from "./context.ts";
import { current } from "./generation.ts";
import { has, report, send, settings } from "./host.ts";
import { library } from "./libraries.ts";

const at = (path: string) => current.extensions.find((extension) => extension.path === path);

export const ui = new ZoneUi({
  send: (params) => void send(undefined, { method: "ui", params }),
  library,
  restricted: () => !has("editor"),
  report: (path, error) => report(at(path), "ui", error),
  context: (path) => context(at(path) ?? current.extensions[0]),
  cwd: () => settings.cwd,
});

export { models } from "../models/mod.ts";
