/** Renders the parts of `text` that are between backticks as code. */
export const renderCodeSpans = (text: string) =>
  text
    .split(/`([^`]+)`/)
    .map((part, index) => (index % 2 === 1 ? <code key={index}>{part}</code> : part));
