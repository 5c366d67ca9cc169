// oidc-provider on loopback. Each line of standard input sets it up anew, and is answered once it has.
// The pages are our own, since the package's load a font from the internet.

import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const page = (body) => `<!doctype html><title>Provider</title><link rel="icon" href="data:,">${body}`;
const submit = (form, label) => `<button form="${form}">${label}</button>`;
const asked = [];
let provider, serve;

function setUp({ keys, clients, accounts }) {
  provider = new Provider(`http://127.0.0.1:${server.address().port}`, {
    jwks: { keys },
    clients,
    cookies: { keys: ["made up"] },
    claims: { email: ["email", "email_verified"], profile: ["preferred_username", "groups"] },
    pkce: { required: () => true },
    findAccount: (_, sub) => accounts[sub] && { accountId: sub, claims: () => ({ sub, ...accounts[sub] }) },
    // A job asks for the claims and the lifetime of its token, as no real one could.
    extraTokenClaims: (ctx) => JSON.parse(ctx.oidc.body?.job_claims ?? "{}"),
    ttl: { ClientCredentials: (ctx) => Number(ctx.oidc.body.seconds) },
    renderError: (ctx, out) => (ctx.body = JSON.stringify(out)),
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: { getResourceServerInfo: (_, audience) => ({ audience, scope: "", accessTokenFormat: "jwt" }) },
      deviceFlow: {
        enabled: true,
        userCodeInputSource: (ctx, form) => (ctx.body = page(form + submit("op.deviceInputForm", "Continue"))),
        userCodeConfirmSource: (ctx, form, _client, _device, code) =>
          (ctx.body = page(`<code>${code}</code>${form}${submit("op.deviceConfirmForm", "Confirm")}`)),
        successSource: (ctx) => (ctx.body = page("<h1>Done</h1>")),
      },
    },
  });
  // It gives no interval, and a client would then wait five seconds.
  provider.use(async (ctx, next) => {
    await next();
    if (ctx.body?.device_code) ctx.body.interval = 1;
  });
  serve = provider.callback();
}

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    const form = `<label>Account <input name="account"></label><button>Log in</button><button name="deny">Deny</button>`;
    return response.setHeader("content-type", "text/html").end(page(`<form method="post">${form}</form>`));
  }
  const given = new URLSearchParams(await text(request));
  if (given.has("deny")) return provider.interactionFinished(request, response, { error: "access_denied" });
  const accountId = given.get("account");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const server = createServer((request, response) => {
  if (request.url === "/asked") return response.end(JSON.stringify(asked));
  asked.push(request.url);
  if (!request.url.startsWith("/interaction/")) return serve(request, response);
  interact(request, response).catch((error) => response.writeHead(500).end(String(error)));
});
await new Promise((resolve) => server.listen(Number(process.argv[2]), "127.0.0.1", resolve));
console.info = console.warn;
for await (const line of createInterface({ input: process.stdin })) {
  setUp(JSON.parse(line));
  console.log("ready");
}
process.exit();
