# Parses, compares and renders orders without end, as a web service would.
import decimal
import difflib
import json
import textwrap
import urllib.parse

BODY = json.dumps([{"price": f"{i}.95", "url": f"https://shop.test/item/{i}?q=a+b"} for i in range(50)])


def render(order):
    query = urllib.parse.parse_qs(urllib.parse.urlsplit(order["url"]).query)
    return textwrap.fill(f"{query} costs {decimal.Decimal(order['price']) * 2}", 20)


def handle():
    pages = [render(order) for order in json.loads(BODY)]
    return difflib.get_close_matches(pages[0], pages)


while True:
    handle()
