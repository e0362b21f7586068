// Gives an extension zone its `pi` command, and passes that command's requests to the host.

import { call, describe, withUpdates } from "../extensions/host.ts";
import type { ChildOutput, ChildRequest } from "../messages/child.ts";
import { Channel, FOLDER, SOCKET, type Told } from "./channel.ts";

const COMMAND = new URL("./command.ts", import.meta.url).pathname;

/** Extensions find Pi on the PATH, or run the script that `process.argv` names again. Both lead to the command. */
export function offerCommand(process: { argv: string[] }): void {
  Deno.mkdirSync(FOLDER, { recursive: true });
  const script = `#!/bin/sh\nexec ${Deno.execPath()} run --allow-all --no-config --no-lock --quiet ${COMMAND} "$@"\n`;
  Deno.writeTextFileSync(`${FOLDER}/pi`, script, { mode: 0o755 });
  Deno.env.set("PATH", `${FOLDER}:${Deno.env.get("PATH")}`);
  process.argv = [Deno.execPath(), COMMAND];
  accept(Deno.listen(SOCKET));
}

async function accept(listener: Deno.Listener): Promise<void> {
  for await (const connection of listener) serve(new Channel(connection));
}

async function serve(command: Channel<ChildRequest, Told>): Promise<void> {
  const gone = new AbortController();
  try {
    for await (const request of command.values()) ask(command, request, gone.signal);
  } catch {
    // A command that was killed resets its connection.
  }
  gone.abort();
}

async function ask(command: Channel<ChildRequest, Told>, request: ChildRequest, gone: AbortSignal): Promise<void> {
  const exit = await withUpdates(
    (output: ChildOutput) => command.send(output),
    (id) => call<number>({ method: "childSession", params: { call: id, request } }, gone),
  ).catch((error) => command.send({ stderr: describe(error) }).then(() => 1));
  await command.send({ exit });
}
