-- Several origins, free endpoints, and keys that can be disabled, tied to addresses and described.

-- A constraint cannot be altered, so the column is made again. A cost of 0 counts in no request limit.
ALTER TABLE endpoints RENAME COLUMN cost TO cost_before;
ALTER TABLE endpoints ADD COLUMN cost INTEGER NOT NULL DEFAULT 1 CHECK (cost BETWEEN 0 AND 1000000000);
UPDATE endpoints SET cost = cost_before;
ALTER TABLE endpoints DROP COLUMN cost_before;

-- The NAME in the settings ORIGIN_NAME_URL and ORIGIN_NAME_SECRET, in lower case.
ALTER TABLE endpoints ADD COLUMN origin TEXT
  CHECK (length(origin) <= 40 AND origin GLOB '[a-z]*' AND origin NOT GLOB '*[^a-z0-9_]*');
ALTER TABLE endpoints ADD COLUMN timeout_seconds REAL CHECK (timeout_seconds > 0 AND timeout_seconds <= 3600);
ALTER TABLE endpoints ADD COLUMN shared INTEGER CHECK (shared IN (0, 1));
ALTER TABLE endpoints ADD COLUMN always_by_address INTEGER
  CHECK (always_by_address IN (0, 1)) CHECK (always_by_address IS NOT 1 OR public_plan IS NOT NULL);

ALTER TABLE keys ADD COLUMN enabled INTEGER NOT NULL DEFAULT 1 CHECK (enabled IN (0, 1));
-- A JSON array of addresses and CIDR ranges. NULL allows every address.
ALTER TABLE keys ADD COLUMN allowed_ips TEXT CHECK (json_type(allowed_ips) = 'array');
-- JSON objects of strings.
ALTER TABLE keys ADD COLUMN metadata TEXT
  CHECK (json_type(metadata) = 'object' AND length(metadata) <= 1024);
ALTER TABLE orgs ADD COLUMN metadata TEXT
  CHECK (json_type(metadata) = 'object' AND length(metadata) <= 1024);

CREATE TRIGGER keys_update_access AFTER UPDATE OF enabled, allowed_ips, metadata ON keys
BEGIN
  INSERT INTO changes (org_id) VALUES (OLD.org_id);
END;

-- Text beside a parameter used to be part of its name, and must now match. Name each path that this changes.
INSERT INTO audit (actor, action, target, details, request_id)
SELECT 'upgrade', 'pathChangedMeaning', 'endpoints/' || id, json_object('path', path), '' FROM endpoints
WHERE EXISTS (
  SELECT 1 FROM json_each('[' || replace(json_quote(endpoints.path), '/', '","') || ']')
  WHERE value GLOB ':*[^A-Za-z0-9_-]*' OR value = ':' OR value GLOB '*{*}*'
);
