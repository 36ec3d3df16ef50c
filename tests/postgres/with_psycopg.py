"""psycopg against the endpoint that the PG… variables name."""

import os
import threading
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import psycopg

VALUES = [
    None, True, 5, -70_000, 2**40, 1.5, Decimal("-12345.0067"), Decimal("0.00001"), "", "'); DROP TABLE x; -- \\ $1 é",
    b"\0\xff", date(1999, 3, 2), time(1, 2, 3, 4), datetime(2026, 3, 2, 1, 2, 3, 4),
    datetime(2026, 3, 2, 1, 2, 3, 4, timezone(timedelta(hours=9))), timedelta(days=1, seconds=7201, microseconds=5),
    [1, None, 3],
]


def same(found, expected):
    assert found == expected, f"{found!r} is not {expected!r}"


with psycopg.connect() as connection:
    for binary, mark in [(False, "%t"), (True, "%b")]:

        def rows(sql, *values):
            return connection.execute(sql.replace("?", mark), values, binary=binary).fetchall()

        for value in VALUES:
            same(rows("SELECT ?", value), [(value,)])
        same(rows("SELECT host FROM events WHERE path = ?", "/it's"), [("b.test",)])
        same(rows("SELECT count(*) FROM events WHERE path = ANY(?)", ["/it's", "/x", 'a,"b"', None]), [(2,)])
        same(rows("SELECT bytes_out FROM events WHERE time > ? ORDER BY seq LIMIT ?", "2026-03-02T00:01:00Z", 1), [(20,)])
        same(rows("WITH a AS MATERIALIZED (SELECT * FROM traffic WHERE host = ?) SELECT count(*) FROM a", "b.test"), [(2,)])
        same(
            rows("SELECT min(time), max(time) - min(time), avg(bytes_out) FROM events"),
            [(datetime(2026, 3, 2, 0, 0, 1, 123456, timezone.utc), timedelta(seconds=78, microseconds=876543), 15.0)],
        )
        same(rows("SELECT skills FROM runs"), [(["a b", 'c"d', "NULL", "", "e\\u{0}"],)])
        [(secrets,)] = rows("SELECT secrets FROM events WHERE query LIKE 'k=%%'")
        same((secrets[0]["place"], secrets[0]["expected"]), ("query:k", False))
        [(evidence,)] = rows("SELECT evidence FROM findings WHERE rule = 'query_exfiltration'")
        same(evidence[0]["origin"], "test.example/log")
        [(exact, inside)] = rows("SELECT user_agent::bytea, struct(user_agent AS it) FROM events WHERE path = '/it''s'")
        same((exact[:4], inside["it"]), (b"a\0b\x1b", exact.decode()))
        same(len(rows("SELECT * FROM events")), 3)

    # It prepares what it has sent five times, and a prepared statement is planned anew for each value.
    for number in range(8):
        same(connection.execute("SELECT %s + count(*) FROM events", [number]).fetchone(), (number + 3,))
    cursor = connection.execute("SELECT count(*), max(host) AS last, 1 FROM events")
    same([column.name for column in cursor.description], ["count", "last", "?column?"])
    connection.rollback()

    ended = threading.Event()

    def cancel():
        while not ended.wait(0.2):
            connection.cancel_safe()

    canceller = threading.Thread(target=cancel)
    connection.autocommit = True
    canceller.start()
    try:
        connection.execute(os.environ["ENDLESS"])
        raise AssertionError("it ended")
    except psycopg.errors.QueryCanceled as error:
        same(str(error), "the query was cancelled")
    finally:
        ended.set()
        canceller.join()
    same(connection.execute("SELECT 1").fetchone(), (1,))

print("passed")
