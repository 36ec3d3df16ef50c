import java.sql.*;
import java.time.*;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/** PostgreSQL's JDBC driver: dates as parameters and results, and the metadata calls that database browsers make. */
public class WithJdbc {
    static final Instant FIRST = Instant.parse("2026-03-02T00:00:01.123456Z");
    static Connection connection;
    static boolean hasFailed;

    interface Source { Object get() throws SQLException; }
    interface Binder { void bind(PreparedStatement statement) throws SQLException; }

    public static void main(String[] arguments) throws SQLException {
        // The driver sends dates with the offset of the client's time zone.
        java.util.TimeZone.setDefault(java.util.TimeZone.getTimeZone("Asia/Kolkata"));
        var url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/tollbook";
        connection = DriverManager.getConnection(url, System.getenv("PGUSER"), System.getenv("PGPASSWORD"));
        dates();
        metadata();
        if (hasFailed) System.exit(1);
        System.out.println("passed");
    }

    static void dates() throws SQLException {
        var after = "SELECT count(*) FROM events WHERE time > ?";
        var minute = Instant.parse("2026-03-02T00:01:00Z");
        expect("setTimestamp", 2L, () -> value(after, it -> it.setTimestamp(1, Timestamp.from(minute))));
        expect("OffsetDateTime", 2L, () -> value(after, it -> it.setObject(1, minute.atOffset(ZoneOffset.ofHours(-8)))));
        expect("LocalDateTime", 2L, () -> value(after, it -> it.setObject(1, LocalDateTime.parse("2026-03-02T00:01"))));
        expect("LocalDate", 3L, () -> value(after, it -> it.setObject(1, LocalDate.parse("2026-03-02"))));
        expect("setDate", 3L, () -> value(after, it -> it.setDate(1, Date.valueOf("2026-03-02"))));
        expect("a later setDate", 0L, () -> value(after, it -> it.setDate(1, Date.valueOf("2026-03-03"))));
        var onDay = "SELECT count(*) FROM events WHERE time::date = ?";
        expect("a day by setDate", 3L, () -> value(onDay, it -> it.setDate(1, Date.valueOf("2026-03-02"))));
        expect("a day by setTimestamp", 3L, () -> value(onDay, it -> it.setTimestamp(1, Timestamp.from(minute))));
        var atTime = "SELECT count(*) FROM events WHERE time::time > ?";
        expect("setTime", 2L, () -> value(atTime, it -> it.setTime(1, Time.valueOf("00:01:00"))));
        expect("a cast", Date.valueOf("2026-03-02"), () -> value("SELECT ?::date", it -> it.setDate(1, Date.valueOf("2026-03-02"))));
        expect("a null", 0L, () -> value(after, it -> it.setNull(1, Types.TIMESTAMP)));

        // From its sixth run, a statement's results are binary.
        try (var statement = connection.prepareStatement("SELECT time, time::date FROM events WHERE time < ?")) {
            for (int run = 0; run < 7; run++) {
                statement.setTimestamp(1, Timestamp.from(minute));
                expect("run " + run, List.of(FIRST, FIRST, LocalDate.parse("2026-03-02")), () -> {
                    var row = statement.executeQuery();
                    row.next();
                    var time = row.getObject(1, OffsetDateTime.class);
                    return List.of(row.getTimestamp(1).toInstant(), time.toInstant(), row.getDate(2).toLocalDate());
                });
            }
        }
    }

    static void metadata() throws SQLException {
        var about = connection.getMetaData();
        expect("getCatalogs", true, () -> column(about.getCatalogs(), "TABLE_CAT").contains("tollbook"));
        expect("getSchemas", true, () -> column(about.getSchemas(), "TABLE_SCHEM").contains("public"));
        var tables = new String[] {"TABLE", "VIEW"};
        expect("getTables", List.of("budgets"), () -> column(about.getTables(null, "public", "budg%", tables), "TABLE_NAME"));
        expect("getColumns", List.of("text", "int8"), () -> column(about.getColumns(null, "public", "budgets", "%"), "TYPE_NAME"));
        expect("a time's type", List.of("timestamptz"), () -> column(about.getColumns(null, "public", "events", "time"), "TYPE_NAME"));
        expect("getPrimaryKeys", List.of(), () -> column(about.getPrimaryKeys(null, "public", "events"), "COLUMN_NAME"));
        expect("getIndexInfo", List.of(), () -> column(about.getIndexInfo(null, "public", "events", false, true), "INDEX_NAME"));
        expect("getImportedKeys", List.of(), () -> column(about.getImportedKeys(null, "public", "events"), "FK_NAME"));
        expect("getExportedKeys", List.of(), () -> column(about.getExportedKeys(null, "public", "events"), "FK_NAME"));
        expect("getBestRowIdentifier", List.of(), () -> column(about.getBestRowIdentifier(null, "public", "events", 0, true), "COLUMN_NAME"));
        expect("getTypeInfo", true, () -> column(about.getTypeInfo(), "TYPE_NAME").containsAll(List.of("text", "int8", "timestamptz")));
        expect("getFunctions", List.of(), () -> column(about.getFunctions(null, "public", "%"), "FUNCTION_NAME"));
        expect("getProcedures", List.of(), () -> column(about.getProcedures(null, "public", "%"), "PROCEDURE_NAME"));
        expect("getSQLKeywords", true, () -> about.getSQLKeywords().contains("limit"));
        expect("getSchema", "public", () -> connection.getSchema());
        expect("isValid", true, () -> connection.isValid(60));
        expect("a result's types", List.of("timestamptz", "_text"), () -> {
            var result = connection.createStatement().executeQuery("SELECT started, skills FROM runs").getMetaData();
            return List.of(result.getColumnTypeName(1), result.getColumnTypeName(2));
        });
        expect("an array", "a b", () -> ((Object[]) ((Array) value("SELECT skills FROM runs", it -> {})).getArray())[0]);

        expect("may select", true, () -> value("SELECT has_table_privilege('events', 'SELECT')", it -> {}));
        expect("may insert", false, () -> value("SELECT has_table_privilege(current_user, 'public.events', 'insert')", it -> {}));
        var readable = "SELECT count(*) FROM pg_catalog.pg_tables t WHERE t.tablename = ? AND pg_catalog.has_schema_privilege(t.schemaname, 'USAGE')"
            + " AND pg_catalog.has_table_privilege(current_user, '\"' || t.schemaname || '\".\"' || t.tablename || '\"', 'SELECT')";
        expect("readable tables", 1L, () -> value(readable, it -> it.setString(1, "events")));
    }

    static Object value(String sql, Binder binder) throws SQLException {
        try (var statement = connection.prepareStatement(sql)) {
            binder.bind(statement);
            var rows = statement.executeQuery();
            rows.next();
            return rows.getObject(1);
        }
    }

    static List<String> column(ResultSet rows, String name) throws SQLException {
        rows.findColumn(name);
        var values = new ArrayList<String>();
        while (rows.next()) values.add(rows.getString(name));
        return values;
    }

    static void expect(String what, Object expected, Source source) {
        Object actual;
        try {
            actual = source.get();
        } catch (SQLException failure) {
            actual = failure;
        }
        if (!Objects.equals(expected, actual)) {
            hasFailed = true;
            System.out.println(what + ": expected " + expected + ", got " + actual);
        }
    }
}
