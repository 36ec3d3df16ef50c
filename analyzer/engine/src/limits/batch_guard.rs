//! An operator placed between every two of an untrusted plan. It yields so that the query can be cancelled, and slices batches
//! so that the next operator's output stays bounded.

use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::expressions::{InListExpr, Literal};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::{Stream, StreamExt};

use super::{MAX_OPERATOR_BYTES, UNTRUSTED_BATCH_ROWS, reset_output_estimate};
use crate::batches::Rows;

/// How long a query may run without yielding, and so how long it can go on after being cancelled.
const TIME_SLICE: Duration = Duration::from_millis(20);
/// The widest row that may be repeated for a whole batch.
const MAX_REPEATED_BYTES: usize = MAX_OPERATOR_BYTES / UNTRUSTED_BATCH_ROWS;

thread_local! {
    static SLICE_STARTED: Cell<Instant> = Cell::new(Instant::now());
}

#[derive(Debug)]
struct GuardExec {
    input: Arc<dyn ExecutionPlan>,
    next: Amplification,
}

/// How much an operator can enlarge its input.
#[derive(Clone, Copy, Debug, Default)]
struct Amplification {
    /// The number of expression nodes, each of which may copy the row.
    operations: usize,
    constant_bytes: usize,
    /// Whether it can output one row many times.
    repeats: bool,
    /// Whether it buffers all its input without telling the memory pool.
    buffers_input: bool,
}

struct GuardedStream {
    input: Rows,
    next: Amplification,
    /// The rest of a batch, and how many of its rows may go at once.
    rest: Option<(RecordBatch, usize)>,
    buffered: MemoryReservation,
}

pub(super) fn around_each(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    fn before(next: Amplification, step: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let own = Amplification::of(&*step)?;
        let inputs = step.children().into_iter().map(|input| before(own, input.clone())).collect::<Result<_>>()?;
        Ok(Arc::new(GuardExec { input: replace_children_if_necessary(step, inputs)?, next }))
    }
    before(Amplification::default(), plan)
}

impl Amplification {
    fn of(step: &dyn ExecutionPlan) -> Result<Self> {
        let is = |words: &[&str]| words.iter().any(|word| step.name().contains(word));
        let repeats = is(&["Join", "Unnest", "Window", "Subquery"]);
        let mut own = Self { repeats, buffers_input: step.name() == "WindowAggExec", ..Self::default() };
        let constant_bytes = |part: &Arc<dyn PhysicalExpr>| {
            part.downcast_ref::<Literal>().map_or(Ok(0), |it| it.value().to_array().map(|it| bytes_at(&it, 0)))
        };
        let mut listed_bytes = 0;
        step.apply_expressions(&mut |expression| {
            expression.apply(|part| {
                own.operations += 1;
                own.constant_bytes += constant_bytes(part)?;
                // The values of an `IN` are compared with each row, and never copied into it.
                for value in part.downcast_ref::<InListExpr>().map_or(&[][..], InListExpr::list) {
                    listed_bytes += constant_bytes(value)?;
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        own.constant_bytes -= listed_bytes;
        if own.constant_bytes > MAX_REPEATED_BYTES {
            return resources_err!("the query's constants come to over {} KiB", MAX_REPEATED_BYTES >> 10);
        }
        Ok(own)
    }

    /// How many of the batch's rows the operator may be given at once.
    fn rows_of(&self, batch: &RecordBatch) -> Result<usize> {
        let (mut row, mut copied) = (self.constant_bytes + 1, 0);
        for column in batch.columns() {
            let widest = match column.as_string_view_opt() {
                Some(texts) => texts.lengths().max().unwrap_or(0) as usize,
                None if column.data_type().is_primitive() => 0,
                None => (0..column.len()).map(|at| bytes_at(column, at)).max().unwrap_or(0),
            };
            row += widest;
            // Repeating a string view does not copy its text.
            copied += if *column.data_type() == DataType::Utf8View { 0 } else { widest };
        }
        let rows = MAX_OPERATOR_BYTES / row.saturating_mul(self.operations.max(1));
        if rows == 0 || (self.repeats && copied > MAX_REPEATED_BYTES) {
            return resources_err!(
                "a row of {} is too wide for what the query does with it",
                tollbook_text::format_bytes(row as f64)
            );
        }
        Ok(rows)
    }
}

/// The approximate size of a copy of one value.
pub(super) fn bytes_at(values: &dyn Array, at: usize) -> usize {
    let all = |values: &dyn Array, range: std::ops::Range<usize>| match values.data_type().primitive_width() {
        Some(width) => width * range.len(),
        None => range.map(|at| 4 + bytes_at(values, at)).sum(),
    };
    match values.data_type() {
        DataType::Utf8 => values.as_string::<i32>().value_length(at) as usize,
        DataType::LargeUtf8 => values.as_string::<i64>().value_length(at) as usize,
        DataType::Binary => values.as_binary::<i32>().value_length(at) as usize,
        DataType::LargeBinary => values.as_binary::<i64>().value_length(at) as usize,
        DataType::Utf8View => values.as_string_view().views()[at] as u32 as usize,
        DataType::BinaryView => values.as_binary_view().views()[at] as u32 as usize,
        DataType::Struct(_) => values.as_struct().columns().iter().map(|field| bytes_at(field, at)).sum(),
        DataType::List(_) => {
            let (list, offsets) = (values.as_list::<i32>(), values.as_list::<i32>().value_offsets());
            all(list.values(), offsets[at] as usize..offsets[at + 1] as usize)
        }
        DataType::Map(..) => {
            let entries = values.as_map().value(at);
            all(&entries, 0..entries.len())
        }
        DataType::LargeList(_) => {
            let items = values.as_list::<i64>().value(at);
            all(&items, 0..items.len())
        }
        DataType::Null | DataType::Boolean => 1,
        other => other.primitive_width().unwrap_or_else(|| values.get_buffer_memory_size()),
    }
}

impl Stream for GuardedStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        if SLICE_STARTED.get().elapsed() > TIME_SLICE {
            SLICE_STARTED.set(Instant::now());
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        reset_output_estimate();
        let (batch, rows) = match self.rest.take() {
            Some(rest) => rest,
            None => {
                let Some(batch) = std::task::ready!(self.input.poll_next_unpin(context)?) else {
                    return Poll::Ready(None);
                };
                if self.next.buffers_input {
                    let bytes = batch.columns().iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0));
                    self.buffered.try_grow(bytes.sum())?;
                }
                let rows = self.next.rows_of(&batch)?;
                (batch, rows)
            }
        };
        reset_output_estimate();
        if batch.num_rows() <= rows {
            return Poll::Ready(Some(Ok(batch)));
        }
        self.rest = Some((batch.slice(rows, batch.num_rows() - rows), rows));
        Poll::Ready(Some(Ok(batch.slice(0, rows))))
    }
}

impl DisplayAs for GuardExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for GuardExec {
    fn name(&self) -> &str {
        "Guard"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.pop().unwrap_or_else(|| self.input.clone()), next: self.next }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<Rows> {
        let buffered = MemoryConsumer::new("a window's rows").register(context.memory_pool());
        let input = self.input.execute(partition, context)?;
        let rows = GuardedStream { input, next: self.next, rest: None, buffered };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
