// An Express site that renders a large page for each request, and keeps a part of it for good.
const express = require("express");
const app = express();
const pages = new Map();

function render() {
  return JSON.stringify(Array.from({ length: 2000 }, (_, id) => ({ id, name: `item ${id}` })));
}

function remember(url, page) {
  pages.set(url, Buffer.from(page.slice(0, 50000))); // the leak
}

app.get("/", (request, response) => {
  const page = render();
  remember(request.url, page);
  response.json({ length: page.length });
});
const server = app.listen(0, "127.0.0.1", () => console.log(`listening at http://127.0.0.1:${server.address().port}`));
