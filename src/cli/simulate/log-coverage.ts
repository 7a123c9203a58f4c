/** Detects a log whose methods, paths or callers were misread, which would hide rejections. */
import { formatTruncatedList } from "../../display/format.ts";
import { CliError } from "../errors.ts";
import { sanitizeForTerminal } from "../output.ts";
import type { FieldNames } from "./formats/fields.ts";
import type { PlanRoutes } from "./routes.ts";

/** With fewer requests, one request per caller does not indicate a misread field. */
const MIN_REQUESTS_FOR_CALLER_CHECK = 100;

export class LogCoverage {
  #requestCount = 0;
  #pathCount = 0;
  #methodCount = 0;
  #firstRequest: string | undefined;

  addRequest(method: string | undefined, target: string | undefined): void {
    this.#requestCount++;
    if (method) this.#methodCount++;
    if (!target) return;
    this.#pathCount++;
    this.#firstRequest ??= sanitizeForTerminal(`${method ?? "GET"} ${target}`.slice(0, 300));
  }

  /** Throws if `--method` or `--path` names a field that no request has. */
  assertOverridesFound({ method, path }: FieldNames): void {
    if (method && this.#methodCount === 0)
      throw new CliError(`No request has the field "${method}" that --method names.`);
    if (path && this.#pathCount === 0)
      throw new CliError(`No request has the field "${path}" that --path names.`);
  }

  *listCallerWarnings(callerCount: number): Generator<string> {
    if (callerCount === this.#requestCount && callerCount >= MIN_REQUESTS_FOR_CALLER_CHECK)
      yield "Every request has a different caller. If the field is wrong, name another with --caller.";
  }

  *listRouteWarnings(routes: PlanRoutes): Generator<string> {
    if (!routes.needsPaths) return;
    if (this.#pathCount === 0) {
      yield `The log has no paths, so on ${routes.id} every request was treated as a request to an unlisted path. Name the field with --path.`;
      return;
    }
    const withoutPathCount = this.#requestCount - this.#pathCount;
    const withoutMethodCount = this.#requestCount - this.#methodCount;
    if (withoutPathCount > 0)
      yield `Requests with no path: ${withoutPathCount}. On ${routes.id}, they were treated as requests to an unlisted path. Name the field with --path.`;
    if (withoutMethodCount > 0 && routes.needsMethods)
      yield `Requests with no method: ${withoutMethodCount}. On ${routes.id}, they were treated as GET. Name the field with --method.`;
    if (routes.matchedEndpointIds.size === 0) {
      yield `No request matches any endpoint of ${routes.id}. The first was read as "${this.#firstRequest}". If that is wrong, name the fields with --method and --path.`;
      return;
    }
    const unmatchedIds = new Set(
      routes.plan.limits.flatMap(({ endpoint }) => (endpoint && endpoint !== "*" ? endpoint : [])),
    ).difference(routes.matchedEndpointIds);
    if (unmatchedIds.size > 0)
      yield `No request matches these endpoints, so their limits on ${routes.id} were not exercised: ${formatTruncatedList([...unmatchedIds])}.`;
  }
}
