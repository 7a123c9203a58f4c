/** List filter controls. Each stores its value in the URL and resets the list to its first page. */
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { getParam, setParams } from "../hash-route.ts";
import { type Choices, Options } from "./fields.tsx";
import { type UrlTextOptions, useUrlText } from "./url-text.ts";

export interface FilterProps extends UrlTextOptions {
  choices?: Choices;
  isDate?: boolean;
}

function SelectFilter({ name, label, choices = [], pageParam = "page" }: FilterProps) {
  const value = getParam(name) ?? "";
  const isListed = choices.some(([choice]) => choice === value);
  return (
    <label class="field">
      <small>{label}</small>
      <select
        aria-label={label}
        value={value}
        onInput={({ currentTarget }) =>
          setParams({ [name]: currentTarget.value, [pageParam]: undefined })
        }
      >
        <Options choices={isListed ? choices : [...choices, [value, value]]} />
      </select>
    </label>
  );
}

function InputFilter({ isDate, ...options }: FilterProps) {
  const { text, setText, errorMessage } = useUrlText(options);
  const errorId = useId();
  const inputProps = {
    value: text,
    "aria-label": options.label,
    "aria-invalid": Boolean(errorMessage),
    "aria-describedby": errorId,
    onInput: ({ currentTarget }: { currentTarget: { value: string } }) =>
      setText(currentTarget.value),
  };
  return (
    <div class="field">
      <small aria-hidden="true">{options.label}</small>
      {isDate ? (
        <input type="date" {...inputProps} />
      ) : (
        <input type="text" autocomplete="off" {...inputProps} />
      )}
      {errorMessage && (
        <small id={errorId} class="field-error" role="alert">
          {errorMessage}
        </small>
      )}
    </div>
  );
}

export const Filter = (props: FilterProps) =>
  props.choices ? <SelectFilter {...props} /> : <InputFilter {...props} />;

/** A page's main search input. It is focused on mount. */
export function SearchBox({
  label,
  value,
  onInput,
}: {
  label: string;
  value: string;
  onInput(text: string): void;
}) {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => input.current?.focus({ preventScroll: true }), []);
  return (
    <input
      ref={input}
      type="search"
      aria-label={label}
      placeholder={label}
      autocomplete="off"
      value={value}
      onInput={({ currentTarget }) => onInput(currentTarget.value)}
    />
  );
}

/** Returns the selected date range. The `to` URL parameter is inclusive, so one day is added. */
export function getSelectedDateRange(): { from: string | undefined; to: string | undefined } {
  const lastDay = Date.parse(getParam("to") ?? "");
  return {
    from: getParam("from"),
    to: lastDay ? new Date(lastDay + 86_400_000).toISOString() : undefined,
  };
}

export const DayFilters = ({ pageParam = "page" }: { pageParam?: string }) => (
  <>
    <Filter name="from" label="From (UTC)" isDate pageParam={pageParam} />
    <Filter name="to" label="Through (UTC)" isDate pageParam={pageParam} />
  </>
);
