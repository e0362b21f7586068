// The extension runtime's way to the host, and what the host has said about this zone.

import { call as callHost, notify } from "../link.ts";
import type { Grant, Load, Problem, ZoneCall } from "../messages/extension.ts";
import type { Extension, Foreign } from "./types.ts";

/** Set by each load, before any extension code runs. */
export const settings = {} as Load;

/** A call as the guest makes it: JSON cannot tell a missing field from a null one, and Pi's values are opaque. */
type Loose<Call> = Call extends { method: infer Method; params: infer Params }
  ? { method: Method; params: Params extends object ? { [Key in keyof Params]?: Foreign } : Params }
  : Call;
export type Message = Loose<ZoneCall>;

export function call<Reply = unknown>(message: Message, signal?: AbortSignal): Promise<Reply> {
  return callHost<Reply>(message, signal);
}

/** Makes a call for an API function that returns nothing. A failure goes to the user. */
export function send(extension: Extension | undefined, message: Message): Promise<void> {
  return call<void>(message).catch((error) => report(extension, message.method, error));
}

export function progress(id: number, update: unknown): void {
  notify({ method: "progress", params: { id, update: update ?? null } });
}

export function has(grant: Grant): boolean {
  return !settings.withheld.some(([withheld]) => withheld === grant);
}

/** Throws in the extension what the host would answer. This is a courtesy: the host checks every call itself. */
export function need(grant: Grant, extension: Extension | undefined, name: string): void {
  const refusal = settings.withheld.find(([withheld]) => withheld === grant);
  if (!refusal) return;
  tell(extension, { type: "refused", call: name, grant });
  throw new Error(`${name} is refused: ${refusal[1]}`);
}

export function report(extension: Extension | undefined, event: string, error: unknown): void {
  tell(extension, { type: "error", event: String(event), error: locate(error) });
}

const warned = new Set<string>();

export function unsupported(extension: Extension | undefined, feature: string): void {
  const key = `${extension?.path} ${feature}`;
  if (!warned.has(key)) tell(extension, { type: "unsupported", feature });
  warned.add(key);
}

export function describe(error: unknown): string {
  if (error instanceof Error) return String(error.message);
  return typeof error === "string" ? error : Deno.inspect(error);
}

/** The error, with the line of an extension's that it came from. */
export function locate(error: unknown): string {
  const frames = error instanceof Error
    ? String(error.stack).matchAll(/^ +at .*?(?:file:\/\/|[ (])(\/[^()\n]+:\d+):\d+\)?$/gm)
    : [];
  const place = [...frames].map(([, place]) => place).find((place) => !place.startsWith("/opt/picket/"));
  return place ? `${describe(error)} (${place.replaceAll("%20", " ").replace(", <anonymous>", "")})` : describe(error);
}

function tell(extension: Extension | undefined, problem: Problem): void {
  notify({ method: "report", params: { extension: extension?.index, problem } });
}

/** Functions that the host can call by id. */
export class Listeners<Value> {
  readonly #open = new Map<number, ((value: Value) => unknown) | undefined>();
  #lastId = 0;

  /** Keeps `listener` for as long as `use`, which gets its id, takes. */
  async during<Result>(listener: ((value: Value) => unknown) | undefined, use: (id: number) => Promise<Result>) {
    const id = ++this.#lastId;
    this.#open.set(id, listener);
    try {
      return await use(id);
    } finally {
      this.#open.delete(id);
    }
  }

  run(id: number, value: Value): unknown {
    return this.#open.get(id)?.(value);
  }
}

/** What the host runs in the middle of a call of the zone's. */
export const callbacks = new Listeners<void>();

/** Those who take the updates of a tool or a child session that the host runs. */
export const updates = new Listeners<Foreign>();
