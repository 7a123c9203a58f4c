/** A logged request's details, and the lookup by id, for the console and the portal. */

import type { ComponentChildren } from "preact";
import { useId, useState } from "preact/hooks";
import { REQUEST_ID_PATTERN } from "../../http/request-id.ts";
import { formatCount, formatTimestamp, formatUsage } from "../format.ts";
import { renderCodeSpans } from "./code-spans.tsx";
import { useAmountFormatter } from "./currency.ts";
import { Card } from "./layout.tsx";
import { getRequestHref, type LoggedRequest, RequestStatus } from "./request-list.tsx";
import { useDraftText } from "./url-text.ts";

interface RequestDetailsProps {
  entry: LoggedRequest;
  /** Maps a label to its content. Replaces the row with that label, or adds one. */
  extraRows?: Record<string, ComponentChildren>;
}

/** Explains `entry` and lists its fields. A row with no content is omitted. */
export function RequestDetails({ entry, extraRows }: RequestDetailsProps) {
  const formatAmount = useAmountFormatter();
  const rows = {
    Request: <code>{`${entry.method} ${entry.path}`}</code>,
    When: formatTimestamp(entry.at),
    Latency: `${formatCount(entry.latency_ms)} ms`,
    Endpoint: entry.endpoint,
    Key: entry.key,
    Limit: entry.limit,
    Usage: entry.usage && formatUsage(entry.usage),
    Charge: entry.charge !== null && formatAmount(entry.charge),
    ...extraRows,
  };
  return (
    <Card title="What happened" actions={<RequestStatus entry={entry} />}>
      <p>{renderCodeSpans(entry.explanation)}</p>
      <dl class="request-fields">
        {Object.entries(rows)
          .filter(([, content]) => content)
          .map(([label, content]) => (
            <div key={label}>
              <dt class="muted">{label}</dt>
              <dd>{content}</dd>
            </div>
          ))}
      </dl>
    </Card>
  );
}

/** Opens the entry whose id is in the submitted text. Only the id enters the URL. */
export function RequestSearch() {
  const [text = "", setText] = useDraftText();
  const [rejectedText, setRejectedText] = useState<string>();
  const isRejected = text !== "" && text === rejectedText;
  const errorId = useId();
  function openEntry(event: Event) {
    event.preventDefault();
    const id = text
      .toLowerCase()
      .split(/\W+/)
      .find((word) => REQUEST_ID_PATTERN.test(word));
    if (!id) return setRejectedText(text);
    setText(undefined);
    location.hash = getRequestHref(id);
  }
  return (
    <form class="request-search" onSubmit={openEntry}>
      <input
        type="text"
        enterkeyhint="go"
        autocomplete="off"
        aria-label="Find a request"
        placeholder="Find a request by id"
        aria-invalid={isRejected}
        aria-describedby={errorId}
        value={text}
        onInput={({ currentTarget }) => setText(currentTarget.value)}
      />
      {isRejected && (
        <small id={errorId} class="field-error" role="alert">
          A request id is req_ and 32 hex digits, from the X-Request-Id header.
        </small>
      )}
    </form>
  );
}
