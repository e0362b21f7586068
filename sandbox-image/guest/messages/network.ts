// Generated from sandbox-image/src/messages. Do not edit.

/**
 * Joins the stream to a port of the zone's loopback. The reply comes when both have ended.
 */
export type Dial = { port: number, stream: number, };

/**
 * The header of such a stream.
 */
export type FileRequest = { "to": "workspace" };

/**
 * The header of a stream that the relay opens.
 */
export type Relayed = { "to": "proxy" } | { "to": "forward", port: number, };

/**
 * Certificates that the zone's programs should trust beside the image's own.
 */
export type Roots = { 
/**
 * Where the guest writes the whole bundle.
 */
path: string, 
/**
 * `None` while the zone has no network.
 */
pem: string | null, };

/**
 * Starts the relay on the zone's loopback, or brings it up to date. The reply has a line for each port that could not be opened.
 */
export type StartRelay = { proxyPort: number, forwards: Array<number>, roots: Roots, };

/**
 * Starts to relay what git asks of the host, each request on a stream of its own.
 */
export type TakeRequests = Record<symbol, never>;

export type Requests = {
  "network.start": { params: StartRelay; reply: Array<string> };
  "network.takeRequests": { params: TakeRequests; reply: void };
  "network.dial": { params: Dial; reply: void };
};
