// Tools that need nothing from the client. The suite fixes their names.

import { setTimeout as sleep } from "node:timers/promises";
import {
  fromJsonSchema,
  type McpServer,
  type ServerNotifier,
  type ToolCallback,
} from "@modelcontextprotocol/server";
import { z } from "zod";
import { embedded, greyPixel, say, silence, text } from "./content.ts";

const STEP_MS = 50;

/** Uses each JSON Schema 2020-12 keyword that the suite looks for in a listing. */
const richSchema = fromJsonSchema(
  JSON.parse(`{
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": { "address": { "$anchor": "addressDef", "type": "string" } },
    "properties": { "address": { "$ref": "#/$defs/address" }, "locker": { "type": "integer" } },
    "allOf": [{ "anyOf": [{ "required": ["address"] }, { "required": ["locker"] }] }],
    "if": { "required": ["locker"] },
    "then": { "maxProperties": 1 },
    "else": { "required": ["address"] },
    "additionalProperties": false
  }`),
);

const mirroredRegion = { type: "string", "x-mcp-header": "Region" } as const;
const mirroredSchema = fromJsonSchema<{ region: string }>({
  type: "object",
  properties: { region: mirroredRegion },
  required: ["region"],
});

/** Registers tools that take no arguments. */
export function addPlainTools(server: McpServer, tools: Record<string, ToolCallback>): void {
  for (const [name, run] of Object.entries(tools)) {
    server.registerTool(name, { description: name.replaceAll("_", " ") }, run);
  }
}

const logThrice: ToolCallback = async ({ mcpReq }) => {
  for (const stage of ["started", "halfway", "finished"]) {
    await mcpReq.log("info", stage);
    await sleep(STEP_MS);
  }
  return say("Logged three lines");
};

export function addTools(server: McpServer): void {
  addPlainTools(server, {
    // The header scenarios call the first listed tool with no arguments; this one is first when sorted too.
    accept_any_call: () => say("Accepted"),
    test_simple_text: () => say("Plain text"),
    test_image_content: () => ({ content: [greyPixel] }),
    test_audio_content: () => ({ content: [silence] }),
    test_embedded_resource: () => ({ content: [embedded("test://embedded-resource")] }),
    test_multiple_content_types: () => ({ content: [text("Three kinds"), greyPixel, embedded("test://mixed")] }),
    test_error_handling: () => ({ ...say("This tool always fails"), isError: true }),
    test_tool_with_logging: logThrice,
    test_logging_tool: logThrice,
    async test_tool_with_progress({ mcpReq }) {
      const progressToken = mcpReq._meta?.progressToken;
      for (const progress of progressToken === undefined ? [] : [0, 50, 100]) {
        await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, total: 100 } });
        await sleep(STEP_MS);
      }
      return say("Reached 100");
    },
    async test_reconnection({ http }) {
      http?.closeSSE?.();
      await sleep(STEP_MS);
      return say("Answered after the stream was closed");
    },
  });
  server.registerTool(
    "greet",
    { description: "Never makes a task", inputSchema: z.object({ name: z.string() }) },
    ({ name }) => say(`Hello, ${name}!`),
  );
  server.registerTool(
    "json_schema_2020_12_tool",
    { description: "Has a rich input schema", inputSchema: richSchema },
    () => say("Accepted"),
  );
  server.registerTool(
    "mirrored_argument",
    { description: "Has an argument that travels in a header too", inputSchema: mirroredSchema },
    ({ region }) => say(region),
  );
}

/** Tools that announce a change though no list changes. */
export function addChangeTriggers(
  server: McpServer,
  notify: Pick<ServerNotifier, "toolsChanged" | "promptsChanged">,
): void {
  addPlainTools(server, {
    test_trigger_tool_change() {
      notify.toolsChanged();
      return say("Announced");
    },
    test_trigger_prompt_change() {
      notify.promptsChanged();
      return say("Announced");
    },
  });
}
