/**
 * Returns a `fetch` that calls `handleUnauthorized` on a 401. It sends no cookies, since the host's
 * cookies may be shared with the API's pages.
 */
export const createSessionFetch = (handleUnauthorized?: () => void) => async (request: Request) => {
  const response = await fetch(request, { credentials: "omit" });
  if (response.status === 401) handleUnauthorized?.();
  return response;
};
