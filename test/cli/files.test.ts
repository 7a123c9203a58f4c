import { hash } from "node:crypto";
import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseAmountCell } from "../../src/cli/files/cells.ts";
import { readCustomerFile } from "../../src/cli/files/customer-file.ts";
import { parsePolicy, readPolicyFile, serializePolicy } from "../../src/cli/files/policy-file.ts";
import { writeTempFile } from "../support/cli.ts";

describe("a customer file", () => {
  const parseCustomers = async (content, options) =>
    readCustomerFile(await writeTempFile(content), {
      plans: ["pro"],
      amounts: "currency",
      ...options,
    });
  const sha256 = hash("sha256", "secret-1");
  const row = {
    org: "acme",
    name: "Müller, Ltd",
    plan: "pro",
    balance: 12_500_000,
    key: { sha256, scopes: ["a", "b"] },
  };

  it.each([
    ["clean", 'org,name,plan,key,scopes,balance\nacme,"Müller, Ltd",pro,secret-1,a b,12.50\n'],
    [
      "from Windows",
      '\ufeffOrg ID,Name,PLAN,API Key,Scopes,Balance\r\nacme,"Müller, Ltd",Pro,secret-1,"a, b",$12.50\r\n',
    ],
    [
      "from a European spreadsheet",
      "sep=;\norg;name;plan;key;scopes;balance;;\nacme;Müller, Ltd;pro;secret-1;a,b;12,50 €;;\n;;;;;;;\n",
    ],
    [
      "with a title, tabs and old line ends",
      'All "our" customers\r\rorg\tname\tplan\tkey\tscopes\tbalance\r\r acme \tMüller, Ltd\tpro\tsecret-1\ta|b\t12.5',
    ],
    [
      "with padding around its quotes",
      'org, name, plan, key, scopes, balance\nacme, "Müller, Ltd" , pro, secret-1, "a,b", 12.50',
    ],
    [
      "from Postgres",
      'org,name,plan,key,scopes,balance\nacme,"Müller, Ltd",pro,secret-1,"{a,b}",12.50',
    ],
    [
      "with hashes",
      `org,name,plan,sha256,scopes,balance\nacme,"Müller, Ltd",pro,${sha256.toUpperCase()},"[""a"",""b""]",12.500`,
    ],
  ])("%s parses to the same row", async (_, content) => {
    expect(await parseCustomers(content)).toMatchObject({ lines: [{ row }], issues: [] });
  });

  const parseKeyColumn = async (column, cell) => {
    const { lines, issues } = await parseCustomers(
      `org,plan,key,${column}\nacme,pro,secret-1,"${cell}"`,
    );
    return issues[0]?.message ?? lines[0].row.key;
  };

  it.each([
    ["2030-01-31 12:00:00+00", "2030-01-31T12:00"],
    ["2030-01-31 12:00:00.5 -0500", "2030-01-31T17:00"],
    ["2030-01-31 12:00:00 UTC", "2030-01-31T12:00"],
    ["2031/11/25", "2031-11-25T00:00"],
    ["25 Nov 2031", "2031-11-25T00:00"],
    ["November 25, 2031", "2031-11-25T00:00"],
    ["25/11/2031 9:05", "2031-11-25T09:05"],
    ["11/25/2031 9:05 PM", "2031-11-25T21:05"],
    ["1953331200", "2031-11-25T00:00"],
  ])("parses the timestamp %s", async (cell, expectedTime) => {
    expect((await parseKeyColumn("expires_at", cell)).expires_at).toContain(expectedTime);
  });

  it.each([
    ["expires_at", "01/02/2031", expect.stringContaining("ambiguous day and month order")],
    ["expires_at", "48000", expect.stringContaining("must be a date")],
    ["key_sha256", `\\x${sha256}`, expect.objectContaining({ sha256 })],
    ["key_sha256", hash("sha256", "secret-1", "base64"), expect.objectContaining({ sha256 })],
    ["Enabled", "FALSE", expect.objectContaining({ enabled: false })],
    ["Revoked", "t", expect.objectContaining({ enabled: false })],
    ["Enabled", "maybe", expect.stringContaining("true or false")],
    [
      "allowed_ips",
      "{10.0.0.0/8,::1}",
      expect.objectContaining({ allowed_ips: ["10.0.0.0/8", "::1"] }),
    ],
  ])("parses %s = %s", async (column, cell, expected) => {
    expect(await parseKeyColumn(column, cell)).toEqual(expected);
  });

  it.each([
    ["org,plan,scoeps\nacme,pro,a", 'line 1: The column "scoeps" is not known'],
    ["\n", "is empty"],
    ["name,plan\nacme,pro", '"org" and "plan"'],
    ['org,plan,name\nacme,pro,a\nglobex,pro,"open', 'line 3: A " is out of place'],
    ['org,plan,name\nacme,pro,"a\nb"\nglobex,pro,"c"d', 'line 4: A " is out of place'],
    [Buffer.from("org,plan,name\nacme,pro,Müller", "latin1"), "not UTF-8"],
    [Buffer.from("\ufefforg,plan\nacme,pro", "utf16le"), "not UTF-8"],
  ])("is rejected with the cause (%#)", async (content, expectedMessage) => {
    await expect(parseCustomers(content)).rejects.toThrow(expectedMessage);
  });

  it.each([
    ['org,plan,name,balance\na,pro,"two\nlines",\n\nb,pro,,5', 5, "has no unit"],
    ["org,plan,key\na,pro,1.23457E+17", 2, "rounded by a spreadsheet"],
    ...[
      "N/A",
      "#N/A",
      "-",
      "NULL",
      "[redacted]",
      "sk_live_****abcd",
      "sk_...abcd",
      "sk_xxxxxxxx1234",
    ].map((key) => [`org,plan,key\na,pro,${key}`, 2, "placeholder or a masked key"]),
    ["org,plan,key\na,pro,1E+15", 2, "rounded by a spreadsheet"],
    ["org,plan,balance\na,pro,7.5E-01", 2, "scientific notation"],
    ["org,plan,billing_anchor\na,pro,47562", 2, "format the column as a date"],
    ["org,plan,name\na,pro,A B\na,pro,A\u00a0B", 3, '"A\\u00a0B" and "A B"'],
    ["org,plan,key\na,pro,not issued", 2, "a note or several keys"],
    ['org,plan,key\na,pro,"key-one,key-two"', 2, "a note or several keys"],
    ["org,plan,key,scopes\na,pro,secret-1,NULL", 2, "all or none"],
    ["org,plan,name\n1-23,pro,A\n12-3,pro,A\n12_3,pro,A", 4, 'spelt "12-3"'],
    ["org,plan,key\na,pro,Bearer abcdef123456", 2, 'without "Bearer"'],
    ["org,plan,name\na,pro,Acme, Inc.", 2, "more cells than the header"],
    ["org,plan,key,scopes\na,pro,,read", 2, "no key"],
  ])("reports the line of an invalid row (%#)", async (content, line, expectedMessage) => {
    const { issues } = await parseCustomers(content, { amounts: undefined });
    expect(issues).toEqual([{ line, message: expect.stringContaining(expectedMessage) }]);
  });
});

it.each([
  ["1234.5", ",", 1234.5e6],
  ["1,234.50", ",", 1234.5e6],
  ["1.234,50", ";", 1234.5e6],
  ["1 234,50", ";", 1234.5e6],
  ["1,234,567", ",", 1_234_567e6],
  ["0,125", ";", 125_000],
  ["1.234", ",", 1_234_000],
  ["1.234", ";", "ambiguous thousands or decimal separator"],
  ["1,234", ",", "ambiguous thousands or decimal separator"],
  ["1,23,4", ",", "must be an amount"],
  ["0.0000001", ",", "must be an amount"],
])("the amount %s in a file with delimiter %s parses as %s", (text, delimiter, expected) => {
  const parseAmount = () => parseAmountCell(text, "currency", delimiter);
  if (typeof expected === "string") expect(parseAmount).toThrow(expected);
  else expect(parseAmount()).toBe(expected);
});

describe("a policy file", () => {
  const policy = {
    endpoints: { "007": { path: "/a/*" } },
    plans: { no: { limits: [{ name: "a", limit: 1, period: "day", endpoint: "*" }] } },
  };
  const yaml = serializePolicy(policy, false);

  it.each([
    yaml,
    `\ufeff# Ours\r\n---\r\n${yaml.replaceAll("\n", "\r\n\r\n")}`,
    yaml.replaceAll("\n", "\r"),
    JSON.stringify(policy, null, "\t"),
  ])("parses identically regardless of BOM, line endings and format (%#)", async (content) => {
    expect((await readPolicyFile(await writeTempFile(content))).policy).toEqual(policy);
  });

  it.each([
    ["", "line 1: The file must contain"],
    ["plans:\n\ta: 1", "line 2: Tabs"],
    ["plans:\n  a: {}\n  a: {}", "line 3: Map keys must be unique"],
    ["plans:\n  a: { limit: 1.000 }", "line 2: 1.000 must be written with no separator"],
    ["plans:\n  a: { limit: 1,000 }", "line 2: A number must be written with no separator"],
    ["plans: {}\n---\nendpoints: {}", "line 2: A second document"],
    ["plans:\n  a: *free", "line 2: *free refers to no anchor"],
    ["```yaml\nplans: {}\n```", "line 1: Remove the Markdown code fences"],
    ["plans: &all\n  <<: *all", "line 2: << can only merge maps"],
  ])("%j is rejected with the cause", (content, expectedMessage) => {
    expect(() => parsePolicy("policy.yaml", content)).toThrow(expectedMessage);
  });

  it("expands any number of aliases, each to the latest anchor of its name", () => {
    const prices = Array.from({ length: 12_000 }, (_, index) => `e${index}: *price`);
    const { plans } = parsePolicy(
      "policy.yaml",
      `plans:
        a: &base { limits: [], weight: &price 7 }
        b: { <<: *base, prices: { ${prices} }, weight: &price 9 }
        c: { <<: [*base], allowance: *price }`,
    ).policy;
    expect(Object.values(plans.b.prices)).toEqual(Array(12_000).fill(7));
    expect(plans.b.weight).toBe(9);
    expect(plans.c).toEqual({ limits: [], weight: 7, allowance: 9 });
  });

  it("is rejected if nested aliases expand exponentially", () => {
    const lines = Array.from({ length: 40 }, (_, n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}]`);
    expect(() => parsePolicy("policy.yaml", `a0: &a0 1\n${lines.join("\n")}`)).toThrow(
      "Aliases expand the file to more than 10000000 values",
    );
  });

  it("either parses or is rejected with a line number after random corruption", async () => {
    const editArbitrary = fc.tuple(
      fc.nat(yaml.length),
      fc.nat(5),
      fc.constantFrom(..."*&!:{}[]\"'#|>-?%@\t\n ", "<<: ", "---\n", ""),
    );
    const property = fc.property(
      fc.array(editArbitrary, { minLength: 1, maxLength: 3 }),
      (edits) => {
        const text = edits.reduce(
          (currentText, [offset, deleteCount, insertedText]) =>
            currentText.slice(0, offset) + insertedText + currentText.slice(offset + deleteCount),
          yaml,
        );
        try {
          expect(parsePolicy("policy.yaml", text).policy).toBeTypeOf("object");
        } catch (error) {
          expect(error.message).toMatch(/policy\.yaml:\n {2}line \d+/);
        }
      },
    );
    await fc.assert(property, { seed: 6, numRuns: 2000 });
  });
});
