// The types that the extension runtime shares with the other areas of the guest.

/** One of Pi's values, whose shape the extension and Pi's libraries agree on. */
// deno-lint-ignore no-explicit-any
export type Foreign = any;

/** A loaded extension. */
export interface Extension {
  /** Its place in the zone's list, by which the host knows it. */
  readonly index: number;
  readonly path: string;
}
