// An Express site whose work is all in functions with no name: `/search` has the most, then `/checkout`.
const express = require("express");
const app = express();
app.use((request, response, next) => {
  let sum = 0;
  for (let n = 0; n < 1e5; n++) sum = (sum * 31 + n) % 1000003;
  response.set("x-sum", String(sum));
  next();
});
app.use(require("./routes.js"));
const server = app.listen(0, "127.0.0.1", () => console.log(`listening at http://127.0.0.1:${server.address().port}`));
