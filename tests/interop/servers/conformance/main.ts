// The server that the conformance suite's scenarios describe, speaking one era only.
// Usage: node main.ts legacy|modern PORT

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { type FetchLikeMcpHandler, toNodeHandler } from "@modelcontextprotocol/node";
import {
  createMcpHandler,
  type EventStore,
  hostHeaderValidationResponse,
  type JSONRPCMessage,
  localhostAllowedHostnames,
  McpServer,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
import { addPrompts } from "./prompts.ts";
import { addQuestionTools, requestState } from "./questions.ts";
import { addResources } from "./resources.ts";
import { addTaskTools, tasks } from "./tasks.ts";
import { addChangeTriggers, addTools } from "./tools.ts";

const [era, port] = process.argv.slice(2);

function build(): McpServer {
  const server = new McpServer(
    { name: "conformance-fixture", version: "1.0.0" },
    {
      capabilities: { logging: {}, resources: { subscribe: true } },
      extensions: era === "modern" ? [tasks] : [],
      requestState,
    },
  );
  addTools(server);
  addQuestionTools(server);
  addPrompts(server);
  addResources(server);
  return server;
}

function modern(): FetchLikeMcpHandler {
  const handler = createMcpHandler(
    () => {
      const server = build();
      addTaskTools(server);
      addChangeTriggers(server, handler.notify);
      return server;
    },
    { legacy: "reject" },
  );
  return handler;
}

/** Keeps a session's events, so that a client can resume a stream. An event's id is its index. */
function eventLog(): EventStore {
  const events: { stream: string; message: JSONRPCMessage }[] = [];
  return {
    storeEvent: async (stream, message) => String(events.push({ stream, message }) - 1),
    async replayEventsAfter(lastId, { send }) {
      const last = Number(lastId);
      for (const [id, { stream, message }] of events.entries()) {
        if (id > last && stream === events[last].stream) await send(String(id), message);
      }
      return events[last].stream;
    },
  };
}

function legacy(): FetchLikeMcpHandler {
  const sessions = new Map<string, WebStandardStreamableHTTPServerTransport>();

  async function open(): Promise<WebStandardStreamableHTTPServerTransport> {
    const transport: WebStandardStreamableHTTPServerTransport = new WebStandardStreamableHTTPServerTransport({
      eventStore: eventLog(),
      retryInterval: 100,
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
      onsessionclosed: (id) => void sessions.delete(id),
    });
    const server = build();
    addChangeTriggers(server, {
      toolsChanged: () => server.sendToolListChanged(),
      promptsChanged: () => server.sendPromptListChanged(),
    });
    await server.connect(transport);
    return transport;
  }

  return {
    async fetch(request) {
      const id = request.headers.get("mcp-session-id");
      const transport = id === null ? await open() : sessions.get(id);
      if (!transport) return new Response("Unknown session", { status: 404 });
      if (request.method !== "POST") return transport.handleRequest(request);
      // This SDK reads the modern `inputResponses` in either era, which a legacy server would not.
      const parsedBody = JSON.parse(await request.text());
      delete parsedBody.params?.inputResponses;
      return transport.handleRequest(request, { parsedBody });
    },
  };
}

const endpoint = era === "modern" ? modern() : legacy();
const guarded = toNodeHandler({
  fetch: async (request) =>
    hostHeaderValidationResponse(request, localhostAllowedHostnames()) ?? endpoint.fetch(request),
});
createServer(guarded).listen(Number(port), "127.0.0.1");
