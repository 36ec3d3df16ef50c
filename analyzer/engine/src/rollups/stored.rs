//! A rollup's table for a store's own events.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::context::SessionContext;

use crate::error::Result;
use crate::events_table::EventsTable;
use crate::views::View;

/// The rollup's rows for exactly the events in `events`. `None` if none are stored, so that the caller computes them.
pub(crate) async fn table(
    _rollup: &View,
    _events: &EventsTable,
    _session: &SessionContext,
) -> Result<Option<Arc<dyn TableProvider>>> {
    Ok(None)
}
