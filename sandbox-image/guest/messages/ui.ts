// Generated from sandbox-image/src/messages. Do not edit.

/**
 * `builtin` is what the host would suggest. `asked` says that the user pressed Tab.
 */
export type Complete = { text: string, cursor: number, asked: boolean, builtin: Array<Completion>, };

/**
 * Offsets count characters of the editor's text.
 */
export type Completion = { label: string, description: string, start: number, end: number, replacement: string, };

/**
 * Answered with the key as the zone's handlers left it, or with nothing if one consumed it.
 */
export type FilterKey = { data: string, };

export type JsonValue = number | string | boolean | Array<JsonValue> | { [key in string]: JsonValue } | null;

/**
 * Themes, keys and commands: what changes seldom.
 */
export type Look = { theme: string, themes: Array<Palette>, trueColor: boolean, keybindings: { [key in string]: Array<string> }, 
/**
 * Names and descriptions.
 */
commands: Array<[string, string]>, };

export type Offer = { tools: Array<string>, 
/**
 * A resolver may render any tool.
 */
anyTool: boolean, messages: Array<string>, entries: Array<string>, markdown: boolean, shortcuts: Array<Shortcut>, };

export type Palette = { name: string, light: boolean, 
/**
 * By Pi's token: `#rrggbb`, a palette index, or empty for the terminal's own colour.
 */
colors: { [key in string]: string }, };

/**
 * A mouse event for a component or, with no id, for the zone's editor. Answered with whether it was handled.
 */
export type Point = { id: number | null, kind: PointerKind, button: PointerButton, x: number, y: number, screenX: number, screenY: number, width: number, height: number, shift: boolean, alt: boolean, ctrl: boolean, wheelDelta: number | null, };

export type PointerButton = "left" | "middle" | "right" | "none";

export type PointerKind = "press" | "drag" | "release" | "wheel";

/**
 * A key for a component or, with no id, for the zone's editor. The empty answer shows that the zone is alive.
 */
export type PressKey = { id: number | null, data: string, };

export type Render = { item: number, width: number, expanded: boolean, subject: Subject, };

/**
 * A part that is `None` keeps its built-in look.
 */
export type Rendered = { call: Array<string> | null, body: Array<string> | null, 
/**
 * The renderer draws its own frame.
 */
ownShell: boolean, 
/**
 * What a Markdown transformer made of the text.
 */
markdown: string | null, };

export type Shortcut = { key: string, description: string, extension: string, };

export type Slot = { "kind": "header" } | { "kind": "footer" } | { "kind": "aboveEditor" } | { "kind": "belowEditor" } | { "kind": "dialog" } | { "kind": "overlay", row: number, column: number, width: number, order: number, focused: boolean, };

/**
 * A transcript item, in Pi's shapes.
 */
export type Subject = { "kind": "tool", name: string, callId: string, args: JsonValue, whole: boolean, result: JsonValue | null, started: boolean, done: boolean, failed: boolean, } | { "kind": "message", message: JsonValue, } | { "kind": "entry", entry: JsonValue, } | { "kind": "markdown", text: string, messageType: string, streaming: boolean, };

/**
 * What the terminal interface tells a zone.
 */
export type Tell = { "op": "look", look: Look, } | { "op": "view", view: View, } | { "op": "editorText", text: string, } | { "op": "shortcut", key: string, } | { "op": "dismiss", id: number, };

/**
 * What a zone tells the terminal interface. None of these has an answer.
 */
export type UiCall = { "op": "draw", id: number, extension: string, slot: Slot, lines: Array<string>, wantsReleases: boolean, } | { "op": "remove", id: number, } | { "op": "offer", offer: Offer, } | { "op": "stale", item: number, } | { "op": "setWorking", working: Working, } | { "op": "setToolsExpanded", expanded: boolean, } | { "op": "setTheme", name: string, colors: { [key in string]: string } | null, } | { "op": "filterKeys", on: boolean, } | { "op": "provideCompletions", triggers: Array<string> | null, } | { "op": "drawEditor", extension: string, lines: Array<string> | null, text: string, } | { "op": "submit", text: string, followUp: boolean, } | { "op": "action", action: string, };

export type View = { columns: number, 
/**
 * Without the host's bar.
 */
rows: number, toolsExpanded: boolean, gitBranch: string | null, statuses: { [key in string]: string }, providerCount: number, };

/**
 * How the row that shows during a run looks. `None` is the built-in look.
 */
export type Working = { hidden: boolean, message: string | null, frames: Array<string> | null, intervalMs: number | null, thinkingLabel: string | null, };

export type Requests = {
  "ui.tell": { params: Tell; reply: void };
  "ui.key": { params: PressKey; reply: void };
  "ui.point": { params: Point; reply: boolean };
  "ui.filter": { params: FilterKey; reply: string | null };
  "ui.render": { params: Render; reply: Rendered };
  "ui.complete": { params: Complete; reply: Array<Completion> };
};
