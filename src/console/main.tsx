import { render } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import type { OperationName } from "../api/routes.ts";
import { SLOW_POLL_INTERVAL_MS, useQuery } from "./loading.ts";
import { Audit } from "./pages/audit.tsx";
import { Endpoints } from "./pages/endpoints.tsx";
import { Incidents } from "./pages/incidents.tsx";
import { OrgPage } from "./pages/org.tsx";
import { Orgs } from "./pages/orgs.tsx";
import { Origins } from "./pages/origins.tsx";
import { Overview } from "./pages/overview.tsx";
import { PlanPage } from "./pages/plan.tsx";
import { Plans } from "./pages/plans.tsx";
import { RequestPage, Requests } from "./pages/requests.tsx";
import { SignIn } from "./pages/sign-in.tsx";
import { Tokens } from "./pages/tokens.tsx";
import { UsagePage } from "./pages/usage.tsx";
import { CurrencyContext } from "./parts/currency.ts";
import { DialogHost } from "./parts/dialog.tsx";
import { ErrorBoundary } from "./parts/error-boundary.tsx";
import { Empty } from "./parts/layout.tsx";
import { type Section, SectionLinks, useSectionRouter } from "./parts/navigation.tsx";
import { RequestSearch } from "./parts/request-details.tsx";
import { createSession, type Session, SessionContext, signIn } from "./session.ts";
import { createTokenStorage } from "./token-storage.ts";

const SECTIONS: (Section & { requiredOperation: OperationName })[] = [
  { path: "overview", label: "Overview", requiredOperation: "getUsage", Page: Overview },
  {
    path: "orgs",
    label: "Organizations",
    requiredOperation: "listOrgs",
    Page: Orgs,
    ItemPage: OrgPage,
  },
  {
    path: "requests",
    label: "Requests",
    requiredOperation: "listRequests",
    Page: Requests,
    ItemPage: RequestPage,
  },
  { path: "incidents", label: "Incidents", requiredOperation: "getUsage", Page: Incidents },
  { path: "usage", label: "Usage", requiredOperation: "getUsage", Page: UsagePage },
  {
    path: "plans",
    label: "Plans",
    requiredOperation: "listPlans",
    Page: Plans,
    ItemPage: PlanPage,
  },
  { path: "endpoints", label: "Endpoints", requiredOperation: "listEndpoints", Page: Endpoints },
  { path: "origins", label: "Origins", requiredOperation: "listOrigins", Page: Origins },
  { path: "tokens", label: "Tokens", requiredOperation: "listTokens", Page: Tokens },
  { path: "audit", label: "Audit log", requiredOperation: "listAudit", Page: Audit },
];

function Shell({ initialSession, onSignOut }: { initialSession: Session; onSignOut(): void }) {
  const { admin, actor: initialActor } = initialSession;
  // Another admin can change the token's role at any time.
  const currentActor = useQuery(() => admin.call("whoami", {}), [], SLOW_POLL_INTERVAL_MS).value;
  const session = currentActor ? createSession(admin, currentActor) : initialSession;
  const visibleSections = SECTIONS.filter(({ requiredOperation }) =>
    session.canPerform(requiredOperation),
  );
  const { section, page, mainRef } = useSectionRouter(visibleSections);
  return (
    <SessionContext.Provider value={session}>
      <CurrencyContext.Provider value={session.actor.currency}>
        <DialogHost>
          <header class="bar">
            <span class="brand">Weir</span>
            <SectionLinks sections={visibleSections} current={section} />
            {session.canPerform("getRequest") && <RequestSearch />}
            <span class="muted actor">
              {session.actor.name} · {session.actor.role}
            </span>
            <button type="button" class="link" onClick={onSignOut}>
              Sign out
            </button>
          </header>
          <main ref={mainRef} tabIndex={-1}>
            {session.actor.role !== initialActor.role && (
              <p class="notice" role="status">
                This token's role changed from {initialActor.role} to {session.actor.role}, so
                different actions are available.
              </p>
            )}
            <ErrorBoundary key={section?.path}>
              {page ?? (
                <Empty>This token cannot use the console. Sign in with an admin token.</Empty>
              )}
            </ErrorBoundary>
          </main>
        </DialogHost>
      </CurrencyContext.Provider>
    </SessionContext.Provider>
  );
}

const tokenStorage = createTokenStorage("weir-admin-token");

interface ConsoleState {
  session?: Session;
  isRevoked?: boolean;
  isRestoring?: boolean;
}

function Console() {
  const [{ session, isRevoked, isRestoring }, setState] = useState<ConsoleState>(() => ({
    isRestoring: tokenStorage.readToken() !== undefined,
  }));
  function handleUnauthorized() {
    tokenStorage.clearToken();
    setState((state) => (state.session || state.isRestoring ? { isRevoked: true } : state));
  }
  async function startSession(token: string) {
    setState({ session: await signIn(token, handleUnauthorized) });
    tokenStorage.writeToken(token);
  }
  function signOut() {
    tokenStorage.clearToken();
    setState({});
  }
  useLayoutEffect(() => {
    const token = tokenStorage.readToken();
    if (token)
      startSession(token).catch(() => setState((state) => ({ ...state, isRestoring: false })));
  }, []);
  if (isRestoring) return <Empty>Signing in…</Empty>;
  if (session) return <Shell initialSession={session} onSignOut={signOut} />;
  return <SignIn isRevoked={isRevoked} onToken={startSession} />;
}

render(<Console />, document.body);
