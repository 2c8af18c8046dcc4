// service.js MS: parses, sorts and renders orders, as a web service would.
const end = Date.now() + Number(process.argv[2]);
const body = JSON.stringify(Array.from({ length: 200 }, (_, i) => ({ id: (i * 7919) % 211, url: `https://shop.test/item/${i}?q=a+b` })));

const escape = (text) => text.replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);
const render = (order) => `<li>${escape(new URL(order.url).searchParams.get("q"))} ${order.id.toFixed(2)}</li>`;
const handle = () => Buffer.from(JSON.parse(body).sort((a, b) => a.id - b.id).map(render).join("")).toString("base64");

(function serve() {
  handle();
  if (Date.now() < end) setImmediate(serve);
})();
