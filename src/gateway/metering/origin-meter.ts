/** The meter `origin`, which takes usage from `Weir-Usage` or from a handler's `reportUsage`. */
import type { ResponseData } from "../../http/response-data.ts";
import type { Endpoint } from "../../policy/router.ts";
import { parseUsage, type Usage } from "../../policy/units.ts";
import { logWarning } from "../../runtime/log.ts";
import type { MeasuredUsage, RequestMeter } from "./request-meter.ts";

export class OriginMeter implements RequestMeter {
  readonly #reservation: Usage;
  readonly isAwaitingReport = false;
  reported: Usage | undefined;
  #isReportDeferred = false;
  readonly #requestId: string;

  constructor(requestId: string, { reserve }: Endpoint) {
    this.#requestId = requestId;
    this.#reservation = reserve ?? {};
  }

  getModel(): undefined {
    return undefined;
  }

  getReservation(): Usage {
    return this.#reservation;
  }

  get hasReport(): boolean {
    return this.reported !== undefined;
  }

  get isReportDeferred(): boolean {
    return this.#isReportDeferred && !this.reported;
  }

  hasFailed(isSuccessful: boolean): boolean {
    return !isSuccessful;
  }

  measureUsage(): MeasuredUsage {
    return { usage: this.reported ?? this.#reservation, isEstimated: !this.reported };
  }

  observeResponse(response: ResponseData) {
    const header = response.usageHeader;
    this.#isReportDeferred = header?.toLowerCase() === "later";
    if (header === undefined || this.#isReportDeferred) return { response };
    const parsedUsage = parseUsage(header);
    // A report with no reserved unit has misspelled names. Accepting it would charge nothing.
    const usage =
      parsedUsage && Object.keys(this.#reservation).some((unit) => Object.hasOwn(parsedUsage, unit))
        ? parsedUsage
        : undefined;
    if (!usage) logWarning("weir_usage_invalid", { request_id: this.#requestId });
    this.reported ??= usage;
    return { response };
  }
}
