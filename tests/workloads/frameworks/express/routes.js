const router = require("express").Router();

router.get("/search", (request, response) => {
  let sum = 0;
  for (let n = 0; n < 2e6; n++) sum = (sum * 31 + n) % 1000003;
  response.json({ sum });
});

router.get("/checkout", (request, response) => {
  let sum = 0;
  for (let n = 0; n < 1e6; n++) sum = (sum * 31 + n) % 1000003;
  response.json({ sum });
});

module.exports = router;
