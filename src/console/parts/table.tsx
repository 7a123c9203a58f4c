import type { ComponentChildren } from "preact";
import type { Page } from "../../api/paging.ts";
import type { PagedQueryState } from "../loading.ts";
import { Empty, QueryBoundary } from "./layout.tsx";
import { useTableLayout } from "./table-layout.ts";

interface TableProps<Item> {
  /** Maps each heading to its cell renderer. A heading that starts with `>` is right-aligned. */
  columns: Record<string, (item: Item) => ComponentChildren>;
  empty: ComponentChildren;
}

export function Table<Item>({
  items,
  columns,
  empty,
  isBusy,
}: TableProps<Item> & { items: Item[]; isBusy?: boolean }) {
  const containerRef = useTableLayout();
  if (items.length === 0) return <Empty>{empty}</Empty>;
  const columnSpecs = Object.entries(columns).map(([heading, renderCell]) => ({
    label: heading.replace(/^>/, ""),
    align: heading.startsWith(">") ? "right" : undefined,
    renderCell,
  }));
  return (
    <div class="table" ref={containerRef}>
      <table aria-busy={isBusy || undefined}>
        <thead>
          <tr>
            {columnSpecs.map(({ label, align }) => (
              <th key={label} scope="col" class={align}>
                {label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {items.map((item, index) => (
            <tr key={Object(item).id ?? index}>
              {columnSpecs.map(({ label, align, renderCell }) => (
                <td key={label} class={align} data-label={label}>
                  <div>{renderCell(item)}</div>
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export function PagedTable<Item>({
  pages,
  ...tableProps
}: TableProps<Item> & { pages: PagedQueryState<Page<Item>> }) {
  const { goToPreviousPage, goToNextPage, isStale: isBusy, value } = pages;
  return (
    <>
      <QueryBoundary from={pages}>
        {({ data }, isStale) => <Table items={data} isBusy={isStale} {...tableProps} />}
      </QueryBoundary>
      {(goToPreviousPage || goToNextPage || (isBusy && value)) && (
        <nav class="actions pager" aria-label="Pages">
          {/* With `disabled`, the Next button would lose focus on the last page. */}
          <button type="button" aria-disabled={!goToPreviousPage} onClick={goToPreviousPage}>
            Previous
          </button>
          <button type="button" aria-disabled={!goToNextPage} onClick={goToNextPage}>
            Next
          </button>
        </nav>
      )}
    </>
  );
}
