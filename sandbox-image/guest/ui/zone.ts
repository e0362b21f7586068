// What the interface's code needs of the extension host, and what the host's terminal has told this zone.

import type { Foreign } from "../extensions/types.ts";
import type { Look, UiCall, View } from "../messages/ui.ts";

export interface Zone {
  send(call: UiCall): void;
  /** One of Pi's libraries, the same instance that extensions get. It loads on first use. */
  library(name: "pi-tui" | "pi-coding-agent"): Foreign;
  restricted(): boolean;
  report(extension: string, error: unknown): void;
  context(extension: string): unknown;
  cwd(): string;
}

export interface Component {
  render(width: number): readonly string[];
  handleInput?(data: string): void;
  handleMouse?(event: object): Foreign;
  wantsKeyRelease?: boolean;
  invalidate?(): void;
  dispose?(): void;
  focused?: boolean;
  width?: number;
}

/** `look` stays unset in the modes that have no terminal interface. */
export const terminal: { look?: Look; view: View; editorText: string } = {
  view: { columns: 80, rows: 24, toolsExpanded: false, gitBranch: null, statuses: {}, providerCount: 0 },
  editorText: "",
};

/** Runs an extension's code. A failure is reported, and gives `undefined`. */
export function guarded<T>(zone: Zone, extension: string, run: () => T): T | undefined {
  try {
    return run();
  } catch (error) {
    zone.report(extension, error);
  }
}

/** A component's lines, with Pi's marks for a drawn cursor as reverse video. */
export function linesOf(component: Component, width: number): string[] {
  const withCursor = (line: string) =>
    line.replaceAll("\x1b_pi:fc\x07", "\x1b[7m").replaceAll("\x1b_pi:/fc\x07", "\x1b[27m");
  return component.render(width).map((line) => withCursor(String(line)).toWellFormed());
}

let installed: { look?: Look; manager: unknown } | undefined;

/** The user's keys as pi-tui's manager, which its components also find by themselves. */
export function keybindings(zone: Zone): Foreign {
  if (!installed || installed.look !== terminal.look) {
    const { KeybindingsManager, TUI_KEYBINDINGS, setKeybindings } = zone.library("pi-tui");
    const hosts = Object.entries(terminal.look?.keybindings ?? {}).map(([id, defaultKeys]) => [id, { defaultKeys }]);
    const manager = new KeybindingsManager({ ...TUI_KEYBINDINGS, ...Object.fromEntries(hosts) });
    setKeybindings(manager);
    installed = { look: terminal.look, manager };
  }
  return installed.manager;
}
