export { default } from "../../test/support/workers/surge.ts";
