import { WeirClient } from "../client/client.ts";
import { CliError } from "./errors.ts";
import { readProfile } from "./local/profile.ts";

const TIMEOUT_MS = 120_000;

/**
 * Creates a client for the gateway at WEIR_URL, or else for the one that `npm start` runs in the
 * current directory.
 */
export function createAdminClient(): WeirClient {
  const localProfile = readProfile();
  const url = process.env.WEIR_URL || localProfile?.url;
  if (!url)
    throw new CliError("Set WEIR_URL and WEIR_TOKEN, or run `npm start` in this directory.");
  const parsedUrl = URL.parse(url);
  if (!parsedUrl || !/^https?:$/.test(parsedUrl.protocol)) {
    throw new CliError("WEIR_URL must be the gateway's URL, such as https://api.example.com.");
  }
  // The local admin token is only ever sent to the local gateway.
  const token =
    process.env.WEIR_TOKEN?.trim() ||
    (parsedUrl.origin === localProfile?.url && localProfile.adminToken);
  if (!token) throw new CliError(`Set WEIR_TOKEN to an admin token of ${parsedUrl.origin}.`);
  if (!/^[ -~]+$/.test(token))
    throw new CliError("WEIR_TOKEN must be printable ASCII on one line.");
  return new WeirClient({ url: parsedUrl.origin, token, timeoutMs: TIMEOUT_MS });
}
