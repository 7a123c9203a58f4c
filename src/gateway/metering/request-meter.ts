/** A meter estimates a request's usage, and reads the actual usage from its response. */
import type { ResponseData } from "../../http/response-data.ts";
import type { Usage } from "../../policy/units.ts";
import type { ResponseFilter } from "../proxy/response-body.ts";
import type { UsageRecord } from "./usage-record.ts";

export interface MeasuredUsage {
  usage: Usage;
  isEstimated: boolean;
  /** For a model: the reconciled record, with the reported tier, speed and secondary models. */
  record?: UsageRecord;
}

export interface RequestMeter {
  /** Returns the request's maximum expected usage. */
  getReservation(): Usage;
  getModel(): string | undefined;
  readonly hasReport: boolean;
  /** The origin will report usage through the admin API. */
  readonly isReportDeferred: boolean;
  /** Usage cannot be estimated, and the report that contains it has not arrived yet. */
  readonly isAwaitingReport: boolean;
  /** Whether the response is an error that is not billed. `isSuccessful` describes its status. */
  hasFailed(isSuccessful: boolean): boolean;
  /** Returns the usage so far. `isComplete` means that the response was read to its end. */
  measureUsage(isComplete: boolean): MeasuredUsage;
  /** Returns the response for the client, and the filter to apply to its body. */
  observeResponse(response: ResponseData): { response: ResponseData; filter?: ResponseFilter };
}
