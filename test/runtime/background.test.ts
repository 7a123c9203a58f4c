import { expect, it } from "vitest";
import { TrackedBackground } from "../../src/runtime/background.ts";

it("keeps a request alive until its last task ends, and reports a failed task", async () => {
  const registeredTasks = [];
  const background = new TrackedBackground({ waitUntil: (task) => registeredTasks.push(task) });
  const [first, second] = [Promise.withResolvers(), Promise.withResolvers()];
  background.waitUntil(first.promise);
  background.waitUntil(second.promise);
  let hasEnded = false;
  const ended = registeredTasks[0].then(() => {
    hasEnded = true;
  });

  first.reject(new Error("The first task failed."));
  await scheduler.wait(0);
  expect([hasEnded, background.isIdle]).toEqual([false, false]);
  await expect(registeredTasks[1]).rejects.toThrow("The first task failed.");

  second.resolve();
  await ended;
  expect([registeredTasks.length, background.isIdle]).toEqual([2, true]);
});
