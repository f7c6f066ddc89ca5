// A stand-in for GitHub Actions' issuer and its token endpoint, on npm's oauth2-mock-server.
//
//   node tests/github.mjs FOLDER_WITH_NODE_MODULES
//
// It prints its issuer and its endpoint. There, a job's bearer token is its claims, as JSON. GET
// /rotate makes a new key, and signs with that from then on.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";

const { OAuth2Server } = await import(`${process.argv[2]}/node_modules/oauth2-mock-server/dist/index.mjs`);
const server = new OAuth2Server();
let { kid } = await server.issuer.keys.generate("RS256");
await server.start(0, "127.0.0.1");
server.issuer.url = `http://127.0.0.1:${server.address().port}`;

const endpoint = createServer(async (request, response) => {
  const url = new URL(request.url, "http://127.0.0.1");
  if (url.pathname === "/rotate") {
    ({ kid } = await server.issuer.keys.generate("RS256"));
    return response.end("{}");
  }
  const claims = JSON.parse(request.headers.authorization.slice("Bearer ".length));
  const own = { aud: url.searchParams.get("audience"), jti: randomUUID() };
  const scopesOrTransform = (_header, payload) => Object.assign(payload, own, claims);
  response.end(JSON.stringify({ value: await server.issuer.buildToken({ kid, scopesOrTransform, expiresIn: 300 }) }));
});
endpoint.listen(0, "127.0.0.1", () => console.log(`ready ${server.issuer.url} http://127.0.0.1:${endpoint.address().port}`));
