// Tools that put questions to the client. Each returns `input_required`; on a legacy
// connection the SDK turns that into requests to the client and calls the tool again.

import { randomBytes } from "node:crypto";
import {
  CLIENT_CAPABILITIES_META_KEY,
  createRequestStateCodec,
  type ElicitRequestFormParams,
  type InputRequest,
  type InputRequests,
  type InputRequiredResult,
  inputRequired,
  inputResponse,
  type McpServer,
  type ServerContext,
  type ToolCallback,
} from "@modelcontextprotocol/server";
import { z } from "zod";
import { say } from "./content.ts";
import { addPlainTools } from "./tools.ts";

type Fields = ElicitRequestFormParams["requestedSchema"]["properties"];

/** Signs the number of the round that a call has reached. */
export const requestState = createRequestStateCodec<number>({ key: randomBytes(32) });

export function form(properties: Fields, message = "Fill in the form"): InputRequest {
  return inputRequired.elicit({ message, requestedSchema: { type: "object", properties } });
}

function sample(prompt: string): InputRequest {
  return inputRequired.createMessage({
    messages: [{ role: "user", content: { type: "text", text: prompt } }],
    maxTokens: 100,
  });
}

/** Asks again for as long as any of the questions lacks its answer. */
export function unanswered(context: ServerContext, inputRequests: InputRequests): InputRequiredResult | undefined {
  const missing = (key: string): boolean => inputResponse(context.mcpReq.inputResponses, key).kind === "missing";
  return Object.keys(inputRequests).some(missing) ? inputRequired({ inputRequests }) : undefined;
}

export function answers(context: ServerContext): string {
  return JSON.stringify(context.mcpReq.inputResponses);
}

function ask(questions: InputRequests): ToolCallback {
  return (context) => unanswered(context, questions) ?? say(answers(context));
}

function askInRounds(...rounds: InputRequests[]): ToolCallback {
  return async (context) => {
    const asked = context.mcpReq.requestState<number>();
    const round = asked === undefined ? 0 : asked + (unanswered(context, rounds[asked]) ? 0 : 1);
    if (round === rounds.length) return say(`state-ok ${answers(context)}`);
    return inputRequired({ inputRequests: rounds[round], requestState: await requestState.mint(round) });
  };
}

export const askName = form({ name: { type: "string" } });
export const askConfirmation = form({ ok: { type: "boolean" } });
const askModel = sample("Say anything");

const withDefaults: Fields = {
  name: { type: "string", default: "John Doe" },
  age: { type: "integer", default: 30 },
  score: { type: "number", default: 95.5 },
  status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
  verified: { type: "boolean", default: true },
};

const options = ["option1", "option2", "option3"];
const titled = ["value1", "value2", "value3"].map((value) => ({ const: value, title: value.toUpperCase() }));
const everyKindOfEnum: Fields = {
  untitledSingle: { type: "string", enum: options },
  titledSingle: { type: "string", oneOf: titled },
  legacyEnum: { type: "string", enum: ["opt1", "opt2"], enumNames: ["First", "Second"] },
  untitledMulti: { type: "array", items: { type: "string", enum: options } },
  titledMulti: { type: "array", items: { anyOf: titled } },
};

/** Asks in one round, or on a legacy connection in turn, since requests sent together race each other. */
function askSeveral(questions: InputRequests): ToolCallback {
  const inTurn = Object.entries(questions).map(([key, question]) => ({ [key]: question }));
  return (context) => (context.mcpReq.envelope ? askInRounds(questions) : askInRounds(...inTurn))(context);
}

/** Prefers a form, and settles for sampling where the client cannot show one. */
const askWhatTheClientCan: ToolCallback = async (context) => {
  const envelope: Record<string, unknown> | undefined = context.mcpReq.envelope;
  const declared = envelope?.[CLIENT_CAPABILITIES_META_KEY];
  if (declared instanceof Object) {
    return ask({ answer: "elicitation" in declared ? askName : askModel })(context);
  }
  // A legacy session's capabilities are the gateway's, so only trying shows what the caller can do.
  const answer = await context.mcpReq.send(askName).catch(() => context.mcpReq.send(askModel));
  return say(JSON.stringify(answer));
};

export function addQuestionTools(server: McpServer): void {
  addPlainTools(server, {
    test_elicitation_sep1034_defaults: ask({ answer: form(withDefaults) }),
    test_elicitation_sep1330_enums: ask({ answer: form(everyKindOfEnum) }),
    test_missing_capability: ask({ answer: askModel }),
    test_streaming_elicitation: ask({ answer: askName }),
    test_input_required_result_elicitation: ask({ user_name: askName }),
    test_input_required_result_sampling: ask({ capital_question: askModel }),
    test_input_required_result_list_roots: ask({ client_roots: inputRequired.listRoots() }),
    test_input_required_result_capabilities: askWhatTheClientCan,
    test_input_required_result_request_state: askInRounds({ confirm: askConfirmation }),
    test_input_required_result_tampered_state: askInRounds({ confirm: askConfirmation }),
    test_input_required_result_multiple_inputs: askSeveral({
      user_name: askName,
      greeting: askModel,
      client_roots: inputRequired.listRoots(),
    }),
    test_input_required_result_multi_round: askInRounds(
      { step1: askName },
      { step2: form({ color: { type: "string" } }) },
    ),
  });
  server.registerTool(
    "test_sampling",
    { description: "Asks the client's model", inputSchema: z.object({ prompt: z.string() }) },
    ({ prompt }, context) => ask({ answer: sample(prompt) })(context),
  );
  server.registerTool(
    "test_elicitation",
    { description: "Asks the user", inputSchema: z.object({ message: z.string() }) },
    ({ message }, context) =>
      ask({ answer: form({ username: { type: "string" }, email: { type: "string" } }, message) })(context),
  );
}
