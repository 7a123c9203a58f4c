/** The customer portal's entry point: opens a session from a link, or from this tab's storage. */
import { render } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../../api/client.ts";
import { getErrorMessage } from "../format.ts";
import { NO_POLLING, useQuery } from "../loading.ts";
import { Empty, Heading, ProductNameContext } from "../parts/layout.tsx";
import { createTokenStorage } from "../token-storage.ts";
import { Brand, getProductName } from "./brand.tsx";
import {
  consumeLinkCode,
  createPortalClient,
  createPortalSession,
  type PortalSession,
} from "./session.ts";
import { Shell } from "./shell.tsx";

const tokenStorage = createTokenStorage("weir-portal-token");

const SESSION_ENDED = "Your session has ended";

type PortalState =
  | { status: "opening" }
  | { status: "open"; session: PortalSession }
  | {
      status: "closed";
      title: string;
      returnUrl?: string | null | undefined;
      retryOpen?(): void;
      detail?: string;
    };

function ClosedPage({
  title,
  returnUrl,
  retryOpen,
  detail,
}: Extract<PortalState, { status: "closed" }>) {
  const loadBranding = () => createPortalClient("none").call("getBranding", {});
  const branding = useQuery(loadBranding, [], NO_POLLING).value;
  return (
    <ProductNameContext.Provider value={getProductName(branding)}>
      <main class="sign-in card">
        <Brand branding={branding} />
        <Heading
          title={title}
          note={detail ?? "To continue, open the portal from your account page."}
        />
        {retryOpen && (
          <button type="button" class="primary" onClick={retryOpen}>
            Try again
          </button>
        )}
        {returnUrl && <a href={returnUrl}>Back to your account</a>}
      </main>
    </ProductNameContext.Provider>
  );
}

function Portal() {
  const [state, setState] = useState<PortalState>({ status: "opening" });
  const latestAttempt = useRef(0);

  function closeSession(title: string, returnUrl?: string | null) {
    latestAttempt.current++;
    tokenStorage.clearToken();
    setState({ status: "closed", title, returnUrl });
  }

  async function openSession({
    code,
    token,
  }: {
    code?: string | undefined;
    token?: string | undefined;
  }) {
    const attempt = ++latestAttempt.current;
    // A newer link may have been opened in this tab. Its session must not be affected.
    const isCurrent = () => attempt === latestAttempt.current;
    let [sessionToken, returnUrl] = [token, null as string | null];
    setState({ status: "opening" });
    try {
      if (code) {
        tokenStorage.clearToken();
        sessionToken = (await createPortalClient(code).call("exchangeLink", {})).token;
      }
      if (!isCurrent()) return;
      if (!sessionToken) return closeSession("You are not signed in");
      tokenStorage.writeToken(sessionToken);
      const client = createPortalClient(
        sessionToken,
        () => isCurrent() && closeSession(SESSION_ENDED, returnUrl),
      );
      const view = await client.call("getSession", {});
      returnUrl = view.return_url;
      if (isCurrent()) setState({ status: "open", session: createPortalSession(client, view) });
    } catch (error) {
      if (!isCurrent()) return;
      if (error instanceof ApiError && error.status === 401)
        return closeSession("This link has expired or was already used");
      const retryOpen = () => openSession(sessionToken ? { token: sessionToken } : { code });
      setState({
        status: "closed",
        title: "The portal did not load",
        detail: getErrorMessage(error),
        retryOpen,
      });
    }
  }

  useLayoutEffect(() => {
    const code = consumeLinkCode();
    void openSession(code ? { code } : { token: tokenStorage.readToken() });
    // A link that is opened in this tab changes only the fragment, so the page does not load again.
    addEventListener("hashchange", () => {
      const nextCode = consumeLinkCode();
      if (nextCode) void openSession({ code: nextCode });
    });
  }, []);

  if (state.status === "opening") return <Empty>Loading…</Empty>;
  if (state.status === "closed") return <ClosedPage {...state} />;
  const { session } = state;
  async function signOut() {
    // If the request fails, the token is still discarded locally, and expires on the server.
    await session.client.call("endSession", {}).catch(() => {});
    closeSession("You have signed out", session.return_url);
  }
  return <Shell key={latestAttempt.current} initialSession={session} onSignOut={signOut} />;
}

render(<Portal />, document.body);
