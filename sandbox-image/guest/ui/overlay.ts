// Where an overlay goes, from Pi's overlay options.

type Size = number | `${number}%`;
type Margins = Partial<Record<"top" | "right" | "bottom" | "left", number>>;

export interface OverlayOptions {
  width?: Size;
  minWidth?: number;
  maxHeight?: Size;
  anchor?: string;
  offsetX?: number;
  offsetY?: number;
  row?: Size;
  col?: Size;
  margin?: Margins | number;
  visible?: (columns: number, rows: number) => boolean;
  nonCapturing?: boolean;
}

export interface Placed {
  row: number;
  column: number;
  width: number;
  lines: string[];
}

const clamp = (value: number, least: number, most: number) => Math.floor(Math.max(least, Math.min(value, most))) || 0;
const cells = (size: Size, whole: number) => typeof size === "number" ? size : parseFloat(size) / 100 * whole;

export function place(
  options: OverlayOptions,
  columns: number,
  rows: number,
  render: (width: number) => string[],
): Placed {
  const { margin = 0, anchor = "center" } = options;
  const side = (name: keyof Margins) => Math.max(0, typeof margin === "number" ? margin : margin[name] ?? 0);
  const across = columns - side("left") - side("right");
  const down = rows - side("top") - side("bottom");
  const width = clamp(Math.max(cells(options.width ?? 80, columns), options.minWidth ?? 0), 1, across);
  const lines = render(width).slice(0, clamp(cells(options.maxHeight ?? down, rows), 1, down));

  /** A percentage, like an anchor, is a share of the room that the overlay leaves. */
  const position = (given: Size | undefined, near: keyof Margins, far: string, room: number, offset = 0) => {
    const wanted = given ?? (anchor.includes(near) ? "0%" : anchor.includes(far) ? "100%" : "50%");
    const at = typeof wanted === "number" ? wanted : side(near) + cells(wanted, room);
    return clamp(at + offset, side(near), side(near) + room);
  };
  return {
    row: position(options.row, "top", "bottom", down - lines.length, options.offsetY),
    column: position(options.col, "left", "right", across - width, options.offsetX),
    width,
    lines,
  };
}
