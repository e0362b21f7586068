// Generated from sandbox-image/src/messages. Do not edit.

/**
 * Sends what has changed in a draft since it was last settled.
 */
export type Collect = { folder: string, stream: number, };

/**
 * A path and a link's target have one character for each byte.
 */
export type Item = { path: string, kind: Kind, mode: number, size: number, 
/**
 * A link's target. From the host, also the id of a file's blob.
 */
content: string, };

export type Kind = "file" | "folder" | "link" | "gone";

/**
 * Stores the blobs that the stream brings. Then either names the blobs that are still lacking, or lays out every parcel.
 */
export type Lay = { parcels: Array<Parcel>, stream: number, };

/**
 * Deletes the run's folder.
 */
export type Leave = { folder: string, };

export type Parcel = { folder: string, purpose: Use, 
/**
 * The ids of blobs that each hold an array of items.
 */
lists: Array<string>, };

/**
 * Renews the lease.
 */
export type Renew = Record<symbol, never>;

/**
 * The host has stored all of the last collection.
 */
export type Settle = { folder: string, };

export type Use = "shared" | "draft" | "changes" | "home" | "cache";

export type Requests = {
  "courier.renew": { params: Renew; reply: void };
  "courier.lay": { params: Lay; reply: Array<string> };
  "courier.collect": { params: Collect; reply: void };
  "courier.settle": { params: Settle; reply: void };
  "courier.leave": { params: Leave; reply: void };
};
