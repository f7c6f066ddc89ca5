"""A webhook's receiver for the tests, which verifies each delivery with the standardwebhooks library.

    receiver.py PORT FOLDER

It prints its port, which may be given as 0. It reads the secret from FOLDER/secret, and appends a line
of JSON for each delivery to FOLDER/received.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from standardwebhooks import Webhook, WebhookVerificationError

folder = Path(sys.argv[2])


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        secret = folder / "secret"
        if not secret.exists():
            return self.send_error(503)
        try:
            event = Webhook(secret.read_text()).verify(body, dict(self.headers))
        except WebhookVerificationError as error:
            event = {"unverified": str(error)}
        with (folder / "received").open("a") as received:
            received.write(json.dumps({**event, "id": self.headers["webhook-id"]}) + "\n")
        self.send_response(204)
        self.end_headers()


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver)
print("ready", server.server_port, flush=True)
server.serve_forever()
