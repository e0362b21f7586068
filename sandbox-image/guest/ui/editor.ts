// An extension's replacement for the editor. What it submits goes to the host as this zone's input.

import type { Foreign } from "../extensions/types.ts";
import type { Point } from "../messages/ui.ts";
import { type ProviderFactory, stack } from "./completion.ts";
import { point } from "./pointer.ts";
import { theme } from "./theme.ts";
import { guarded, keybindings, linesOf, terminal, type Zone } from "./zone.ts";

export type EditorFactory = (tui: unknown, theme: unknown, keybindings: unknown) => Foreign;

/** The actions that Pi's `CustomEditor` passes on, beside interrupt, exit and follow-up. */
const ACTIONS = [
  "app.clear",
  "app.suspend",
  "app.editor.external",
  "app.message.copy",
  "app.message.dequeue",
  "app.model.select",
  "app.model.cycleForward",
  "app.model.cycleBackward",
  "app.thinking.cycle",
  "app.thinking.toggle",
  "app.tools.expand",
  "app.session.new",
  "app.session.tree",
  "app.session.fork",
  "app.session.resume",
];

function editorTheme() {
  const painter = (token: string) => (text: string) => theme.fg(token, text);
  const [accent, muted] = [painter("accent"), painter("muted")];
  const selectList = {
    selectedPrefix: accent,
    selectedText: accent,
    description: muted,
    scrollInfo: muted,
    noMatch: muted,
  };
  return { borderColor: painter("borderMuted"), selectList };
}

export class ZoneEditor {
  private readonly component: Foreign;
  private sent?: string;

  constructor(private readonly zone: Zone, readonly extension: string, readonly factory: EditorFactory, tui: unknown) {
    const editor = this.component = factory(tui, editorTheme(), keybindings(zone));
    editor.focused = true;
    editor.setText(terminal.editorText);
    editor.onSubmit = (text: string) => this.submit(text, false);
    if (!(editor.actionHandlers instanceof Map)) return;
    const passOn = (action: string) => () => {
      this.draw();
      zone.send({ op: "action", action });
    };
    editor.onEscape ??= passOn("app.interrupt");
    editor.onCtrlD ??= passOn("app.exit");
    for (const action of ACTIONS) editor.actionHandlers.set(action, passOn(action));
    editor.actionHandlers.set("app.message.followUp", () => this.submit(this.text(), true));
  }

  text(): string {
    return String(this.component.getExpandedText?.() ?? this.component.getText()).toWellFormed();
  }

  setText(text: string): void {
    if (text !== this.text()) this.component.setText(text);
  }

  private submit(text: string, followUp: boolean): void {
    this.component.addToHistory?.(text);
    this.setText("");
    this.zone.send({ op: "submit", text, followUp });
  }

  useProviders(factories: ProviderFactory[]): void {
    const commands = (terminal.look?.commands ?? []).map(([name, description]) => ({ name, description }));
    const base = new (this.zone.library("pi-tui").CombinedAutocompleteProvider)(commands, this.zone.cwd(), "fd");
    this.component.setAutocompleteProvider?.(stack(factories, base));
  }

  press(data: string): void {
    guarded(this.zone, this.extension, () => this.component.handleInput(data));
  }

  point(event: Point): boolean {
    return guarded(this.zone, this.extension, () => point(this.component, event)) !== undefined;
  }

  /** An editor that cannot render gives way to the host's. */
  draw(): void {
    const render = () => ({ lines: linesOf(this.component, terminal.view.columns), text: this.text() });
    const frame = guarded(this.zone, this.extension, render) ?? { lines: null, text: terminal.editorText };
    terminal.editorText = frame.text;
    const sent = JSON.stringify(frame);
    if (sent !== this.sent) this.zone.send({ op: "drawEditor", extension: this.extension, ...frame });
    this.sent = sent;
  }

  close(): void {
    this.zone.send({ op: "drawEditor", extension: this.extension, lines: null, text: terminal.editorText });
    guarded(this.zone, this.extension, () => this.component.dispose?.());
  }
}
