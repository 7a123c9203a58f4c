/** The long crash drill: npm run drill [-- kills] */
import { OFFLINE_ENV } from "../../src/cli/wrangler.ts";
import { buildDeployment } from "../support/prepare-deployment.ts";
import { runCrashDrill } from "./crash-drill.ts";

const kills = Number(process.argv[2] ?? 50);
if (!Number.isInteger(kills) || kills < 1 || kills > 500)
  throw new Error(`kills must be an integer from 1 to 500, got ${process.argv[2]}.`);

Object.assign(process.env, OFFLINE_ENV);
const { script, template, remove: removeDeployment } = await buildDeployment();
const report = await runCrashDrill({ script, stateDir: template, kills }).finally(removeDeployment);
console.log({ kills, ...report });
process.exit(Object.values(report.faults).some(Boolean) ? 1 : 0);
