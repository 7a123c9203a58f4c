/**
 * The singleton dialog. It is mounted above the page's content, so that a list refresh does not
 * unmount it, and it closes when the user leaves the page that opened it.
 */

import { type ComponentChildren, createContext, type VNode } from "preact";
import { useContext, useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError, ConnectionError, isConflict } from "../../api/client.ts";
import { getErrorMessage } from "../format.ts";
import { refreshAllQueries } from "../loading.ts";
import { ErrorBoundary } from "./error-boundary.tsx";
import { Form } from "./form.tsx";
import type { FormValues } from "./form-values.ts";

/** A string closes the dialog and is shown as a toast. An element replaces the form. */
export type DialogOutcome = string | VNode;

export interface DialogContent {
  title: string;
  isWide?: boolean | undefined;
  children: ComponentChildren;
}

interface DialogControls {
  /** Does nothing while the dialog is locked. */
  closeDialog(): void;
  setLocked(isLocked: boolean): void;
  showOutcome(outcome: DialogOutcome): void;
}

const DialogContext = createContext<DialogControls>(null as never);
const OpenContext = createContext<(content: DialogContent) => void>(null as never);

export const useDialog = () => useContext(DialogContext);
export const useOpenDialog = () => useContext(OpenContext);

function Dialog({
  title,
  isWide,
  children,
  onClosed,
}: DialogContent & { onClosed(message?: string): void }) {
  const element = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const [result, setResult] = useState<VNode>();
  const [isLocked, setLockedState] = useState(false);
  const isLockedRef = useRef(false);
  const [inputState, setInputState] = useState<"typed" | "warned">();
  const hasUnsavedInput = inputState !== undefined && !result;
  function handleEscape(event: Event) {
    const needsWarning = hasUnsavedInput && inputState === "typed";
    if (isLockedRef.current || needsWarning) event.preventDefault();
    if (needsWarning && !isLockedRef.current) setInputState("warned");
  }
  useLayoutEffect(() => {
    element.current?.showModal();
    // `showModal` scrolls to the first control, which may be the button at the end.
    element.current?.scrollTo(0, 0);
  }, []);
  useLayoutEffect(() => {
    const handleBeforeUnload = (event: Event) =>
      (isLockedRef.current || hasUnsavedInput) && event.preventDefault();
    function handleNavigation(event: HashChangeEvent) {
      if (!element.current?.open) return;
      if (!isLockedRef.current && (!hasUnsavedInput || confirm("Leave and discard your input?")))
        return element.current.close();
      event.stopImmediatePropagation();
      history.pushState(null, "", event.oldURL);
    }
    const listenerController = new AbortController();
    const { signal } = listenerController;
    addEventListener("beforeunload", handleBeforeUnload, { signal });
    // A capturing listener runs before the router's, so it can cancel the navigation.
    addEventListener("hashchange", handleNavigation, { signal, capture: true });
    return () => listenerController.abort();
  }, [hasUnsavedInput]);
  // Focus the result, not the Done button, so that a second Enter does not dismiss it unread.
  useLayoutEffect(
    () => element.current?.querySelector<HTMLElement>("[role=status]")?.focus(),
    [result],
  );
  const controls: DialogControls = {
    closeDialog: () => isLockedRef.current || element.current?.close(),
    setLocked(value) {
      isLockedRef.current = value;
      setLockedState(value);
    },
    showOutcome: (outcome) =>
      typeof outcome === "string" ? element.current?.close(outcome) : setResult(outcome),
  };
  return (
    <dialog
      ref={element}
      class={isWide ? "wide" : undefined}
      aria-labelledby={titleId}
      onInput={() => setInputState("typed")}
      onCancel={handleEscape}
      // Browsers close a dialog on a second Escape even if `cancel` was prevented, so reopen it
      // while locked.
      onClose={({ currentTarget }) =>
        isLockedRef.current ? currentTarget.showModal() : onClosed(currentTarget.returnValue)
      }
    >
      <h2 id={titleId}>{title}</h2>
      {inputState === "warned" && !result && (
        <p class="notice escape">Press Escape again to discard what you typed.</p>
      )}
      <DialogContext.Provider value={controls}>
        {result ? (
          <div role="status" tabIndex={-1}>
            {result}
            <div class="actions">
              <button
                type="button"
                class="primary"
                aria-disabled={isLocked}
                onClick={controls.closeDialog}
              >
                Done
              </button>
            </div>
          </div>
        ) : (
          <ErrorBoundary>{children}</ErrorBoundary>
        )}
      </DialogContext.Provider>
    </dialog>
  );
}

const TOAST_DURATION_MS = 8000;

export function DialogHost({ children }: { children: ComponentChildren }) {
  const [state, setState] = useState<{ content?: DialogContent; message?: string | undefined }>({});
  useEffect(() => {
    if (!state.message) return;
    const timer = setTimeout(() => setState({}), TOAST_DURATION_MS);
    return () => clearTimeout(timer);
  }, [state]);
  function handleClosed(message?: string) {
    setState({ message });
    // The button that opened the dialog may have unmounted with its row.
    if (!document.activeElement?.closest("main"))
      document.querySelector("main")?.focus({ preventScroll: true });
  }
  return (
    <OpenContext.Provider value={(content) => setState({ content })}>
      {children}
      {state.content && <Dialog {...state.content} onClosed={handleClosed} />}
      <output class="toast">{state.message}</output>
    </OpenContext.Provider>
  );
}

export interface DialogFormProps {
  submitLabel: string;
  isDestructive?: boolean | undefined;
  /** Performs the action. Resolving to undefined keeps the form open. */
  runAction(values: FormValues): Promise<DialogOutcome | undefined>;
  children?: ComponentChildren;
}

/** The dialog is locked while its request is in flight. */
export function DialogForm({ runAction, ...form }: DialogFormProps) {
  const { closeDialog, setLocked, showOutcome } = useDialog();
  async function handleSubmit(values: FormValues) {
    setLocked(true);
    try {
      const outcome = await runAction(values).finally(() => setLocked(false));
      if (outcome === undefined) return;
      showOutcome(outcome);
    } catch (error) {
      const isOutcomeUnknown =
        error instanceof ConnectionError || (error instanceof ApiError && error.status >= 500);
      if (!isOutcomeUnknown && !isConflict(error)) throw error;
      refreshAllQueries();
      if (!isOutcomeUnknown)
        throw new Error(`${getErrorMessage(error)} Cancel to see the current version.`);
      const cause = error instanceof ApiError ? error.message : "The gateway did not respond.";
      throw new Error(
        `${cause} The request may or may not have been applied, so check before you retry.`,
      );
    }
    refreshAllQueries();
  }
  return <Form {...form} onSubmit={handleSubmit} onCancel={closeDialog} />;
}
