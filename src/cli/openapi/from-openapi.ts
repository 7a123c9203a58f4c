import { formatTruncatedList } from "../../display/format.ts";
import { BOUNDS } from "../../policy/bounds.ts";
import { CliError } from "../errors.ts";
import { serializePolicy } from "../files/policy-file.ts";
import { printWarning } from "../output.ts";
import { readOperations } from "./document.ts";
import { convertOperations } from "./endpoints.ts";

const MAX_LISTED_OPERATIONS = 5;

/** Prints the endpoints as a policy file to stdout, and conversion warnings to stderr. */
export async function convertOpenApiFile(
  file: string,
  options: { basePath?: string; json?: boolean },
) {
  const { endpoints, warnings } = convertOperations(
    await readOperations(file, printWarning),
    options.basePath,
  );
  for (const [warning, operations] of warnings) {
    printWarning(`${warning}: ${formatTruncatedList(operations, MAX_LISTED_OPERATIONS, ", and")}.`);
  }
  const { length } = Object.keys(endpoints);
  if (length === 0) throw new CliError(`${file} has no operation that can be an endpoint.`);
  if (length > BOUNDS.endpoints)
    throw new CliError(
      `${file} has ${length} operations, and a gateway allows at most ${BOUNDS.endpoints} endpoints.`,
    );
  process.stdout.write(serializePolicy({ endpoints }, options.json ?? false));
}
