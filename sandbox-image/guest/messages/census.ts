// Generated from sandbox-image/src/messages. Do not edit.

export type Census = { 
/**
 * The start of each command line, but for the guest's own.
 */
processes: Array<string>, 
/**
 * The TCP ports on which something listens.
 */
ports: Array<number>, };

export type TakeCensus = Record<symbol, never>;

export type Requests = {
  "census.take": { params: TakeCensus; reply: Census };
};
