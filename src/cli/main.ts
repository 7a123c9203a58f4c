#!/usr/bin/env node
import { enableCompileCache } from "node:module";

// The cache applies only to modules loaded afterwards, so the import is dynamic. In a checkout it
// also stores the result of type stripping, which is most of the start-up time.
enableCompileCache();
await import("./program.ts");
