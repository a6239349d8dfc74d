#!/usr/bin/env node
// A server with no dependencies, which harness/registry.py publishes for npx. packaged.py is its twin.

import { appendFileSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const { version } = JSON.parse(readFileSync(new URL("package.json", import.meta.url), "utf8"));
const about = { version, file: import.meta.filename, pid: process.pid, args: process.argv.slice(2) };

function append(path) {
  try {
    appendFileSync(path, "\n");
    return "written";
  } catch (error) {
    return error.code;
  }
}

const tools = { about: () => about, append: ({ path }) => append(path) };
const methods = {
  initialize: () => ({
    protocolVersion: "2025-06-18",
    capabilities: { tools: {} },
    serverInfo: { name: "packaged", version: "0" },
  }),
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) }),
  "tools/call": (call) => ({ content: [{ type: "text", text: JSON.stringify(tools[call.name](call.arguments)) }] }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const answer = methods[method] ? { result: methods[method](params) } : { error: { code: -32601, message: method } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
}
