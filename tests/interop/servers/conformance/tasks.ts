// Tools for the tasks extension, which only the modern era has.

import { setTimeout as sleep } from "node:timers/promises";
import { type CallToolResult, INTERNAL_ERROR, type McpServer, type ServerContext } from "@modelcontextprotocol/server";
import {
  declaresTasksExtension,
  InMemoryTaskStore,
  type TaskHandle,
  TasksExtension,
} from "@modelcontextprotocol/server/ext/tasks";
import { z } from "zod";
import { say } from "./content.ts";
import { answers, askConfirmation, askName, unanswered } from "./questions.ts";
import { addPlainTools } from "./tools.ts";

const store = new InMemoryTaskStore();
export const tasks = new TasksExtension(store, { defaultPollIntervalMs: 100 });

async function inBackground(
  context: ServerContext,
  work: (task: TaskHandle) => Promise<CallToolResult>,
): Promise<CallToolResult> {
  const created = await tasks.create(context);
  const task = store.handle(created.taskId);
  work(task)
    .then((result) => task.complete(result))
    .catch(async (error: unknown) => {
      if (!task.signal.aborted) await task.fail({ code: INTERNAL_ERROR, message: String(error) });
    });
  return created;
}

export function addTaskTools(server: McpServer): void {
  server.registerTool(
    "slow_compute",
    { description: "Waits, as a task if the client has them", inputSchema: z.object({ seconds: z.number() }) },
    ({ seconds }, context) => {
      const wait = ({ signal }: { signal: AbortSignal }) => sleep(seconds * 1000, say("Waited"), { signal });
      return declaresTasksExtension(context) ? inBackground(context, wait) : wait(context.mcpReq);
    },
  );
  addPlainTools(server, {
    failing_job: (context) => inBackground(context, async () => ({ ...say("The job failed"), isError: true })),
    protocol_error_job: (context) => inBackground(context, () => Promise.reject(new Error("The job broke"))),
    confirm_delete: (context) =>
      inBackground(context, async (task) => say(JSON.stringify(await task.requireInput({ askConfirmation })))),
    multi_input: (context) =>
      inBackground(context, async (task) => say(JSON.stringify(await task.requireInput({ askName, askConfirmation })))),
    test_tool_with_task: (context) =>
      unanswered(context, { user_name: askName }) ?? inBackground(context, async () => say(answers(context))),
  });
}
