// Asking the server about this page's run.

export async function request(query, options) {
  // An address that holds a key would make `fetch` refuse a relative one.
  const reply = await fetch(`${location.origin}${location.pathname}${query}`, options).catch(() => {
    throw new Error("The studio cannot be reached, so this page may be out of date.");
  });
  const body = await reply.json().catch(() => ({ error: { message: `The server said ${reply.status}.` } }));
  if (body.error) throw new Error(body.error.message);
  return body;
}
