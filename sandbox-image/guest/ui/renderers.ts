// Extensions' renderers for tools, messages, entries and Markdown. The host asks only for what is on the screen.

import type { Foreign } from "../extensions/types.ts";
import type { Offer, Render, Rendered, Subject } from "../messages/ui.ts";
import { theme } from "./theme.ts";
import { type Component, guarded, keybindings, linesOf, terminal, type Zone } from "./zone.ts";

const KEPT_ROWS = 500;
const BUILT_IN: Rendered = { call: null, body: null, ownShell: false, markdown: null };

export interface ToolRenderers {
  name?: string;
  renderShell?: string;
  renderCall?: (args: unknown, theme: unknown, context: unknown) => Component;
  renderResult?: (result: unknown, options: unknown, theme: unknown, context: unknown) => Component;
}

export type Renderer = (subject: unknown, options: unknown, theme: unknown) => Component | undefined;
export type Resolver = (name: string, next: () => ToolRenderers | undefined) => ToolRenderers | undefined;
export type Transformer = (markdown: string, context: unknown) => string;
type Owned<T> = { extension: string; value: T };

/** What the two renderers of one tool call keep between renders. */
interface Row {
  state: object;
  call?: Component;
  result?: Component;
}

const keyText = (action: string) => terminal.look?.keybindings[action]?.join("/") ?? "";
const hints = {
  keyText,
  keyHint: (action: string, text: string) => theme.fg("dim", keyText(action)) + theme.fg("muted", ` ${text}`),
};

export class Renderers {
  readonly tools = new Map<string, Owned<ToolRenderers>>();
  readonly resolvers: Owned<Resolver>[] = [];
  readonly messages = new Map<string, Owned<Renderer>>();
  readonly entries = new Map<string, Owned<Renderer>>();
  readonly transformers: (Owned<Transformer> & { messageTypes: string[] })[] = [];
  private readonly rows = new Map<number, Row>();

  constructor(private readonly zone: Zone) {}

  offer(): Omit<Offer, "shortcuts"> {
    return {
      tools: [...this.tools.keys()],
      anyTool: this.resolvers.length > 0,
      messages: [...this.messages.keys()],
      entries: [...this.entries.keys()],
      markdown: this.transformers.length > 0,
    };
  }

  render(request: Render): Rendered {
    const { subject } = request;
    keybindings(this.zone);
    switch (subject.kind) {
      case "tool":
        return this.tool(request, subject);
      case "message":
        return this.custom(request, this.messages, subject.message);
      case "entry":
        return this.custom(request, this.entries, subject.entry);
      case "markdown": {
        const { messageType, streaming } = subject;
        const context = { messageType, isStreaming: streaming, availableWidth: request.width };
        const due = this.transformers.filter(({ messageTypes }) => messageTypes.includes(messageType));
        const apply = (text: string, { extension, value }: Owned<Transformer>) =>
          guarded(this.zone, extension, () => value(text, context)) ?? text;
        return { ...BUILT_IN, markdown: due.length ? due.reduce(apply, subject.text) : null };
      }
    }
  }

  private lines(extension: string, width: number, make: () => Component | undefined, reports = true): string[] | null {
    const render = () => {
      const component = make();
      return component && linesOf(component, width);
    };
    // A renderer may well trip over arguments that have yet to come.
    return guarded(reports ? this.zone : { ...this.zone, report: () => {} }, extension, render) ?? null;
  }

  private custom({ width, expanded }: Render, renderers: Map<string, Owned<Renderer>>, subject: Foreign): Rendered {
    const renderer = renderers.get(subject.customType);
    if (!renderer) return BUILT_IN;
    const body = this.lines(
      renderer.extension,
      width,
      () => renderer.value(subject, { expanded, outputPad: 1, ...hints }, theme),
    );
    return { ...BUILT_IN, body, ownShell: true };
  }

  private resolve(name: string, index = 0): Owned<ToolRenderers> | undefined {
    if (index === this.resolvers.length) return this.tools.get(name);
    const { extension, value: resolver } = this.resolvers[index];
    const value = guarded(this.zone, extension, () => resolver(name, () => this.resolve(name, index + 1)?.value));
    return value && { extension, value };
  }

  private tool({ item, width, expanded }: Render, call: Subject & { kind: "tool" }): Rendered {
    const found = this.resolve(call.name);
    if (!found) return BUILT_IN;
    const { extension, value: { renderCall, renderResult, renderShell } } = found;
    const row = this.rows.get(item) ?? { state: {} };
    this.rows.set(item, row);
    if (this.rows.size > KEPT_ROWS) this.rows.delete(this.rows.keys().next().value!);

    const args = call.args ?? {};
    const options = { expanded, isPartial: !call.done };
    const context = (lastComponent?: Component) => ({
      ...options,
      ...hints,
      args,
      toolCallId: call.callId,
      invalidate: () => this.zone.send({ op: "stale", item }),
      lastComponent,
      state: row.state,
      cwd: this.zone.cwd(),
      executionStarted: call.started,
      argsComplete: call.whole,
      showImages: false,
      isError: call.failed,
      outputPad: 1,
    });
    const ownShell = renderShell === "self";
    // The host's own frame takes three columns.
    const room = ownShell ? width : Math.max(1, width - 3);
    const drawCall = () => row.call = renderCall?.(args, theme, context(row.call));
    const drawResult = () =>
      row.result = call.result ? renderResult?.(call.result, options, theme, context(row.result)) : undefined;
    return {
      ...BUILT_IN,
      ownShell,
      call: this.lines(extension, room, drawCall, call.whole),
      body: this.lines(extension, room, drawResult),
    };
  }
}
