//! What the policy in force said of a request.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, StringViewArray, StructArray, TimestampNanosecondArray,
};
use arrow::datatypes::{DataType, Int64Type, TimestampNanosecondType};
use datafusion::common::internal_err;
use tollbook_policy::{History, Request};
use tollbook_schemas::time::{from_nanos, nanos};

use crate::scalar::{Consulted, Function, FunctionDoc, TEXT, struct_of, time_type};

const DOC: FunctionDoc = FunctionDoc {
    syntax: "policy_decision(time, host, dst_ip, dst_port, method, path, phase, task, run_id)",
    about: "What the policy in force at `time` says, as `{version, allowed, rule_id, unchecked, by_path, forbidden, since}`; all NULL if none was. `rule_id` \
            is NULL where no rule decided. `unchecked` means that the answer could differ if more were known, as inside a tunnel. \
            `by_path` means that a rule for this destination names paths, and `forbidden` that a deny rule or the ban on \
            metadata addresses decided. `since` is when the policy last changed, or one of its rules expired.",
};

pub(crate) fn function(history: Arc<History>) -> Function {
    let returns = struct_of(&[
        ("version", DataType::Int64),
        ("allowed", DataType::Boolean),
        ("rule_id", TEXT),
        ("unchecked", DataType::Boolean),
        ("by_path", DataType::Boolean),
        ("forbidden", DataType::Boolean),
        ("since", time_type()),
    ]);
    let arguments = [time_type(), TEXT, TEXT, DataType::Int64, TEXT, TEXT, TEXT, TEXT, TEXT];
    let consults = Some(Consulted::Policies(history.clone()));
    let function = Function::new(DOC, &arguments, returns.clone(), move |columns| {
        let DataType::Struct(fields) = &returns else { return internal_err!("policy_decision gives a struct") };
        let mut texts = [1, 2, 4, 5, 6, 7, 8].map(|at| columns[at].as_string_view().iter());
        let rows =
            columns[0].as_primitive::<TimestampNanosecondType>().iter().zip(columns[3].as_primitive::<Int64Type>());
        // Cache destinations: a batch has few, and looking one up costs more than the rest of the decision.
        let mut destinations = foldhash::HashMap::default();
        let decide = |(time, port): (Option<i64>, Option<i64>)| {
            let [host, address, method, path, phase, task, run_id] =
                texts.each_mut().map(|column| column.next().flatten());
            let (time, port) = (from_nanos(time?), port.and_then(|port| port.try_into().ok()));
            let (version, matcher) = history.at(time)?;
            let request = Request { time, host, address, port, method, path, phase, task, run_id };
            let destination =
                destinations.entry((version, host, address)).or_insert_with(|| matcher.destination(&request));
            Some((version, destination.decide(&request), destination.names_paths(), history.unchanged_since(time)?))
        };
        let decided: Vec<_> = rows.map(decide).collect();
        let each = || decided.iter().map(Option::as_ref);
        let columns: Vec<ArrayRef> = vec![
            Arc::new(each().map(|it| Some(it?.0 as i64)).collect::<Int64Array>()),
            Arc::new(each().map(|it| Some(it?.1.allowed)).collect::<BooleanArray>()),
            Arc::new(each().map(|it| Some(it?.1.rule?.id.as_str())).collect::<StringViewArray>()),
            Arc::new(each().map(|it| Some(it?.1.unchecked)).collect::<BooleanArray>()),
            Arc::new(each().map(|it| Some(it?.2)).collect::<BooleanArray>()),
            Arc::new(each().map(|it| Some(it?.1.is_forbidden())).collect::<BooleanArray>()),
            Arc::new(each().map(|it| Some(nanos(it?.3))).collect::<TimestampNanosecondArray>().with_timezone("UTC")),
        ];
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, None)?))
    });
    Function { consults, ..function }
}
