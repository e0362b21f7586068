// Pi's `Theme`, over the host's palette. It needs none of Pi's libraries, so it costs nothing in any mode.

import type { Palette } from "../messages/ui.ts";
import { terminal } from "./zone.ts";

type Color = { kind: "indexed"; index: number } | { kind: "rgb"; r: number; g: number; b: number };
type Attribute = keyof typeof ATTRIBUTES;
type TextStyle = Partial<Record<Attribute, boolean>> & { fg?: string | Color; bg?: string | Color };

const FOREGROUND = 38;
const BACKGROUND = 48;
const ATTRIBUTES = {
  bold: [1, 22],
  dim: [2, 22],
  italic: [3, 23],
  underline: [4, 24],
  inverse: [7, 27],
  strikethrough: [9, 29],
};
const FALLBACKS: Record<string, string> = {
  scrollbarTrack: "muted",
  scrollbarThumb: "text",
  searchMatchBg: "selectedBg",
  searchMatchText: "text",
  thinkingMax: "thinkingXhigh",
};
const COLORLESS: Palette = { name: "system", light: false, colors: {} };

function parse(text: string | undefined): Color | undefined {
  if (!text) return undefined;
  if (!text.startsWith("#")) return { kind: "indexed", index: Number(text) };
  const [r, g, b] = [1, 3, 5].map((at) => parseInt(text.slice(at, at + 2), 16));
  return { kind: "rgb", r, g, b };
}

/** The reverse of `parse`, for the colours of a theme that an extension made. */
export function written(color: Color): string {
  if (color.kind === "indexed") return String(color.index);
  return "#" + [color.r, color.g, color.b].map((value) => Math.round(value).toString(16).padStart(2, "0")).join("");
}

export class Theme {
  constructor(private readonly palette: () => Palette) {}

  get name(): string {
    return this.palette().name;
  }

  get appearance(): "light" | "dark" {
    return this.palette().light ? "light" : "dark";
  }

  /** A token that leaves the colour to the terminal is black or white here. */
  get colors(): Record<string, Color> {
    const guess = (token: string) => parse(token.endsWith("Bg") === this.palette().light ? "#ffffff" : "#000000")!;
    return new Proxy({}, { get: (_, token) => this.color(String(token)) ?? guess(String(token)) });
  }

  private color(token: string): Color | undefined {
    const { colors } = this.palette();
    return parse(colors[token] ?? colors[FALLBACKS[token]]);
  }

  private ansi(layer: number, given: string | Color): string {
    const color = typeof given === "string" ? this.color(given) : given;
    if (color?.kind === "indexed") return `\x1b[${layer};5;${color.index}m`;
    if (color?.kind === "rgb") return `\x1b[${layer};2;${[color.r, color.g, color.b].map(Math.round).join(";")}m`;
    return `\x1b[${layer + 1}m`;
  }

  private paint(layer: number, color: string | Color, text: string): string {
    return terminal.look ? `${this.ansi(layer, color)}${text}\x1b[${layer + 1}m` : text;
  }

  private mark(attribute: Attribute, text: string): string {
    const [on, off] = ATTRIBUTES[attribute];
    return terminal.look ? `\x1b[${on}m${text}\x1b[${off}m` : text;
  }

  style = (text: string, style: TextStyle): string => {
    for (const attribute of Object.keys(ATTRIBUTES) as Attribute[]) {
      if (style[attribute]) text = this.mark(attribute, text);
    }
    if (style.fg) text = this.paint(FOREGROUND, style.fg, text);
    return style.bg ? this.paint(BACKGROUND, style.bg, text) : text;
  };

  fg = (token: string, text: string) => this.paint(FOREGROUND, token, text);
  bg = (token: string, text: string) => this.paint(BACKGROUND, token, text);
  bold = (text: string) => this.mark("bold", text);
  italic = (text: string) => this.mark("italic", text);
  underline = (text: string) => this.mark("underline", text);
  inverse = (text: string) => this.mark("inverse", text);
  strikethrough = (text: string) => this.mark("strikethrough", text);
  getFgAnsi = (token: string) => this.ansi(FOREGROUND, token);
  getBgAnsi = (token: string) => this.ansi(BACKGROUND, token);
  getColorMode = () => terminal.look?.trueColor ? "truecolor" : "256color";
  getBashModeBorderColor = () => (text: string) => this.fg("bashMode", text);
  getThinkingBorderColor = (level: string) => (text: string) =>
    this.fg(`thinking${level.charAt(0).toUpperCase()}${level.slice(1)}`, text);
}

export function paletteNamed(name: string | undefined): Palette | undefined {
  return terminal.look?.themes.findLast((palette) => palette.name === name);
}

/** The theme in use. It follows the host's. */
export const theme = new Theme(() => paletteNamed(terminal.look?.theme) ?? COLORLESS);

/** Pi's own components and helpers find the theme here. */
export function installTheme(): void {
  for (const scope of ["@earendil-works", "@mariozechner"]) {
    Reflect.set(globalThis, Symbol.for(`${scope}/pi-coding-agent:theme`), theme);
  }
}
