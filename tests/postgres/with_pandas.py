"""pandas and SQLAlchemy against the endpoint that the PG… variables name."""

import pandas
import sqlalchemy

engine = sqlalchemy.create_engine("postgresql+psycopg://")
query = sqlalchemy.text("SELECT time, host, bytes_out FROM events WHERE host = :host ORDER BY seq")
frame = pandas.read_sql(query, engine, params={"host": "b.test"})
assert frame["time"][0] == pandas.Timestamp("2026-03-02T00:01:10Z"), frame
assert frame["bytes_out"][0] == 20 and pandas.isna(frame["bytes_out"][1]), frame
assert len(pandas.read_sql("SELECT * FROM traffic", engine)) == 3

inspector = sqlalchemy.inspect(engine)
assert {"events", "findings", "runs"} <= set(inspector.get_table_names()), inspector.get_table_names()
assert inspector.has_table("events") and not inspector.has_table("nothing")
columns = [(column["name"], str(column["type"])) for column in inspector.get_columns("budgets")]
assert columns == [("task", "TEXT"), ("bytes", "BIGINT")], columns
assert list(pandas.read_sql_table("events", engine)["host"].sort_values()) == ["a.test", "b.test", "b.test"]
print("passed")
