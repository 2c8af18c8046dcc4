"""Puts ClickHouse's HTTP interface, as far as the collector uses it, in front of the chdb engine."""

import importlib
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

FOLDER = Path(sys.argv[1])
# A cluster of one shard. Its port is the engine's own, so the shard is read in the process.
CONFIG = """<clickhouse>
  <tcp_port>{port}</tcp_port>
  <remote_servers><fleet><shard><replica>
    <host>127.0.0.1</host><port>{port}</port>
  </replica></shard></fleet></remote_servers>
</clickhouse>"""


def run(settings: dict[str, str], body: bytes) -> bytes:
    # This one belongs to the HTTP interface, not to the engine.
    del settings["wait_end_of_query"]
    insert = settings.pop("query", None)
    SESSION.query("SET " + ", ".join(f"{k} = '{v}'" for k, v in settings.items()))
    if insert is None:
        return bytes(SESSION.query(body.decode(), "RowBinary").bytes())
    rows = FOLDER / "rows.bin"
    rows.write_bytes(body)
    SESSION.query(insert.replace(" FORMAT ", f" FROM INFILE '{rows}' FORMAT "))
    return b""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            status, answer = 200, run(dict(parse_qsl(urlsplit(self.path).query)), body)
        except Exception as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, format: str, *args: object) -> None:
        pass


HTTPServer.request_queue_size = 64
server = HTTPServer(("127.0.0.1", 0), Handler)
(FOLDER / "config.xml").write_text(CONFIG.format(port=server.server_port))
SESSION = importlib.import_module("chdb.session").Session(
    f"{FOLDER}/data?config-file={FOLDER}/config.xml"
)
print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
