// A model that makes three calls, and then answers with all that it was sent. It needs no network, under Pi or Picket.

import { createAssistantMessageEventStream } from "@earendil-works/pi-ai";

const CALLS = [
  { name: "bash", arguments: { command: "echo plain" } },
  { name: "bash", arguments: { command: "rm -rf nothing; echo removed" } },
  { name: "write", arguments: { path: ".env", content: "A=1" } },
];

function lines(message) {
  const blocks = typeof message.content === "string" ? [message.content] : message.content.map((block) => block.text);
  const text = [...blocks, ...Object.values(message.sections ?? {})].filter(Boolean).join("\n");
  const tools = (message.toolsAdded ?? []).flatMap(({ name, description, parameters }) => [
    `tool ${name} description: ${JSON.stringify(description)}`,
    `tool ${name} parameters: ${JSON.stringify(parameters)}`,
  ]);
  return [...text.split("\n").filter(Boolean).map((line) => `${message.role}: ${line}`), ...tools];
}

function streamSimple({ api, provider, id }, { messages }) {
  const turn = messages.filter(({ role }) => role === "assistant").length;
  const block = turn < CALLS.length
    ? { type: "toolCall", id: `call${turn}`, ...CALLS[turn] }
    : { type: "text", text: messages.flatMap(lines).join("\n") };
  const zero = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const usage = { ...zero, totalTokens: 0, cost: { ...zero, total: 0 } };
  const stopReason = block.text ? "stop" : "toolUse";
  const message = { role: "assistant", content: [block], api, provider, model: id, usage, stopReason, timestamp: 0 };
  const events = createAssistantMessageEventStream();
  events.push({ type: "done", reason: stopReason, message });
  events.end();
  return events;
}

export default function (pi) {
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const model = { id: "one", name: "One", reasoning: false, input: ["text"], cost, contextWindow: 1e6, maxTokens: 1e5 };
  pi.registerProvider("witness", {
    api: "witness",
    baseUrl: "http://witness.invalid",
    apiKey: "none",
    models: [model],
    streamSimple,
  });
}
