-- Meters, limits on units and on calls in progress, prices by usage, allowances and billing months.

ALTER TABLE endpoints ADD COLUMN meter TEXT CHECK (meter IN ('origin', 'openai', 'anthropic', 'gemini'));
-- A JSON object of whole amounts by unit.
ALTER TABLE endpoints ADD COLUMN reserve TEXT
  CHECK (json_type(reserve) = 'object') CHECK (meter != 'origin' OR reserve IS NOT NULL);

ALTER TABLE plans ADD COLUMN allowance INTEGER CHECK (allowance BETWEEN 0 AND 1000000000000000);

-- The column amount is the price of a call. These two are JSON objects, as in a policy file.
-- A row with models, an amount of 0 and no per_million refuses every other model.
ALTER TABLE prices ADD COLUMN per_million TEXT CHECK (json_type(per_million) = 'object');
ALTER TABLE prices ADD COLUMN models TEXT CHECK (json_type(models) = 'object');

ALTER TABLE orgs ADD COLUMN billing_anchor TEXT
  CHECK (billing_anchor IS NULL OR unixepoch(billing_anchor) IS NOT NULL);

-- Each change of an anchor, so that the period then running can be kept whole. A trigger fills it.
CREATE TABLE anchor_moves (
  org_id TEXT NOT NULL REFERENCES orgs (id) ON DELETE CASCADE,
  moved_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
  previous_anchor TEXT
) STRICT;

CREATE INDEX anchor_moves_by_org ON anchor_moves (org_id);

CREATE TRIGGER orgs_update_anchor AFTER UPDATE OF billing_anchor ON orgs
WHEN OLD.billing_anchor IS NOT NEW.billing_anchor
BEGIN
  INSERT INTO anchor_moves (org_id, previous_anchor) VALUES (NEW.id, OLD.billing_anchor);
END;

-- A constraint cannot be altered, so this table is made again, with its indexes and triggers.
CREATE TABLE limits_copy AS
SELECT plan_id, name, "limit", window_seconds, period, per, endpoint, mode FROM limits ORDER BY rowid;

DROP TABLE limits;

CREATE TABLE limits (
  plan_id TEXT NOT NULL REFERENCES plans (id) ON DELETE CASCADE,
  name TEXT NOT NULL
    CHECK (length(name) <= 128 AND name GLOB '[A-Za-z0-9]*' AND name NOT GLOB '*[^A-Za-z0-9_.:@+|~-]*'),
  "limit" INTEGER NOT NULL CHECK ("limit" BETWEEN 1 AND 1000000000000),
  window_seconds INTEGER CHECK (window_seconds BETWEEN 1 AND 2678400),
  period TEXT CHECK (period IN ('day', 'month')),
  per TEXT NOT NULL DEFAULT 'key' CHECK (per IN ('key', 'org')),
  -- The id of an endpoint, * for a budget on each endpoint that no limit names, or NULL for all traffic.
  endpoint TEXT,
  mode TEXT NOT NULL DEFAULT 'enforce' CHECK (mode IN ('enforce', 'shadow')),
  named_endpoint TEXT GENERATED ALWAYS AS (nullif(endpoint, '*')) VIRTUAL REFERENCES endpoints (id),
  concurrent INTEGER CHECK (concurrent IN (0, 1)),
  -- NULL counts requests.
  unit TEXT CHECK (length(unit) <= 40 AND unit GLOB '[a-z]*' AND unit NOT GLOB '*[^a-z0-9_]*'),
  -- A JSON array of shares, such as [0.8, 1].
  alert_at TEXT CHECK (json_type(alert_at) = 'array'),
  CONSTRAINT window_seconds_or_period
    CHECK ((window_seconds IS NOT NULL) + (period IS NOT NULL) + (concurrent IS 1) = 1),
  CONSTRAINT concurrent_has_no_unit CHECK (concurrent IS NOT 1 OR unit IS NULL),
  CONSTRAINT alert_at_needs_period CHECK (alert_at IS NULL OR period IS NOT NULL)
) STRICT;

INSERT INTO limits (plan_id, name, "limit", window_seconds, period, per, endpoint, mode)
SELECT * FROM limits_copy ORDER BY rowid;

DROP TABLE limits_copy;

CREATE UNIQUE INDEX limits_by_plan ON limits (plan_id, name, coalesce(endpoint, ''));
CREATE INDEX enforced_org_limits ON limits (plan_id) WHERE per = 'org' AND mode = 'enforce';

CREATE TRIGGER limits_insert AFTER INSERT ON limits
BEGIN
  INSERT INTO changes (org_id) VALUES (NULL);
END;

CREATE TRIGGER limits_update AFTER UPDATE ON limits
BEGIN
  INSERT INTO changes (org_id) VALUES (NULL);
END;

CREATE TRIGGER limits_delete AFTER DELETE ON limits
BEGIN
  INSERT INTO changes (org_id) VALUES (NULL);
END;

CREATE TRIGGER limits_insert_move AFTER INSERT ON limits
BEGIN
  INSERT INTO plan_counters (plan_id) VALUES (NEW.plan_id);
END;

CREATE TRIGGER limits_update_move AFTER UPDATE ON limits
BEGIN
  INSERT INTO plan_counters (plan_id) VALUES (OLD.plan_id), (NEW.plan_id);
END;

CREATE TRIGGER limits_delete_move AFTER DELETE ON limits
BEGIN
  INSERT INTO plan_counters (plan_id) VALUES (OLD.plan_id);
END;
