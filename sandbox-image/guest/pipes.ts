// The link's two pipes. `start.sh` moves them to descriptors 3 and 4 before Deno starts, so the standard streams of
// this process, of its extensions and of its children lead elsewhere. Deno has no API for a bare descriptor.

const FROM_HOST = 3;
const TO_HOST = 4;
const F_SETFD = 2;
const F_SETFL = 4;
const FD_CLOEXEC = 1;

const libc = Deno.dlopen("libc.so.6", {
  fchmod: { parameters: ["i32", "u32"], result: "i32" },
  fcntl: { parameters: ["i32", "i32", "i32"], result: "i32" },
  read: { parameters: ["i32", "buffer", "u32"], result: "i32", nonblocking: true },
  write: { parameters: ["i32", "buffer", "u32"], result: "i32" },
}).symbols;

for (const pipe of [FROM_HOST, TO_HOST]) {
  libc.fcntl(pipe, F_SETFD, FD_CLOEXEC);
  libc.fcntl(pipe, F_SETFL, 0);
  // The init holds the same pipes, and scripts made for containers do print to /proc/1/fd/1.
  libc.fchmod(pipe, 0);
}

/** Ends the guest. Extensions can replace `Deno.exit`, so it is taken before they load. */
export const exit = Deno.exit;

/** Waits for bytes from the host, and returns their count: zero or less at the end. */
export function read(buffer: Uint8Array<ArrayBuffer>): Promise<number> {
  return libc.read(FROM_HOST, buffer, buffer.length);
}

/** Blocks until the pipe has taken every byte, which keeps frames whole and holds back a zone that sends too fast. */
export function write(bytes: Uint8Array<ArrayBuffer>): void {
  while (bytes.length > 0) {
    const written = libc.write(TO_HOST, bytes, bytes.length);
    if (written < 0) exit(0);
    bytes = bytes.subarray(written);
  }
}
