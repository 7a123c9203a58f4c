-- The last change of each plan and endpoint, so that an isolate reads again only what has changed.
CREATE TABLE policy_changes (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  kind TEXT NOT NULL,
  id TEXT NOT NULL,
  UNIQUE (kind, id)
) STRICT;

-- Inserting into the view records a change.
CREATE VIEW policy_edits AS SELECT kind, id FROM policy_changes;

CREATE TRIGGER policy_edits_record INSTEAD OF INSERT ON policy_edits
BEGIN
  DELETE FROM policy_changes WHERE kind = NEW.kind AND id = NEW.id;
  INSERT INTO policy_changes (kind, id) VALUES (NEW.kind, NEW.id);
END;

DROP TRIGGER plans_insert;
CREATE TRIGGER plans_insert AFTER INSERT ON plans
BEGIN
  INSERT INTO policy_edits VALUES ('plans', NEW.id);
END;

DROP TRIGGER plans_update;
CREATE TRIGGER plans_update AFTER UPDATE ON plans
BEGIN
  INSERT INTO policy_edits VALUES ('plans', OLD.id), ('plans', NEW.id);
END;

DROP TRIGGER plans_delete;
CREATE TRIGGER plans_delete AFTER DELETE ON plans
BEGIN
  INSERT INTO policy_edits VALUES ('plans', OLD.id);
END;

DROP TRIGGER endpoints_insert;
CREATE TRIGGER endpoints_insert AFTER INSERT ON endpoints
BEGIN
  INSERT INTO policy_edits VALUES ('endpoints', NEW.id);
END;

DROP TRIGGER endpoints_update;
CREATE TRIGGER endpoints_update AFTER UPDATE ON endpoints
BEGIN
  INSERT INTO policy_edits VALUES ('endpoints', OLD.id), ('endpoints', NEW.id);
END;

DROP TRIGGER endpoints_delete;
CREATE TRIGGER endpoints_delete AFTER DELETE ON endpoints
BEGIN
  INSERT INTO policy_edits VALUES ('endpoints', OLD.id);
END;

DROP TRIGGER limits_insert;
CREATE TRIGGER limits_insert AFTER INSERT ON limits
BEGIN
  INSERT INTO policy_edits VALUES ('plans', NEW.plan_id);
END;

DROP TRIGGER limits_update;
CREATE TRIGGER limits_update AFTER UPDATE ON limits
BEGIN
  INSERT INTO policy_edits VALUES ('plans', OLD.plan_id), ('plans', NEW.plan_id);
END;

DROP TRIGGER limits_delete;
CREATE TRIGGER limits_delete AFTER DELETE ON limits
BEGIN
  INSERT INTO policy_edits VALUES ('plans', OLD.plan_id);
END;

DROP TRIGGER prices_insert;
CREATE TRIGGER prices_insert AFTER INSERT ON prices
BEGIN
  INSERT INTO policy_edits VALUES ('plans', NEW.plan_id);
END;

DROP TRIGGER prices_update;
CREATE TRIGGER prices_update AFTER UPDATE ON prices
BEGIN
  INSERT INTO policy_edits VALUES ('plans', OLD.plan_id), ('plans', NEW.plan_id);
END;

DROP TRIGGER prices_delete;
CREATE TRIGGER prices_delete AFTER DELETE ON prices
BEGIN
  INSERT INTO policy_edits VALUES ('plans', OLD.plan_id);
END;

-- A REPLACE on the unique path removes another endpoint without running its delete trigger.
CREATE TRIGGER endpoints_replace BEFORE INSERT ON endpoints
BEGIN
  INSERT INTO policy_edits SELECT 'endpoints', id FROM endpoints WHERE lower(path) = lower(NEW.path);
END;

-- Until then, in milliseconds, isolates are so many that they read through Directory objects.
CREATE TABLE load (busy_until INTEGER NOT NULL) STRICT;
INSERT INTO load VALUES (0);

-- Usage now has a store of its own. The Worker empties the tables usage and traffic into it through here.
CREATE TABLE usage_in_transit (id TEXT PRIMARY KEY, hours TEXT NOT NULL, minutes TEXT NOT NULL) STRICT;

-- Erasures and restores take many steps. These let one go on after an interruption.
CREATE TABLE erasures (org_id TEXT PRIMARY KEY, alias TEXT NOT NULL, started_at INTEGER NOT NULL) STRICT;
CREATE TABLE restores (backup_id TEXT PRIMARY KEY) STRICT;
