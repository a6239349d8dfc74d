// The fixture's prompts, one of which completes an argument and one of which asks a question.

import { type ContentBlock, completable, type GetPromptResult, type McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";
import { embedded, greyPixel, text } from "./content.ts";
import { answers, form, unanswered } from "./questions.ts";

const twoArguments = z.object({
  arg1: completable(z.string(), (start) => [`${start}1`, `${start}2`]),
  arg2: z.string(),
});

function fromUser(...blocks: ContentBlock[]): GetPromptResult {
  return { messages: blocks.map((content) => ({ role: "user", content })) };
}

export function addPrompts(server: McpServer): void {
  server.registerPrompt("test_simple_prompt", { description: "Text alone" }, () => fromUser(text("Plain text")));
  server.registerPrompt("test_prompt_with_image", { description: "An image" }, () =>
    fromUser(greyPixel, text("Describe it")),
  );
  server.registerPrompt(
    "test_prompt_with_arguments",
    { description: "Repeats its arguments", argsSchema: twoArguments },
    ({ arg1, arg2 }) => fromUser(text(`${arg1} and ${arg2}`)),
  );
  server.registerPrompt(
    "test_prompt_with_embedded_resource",
    { description: "Embeds a resource", argsSchema: z.object({ resourceUri: z.string() }) },
    ({ resourceUri }) => fromUser(embedded(resourceUri), text("Summarise it")),
  );
  server.registerPrompt(
    "test_input_required_result_prompt",
    { description: "Asks the user first" },
    (context) =>
      unanswered(context, { user_context: form({ context: { type: "string" } }) }) ??
      fromUser(text(answers(context))),
  );
}
