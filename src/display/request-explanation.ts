import { ERROR_CATALOGUE, type ErrorCode } from "../http/catalogue.ts";

interface RequestOutcome {
  status: number;
  code: string | null;
  limit: string | null;
  detail: string | null;
  isReplayed: boolean;
  stream: string | null;
}

/** Returns the `explanation` of a request log entry. */
export function explainRequest({
  status,
  code,
  limit,
  detail,
  isReplayed,
  stream,
}: RequestOutcome): string {
  const error = code && Object.hasOwn(ERROR_CATALOGUE, code) && ERROR_CATALOGUE[code as ErrorCode];
  if (error) {
    const cause = limit ? `Rejected by the limit "${limit}".` : `${error.title}.`;
    return `${cause} ${detail ?? error.detail} The client's next step: ${error.advice}`;
  }
  if (isReplayed)
    return `The stored ${status} response for this Idempotency-Key was replayed. The origin received no request, and nothing was charged.`;
  if (stream === "failed")
    return `The origin responded with ${status}, then its body failed before the end.`;
  if (stream === "disconnected")
    return `The origin responded with ${status}, and the client disconnected before the end of the body.`;
  return `The request was allowed, and the response had status ${status}.`;
}
