export class NeedsKey extends Error {}

export const hasKey = () => sessionStorage.getItem("plr-key") !== null;
export const setKey = (key) => sessionStorage.setItem("plr-key", key);

/** A successful response. A body that is not a form is sent as JSON. */
export async function call(route, body) {
  const headers = hasKey() ? { "X-API-Key": sessionStorage.getItem("plr-key") } : {};
  const sent = body && { method: "POST", body: body instanceof FormData ? body : JSON.stringify(body) };
  const reply = await fetch(route, { headers, ...sent });
  if (reply.ok) return reply;
  const detail = await reply.json().then((problem) => problem.detail, () => `the server answered ${reply.status}`);
  throw reply.status === 401 ? new NeedsKey(detail) : new Error(detail);
}

export const json = async (route, body) => (await call(route, body)).json();
