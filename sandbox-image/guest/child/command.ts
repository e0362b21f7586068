// The `pi` command of an extension zone. It reads Pi's arguments, and the files that they name, here in the zone, and
// asks the host for a child session.

import { parseArgs } from "node:util";
import type { ChildRequest } from "../messages/child.ts";
import { Channel, SOCKET, type Told } from "./channel.ts";

const [text, texts, flag] = [{ type: "string" }, { type: "string", multiple: true }, { type: "boolean" }] as const;

const OPTIONS = {
  "mode": text,
  "provider": text,
  "model": text,
  "thinking": text,
  "tools": { ...text, short: "t" },
  "exclude-tools": text,
  "no-tools": flag,
  "system-prompt": text,
  "append-system-prompt": texts,
  "no-skills": flag,
  "no-context-files": flag,
  // These ask for what is always so.
  "print": { ...flag, short: "p" },
  "no-session": flag,
  "no-extensions": flag,
  "no-prompt-templates": flag,
  "no-themes": flag,
  "offline": flag,
} as const;

const LONG_FORMS = new Map([
  ["-xt", "--exclude-tools"],
  ["-nt", "--no-tools"],
  ["-ne", "--no-extensions"],
  ["-ns", "--no-skills"],
  ["-np", "--no-prompt-templates"],
  ["-nc", "--no-context-files"],
]);

async function readRequest(given: string[]): Promise<ChildRequest> {
  const args = given.map((arg) => LONG_FORMS.get(arg) ?? arg);
  const parse = { args, options: OPTIONS, allowPositionals: true };
  for (const token of parseArgs({ ...parse, strict: false, tokens: true }).tokens) {
    if (token.kind === "option" && !Object.hasOwn(OPTIONS, token.name)) throw lacking(token.rawName);
  }
  const { values, positionals } = parseArgs({ ...parse, options: OPTIONS });
  if (!["text", "json"].includes(values.mode ?? "text")) throw lacking(`--mode ${values.mode}`);

  const attached = positionals.filter((word) => word.startsWith("@")).map((word) => word.slice(1));
  const [first, ...later] = positionals.filter((word) => !word.startsWith("@"));
  const piped = Deno.stdin.isTerminal() ? "" : await new Response(Deno.stdin.readable).text();
  const files = attached.map((path) => `<file name="${path}">\n${Deno.readTextFileSync(path)}\n</file>`);
  const opening = [piped.trim(), ...files, first].filter(Boolean).join("\n");
  if (!opening) throw new Error("a child session needs a prompt");
  return {
    prompts: [opening, ...later],
    json: values.mode === "json",
    cwd: Deno.cwd(),
    provider: values.provider ?? null,
    model: values.model ?? null,
    thinking: values.thinking ?? null,
    tools: values.tools === undefined ? null : list(values.tools),
    excludeTools: list(values["exclude-tools"] ?? ""),
    noTools: values["no-tools"] ?? false,
    systemPrompt: values["system-prompt"] === undefined ? null : textOrFile(values["system-prompt"]),
    appendSystemPrompt: (values["append-system-prompt"] ?? []).map(textOrFile),
    noSkills: values["no-skills"] ?? false,
    noContextFiles: values["no-context-files"] ?? false,
  };
}

function lacking(what: string): Error {
  const known = Object.keys(OPTIONS).map((name) => `--${name}`).join(", ");
  return new Error(`inside Picket's sandbox, pi starts a child session, which has no ${what}. It takes ${known}`);
}

function list(names: string): string[] {
  return names.split(",").map((name) => name.trim()).filter(Boolean);
}

function textOrFile(value: string): string {
  try {
    return Deno.readTextFileSync(value);
  } catch {
    return value;
  }
}

async function run(request: ChildRequest): Promise<number> {
  const guest = new Channel<Told, ChildRequest>(await Deno.connect(SOCKET));
  await guest.send(request);
  const stdout = Deno.stdout.writable.getWriter();
  for await (const told of guest.values()) {
    if ("exit" in told) return told.exit;
    if ("stdout" in told) await stdout.write(new TextEncoder().encode(`${told.stdout}\n`));
    else console.error(told.stderr);
  }
  return 1;
}

const request = await readRequest(Deno.args).catch((error: Error) => {
  console.error(`pi: ${error.message}`);
  Deno.exit(2);
});
Deno.exit(await run(request));
