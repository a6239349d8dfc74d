// The fixture's resources and its one template.

import { type McpServer, ResourceTemplate } from "@modelcontextprotocol/server";
import { embedded, greyPixel } from "./content.ts";

export function addResources(server: McpServer): void {
  for (const name of ["static-text", "watched-resource"]) {
    server.registerResource(name, `test://${name}`, { description: "Text" }, ({ href }) => ({
      contents: [embedded(href).resource],
    }));
  }
  server.registerResource("static-binary", "test://static-binary", { description: "An image" }, ({ href }) => ({
    contents: [{ uri: href, mimeType: greyPixel.mimeType, blob: greyPixel.data }],
  }));
  server.registerResource(
    "template",
    new ResourceTemplate("test://template/{id}/data", { list: undefined }),
    { description: "Text that names its URI" },
    ({ href }) => ({ contents: [embedded(href).resource] }),
  );
  // No resource ever changes, so there is nothing to remember about a subscriber.
  server.server.setRequestHandler("resources/subscribe", () => ({}));
  server.server.setRequestHandler("resources/unsubscribe", () => ({}));
}
