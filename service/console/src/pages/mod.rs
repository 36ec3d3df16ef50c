//! The pages, a file for each family.

mod attention;
mod changes;
mod credentials;
mod finding;
mod health;
mod host;
mod overview;
mod peers;
mod queue;
mod records;
mod reopened;
mod run;
mod run_hosts;
mod runs;
pub(crate) mod sign_in;
mod sql;
mod suppress;
mod tasks;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use crate::app::App;
use crate::request::Problem;
use crate::{guard, render};

pub(super) fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/", get(overview::show))
        .route("/attention", get(attention::show))
        .route("/findings", get(queue::list))
        .route("/findings/{id}", get(finding::show))
        .route("/triage", post(queue::triage))
        .route("/suppress", get(suppress::preview).post(suppress::add))
        .route("/suppressions", get(suppress::list))
        .route("/suppressions/lift", post(suppress::lift))
        .route("/runs", get(runs::list))
        .route("/run", get(run::show))
        .route("/runs/{run}/credentials", get(credentials::show))
        .route("/hosts/{*host}", get(host::show))
        .route("/changes", get(changes::show))
        .route("/event", get(records::show))
        .route("/evidence", get(records::evidence))
        .route("/tasks", get(tasks::list))
        .route("/task", get(tasks::show))
        .route("/task.toml", get(tasks::proposal))
        .route("/sql", get(sql::editor))
        .route("/sql.csv", get(sql::csv))
        .route("/health", get(health::show).post(health::verify_again))
        .route("/sign-in", get(sign_in::form).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/{name}", get(render::asset))
        .fallback(|| async { Problem::missing("There is no such page.") })
        .layer(axum::middleware::from_fn_with_state(app, guard::guard))
}

fn first<T>(list: &[T], most: usize) -> &[T] {
    &list[..list.len().min(most)]
}
