import { type ComponentChildren, createContext } from "preact";
import { useContext, useEffect, useRef } from "preact/hooks";
import { getErrorMessage } from "../format.ts";
import { type QueryState, refreshAllQueries } from "../loading.ts";
import { ErrorBoundary } from "./error-boundary.tsx";

interface HeaderProps {
  title: string;
  actions?: ComponentChildren;
  note?: ComponentChildren;
  children?: ComponentChildren;
}

/** The name that ends the document's title. */
export const ProductNameContext = createContext("Weir");

export function Heading({ title, actions, note }: HeaderProps) {
  const productName = useContext(ProductNameContext);
  useEffect(() => {
    document.title = `${title} · ${productName}`;
  }, [title, productName]);
  return (
    <header class="heading">
      <div>
        <h1>{title}</h1>
        {note && <p class="muted">{note}</p>}
      </div>
      <div class="actions">{actions}</div>
    </header>
  );
}

export function Card({ title, actions, note, children }: HeaderProps) {
  return (
    <section class="card" aria-label={title}>
      <header>
        <div>
          <h2>{title}</h2>
          {note && <p class="muted">{note}</p>}
        </div>
        <div class="actions">{actions}</div>
      </header>
      <ErrorBoundary>{children}</ErrorBoundary>
    </section>
  );
}

export const Empty = ({ children }: { children: ComponentChildren }) => (
  <p class="empty">{children}</p>
);

type Tone = "good" | "warn" | "bad" | "plain";

export const Badge = ({
  tone = "plain",
  children,
}: {
  tone?: Tone;
  children: ComponentChildren;
}) => <span class={`badge ${tone}`}>{children}</span>;

export function Stat({
  label,
  value,
  tone = "plain",
}: {
  label: string;
  value: string;
  tone?: Tone;
}) {
  return (
    <div class={`stat ${tone}`}>
      <dt>{label}</dt>
      <dd>{value}</dd>
    </div>
  );
}

/** Shows a limit's utilization. `share` is from 0 to 1. */
export function Gauge({ share, label }: { share: number; label: string }) {
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "good";
  return <progress class={`gauge ${tone}`} value={Math.min(share, 1)} aria-label={label} />;
}

/**
 * While new inputs load, the previous value is rendered by the `children` that it was loaded for,
 * so that old rows never appear under new columns.
 */
export function QueryBoundary<T>({
  from,
  children,
}: {
  from: QueryState<T>;
  children: (value: T, isStale: boolean) => ComponentChildren;
}) {
  const renderValue = useRef(children);
  if (!from.isStale) renderValue.current = children;
  return (
    <>
      {from.error && (
        <p class="error" role="alert">
          {getErrorMessage(from.error)}{" "}
          <button type="button" class="link" onClick={refreshAllQueries}>
            Try again
          </button>
        </p>
      )}
      {from.value !== undefined
        ? renderValue.current(from.value, from.isStale)
        : !from.error && (
            <p class="empty" aria-busy="true">
              Loading…
            </p>
          )}
    </>
  );
}

const MAX_VISIBLE_CHANGES = 12;

/** Renders `lines` in the format of `formatDiffLines`. */
export function Changes({ lines }: { lines: string[] }) {
  const getLineTone = (line: string) => ({ "-": "bad", "+": "good" })[line.charAt(0)];
  const renderList = (listLines: string[]) => (
    <ul class="changes">
      {listLines.map((line) => (
        <li key={line} class={getLineTone(line)}>
          {line}
        </li>
      ))}
    </ul>
  );
  return (
    <div>
      {renderList(lines.slice(0, MAX_VISIBLE_CHANGES))}
      {lines.length > MAX_VISIBLE_CHANGES && (
        <details>
          <summary>{lines.length - MAX_VISIBLE_CHANGES} more</summary>
          {renderList(lines.slice(MAX_VISIBLE_CHANGES))}
        </details>
      )}
    </div>
  );
}
