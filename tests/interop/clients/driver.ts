// The line protocol by which a test drives a TypeScript SDK client; harness/client.py describes it.

import { createInterface } from "node:readline";

export const url = new URL(process.argv[2]);
export const era = process.argv[3];
export const identity = { name: "interop", version: "1.0.0" };
export const capabilities = { elicitation: { form: { applyDefaults: true }, url: {} }, roots: {}, sampling: {} };

const answers: Record<string, unknown> = JSON.parse(process.argv[4]);

function write(line: object): void {
  console.log(JSON.stringify(line));
}

export function report(event: string, params: unknown): void {
  write({ event, params });
}

/** Reports a question and gives the answer that the test has set for its kind. */
export function answer<Answer>(kind: string, params: unknown): Answer {
  report(kind, params ?? {});
  return structuredClone(answers[kind]) as Answer;
}

export async function serve(
  revision: string | undefined,
  operations: Record<string, (params: never) => Promise<unknown>>,
): Promise<void> {
  write({ result: { revision } });
  for await (const line of createInterface({ input: process.stdin })) {
    const { method, params } = JSON.parse(line);
    try {
      write({ result: await operations[method](params as never) });
    } catch (error) {
      write({ error: String(error) });
    }
  }
}
