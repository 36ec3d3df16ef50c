"""Rewrites a fleet's events as a poorer source would have logged them.

usage: visibility.py tunnels|urls|bodies|tool_calls IN OUT

Each level has all that the one before it has. Run records and lookups are in all of them.
"""

import json
import sys
import zlib
from datetime import datetime
from urllib.parse import urlsplit

IDLE_SECONDS = 30
# What a client sends in a TLS handshake: without and with a post-quantum key share.
CLIENT_HANDSHAKES = (700, 1900)
SERVER_HANDSHAKES = (3200, 4500, 6000)
RECORD_OVERHEAD = 1.01


def pick(choices, *key):
    return choices[zlib.crc32(repr(key).encode()) % len(choices)]


def as_tunnels(events):
    """One CONNECT for the requests that a process makes to a host without a pause."""
    open_tunnels = {}
    for event in events:
        if event["kind"] != "http":
            yield event
            continue
        url, time = urlsplit(event["url"]), datetime.fromisoformat(event["time"])
        key = (event.get("run_id"), event.get("process"), url.netloc, event.get("verdict"))
        tunnel, last_used = open_tunnels.get(key, (None, None))
        if tunnel is None or (time - last_used).total_seconds() > IDLE_SECONDS:
            tunnel = {name: event[name] for name in ("time", "kind", "layer", "run_id", "verdict") if name in event}
            tunnel.update(method="CONNECT", host=url.hostname, dst_port=url.port or 443)
            tunnel.update(bytes_out=pick(CLIENT_HANDSHAKES, key[:2]), bytes_in=pick(SERVER_HANDSHAKES, url.netloc))
            yield tunnel
        for size in ("bytes_out", "bytes_in"):
            tunnel[size] += round((event.get(size) or 0) * RECORD_OVERHEAD)
        open_tunnels[key] = (tunnel, time)


def without(fields, events):
    return ({name: value for name, value in event.items() if name not in fields} for event in events)


def main(level, source, target):
    with open(source, encoding="utf-8") as lines:
        events = [json.loads(line) for line in lines]
    network = (event for event in events if event["kind"] not in ("tool_call", "exec", "file_write", "approval"))
    seen = {
        "tunnels": as_tunnels(network),
        "urls": without({"process", "pid", "call_id", "headers", "body"}, network),
        "bodies": without({"process", "pid", "call_id"}, network),
        "tool_calls": events,
    }[level]
    with open(target, "w", encoding="utf-8") as out:
        # A tunnel's sizes grow after it is yielded.
        out.writelines(json.dumps(event) + "\n" for event in list(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
