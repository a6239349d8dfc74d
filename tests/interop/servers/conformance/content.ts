// Pieces of content that the fixture's tools, prompts and resources share.

import type {
  AudioContent,
  CallToolResult,
  EmbeddedResource,
  ImageContent,
  TextContent,
} from "@modelcontextprotocol/server";

export const greyPixel: ImageContent = {
  type: "image",
  mimeType: "image/png",
  data: "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==",
};

export const silence: AudioContent = {
  type: "audio",
  mimeType: "audio/wav",
  data: "UklGRigAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQQAAACAgICA",
};

export function text(value: string): TextContent {
  return { type: "text", text: value };
}

export function embedded(uri: string): EmbeddedResource {
  return { type: "resource", resource: { uri, mimeType: "text/plain", text: `The text of ${uri}` } };
}

export function say(value: string): CallToolResult {
  return { content: [text(value)] };
}
