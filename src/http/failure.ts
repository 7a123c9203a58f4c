import { CATALOGUE, type ErrorCode } from "./catalogue.ts";

/** One of Weir's own errors. A plain value, because a flood makes thousands a second. */
export interface Failure {
  code: ErrorCode;
  detail?: string;
  param?: string;
  retryMs?: number;
  /** The origin took the request before it failed. */
  mayHaveRun?: boolean;
  /** Further members of the body, such as `limit` or `amount_needed`. */
  extras?: Record<string, unknown>;
}

/** Carries a failure out of code that cannot return one. */
export class WeirError extends Error {
  override name = "WeirError";
  readonly failure: Failure;

  constructor(failure: Failure, options?: ErrorOptions) {
    super(failure.detail ?? CATALOGUE[failure.code].detail, options);
    this.failure = failure;
  }

  /** For sending from a Durable Object, where a thrown error would lose its class. */
  asValue(): { failure: Failure } {
    return { failure: this.failure };
  }
}

/** `message` reads on from the field's name, as in "must be a number". */
export function invalid(param: string, message: string): WeirError {
  const extras = { mistakes: [{ path: [param], message }] };
  return new WeirError({ code: "validation_error", param, detail: `${param} ${message}.`, extras });
}

export function notFound(kind: string, id: string): WeirError {
  return new WeirError({ code: "not_found", detail: `There is no ${kind} "${id}".` });
}

/** A fault in the deployment that only its operator can mend. The message says how. */
export function misconfigured(detail: string): WeirError {
  return new WeirError({ code: "unexpected_error", detail });
}
