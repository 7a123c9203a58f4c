/** The part of a Worker's execution context that lets a task outlive its request. */
export interface Background {
  waitUntil(task: Promise<unknown>): void;
}

/**
 * Tracks whether a request has background tasks that keep it alive after its client disconnects.
 */
export class TrackedBackground implements Background {
  readonly #context: Background;
  #pendingCount = 0;
  #resolveIdle: (() => void) | undefined;

  constructor(context: Background) {
    this.#context = context;
  }

  get isIdle(): boolean {
    return this.#pendingCount === 0;
  }

  /** Overlapping tasks share one call into the runtime. */
  waitUntil(task: Promise<unknown>): void {
    if (this.#pendingCount++ === 0)
      this.#context.waitUntil(
        new Promise<void>((resolve) => {
          this.#resolveIdle = resolve;
        }),
      );
    const finishTask = () => {
      if (--this.#pendingCount === 0) this.#resolveIdle?.();
    };
    task.then(finishTask, () => {
      // The runtime logs the rejection.
      this.#context.waitUntil(task);
      finishTask();
    });
  }
}

/**
 * Awaits every background task that `startTasks` registers. The tasks are also passed to
 * `background`.
 */
export async function awaitBackgroundTasks(
  background: Background,
  startTasks: (trackedBackground: Background) => void,
): Promise<void> {
  const pendingTasks: Promise<unknown>[] = [];
  startTasks({
    waitUntil(task) {
      background.waitUntil(task);
      pendingTasks.push(task);
    },
  });
  while (pendingTasks.length > 0) await pendingTasks.shift();
}
