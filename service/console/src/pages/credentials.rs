//! Which credentials to rotate after a run.

use axum::extract::Path;
use serde::Serialize;
use tollbook_report::NameKind;
use tollbook_report::questions::RunCredentials;
use tollbook_report::story::session_start;

use crate::request::{Page, Problem, RequestContext};

#[derive(Serialize)]
struct CredentialsPage {
    is_session: bool,
    #[serde(flatten)]
    answer: RunCredentials,
}

pub(super) async fn show(Path(run): Path<String>, request: RequestContext) -> Page {
    let is_session = session_start(&run).is_some();
    let answer = request.app.queries.run(move |engine| async move {
        Ok(match NameKind::Run.unknown(&engine, &run).await? {
            Some(unknown) => Err(unknown),
            None => Ok(RunCredentials::of(&engine, &run).await?),
        })
    });
    let answer = answer.await?.map_err(Problem::missing)?;
    request.render("credentials.html", CredentialsPage { is_session, answer })
}
