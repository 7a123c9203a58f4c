/** Selects a table's layout from the measured width of its content. */
import { useLayoutEffect, useRef } from "preact/hooks";

/** Values of `data-layout` in table.css, from the widest to the narrowest. */
const LAYOUTS = ["wide", "whole-words", "medium", "narrow", "stacked"];

/** Applies the first of `LAYOUTS` in which the table does not overflow `container`. */
function selectLayout(container: HTMLElement | null): void {
  if (!container) return;
  // A shorter trial layout would otherwise clamp the page's scroll position.
  container.style.minHeight = `${container.offsetHeight}px`;
  for (const layout of LAYOUTS) {
    container.dataset.layout = layout;
    if (container.scrollWidth <= container.clientWidth) break;
  }
  container.style.minHeight = "";
}

/** Returns the ref of a table's container. The layout is selected on each render and resize. */
export function useTableLayout() {
  const containerRef = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const container = containerRef.current;
    if (!container) return;
    selectLayout(container);
    // Deferred, since resizing an observed element inside the callback raises an error event.
    const observer = new ResizeObserver(() =>
      requestAnimationFrame(() => selectLayout(containerRef.current)),
    );
    observer.observe(container);
    return () => observer.disconnect();
  });
  return containerRef;
}
