-- The counts of a key live in the Counter object of its organization if its plan enforces a
-- per-organization limit, and otherwise in its own. These tables record each edit that changes which,
-- so that the new object knows to take the counts over. Triggers fill them. Times are in milliseconds.

CREATE TABLE plan_counter_moves (
  plan_id TEXT PRIMARY KEY REFERENCES plans (id) ON DELETE CASCADE,
  -- Whether the plan now enforces a per-organization limit. A plan with no row never has.
  per_org INTEGER NOT NULL,
  moved_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE org_counter_moves (
  org_id TEXT PRIMARY KEY REFERENCES orgs (id) ON DELETE CASCADE,
  moved_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX enforced_org_limits ON limits (plan_id) WHERE per = 'org' AND mode = 'enforce';

CREATE VIEW plan_counters AS
SELECT id AS plan_id,
  EXISTS (SELECT 1 FROM limits WHERE plan_id = plans.id AND per = 'org' AND mode = 'enforce') AS per_org,
  coalesce(moves.per_org, 0) AS recorded_per_org,
  coalesce(moves.moved_at, 0) AS moved_at,
  CAST(round(unixepoch('subsec') * 1000) AS INTEGER) AS now
FROM plans LEFT JOIN plan_counter_moves AS moves ON moves.plan_id = plans.id;

-- 0.1.0 also chose the object of the organization for a per-organization limit in shadow mode.
INSERT INTO plan_counter_moves
SELECT plan_id, per_org, iif(per_org, 0, now) FROM plan_counters
WHERE plan_id IN (SELECT plan_id FROM limits WHERE per = 'org');

-- Inserting the id of a plan into the view records a move, if its limits have made one.
CREATE TRIGGER plan_counters_check INSTEAD OF INSERT ON plan_counters
BEGIN
  INSERT INTO plan_counter_moves
  SELECT plan_id, per_org, max(now, moved_at + 1) FROM plan_counters
  WHERE plan_id = NEW.plan_id AND per_org != recorded_per_org
  ON CONFLICT DO UPDATE SET per_org = excluded.per_org, moved_at = excluded.moved_at;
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

-- Between two plans of one kind, the organization still carries the last move of the old plan along:
-- a key may not have called since.
CREATE TRIGGER orgs_update_move AFTER UPDATE OF plan_id ON orgs WHEN OLD.plan_id != NEW.plan_id
BEGIN
  INSERT INTO org_counter_moves
  SELECT NEW.id, iif(was.per_org != becomes.per_org, max(was.now, was.moved_at + 1, becomes.moved_at + 1), was.moved_at)
  FROM plan_counters AS was, plan_counters AS becomes
  WHERE was.plan_id = OLD.plan_id AND becomes.plan_id = NEW.plan_id
    AND (was.per_org != becomes.per_org OR was.moved_at > 0)
  ON CONFLICT DO UPDATE SET moved_at = max(moved_at, excluded.moved_at);
END;
