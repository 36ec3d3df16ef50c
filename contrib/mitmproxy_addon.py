"""Sends what passes through mitmproxy to `tollbook serve`, which scans headers and bodies and does not keep them.

    mitmdump -s mitmproxy_addon.py --set tollbook_url=http://127.0.0.1:4318

TOLLBOOK_TOKEN holds the token, if `serve` needs one. Nothing is written to disk, and no request waits for Tollbook.
"""

import collections
import json
import logging
import os
import threading
import time
import urllib.request
import uuid

from mitmproxy import ctx, http, tls

# A line may have 1 MiB, and JSON writes a byte as up to six.
PIECE_BYTES = 128 << 10
OVERLAP_BYTES = 6 << 10
MAX_QUEUED_BYTES = 64 << 20
MAX_BATCH_BYTES = 4 << 20
STOPPING_SECONDS = 5


class Sender(threading.Thread):
    """Posts events in batches, each until it is acknowledged. What does not fit in its queue becomes a gap."""

    def __init__(self, url: str):
        super().__init__(daemon=True)
        self.url = url.rstrip("/") + "/v1/events?format=native&source=mitmproxy"
        self.changed = threading.Condition()
        self.lines = collections.deque()
        self.queued_bytes = 0
        self.gap = None

    def add(self, event: dict):
        line = json.dumps(event).encode() + b"\n"
        with self.changed:
            if self.queued_bytes + len(line) > MAX_QUEUED_BYTES:
                detail = "Tollbook did not take mitmproxy's events in time"
                self.gap = self.gap or {"time": event["time"], "kind": "gap", "layer": "proxy", "dropped": 0, "detail": detail}
                self.gap.update(dropped=self.gap["dropped"] + 1, end_time=seconds(time.time()))
            else:
                self.lines.append(line)
                self.queued_bytes += len(line)
            self.changed.notify_all()

    def run(self):
        while True:
            batch = bytearray()
            with self.changed:
                self.changed.wait_for(lambda: self.lines)
                while self.lines and len(batch) < MAX_BATCH_BYTES:
                    batch += self.lines.popleft()
            self.post(bytes(batch))
            with self.changed:
                self.queued_bytes -= len(batch)
                gap, self.gap = self.gap, None
                if gap:
                    self.add(gap)
                self.changed.notify_all()

    def post(self, batch: bytes):
        headers = {"Idempotency-Key": str(uuid.uuid4()), "Content-Type": "application/x-ndjson"}
        if token := os.environ.get("TOLLBOOK_TOKEN"):
            headers["Authorization"] = f"Bearer {token}"
        # Not through a proxy, which may be this one.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        pause = 0.5
        while True:
            try:
                return opener.open(urllib.request.Request(self.url, batch, headers), timeout=60).close()
            except Exception as cause:
                logging.warning(f"tollbook: cannot send events to {self.url}: {cause}")
                time.sleep(pause)
                pause = min(2 * pause, 30)

    def drain(self):
        with self.changed:
            if not self.changed.wait_for(lambda: not self.queued_bytes, STOPPING_SECONDS):
                logging.error(f"tollbook: {self.queued_bytes} bytes of events were not sent")


class Tollbook:
    sender = None

    def load(self, loader):
        loader.add_option("tollbook_url", str, "http://127.0.0.1:4318", "Where `tollbook serve` listens.")

    def running(self):
        self.sender = Sender(ctx.options.tollbook_url)
        self.sender.start()

    def done(self):
        if self.sender:
            self.sender.drain()

    def response(self, flow: http.HTTPFlow):
        self.record(flow)

    def error(self, flow: http.HTTPFlow):
        self.record(flow)

    def websocket_message(self, flow: http.HTTPFlow):
        message = flow.websocket.messages[-1]
        event = {**continuation(flow), "time": seconds(message.timestamp)}
        event["bytes_out" if message.from_client else "bytes_in"] = len(message.content)
        self.send(flow, event, message.content if message.from_client else b"")

    def tls_failed_client(self, data: tls.TlsData):
        if address := data.context.server.address:
            detail = f"client refused the certificate: {data.conn.error}"
            event = {"time": seconds(time.time()), "kind": "http", "method": "CONNECT", "verdict": "error", "detail": detail}
            self.sender.add({**endpoints(data.conn, *address), **event})

    def record(self, flow: http.HTTPFlow):
        request, response = flow.request, flow.response
        query = request.path.partition("?")[2]
        # The client's password for this proxy is no credential of the request.
        headers = [(name, value) for name, value in request.headers.items(multi=True) if name.lower() != "proxy-authorization"]
        event = {
            **continuation(flow),
            "kind": "http",
            "time": seconds(request.timestamp_start),
            "end_time": seconds(time.time()),
            "query": text(query),
            "user_agent": text(request.headers.get("user-agent", "")) or None,
            "headers": text("".join(f"{name}: {value}\n" for name, value in headers)),
            "bytes_out": size(request, f"{request.method} {request.path} HTTP/1.1"),
            "detail": flow.error and flow.error.msg,
        }
        if response:
            event.update(status=response.status_code, bytes_in=size(response, f"HTTP/1.1 000 {response.reason}"))
        self.send(flow, event, request.get_content(strict=False) or b"")

    def send(self, flow: http.HTTPFlow, event: dict, body: bytes):
        """The pieces of a long body after the first are events of their own."""
        for start in range(0, max(len(body) - OVERLAP_BYTES, 1), PIECE_BYTES - OVERLAP_BYTES):
            self.sender.add({**event, "body": body[start : start + PIECE_BYTES].decode(errors="replace")})
            event = {**continuation(flow), "time": event["time"]}


def endpoints(client, host: str, port: int) -> dict:
    source = {"src_ip": client.peername[0].partition("%")[0], "src_port": client.peername[1]}
    return {"layer": "proxy", **source, "host": text(host), "dst_port": port}


def continuation(flow: http.HTTPFlow) -> dict:
    """What all the events of one exchange share."""
    request = flow.request
    return {
        **endpoints(flow.client_conn, request.host, request.port),
        "kind": "connection",
        "detail": "continued",
        "proxy_user": flow.metadata.get("proxyauth", [None])[0],
        "protocol": request.scheme,
        "method": request.method,
        "path": text(request.path.partition("?")[0]),
    }


def size(message: http.Message, first_line: str) -> int | None:
    """None for a body that mitmproxy streamed and did not keep."""
    if message.raw_content is not None:
        return len(first_line) + len(bytes(message.headers)) + 4 + len(message.raw_content)


def text(value: str) -> str:
    """mitmproxy keeps bytes that are not UTF-8 as lone surrogates, which JSON cannot carry."""
    return value.encode(errors="surrogateescape").decode(errors="replace")


def seconds(moment: float) -> str:
    return f"{moment:.6f}"


addons = [Tollbook()]
