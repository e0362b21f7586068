// This area's calls to the host.

import { Listeners } from "../extensions/host.ts";
import type { Foreign } from "../extensions/types.ts";
import { call } from "../link.ts";
import type { CallOptions, ModelsCall, Output, Piece, Report } from "../messages/models.ts";

export function ask<Reply = Foreign>(params: ModelsCall, signal?: AbortSignal): Promise<Reply> {
  return call<Reply>({ method: "models", params }, signal);
}

export function report(job: number, report: Report, signal?: AbortSignal): Promise<Foreign> {
  return ask({ type: "report", job, report }, signal);
}

const listeners = new Listeners<Piece>();

/** Makes a call whose answer comes in pieces before its reply. */
export function askInPieces(
  message: (id: number) => ModelsCall,
  onPiece: (piece: Piece) => void,
  signal?: AbortSignal,
): Promise<Foreign> {
  return listeners.during(onPiece, (id) => ask(message(id), signal));
}

export function receive({ id, piece }: Output): void {
  listeners.run(id, piece);
}

/** Pi's stream options as the host takes them. Each API has its own word for the thinking level. */
export function callOptions(options: Foreign): CallOptions {
  const { maxTokens, temperature, cacheRetention, sessionId, thinkingBudgets, timeoutMs } = options;
  const switchedOn = options.thinkingEnabled || options.thinking?.enabled ? "medium" : undefined;
  const level = options.reasoning ?? options.reasoningEffort ?? options.effort ?? switchedOn;
  return {
    reasoning: level === "none" ? "off" : level,
    maxTokens,
    temperature,
    cacheRetention,
    sessionId,
    thinkingBudgets,
    timeoutMs,
    toolChoice: options.toolChoice,
    samplingParams: options.samplingParams,
  };
}
