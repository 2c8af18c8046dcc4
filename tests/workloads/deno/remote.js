// Serves the folder that is its argument on loopback, and says where.
const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
  const text = Deno.readTextFileSync(Deno.args[0] + new URL(request.url).pathname);
  return new Response(text, { headers: { "content-type": "application/typescript" } });
});
console.log(`at http://127.0.0.1:${server.addr.port}`);
