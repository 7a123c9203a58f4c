import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { beforeAll, expect, it, onTestFinished } from "vitest";
import { bundleTestWorker } from "../support/bundle.ts";
import { startDeployment } from "../support/deployment.ts";
import { runCommand } from "../support/processes.ts";
import { countByStatus, runSequentially } from "../support/requests.ts";

/**
 * Inside the package directory, so that imports of the package name resolve to its build output.
 */
const EXAMPLES_DIRECTORY = join(".wrangler", "examples");

const page = await readFile("docs/library.md", "utf8");
const examples = [...page.matchAll(/```ts (\S+)\n(.*?)```/gs)].map(([, name, code]) => ({
  name,
  code,
}));

beforeAll(async () => {
  await mkdir(EXAMPLES_DIRECTORY, { recursive: true });
  for (const { name, code } of examples)
    await writeFile(join(EXAMPLES_DIRECTORY, `${name}.ts`), code);
  const config = {
    extends: "../../tsconfig.json",
    include: [],
    files: examples.map(({ name }) => `${name}.ts`),
  };
  await writeFile(join(EXAMPLES_DIRECTORY, "tsconfig.json"), JSON.stringify(config));
  expect(await runCommand("tsc", ["-p", "tsconfig.build.json"])).toMatchObject({ status: 0 });
});

it("compiles the examples against the built types", async () => {
  expect(await runCommand("tsc", ["-p", EXAMPLES_DIRECTORY])).toMatchObject({
    status: 0,
    stdout: "",
  });
});

it.each(examples)(
  "the example $name admits 20 requests and then rejects",
  async ({ name, code }) => {
    const { script, inputs } = await bundleTestWorker(join(EXAMPLES_DIRECTORY, `${name}.ts`));
    const isStandaloneLimiter = code.includes("weir-gateway/limiter");
    const weir = await startDeployment({ script, isStandaloneLimiter });
    onTestFinished(weir.stopServer);
    const customer = isStandaloneLimiter ? { secret: "unused" } : await weir.createCustomer("free");
    const headers = name === "identify" ? { Authorization: `Basic ${btoa("demo:demo")}` } : {};
    expect(
      countByStatus(
        await runSequentially(25, () => weir.sendRequest(customer, "/v1/hello", { headers })),
      ),
    ).toEqual({
      200: 20,
      429: 5,
    });
    expect(inputs.some((path) => /zod|admin|console|registry|standardwebhooks/.test(path))).toBe(
      !isStandaloneLimiter,
    );
  },
);
