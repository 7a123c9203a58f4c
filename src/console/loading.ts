import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../api/client.ts";
import type { Page } from "../api/paging.ts";
import { getParamValues, setParams } from "./hash-route.ts";

const REFRESH_EVENT = "refresh";
const POLL_INTERVAL_MS = 5000;

/** Values of `pollIntervalMs` for expensive queries, and for data that is loaded once. */
export const [SLOW_POLL_INTERVAL_MS, NO_POLLING] = [15_000, 0];

const isNotFoundError = (error: unknown) => error instanceof ApiError && error.code === "not_found";

export const refreshAllQueries = () => dispatchEvent(new Event(REFRESH_EVENT));

export interface QueryState<T> {
  value: T | undefined;
  error: unknown;
  /** True while `value` belongs to the previous `inputs`. */
  isStale: boolean;
}

/**
 * Calls `loadValue` when `inputs` change, after every action, and every `pollIntervalMs` while the tab
 * is visible.
 */
export function useQuery<T>(
  loadValue: () => Promise<T>,
  inputs: unknown[],
  pollIntervalMs = POLL_INTERVAL_MS,
): QueryState<T> {
  const id = JSON.stringify(inputs);
  const [state, setState] = useState<{ id?: string; value?: T | undefined; error?: unknown }>({});
  useLayoutEffect(() => {
    let [latestLoadId, timer] = [0, 0];
    async function runQuery() {
      const loadId = ++latestLoadId;
      clearTimeout(timer);
      await loadValue().then(
        (value) => loadId === latestLoadId && setState({ id, value }),
        (error: unknown) =>
          loadId === latestLoadId &&
          setState((previous) => ({
            id,
            error,
            value: previous.id === id && !isNotFoundError(error) ? previous.value : undefined,
          })),
      );
      if (loadId === latestLoadId && pollIntervalMs)
        timer = window.setTimeout(pollQueryIfVisible, pollIntervalMs);
    }
    const pollQueryIfVisible = () => pollIntervalMs && !document.hidden && runQuery();
    const listenerController = new AbortController();
    addEventListener(REFRESH_EVENT, runQuery, listenerController);
    document.addEventListener("visibilitychange", pollQueryIfVisible, listenerController);
    void runQuery();
    return () => {
      latestLoadId++;
      clearTimeout(timer);
      listenerController.abort();
    };
  }, [id]);
  return { value: state.value, error: state.error, isStale: state.id !== id };
}

export interface PagedQueryState<Result> extends QueryState<Result> {
  goToPreviousPage: (() => void) | undefined;
  goToNextPage: (() => void) | undefined;
}

/** Loads a list one page at a time. The cursor stack is stored in the URL parameter `name`. */
export function usePagedQuery<Result extends Page<unknown>>(
  name: string,
  loadPage: (cursor?: string) => Promise<Result>,
  inputs: unknown[],
  pollIntervalMs?: number,
): PagedQueryState<Result> {
  const cursors = getParamValues(name);
  const queryState = useQuery(
    () => loadPage(cursors.at(-1)),
    [...inputs, cursors.at(-1)],
    pollIntervalMs,
  );
  const nextCursor = queryState.value?.next_cursor;
  return {
    ...queryState,
    goToPreviousPage:
      cursors.length > 0 ? () => setParams({ [name]: cursors.slice(0, -1) }) : undefined,
    goToNextPage: nextCursor
      ? () => queryState.isStale || setParams({ [name]: [...cursors, nextCursor] })
      : undefined,
  };
}

const DEBOUNCE_MS = 150;

/** Returns `value`, debounced by `DEBOUNCE_MS`. */
export function useDebouncedValue<T>(value: T): T {
  const [debouncedValue, setDebouncedValue] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setDebouncedValue(value), DEBOUNCE_MS);
    return () => clearTimeout(timer);
  }, [value]);
  return debouncedValue;
}

/** Returns true from the first render in which `pages` has several pages or `searchText` is set. */
export function useIsSearchable(pages: PagedQueryState<unknown>, searchText?: string): boolean {
  const isSearchable = useRef(false);
  isSearchable.current ||= Boolean(pages.goToPreviousPage || pages.goToNextPage || searchText);
  return isSearchable.current;
}
