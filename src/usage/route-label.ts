/**
 * Stored format: a usage row's `endpoint` is a route label, `endpointId/originName`, so that
 * rerouting an endpoint does not change its history. A row of 0.2.0 has only the endpoint's id.
 */
import { UNLISTED } from "../policy/terms.ts";

/** No endpoint id or origin name contains it. */
export const LABEL_SEPARATOR = "/";
export const DEFAULT_ORIGIN_NAME = "default";

export interface RoutedEndpoint {
  id: string;
  origin?: string | null | undefined;
}

const labelCache = new WeakMap<RoutedEndpoint, string>();

const joinRouteLabel = ({ id, origin }: RoutedEndpoint) =>
  id + LABEL_SEPARATOR + (origin ?? DEFAULT_ORIGIN_NAME);

export const formatRouteLabel = (endpoint: RoutedEndpoint | undefined) =>
  endpoint ? labelCache.getOrInsertComputed(endpoint, joinRouteLabel) : UNLISTED;

export const getEndpointId = (routeLabel: string) =>
  routeLabel.split(LABEL_SEPARATOR, 1)[0] as string;
