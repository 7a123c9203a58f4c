/** True on `UI_URL`, where no page of the API can read web storage. The gateway sets the attribute. */
export const IS_UI_ORIGIN = document.documentElement.hasAttribute("data-ui-origin");

function accessStorage<Result>(runOperation: (storage: Storage) => Result): Result | undefined {
  try {
    return IS_UI_ORIGIN ? runOperation(sessionStorage) : undefined;
  } catch {
    // The browser has disabled web storage, so the token stays in memory.
    return undefined;
  }
}

/** Keeps a token across reloads of one tab. It stores nothing on any origin but `UI_URL`. */
export const createTokenStorage = (name: string) => ({
  readToken: () => accessStorage((storage) => storage.getItem(name)) ?? undefined,
  writeToken: (token: string) => accessStorage((storage) => storage.setItem(name, token)),
  clearToken: () => accessStorage((storage) => storage.removeItem(name)),
});
