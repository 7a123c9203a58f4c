import type { ComponentChildren } from "preact";
import { useErrorBoundary, useLayoutEffect } from "preact/hooks";
import { getErrorMessage } from "../format.ts";

/** Confines a render error to `children`. The error is reset when the URL changes. */
export function ErrorBoundary({ children }: { children: ComponentChildren }) {
  const [error, resetError] = useErrorBoundary((cause) => console.error(cause));
  useLayoutEffect(() => void (error && resetError()), [location.hash]);
  if (!error) return children;
  return (
    <p class="error" role="alert">
      This section failed to render: {getErrorMessage(error)}{" "}
      <button type="button" class="link" onClick={resetError}>
        Try again
      </button>
    </p>
  );
}
