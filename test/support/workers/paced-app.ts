/** Responds with the verdict of `take.wait`, or the name of its error. */
import { Hono } from "hono";
import { limiter } from "../../../src/limiter.ts";

export { Counter } from "../../../src/limiter.ts";

const takePermit = limiter({
  limits: [
    { name: "paced", limit: 3, window_seconds: 1 },
    { name: "total", limit: 6, window_seconds: 600 },
  ],
});

export default new Hono()
  .get("/wait", async (c) => {
    const { admitted } = await takePermit.wait("key", { timeoutMs: Number(c.req.query("ms")) });
    return c.json({ admitted, grantedAt: Date.now() });
  })
  .onError(({ name }, c) => c.json({ error: name }));
