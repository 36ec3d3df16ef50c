//! Prepares each part of the ledger while the one before it is judged, so that no core waits for that.

use std::sync::Arc;

use tokio::task::JoinSet;
use tollbook_engine::{Engine, Error, Result};

use super::actors::Actors;
use super::judge::MAX_AT_ONCE;
use super::plan::{Plan, Stretch};
use crate::rule::Rule;

/// Most rules cannot start until this view has been computed.
const FLOWS: &str = "flows";

/// The parts of some stretches, in order.
pub(super) struct Parts {
    engine: Engine,
    plan: Arc<Plan>,
    waiting: std::vec::IntoIter<Stretch>,
    needs_flows: bool,
    /// Has at most one task, which ends if this is dropped.
    preparing: JoinSet<Result<(Engine, Actors)>>,
}

impl Parts {
    pub(super) fn start(engine: &Engine, plan: Arc<Plan>, stretches: Vec<Stretch>, rules: &[Arc<Rule>]) -> Self {
        let needs_flows = rules.iter().any(|rule| rule.only_if.is_none() && rule.reads_by_part.contains(FLOWS));
        let (engine, waiting) = (engine.clone(), stretches.into_iter());
        let mut parts = Self { engine, plan, waiting, needs_flows, preparing: JoinSet::new() };
        parts.prepare_next(1);
        parts
    }

    /// The next part, and the actors that it judges.
    pub(super) async fn next(&mut self) -> Result<Option<(Engine, Actors)>> {
        let joined = self.preparing.join_next().await.transpose();
        let prepared = joined.map_err(|cause| Error::Invalid(cause.to_string()))?.transpose()?;
        self.prepare_next(MAX_AT_ONCE);
        Ok(prepared)
    }

    /// `queries` is how many share the cores meanwhile.
    fn prepare_next(&mut self, queries: usize) {
        let Some(stretch) = self.waiting.next() else { return };
        let (engine, plan, needs_flows) = (self.engine.clone(), self.plan.clone(), self.needs_flows);
        self.preparing.spawn(async move {
            let part = engine.part(plan.part(&stretch)).await?;
            let shared = part.shared_by(queries);
            let actors = Actors::of(&shared, &plan, &stretch).await?;
            if needs_flows {
                let _each_rule_reports_its_own_failure = shared.compute(FLOWS).await;
            }
            Ok((part, actors))
        });
    }
}
