/**
 * Starts a new isolate from the script named in the request path, and returns its first response.
 */
interface Env {
  LOADER: WorkerLoader;
  SCRIPTS: Record<string, string>;
  COMPATIBILITY_DATE: string;
}

export default {
  fetch(request: Request, { LOADER, SCRIPTS, COMPATIBILITY_DATE }: Env) {
    const script = SCRIPTS[new URL(request.url).pathname.slice(1)];
    const worker = LOADER.get(crypto.randomUUID(), () => ({
      compatibilityDate: COMPATIBILITY_DATE,
      mainModule: "worker.js",
      modules: { "worker.js": script },
      // `/_weir/errors` only requires the bindings to be defined.
      env: { DB: {}, COUNTER: {}, ACCOUNT: {}, NOTIFIER: {} },
    }));
    return worker.getEntrypoint().fetch("http://weir/_weir/errors");
  },
};
