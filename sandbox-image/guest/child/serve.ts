// Gives an extension zone its `pi` command and Pi's package, and passes what their users ask for to the host.

import { tools } from "../extensions/builtins.ts";
import { call, describe, updates } from "../extensions/host.ts";
import type { ChildOutput, ChildRequest } from "../messages/child.ts";
import { complete } from "../models/complete.ts";
import { sharedProviders } from "../models/registry.ts";
import { Channel, type Errand, FOLDER, type Outcome, SOCKET, type Told } from "./channel.ts";

const COMMAND = new URL("./command.ts", import.meta.url).pathname;
const SDK = new URL("./sdk.ts", import.meta.url).pathname;
const EXTENSIONS = new URL("../extensions", import.meta.url).pathname;
const PI = "@earendil-works/pi-coding-agent";
const MODULES = "/opt/picket/node_modules";

/**
 * Pi's package, as an extension finds it from `process.argv`. Its script is the command, and its module is the zone's
 * own copy of the library, whose sessions use the host's models and the tools zone.
 */
const PACKAGE = {
  "package.json": JSON.stringify({ name: PI, version: "1.11.0", type: "module", exports: { ".": "./index.js" } }),
  "cli.js": `import "${COMMAND}";`,
  "index.js": `export * from "${MODULES}/${PI}/dist/bundle/index.js";
    if (globalThis.Deno) (await import("${EXTENSIONS}/libraries.ts")).library("pi-coding-agent");
    const { tools } = await import(globalThis.Deno ? "${EXTENSIONS}/builtins.ts" : "${SDK}");
    export const { ${Object.keys(tools)} } = tools;`,
};

/** Extensions find Pi on the PATH, or run the script that `process.argv` names again. Both lead to the command. */
export function offerCommand(process: { argv: string[] }): void {
  Deno.mkdirSync(FOLDER, { recursive: true });
  const script = `#!/bin/sh\nexec ${Deno.execPath()} run --allow-all --no-config --no-lock --quiet ${COMMAND} "$@"\n`;
  Deno.writeTextFileSync(`${FOLDER}/pi`, script, { mode: 0o755 });
  Deno.env.set("PATH", `${FOLDER}:${Deno.env.get("PATH")}`);
  for (const [name, text] of Object.entries(PACKAGE)) Deno.writeTextFileSync(`${FOLDER}/${name}`, text);
  Deno.symlinkSync(MODULES, `${FOLDER}/node_modules`);
  for (const name of ["dist", "docs", "examples"]) Deno.symlinkSync(`${MODULES}/${PI}/${name}`, `${FOLDER}/${name}`);
  process.argv = [Deno.execPath(), `${FOLDER}/cli.js`];
  accept(Deno.listen(SOCKET));
}

async function accept(listener: Deno.Listener): Promise<void> {
  for await (const connection of listener) serve(new Channel(connection));
}

type Program = Channel<ChildRequest | Errand, Told | Outcome>;

async function serve(program: Program): Promise<void> {
  const gone = new AbortController();
  try {
    for await (const request of program.values()) {
      void ("errand" in request ? answer(program, request, gone.signal) : ask(program, request, gone.signal));
    }
  } catch {
    // A command that was killed resets its connection.
  }
  gone.abort();
}

async function answer(program: Program, errand: Errand, signal: AbortSignal): Promise<void> {
  const work = () => {
    if (errand.errand === "providers") return sharedProviders();
    if (errand.errand === "complete") return complete(errand.model, errand.context, { ...errand.options, signal });
    const tool = tools[errand.factory](errand.cwd, errand.options);
    return tool.execute(errand.id, errand.args, signal, (update: unknown) => program.send({ update }));
  };
  await program.send(await Promise.try(work).then((result) => ({ result }), (error) => ({ error: describe(error) })));
}

async function ask(command: Program, request: ChildRequest, gone: AbortSignal): Promise<void> {
  const exit = await updates.during(
    (output: ChildOutput) => command.send(output),
    (id) => call<number>({ method: "childSession", params: { call: id, request } }, gone),
  ).catch((error) => command.send({ stderr: describe(error) }).then(() => 1));
  await command.send({ exit });
}
