import { type ComponentChildren, createContext } from "preact";
import { useRef, useState } from "preact/hooks";
import { assignErrors } from "./field-errors.ts";
import { FormValues } from "./form-values.ts";

/** Error messages by field name, which is the field's path in the request body. */
export const FieldErrorsContext = createContext<Record<string, string>>({});

export const scrollIntoView = (element: HTMLElement | null) =>
  element?.scrollIntoView({ block: "nearest" });

interface FormProps {
  submitLabel: string;
  isDestructive?: boolean | undefined;
  onSubmit(values: FormValues): Promise<unknown>;
  onCancel?(): void;
  children?: ComponentChildren;
}

export function Form({ submitLabel, isDestructive, onSubmit, onCancel, children }: FormProps) {
  const [state, setState] = useState<{
    fieldErrors?: Record<string, string>;
    formError?: string | undefined;
  }>({});
  // A ref, not state, since a second Enter can arrive before the next render.
  const isSubmitting = useRef(false);

  async function submitForm(form: HTMLFormElement, submitter: HTMLElement | null) {
    if (isSubmitting.current) return;
    isSubmitting.current = true;
    setState({});
    try {
      await onSubmit(new FormValues(new FormData(form, submitter)));
      setState({});
    } catch (error) {
      const { firstField, ...errors } = assignErrors(form, error);
      setState(errors);
      firstField?.focus();
    } finally {
      isSubmitting.current = false;
    }
  }

  return (
    <form
      noValidate
      onSubmit={(event) => {
        event.preventDefault();
        void submitForm(event.currentTarget, event.submitter);
      }}
    >
      <FieldErrorsContext.Provider value={state.fieldErrors ?? {}}>
        {children}
      </FieldErrorsContext.Provider>
      {state.formError && (
        <p class="error" role="alert" ref={scrollIntoView}>
          {state.formError}
        </p>
      )}
      <div class="actions">
        {onCancel && (
          <button type="button" aria-disabled={isSubmitting.current} onClick={onCancel}>
            Cancel
          </button>
        )}
        <button
          type="submit"
          class={isDestructive ? "danger" : "primary"}
          aria-disabled={isSubmitting.current}
        >
          {isSubmitting.current ? "Working…" : submitLabel}
        </button>
      </div>
    </form>
  );
}
