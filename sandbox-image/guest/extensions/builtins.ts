// Pi's tool factories and its file queue, as extensions get them.
//
// A tool from a factory keeps Pi's schema and renderers, and runs as Picket's own in the tools zone: a command of the
// model's must not run beside the user's extensions. With `operations` of its own, it is the extension's code.

import { call, callbacks, has, need, settings, updates } from "./host.ts";
import { library, node, override } from "./libraries.ts";
import { toolFactories } from "./sdk.ts";
import type { Foreign } from "./types.ts";

function create(factory: string, cwd: string, options: Foreign = {}): Foreign {
  const tool = library("pi-coding-agent")[factory](cwd, options);
  if (options.operations) return tool;
  return {
    ...tool,
    execute(callId: string, args: Foreign, signal?: AbortSignal, onUpdate?: Foreign) {
      if (tool.name === "bash") args = { ...args, command: hooked(args.command, cwd, options) };
      return runInToolsZone({ callId, name: tool.name, cwd, arguments: args }, signal, onUpdate);
    },
  };
}

async function runInToolsZone(params: Foreign, signal?: AbortSignal, onUpdate?: Foreign): Promise<Foreign> {
  need("callTools", undefined, `the built-in tool ${params.name}`);
  return await updates.during(
    onUpdate,
    (id) => call({ method: "callBuiltin", params: { ...params, call: id } }, signal),
  );
}

const quote = (word: string) => `'${word.replaceAll("'", "'\\''")}'`;

/** The command with the factory's options written into it, since the tools zone has its own environment. */
function hooked(command: string, cwd: string, { commandPrefix, spawnHook, shellPath }: Foreign): string {
  const before = { command: commandPrefix ? `${commandPrefix}\n${command}` : command, cwd, env: Deno.env.toObject() };
  const after = spawnHook?.(structuredClone(before)) ?? before;
  const names = [...new Set(Object.keys({ ...before.env, ...after.env }))];
  const variables = names.filter((name) => after.env[name] !== before.env[name]).map((name) =>
    after.env[name] === undefined ? `unset ${quote(name)}` : `export ${quote(`${name}=${after.env[name]}`)}`
  );
  const folder = after.cwd === cwd ? [] : [`cd ${quote(after.cwd)} || exit`];
  const run = shellPath ? `exec ${quote(shellPath)} -c ${quote(after.command)}` : after.command;
  return [...folder, ...variables, run].join("\n");
}

/** The shell that a `user_bash` handler wraps. */
function createLocalBashOperations(options: Foreign = {}) {
  return {
    async exec(command: string, cwd: string, { onData, signal, timeout, env }: Foreign) {
      need("callTools", undefined, "the built-in shell");
      const spawnHook = env && ((spawn: object) => ({ ...spawn, env }));
      const params = { command: hooked(command, cwd, { ...options, spawnHook }), cwd };
      const over = AbortSignal.any([signal, timeout && AbortSignal.timeout(timeout * 1000)].filter(Boolean));
      const onText = (text: string) => onData(node("buffer").Buffer.from(text));
      const exitCode = await updates.during(
        onText,
        (id) => call({ method: "callShell", params: { ...params, call: id } }, over),
      );
      // Pi's tools tell these two apart by the message.
      if (over.aborted) throw new Error(signal?.aborted ? "aborted" : `timeout:${timeout}`);
      return { exitCode };
    },
  };
}

/** The host's queue, which the built-in `edit` and `write` wait in too. A read-only zone has no need of it. */
async function withFileMutationQueue<Result>(file: string, change: () => Promise<Result>): Promise<Result> {
  if (!has("callTools")) return library("pi-coding-agent").withFileMutationQueue(file, change);
  const outcome = Promise.withResolvers<Result>();
  const turn = () => Promise.try(change).then(outcome.resolve, outcome.reject);
  const path = real(node("path").resolve(settings.cwd, file));
  const over = callbacks.during(turn, (callback) => call({ method: "withFile", params: { path, callback } }));
  return (await Promise.all([outcome.promise, over]))[0];
}

function real(path: string): string {
  try {
    return Deno.realPathSync(path);
  } catch {
    // The file is yet to be made.
    return path;
  }
}

export const tools = toolFactories(() => library("pi-coding-agent"), create, () => settings.cwd);

export function overrideToolFactories(): void {
  override("pi-coding-agent", { ...tools, createLocalBashOperations, withFileMutationQueue });
}
