/**
 * Routes every method call on the stubs of `namespace` through `interceptor`. For a call to a
 * service, its arguments are `[serviceName, method, args]`.
 */
export function interceptObjectCalls(namespace, interceptor) {
  const createProxy = (invoke) =>
    new Proxy(
      {},
      {
        get: (_, method) => (method === "then" ? undefined : (...args) => invoke(method, args)),
      },
    );
  const wrapService = (stub, name) =>
    createProxy((method, args) => {
      if (method === Symbol.dispose) return;
      async function invokeMethod() {
        const service = stub.openService(name);
        service.catch(() => {});
        try {
          return await service[method](...args);
        } finally {
          service[Symbol.dispose]();
        }
      }
      return interceptor(invokeMethod, method, [name, method, args]);
    });
  const wrapStub = (stub) =>
    createProxy((method, args) =>
      method === "openService"
        ? wrapService(stub, args[0])
        : interceptor(() => stub[method](...args), method, args),
    );
  return { getByName: (...args) => wrapStub(namespace.getByName(...args)) };
}

/** Routes every D1 query, with its SQL, through `interceptor`. */
export function interceptQueries(db, interceptor) {
  const wrapStatement = (statement, sql) => ({
    statement,
    sql,
    bind: (...values) => wrapStatement(statement.bind(...values), sql),
    ...Object.fromEntries(
      ["first", "all", "run", "raw"].map((method) => [
        method,
        (...args) => interceptor(() => statement[method](...args), sql),
      ]),
    ),
  });
  return {
    prepare: (sql) => wrapStatement(db.prepare(sql), sql),
    batch: (statements) =>
      interceptor(
        () => db.batch(statements.map((wrapped) => wrapped.statement)),
        statements.map((wrapped) => wrapped.sql).join(";"),
      ),
  };
}
