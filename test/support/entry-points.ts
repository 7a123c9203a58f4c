import { afterAll, beforeAll, describe } from "vitest";
import { bundleTestWorker } from "./bundle.ts";
import { startDeployment } from "./deployment.ts";

/** Runs the tests from `defineTests` against both the proxy and the middleware, in real workerd. */
export function describeEachEntryPoint(options, defineTests) {
  describe.each(["proxy", "middleware"])("through the %s", (entryPoint) => {
    /** `beforeAll` assigns the deployment's fields. `handle` is the origin's request handler. */
    const weir = { entryPoint, handle: undefined };
    beforeAll(async () => {
      const app =
        entryPoint === "middleware" &&
        (await bundleTestWorker("test/support/workers/forwarding-app.ts"));
      const handleOriginRequest = (request, response) => weir.handle(request, response);
      Object.assign(
        weir,
        await startDeployment({
          ...options,
          origin: handleOriginRequest,
          ...(app && { script: app.script }),
        }),
      );
    });
    afterAll(() => weir.stopServer());
    defineTests(weir);
  });
}
