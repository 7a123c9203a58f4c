import type { PortalOperationName } from "../../api/portal-routes.ts";
import { SLOW_POLL_INTERVAL_MS, useQuery } from "../loading.ts";
import { CurrencyContext } from "../parts/currency.ts";
import { DialogHost } from "../parts/dialog.tsx";
import { ErrorBoundary } from "../parts/error-boundary.tsx";
import { ProductNameContext } from "../parts/layout.tsx";
import { type Section, SectionLinks, useSectionRouter } from "../parts/navigation.tsx";
import { BillingPage } from "./billing.tsx";
import { Brand, getProductName } from "./brand.tsx";
import { KeysPage } from "./keys.tsx";
import { OverviewPage } from "./overview.tsx";
import { RequestPage, RequestsPage } from "./requests.tsx";
import { createPortalSession, type PortalSession, PortalSessionContext } from "./session.ts";
import { UsagePage } from "./usage.tsx";

/** A section is shown if the session can perform any of its `operations`. */
const SECTIONS: (Section & { operations: PortalOperationName[] })[] = [
  {
    path: "overview",
    label: "Overview",
    operations: ["getLimits", "getBalance", "listLimitRequests"],
    Page: OverviewPage,
  },
  { path: "keys", label: "Keys", operations: ["listKeys", "createKey"], Page: KeysPage },
  { path: "usage", label: "Usage", operations: ["getUsage"], Page: UsagePage },
  {
    path: "requests",
    label: "Requests",
    operations: ["listRequests"],
    Page: RequestsPage,
    ItemPage: RequestPage,
  },
  {
    path: "billing",
    label: "Billing",
    operations: ["getBalance", "setAutoRecharge"],
    Page: BillingPage,
  },
];

export function Shell({
  initialSession,
  onSignOut,
}: {
  initialSession: PortalSession;
  onSignOut(): void;
}) {
  const { client } = initialSession;
  // The organization's plan or status can change during a session.
  const view = useQuery(() => client.call("getSession", {}), [], SLOW_POLL_INTERVAL_MS).value;
  const session = view ? createPortalSession(client, view) : initialSession;
  const sections = SECTIONS.filter(({ operations }) => operations.some(session.canPerform));
  const { section, page, mainRef } = useSectionRouter(sections);
  return (
    <PortalSessionContext.Provider value={session}>
      <ProductNameContext.Provider value={getProductName(session.branding)}>
        <CurrencyContext.Provider value={session.currency}>
          <DialogHost>
            <header class="bar">
              <Brand branding={session.branding} />
              <SectionLinks sections={sections} current={section} />
              <div class="actions">
                {session.return_url && <a href={session.return_url}>Your account</a>}
                <button type="button" class="link" onClick={onSignOut}>
                  Sign out
                </button>
              </div>
            </header>
            <main ref={mainRef} tabIndex={-1}>
              {session.org.status !== "active" && (
                <p class="error" role="status">
                  Your account's status is {session.org.status}, so API requests are rejected and
                  nothing can be changed here.
                </p>
              )}
              <ErrorBoundary key={section?.path}>
                {page ?? <p class="empty">This session has no permission to view any page.</p>}
              </ErrorBoundary>
            </main>
          </DialogHost>
        </CurrencyContext.Provider>
      </ProductNameContext.Provider>
    </PortalSessionContext.Provider>
  );
}
