// An identity provider for the tests: npm's oidc-provider, with accounts and faults that a test sets.
//
//   node tests/provider.mjs FOLDER_WITH_NODE_MODULES ADDRESS
//
// It prints its issuer. POST /control merges JSON into `state`, and GET /control returns that. The
// client is `keyvouch`, with the secret in `state`. Any account signs in by its name alone.
import { createHmac, generateKeyPairSync, sign } from "node:crypto";
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";

const [folder, address] = process.argv.slice(2);
const { default: Provider } = await import(`${folder}/node_modules/oidc-provider/lib/index.js`);

const state = {
  secret: "s3cr:t+/ word",
  // Each account's claims. One that is null or absent is disabled.
  accounts: {},
  givesRefreshTokens: true,
  // The status with which every request but /control fails.
  outage: null,
  // Whether renewals are carried out, but their answers lost.
  losesAnswers: false,
  // What to put in ID tokens instead: `{header, claims, key}`, where `key` is `other` or `secret`.
  forgery: null,
  // How often each refresh token has been presented.
  presented: {},
};

const server = createServer();
await new Promise((resolve) => server.listen(0, address, resolve));
const issuer = `http://${address}:${server.address().port}`;
const [own, other] = [0, 1].map(() => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey);

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "keyvouch",
      client_secret: state.secret,
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["https://127.0.0.1/console/sso/callback"],
    },
  ],
  jwks: { keys: [{ ...own.export({ format: "jwk" }), kid: "1" }] },
  cookies: { keys: ["tests"] },
  claims: {
    openid: ["sub", "oid"],
    email: ["email", "email_verified"],
    profile: ["preferred_username", "team"],
    groups: ["groups", "hasgroups"],
  },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  issueRefreshToken: (_context, _client, code) => state.givesRefreshTokens && code.scopes.has("offline_access"),
  findAccount: (_context, id) =>
    state.accounts[id] ? { accountId: id, claims: () => ({ ...state.accounts[id], sub: id }) } : undefined,
});
// Each test's service has an address of its own.
provider.Client.prototype.redirectUriAllowed = (uri) => /^https:\/\/127\.[\d.:]+\/console\/sso\/callback$/.test(uri);

function forge(token, { header, claims, key }) {
  const parts = token.split(".").slice(0, 2);
  const changed = (part, index) => ({ ...JSON.parse(Buffer.from(part, "base64url")), ...[header, claims][index] });
  const signed = parts.map((part, index) => Buffer.from(JSON.stringify(changed(part, index))).toString("base64url")).join(".");
  if (header?.alg === "none") return `${signed}.`;
  const hash = `sha${(header?.alg ?? "RS256").slice(2)}`;
  const signature =
    key === "secret" ? createHmac(hash, state.secret).update(signed).digest() : sign(hash, Buffer.from(signed), key ? other : own);
  return `${signed}.${signature.toString("base64url")}`;
}

provider.use(async (context, next) => {
  await next();
  const token = context.oidc?.route === "token" && context.oidc.params?.refresh_token;
  if (token) state.presented[token] = (state.presented[token] ?? 0) + 1;
  if (token && state.losesAnswers && context.status === 200) [context.status, context.body] = [504, ""];
  if (state.forgery && context.body?.id_token) context.body.id_token = forge(context.body.id_token, state.forgery);
});

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<link rel="icon" href="data:,"><form method="post"><input id="login" name="login"><button>Sign in</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("login");
  if (!state.accounts[accountId]) {
    return provider.interactionFinished(request, response, { error: "access_denied", error_description: "no such account" });
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
server.on("request", async (request, response) => {
  if (request.url === "/control") {
    const changes = request.method === "POST" ? await json(request) : {};
    Object.assign(state, changes, { accounts: { ...state.accounts, ...changes.accounts } });
    response.end(JSON.stringify(state));
  } else if (state.outage) {
    response.writeHead(state.outage).end();
  } else if (request.url.startsWith("/interaction/")) {
    await interact(request, response).catch((error) => response.writeHead(500).end(String(error)));
  } else {
    serve(request, response);
  }
});
console.log(`issuer ${issuer}`);
