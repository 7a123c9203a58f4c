import { useContext, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { formatMoney } from "../../api/money.ts";
import { numberFormat } from "../number-format.ts";
import { FieldErrorsContext } from "./form.tsx";

/** Pairs of option value and label. */
export type Choices = [string, string][];

interface FieldProps {
  name: string;
  label: string;
  initial?: string | number | boolean | null | undefined;
  hint?: string | undefined;
  choices?: Choices;
  /** The ID of a shared `datalist`, for options too numerous to repeat in each field. */
  list?: string;
  isSecret?: boolean;
  onChange?(value: string): void;
}

export const Options = ({ choices }: { choices: Choices }) =>
  choices.map(([choice, text]) => (
    <option key={choice} value={choice}>
      {text}
    </option>
  ));

export function Field({
  name,
  label,
  initial,
  hint,
  choices,
  list,
  isSecret,
  onChange,
}: FieldProps) {
  const id = useId();
  const fieldError = useContext(FieldErrorsContext)[name];
  const initialValue =
    typeof initial === "number" && !choices
      ? numberFormat.formatInput(initial)
      : String(initial ?? choices?.[0]?.[0] ?? "");
  const [value, setValue] = useState(initialValue);
  const containerRef = useRef<HTMLDivElement>(null);
  // Autofocus the first field of a form, or of a newly added row.
  useLayoutEffect(() => {
    const isFieldFocused = document.activeElement?.matches("form .field *");
    if (!isFieldFocused && !containerRef.current?.closest("dialog:not([open])"))
      containerRef.current?.querySelector<HTMLElement>("input, select")?.focus();
  }, []);
  const controlProps = {
    id,
    name,
    value,
    "aria-invalid": Boolean(fieldError),
    "aria-describedby": `${id}-note`,
    onInput({ currentTarget }: { currentTarget: { value: string } }) {
      setValue(currentTarget.value);
      onChange?.(currentTarget.value);
    },
  };
  return (
    <div class="field" ref={containerRef}>
      <label for={id}>{label}</label>
      {choices ? (
        <select {...controlProps}>
          <Options choices={choices} />
        </select>
      ) : isSecret ? (
        <input {...controlProps} type="password" autocomplete="off" />
      ) : (
        <input
          {...controlProps}
          type="text"
          list={list}
          autocomplete="off"
          autocapitalize="off"
          spellcheck={false}
          onFocus={({ currentTarget }) => value === initialValue && currentTarget.select()}
        />
      )}
      <small id={`${id}-note`} class={fieldError ? "field-error" : "muted"}>
        {fieldError ? `${label} ${fieldError}.` : hint}
      </small>
    </div>
  );
}

export const formatMoneyInput = (millionths: number | null | undefined) =>
  typeof millionths === "number" ? numberFormat.formatInput(formatMoney(millionths)) : "";

export const toChoices = (ids: readonly string[]): Choices => ids.map((id) => [id, id]);

export const BOOLEAN_CHOICES: Choices = [
  ["false", "No"],
  ["true", "Yes"],
];

export function MetadataField({ initial }: { initial: Record<string, string> | null | undefined }) {
  const hint = 'Strings that the origin is sent, such as {"tier": "gold"}. Optional.';
  return (
    <Field
      name="metadata"
      label="Metadata"
      initial={initial && JSON.stringify(initial)}
      hint={hint}
    />
  );
}
