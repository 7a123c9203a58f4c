/** Sends requests to the gateway, mocks the origin, and checks each response against the models. */
import { assert } from "vitest";
import { createPostInit } from "../support/requests.ts";
import { ENDPOINTS, MAX_OUTPUT_TOKENS } from "./random-policy.ts";

const encodeEvent = (data) => new TextEncoder().encode(`data: ${JSON.stringify(data)}\n\n`);

export function createOrigin(world) {
  return ({ headers }) => {
    const request = world.requests[headers.get("Request-Index")];
    request.originRuns.push(headers.get("Weir-Key-Id"));
    if (request.endpoint !== "chat" || request.originStatus !== 200)
      return new Response(`response ${request.index}`, { status: request.originStatus });
    const body = new ReadableStream({
      type: "bytes",
      start: (controller) => (request.controller = controller),
    });
    request.controller.enqueue(encodeEvent({ choices: [{ delta: { content: "text" } }] }));
    return new Response(body, { headers: { "Content-Type": "text/event-stream" } });
  };
}

async function sendThroughProxy(isolate, request) {
  const { index, user, idempotencyKey, endpoint } = request;
  const headers = { "Request-Index": index, "X-End-User-Id": user };
  if (idempotencyKey) headers["Idempotency-Key"] = idempotencyKey;
  const body = { model: "model", stream: true, max_tokens: MAX_OUTPUT_TOKENS, messages: [] };
  request.abortController = new AbortController();
  const init = { ...createPostInit(body, headers), signal: request.abortController.signal };
  const response = await isolate.sendRequest(request, ENDPOINTS[endpoint].path, init);
  if (request.controller && response.ok) {
    request.reader = response.body.getReader();
    await request.reader.read();
  } else request.body = await response.text();
  return response;
}

async function sendThroughCheck({ admin }, request) {
  const { secret: key, user, originStatus, endpoint } = request;
  const reserve = request.transport === "reserved check" || originStatus !== 200;
  const body = { key, user, reserve, method: "POST", path: ENDPOINTS[endpoint].path };
  const { allowed, status, headers, reservation_id } = await admin.call("check", { body });
  for (let attempt = 0; reservation_id && attempt < 2; attempt++)
    await admin.call("completeCheck", { body: { reservation_id, status: originStatus } });
  return { status: allowed ? originStatus : status, headers: new Headers(headers) };
}

async function sendRequest(world, request) {
  const sendOverTransport = request.transport === "proxy" ? sendThroughProxy : sendThroughCheck;
  const { status, headers } = await sendOverTransport(
    world.isolates[request.isolateIndex],
    request,
  );
  const requestId = headers.get("X-Request-Id");
  const isReplay = headers.has("Idempotent-Replayed");
  Object.assign(request, { status, headers, requestId, isReplay });
}

function recordResponse(request) {
  const { org, endpoint, status, isReplay } = request;
  request.respondedAt = Date.now();
  if (!request.reader) Object.assign(request, { finishedAt: Date.now(), tokenBounds: [0, 0] });
  if (status === 401 || status === 429) return;
  const prices = org.limitModel
    .listVersions(request)
    .map((terms) => (endpoint === "priced" ? terms.prices.priced : request.reservedTokens));
  request.priceBounds = [Math.min(...prices), Math.max(...prices)];
  request.chargeBounds =
    status === 200 && !isReplay && !request.reader ? request.priceBounds : [0, 0];
  org.limitModel.recordAdmission(request);
  org.accountModel.recordRequest(request);
}

function assertResponseValid(request) {
  const { org, status, keyId, originRuns, isReplay } = request;
  const revocations = org.limitModel
    .listVersions(request)
    .map(({ revokedKeyIds }) => revokedKeyIds.includes(keyId));
  assert.include(revocations, status === 401, `Edits are live: status ${status} for ${keyId}`);
  const idempotencyStatuses = request.idempotencyKey ? [200, 409, 422] : [];
  assert.include(
    [request.originStatus, 401, 402, 429, ...idempotencyStatuses],
    status,
    request.body,
  );
  if (status === 429) org.limitModel.assertRejectionJustified(request);
  else if (status !== 401) org.limitModel.assertWithinLimits(request);
  if (status === 402) org.accountModel.assertRejectionJustified(request);
  if (request.transport !== "proxy") return;
  const isForwarded = status === request.originStatus && !isReplay;
  assert.deepEqual(originRuns, isForwarded ? [keyId] : [], "Isolation: key ids at the origin");
  if (isForwarded && !request.reader) assert.equal(request.body, `response ${request.index}`);
}

/** Sends one request for each of `specs` concurrently, and returns their records. */
export async function sendRequests(world, specs) {
  const requests = specs.map((spec) => {
    const request = {
      ...spec,
      index: world.requests.length,
      cost: ENDPOINTS[spec.endpoint].cost,
      reservedTokens: spec.endpoint === "chat" ? MAX_OUTPUT_TOKENS : 0,
      originRuns: [],
      startedAt: Date.now(),
    };
    world.requests.push(request);
    return request;
  });
  await world.clock.runUntilSettled(
    Promise.all(requests.map((request) => sendRequest(world, request))),
  );
  for (const request of requests) {
    const { index, org, keyId, user, isolateIndex, transport, endpoint, status } = request;
    const fields = [org.id, keyId, user, isolateIndex, transport, endpoint, request.idempotencyKey];
    world.log(`request ${index}: ${fields.join(" ")} ${status}`);
    recordResponse(request);
    world.observed.add(`status ${status}`).add(request.isReplay ? "replay" : transport);
  }
  requests.forEach(assertResponseValid);
  const idempotentRequests = requests.filter(({ idempotencyKey }) => idempotencyKey);
  for (const [org, group] of Map.groupBy(idempotentRequests, (request) => request.org))
    org.accountModel.assertIdempotent(group);
  return requests;
}

async function readToEnd(reader) {
  while (!(await reader.read()).done);
}

/** Ends an open stream with its usage report, a client disconnect or an origin failure. */
export async function finishStream(world, request) {
  const { random, clock } = world;
  const { controller, reader } = request;
  const outcome = random.pickItem(["report", "report", "disconnect", "origin failure"]);
  const tokens = random.nextInteger(1, MAX_OUTPUT_TOKENS);
  world.log(`request ${request.index}: ${outcome}, ${tokens} tokens`);
  world.observed.add(outcome);
  if (outcome === "report") {
    controller.enqueue(encodeEvent({ choices: [{ delta: {}, finish_reason: "stop" }] }));
    const usage = { prompt_tokens: 5, completion_tokens: tokens };
    controller.enqueue(encodeEvent({ choices: [], usage }));
    controller.close();
    await clock.runUntilSettled(readToEnd(reader));
    request.tokenBounds = request.chargeBounds = [tokens, tokens];
  } else if (outcome === "disconnect") {
    request.abortController.abort();
    await clock.runUntilSettled(reader.cancel());
    request.tokenBounds = request.chargeBounds = [1, MAX_OUTPUT_TOKENS];
  } else {
    controller.enqueue(encodeEvent({ error: { message: "The model failed." } }));
    controller.close();
    await clock.runUntilSettled(readToEnd(reader));
    request.tokenBounds = [0, MAX_OUTPUT_TOKENS];
  }
  await clock.advanceTime(250);
  request.finishedAt = Date.now();
}
