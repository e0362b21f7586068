// The host's state, for Pi's synchronous getters. The zone's own writes show at once, until the host has answered.

import type { MirrorDelta } from "../messages/extension.ts";
import type { Foreign } from "./types.ts";
import { session } from "./session.ts";

interface Values {
  model: Foreign;
  thinkingLevel: string;
  scopedModels: Foreign[];
  run: { aborted: boolean } | null;
  idle: boolean;
  hasPendingMessages: boolean;
  contextUsage: Foreign;
  session: { header: Foreign; file: string | null; dir: string; leaf: string | null };
  activeTools: string[];
  tools: Foreign[];
  commands: Foreign[];
  settings: Foreign;
  systemPrompt: string;
  promptOptions: Foreign;
  flags: Record<string, string | boolean>;
  projectTrusted: boolean;
  otherZones: boolean;
}

const values: Partial<Values> = {};
const assumed = new Map<keyof Values, { value: unknown }>();
let run: AbortController | undefined;

export function apply(delta: MirrorDelta): void {
  Object.assign(values, delta.values);
  session.receive(delta.clearEntries, delta.newEntries);
  if (!values.run) run = undefined;
  else if (values.run.aborted) (run ??= new AbortController()).abort();
  else if (!run || run.signal.aborted) run = new AbortController();
}

/** `undefined` until there is a session. */
export function peek<Name extends keyof Values>(name: Name): Values[Name] | undefined {
  return (assumed.get(name)?.value as Values[Name] | undefined) ?? values[name] ?? undefined;
}

export function read<Name extends keyof Values>(name: Name): Values[Name] {
  const value = peek(name);
  if (value === undefined) throw new Error("There is no session yet. Wait for the session_start event.");
  return value;
}

/** Shows `value` until the call that sets it has been answered. By then the host has sent what it made of it. */
export function assume<Name extends keyof Values>(name: Name, value: Values[Name], answered: Promise<void>): void {
  const assumption = { value };
  assumed.set(name, assumption);
  void answered.then(() => assumed.get(name) === assumption && assumed.delete(name));
}

/** Fires when the run under way is aborted. */
export function runSignal(): AbortSignal | undefined {
  return run?.signal;
}
