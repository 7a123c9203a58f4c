/** Binds a text input to a URL parameter, which is the single source of the page's filters. */
import { useLayoutEffect, useState } from "preact/hooks";
import { ConnectionError } from "../../api/client.ts";
import { getErrorMessage } from "../format.ts";
import { getParam, setParams } from "../hash-route.ts";

const DEBOUNCE_MS = 150;
const RETRY_INTERVAL_MS = 2000;

/** Returns the text typed since the last navigation, or undefined if the URL's value applies. */
export function useDraftText() {
  const [draft, setDraft] = useState<string>();
  useLayoutEffect(() => {
    const discardDraft = () => setDraft(undefined);
    addEventListener("hashchange", discardDraft);
    return () => removeEventListener("hashchange", discardDraft);
  }, []);
  return [draft, setDraft] as const;
}

export interface UrlTextOptions {
  name: string;
  label: string;
  /** The URL parameter that stores the list's page cursors. */
  pageParam?: string;
  /** Maps typed text to the parameter's value. If it throws, the URL is left unchanged. */
  resolveText?(text: string): Promise<string>;
}

const unappliedLabels = new Set<string>();

/** Throws if a filter shows text that is not in the URL, and so not in the page's query. */
export function assertFiltersApplied(): void {
  const [label] = unappliedLabels;
  if (label) throw new Error(`The filter "${label}" is not applied. Correct or clear it first.`);
}

export function useUrlText({ name, label, pageParam = "page", resolveText }: UrlTextOptions) {
  const [draft, setDraft] = useDraftText();
  const [errorMessage, setErrorMessage] = useState<string>();
  useLayoutEffect(() => {
    setErrorMessage(undefined);
    if (draft === undefined) return;
    let isCancelled = false;
    async function applyDraft(text: string) {
      try {
        const value = text && resolveText ? await resolveText(text) : text;
        if (isCancelled) return;
        unappliedLabels.delete(label);
        setErrorMessage(undefined);
        if (value !== (getParam(name) ?? "")) setParams({ [name]: value, [pageParam]: undefined });
      } catch (error) {
        if (isCancelled) return;
        setErrorMessage(`Not applied. ${getErrorMessage(error)}`);
        if (error instanceof ConnectionError || Object(error).status >= 500)
          timer = setTimeout(() => applyDraft(text), RETRY_INTERVAL_MS);
      }
    }
    unappliedLabels.add(label);
    let timer = setTimeout(() => applyDraft(draft.trim()), DEBOUNCE_MS);
    return () => {
      isCancelled = true;
      clearTimeout(timer);
      unappliedLabels.delete(label);
    };
  }, [draft]);
  return { text: draft ?? getParam(name) ?? "", setText: setDraft, errorMessage };
}
