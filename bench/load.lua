-- Arguments: number of keys, number of paths, milliseconds between requests, a body to POST, a token
-- in place of the keys, a suffix for the paths, a number of end users, and a tag that, when given, makes each request a POST with an Idempotency-Key of its own.
local requests, turn, gap, tag, token, suffix = {}, 0, 0, nil, "", ""

local users = 0

local function build(index, keys, paths, method, headers, body)
  headers["Authorization"] = "Bearer " .. (token ~= "" and token or string.format("bench-key-%040d", index % keys))
  if users > 0 then headers["X-End-User-Id"] = "user-" .. index % users end
  if wrk.path ~= "/" then return wrk.format(method, wrk.path, headers, body) end
  return wrk.format(method, "/v1/e" .. (index * 7 + math.floor(index / keys)) % paths .. "/42" .. suffix, headers, body)
end

function init(args)
  local keys, paths = tonumber(args[1]), tonumber(args[2])
  gap, token, suffix, tag = tonumber(args[3]), args[5], args[6], args[8]
  users = tonumber(args[7])
  local body = args[4] ~= "" and args[4] or nil
  if gap == 0 then delay = nil end
  if tag then
    function request()
      turn = turn + 1
      return build(turn, keys, paths, "POST", { ["Idempotency-Key"] = tag .. turn }, '{"query":"weir"}')
    end
  end
  for index = 0, keys * math.ceil(math.max(6000, users) / keys) - 1 do
    requests[index + 1] = build(index, keys, paths, body and "POST" or "GET", {}, body)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function delay()
  return gap
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests":%d,"seconds":%f,"rejected":%d,"failed":%d,"medianMs":%f}',
    summary.requests, summary.duration / 1e6, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout, latency:percentile(50) / 1000))
end
