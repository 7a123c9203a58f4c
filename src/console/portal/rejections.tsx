import type { PortalResult } from "../../api/portal-operations.ts";
import { ERROR_CATALOGUE, type ErrorCode } from "../../http/catalogue.ts";
import { formatCount, formatDateTime } from "../format.ts";
import { createHref, getParam } from "../hash-route.ts";
import { useQuery } from "../loading.ts";
import { renderCodeSpans } from "../parts/code-spans.tsx";
import { Card, Empty, QueryBoundary } from "../parts/layout.tsx";
import { usePortalSession } from "./session.ts";

/** A line's `reason` is a limit's name if it counts `refused`, and otherwise an error code. */
function Rejection({ line }: { line: PortalResult<"getUsage">["data"][number] }) {
  const { key, key_name, reason = "", refused, denied, last_at } = line;
  const error =
    refused === 0 && Object.hasOwn(ERROR_CATALOGUE, reason)
      ? ERROR_CATALOGUE[reason as ErrorCode]
      : undefined;
  const filters = error ? { key, code: reason } : { key, status: refused > 0 ? "429" : undefined };
  return (
    <li>
      <div class="spread">
        <strong>
          {error?.title ?? (refused > 0 ? `The limit "${reason}" was used up` : reason)}
        </strong>
        <a class="figure" href={createHref(["requests"], filters)}>
          {formatCount(refused + denied)} rejected
        </a>
      </div>
      <p>
        {error
          ? renderCodeSpans(`${error.detail} ${error.advice}`)
          : refused > 0 && "Retry after it renews."}
      </p>
      <small class="muted">
        {[key_name || key, `last on ${formatDateTime(last_at)}`].filter(Boolean).join(" · ")}
      </small>
    </li>
  );
}

export function Rejections() {
  const { client } = usePortalSession();
  const key = getParam("key");
  async function loadRejections() {
    const reports = await Promise.all(
      (["refused", "denied"] as const).map((top) =>
        client.call("getUsage", { query: { key, top, by: "key,reason", limit: 3 } }),
      ),
    );
    return reports
      .flatMap(({ data }) => data)
      .toSorted((a, b) => b.last_at.localeCompare(a.last_at));
  }
  return (
    <Card title="Rejected requests" note="The most frequent causes in the last 24 hours">
      <QueryBoundary from={useQuery(loadRejections, [key])}>
        {(lines) =>
          lines.length === 0 ? (
            <Empty>No request was rejected.</Empty>
          ) : (
            <ul class="rejections">
              {lines.map((line, index) => (
                <Rejection key={index} line={line} />
              ))}
            </ul>
          )
        }
      </QueryBoundary>
    </Card>
  );
}
