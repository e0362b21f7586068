// Generated from sandbox-image/src/messages. Do not edit.

/**
 * A line of the command's output.
 */
export type ChildOutput = { "stdout": string } | { "stderr": string };

/**
 * No field can change trust, policy or mounts, and none names a file for the host to open: the command reads what
 * its arguments name in its own zone. The reply is the command's exit code.
 */
export type ChildRequest = { prompts: Array<string>, 
/**
 * Whether to write every event, and not the last answer's text.
 */
json: boolean, 
/**
 * A folder of the tools zone.
 */
cwd: string, provider: string | null, model: string | null, thinking: string | null, tools: Array<string> | null, excludeTools: Array<string>, noTools: boolean, systemPrompt: string | null, appendSystemPrompt: Array<string>, noSkills: boolean, noContextFiles: boolean, };

export type Requests = {
};
