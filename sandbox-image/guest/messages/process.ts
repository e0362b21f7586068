// Generated from sandbox-image/src/messages. Do not edit.

export type Command = { program: string, args: Array<string>, cwd: string, 
/**
 * Added to the zone's environment.
 */
env: { [key in string]: string }, 
/**
 * Whether what the host writes to the stream is the standard input. Otherwise that is empty.
 */
stdin: boolean, 
/**
 * Whether standard error joins the stream. Otherwise its start comes back with the exit.
 */
mergeStderr: boolean, spill: Spill | null, };

export type Exit = { 
/**
 * The exit status, or 128 plus the number of the signal that ended it. 127 when the program cannot be run.
 */
code: number, stderr: string, 
/**
 * Why the spill file is incomplete, if it is.
 */
spillError: string | null, };

/**
 * Runs a command in a process group of its own. Cancelling the call kills the group.
 */
export type Spawn = { command: Command, stream: number, 
/**
 * Takes all of standard error as it comes, so that none comes back with the exit.
 */
errorStream: number | null, };

/**
 * A copy of the whole stream in a file of the zone, which is created only once the stream is over a size.
 */
export type Spill = { path: string, overBytes: number, 
/**
 * The file is also created once the stream has this many line ends.
 */
atLines: number, };

export type Requests = {
  "process.spawn": { params: Spawn; reply: Exit };
};
