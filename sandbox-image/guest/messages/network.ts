// Generated from sandbox-image/src/messages. Do not edit.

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
path: string, pem: string, };

/**
 * Starts the relay on the zone's loopback. The reply has a line for each port that could not be opened.
 */
export type StartRelay = { proxyPort: number, forwards: Array<number>, roots: Roots | null, };

export type Requests = {
  "network.start": { params: StartRelay; reply: Array<string> };
};
