//! The dashboard's routes, which `docs/http.md` lists.
//!
//! What they report is this node's own copy of the state, so that pages stay live while there is no leader.

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, RequestPartsExt, Router};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::port::{Token, page, refusal};
use super::timeline::Timeline;
use super::{metrics, results, upload};
use crate::api::{Error, JobView, Links, LogView, Server};
use crate::folder::Folder;
use crate::raft::Time;
use crate::task::JobId;

const JOBS_PER_PAGE: usize = 100;
const LOGS_PER_PAGE: usize = 20;

const EXAMPLES: [(&str, &str); 5] = [
    ("wordcount.js", include_str!("../../../examples/wordcount.js")),
    ("page_hits.js", include_str!("../../../examples/page_hits.js")),
    ("sales_by_region.js", include_str!("../../../examples/sales_by_region.js")),
    ("hottest_first.js", include_str!("../../../examples/hottest_first.js")),
    ("pi.js", include_str!("../../../examples/pi.js")),
];

#[derive(Clone)]
pub(super) struct Dashboard {
    pub server: Server,
    pub folder: Folder,
    pub links: watch::Receiver<Links>,
}

impl Dashboard {
    pub fn routes(self, token: Token) -> Router {
        let examples = async || Json(EXAMPLES.map(|(name, source)| json!({"name": name, "source": source})));
        let guarded = Router::new()
            .route("/", get(async || page("dashboard/index.html")))
            .route("/metrics", get(metrics::report))
            .route("/api/cluster", get(cluster))
            .route("/api/examples", get(examples))
            .route("/api/jobs", get(jobs).post(upload::submit).layer(DefaultBodyLimit::disable()))
            .route("/api/jobs/{id}", get(job).delete(remove))
            .route("/api/jobs/{id}/logs", get(logs))
            .route("/api/jobs/{id}/result", get(results::lines))
            .route("/api/jobs/{id}/download", get(results::download))
            .route("/api/jobs/{id}/cancel", post(cancel));
        let asset = async |Path(name): Path<String>| page(&format!("dashboard/{name}"));
        token.guard(guarded.with_state(self)).route("/assets/{name}", get(asset))
    }
}

/// The job that a path names, which this node knows.
pub(super) struct Known(pub JobId);

impl FromRequestParts<Dashboard> for Known {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, web: &Dashboard) -> Result<Self, Response> {
        let id = parts.extract::<Path<String>>().await.ok().and_then(|id| id.parse().ok());
        let known = id.filter(|&id| web.server.with_job(id, |_, _| ()).is_ok());
        known.map(Self).ok_or_else(|| refusal(StatusCode::NOT_FOUND, "there is no such job"))
    }
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    skip: usize,
}

async fn cluster(State(Dashboard { server, links, .. }): State<Dashboard>) -> Result<Json<Value>, Error> {
    let (usage, links) = (server.usages().await, links.borrow().clone());
    let mut view = json!(server.own_status()?);
    server.site.log.read(|state| {
        let tabs = state.workers().filter_map(|(_, tab)| {
            let (info, running) = (&tab.info, tab.running());
            Some(json!({"name": info.name, "node": state.name(info.host?), "slots": info.slots, "running": running}))
        });
        (view["volunteers"], view["events"]) = (tabs.collect(), json!(state.events));
    });
    (view["now"], view["usage"]) = (json!(Time::now()), json!(usage));
    (view["worker"], view["shared"]) = (links.worker.into(), links.shared.into());
    Ok(Json(view))
}

async fn jobs(State(web): State<Dashboard>, Query(Page { skip }): Query<Page>) -> Json<Value> {
    web.server.site.log.read(|state| {
        let mut all = Vec::from_iter(&state.jobs);
        all.sort_by_key(|(_, job)| std::cmp::Reverse(job.opened));
        let shown = all.iter().skip(skip).take(JOBS_PER_PAGE).map(|&(&id, job)| JobView::new(state, id, job));
        Json(json!({"now": Time::now(), "total": all.len(), "jobs": shown.collect::<Vec<_>>()}))
    })
}

async fn job(State(web): State<Dashboard>, Known(id): Known) -> Result<Json<Timeline>, Error> {
    web.server.with_job(id, |state, job| Json(Timeline::new(state, id, job)))
}

async fn logs(
    State(web): State<Dashboard>,
    Known(id): Known,
    Query(page): Query<Page>,
) -> Result<Json<Vec<LogView>>, Error> {
    Ok(Json(web.server.logs(id, page.skip)?.take(LOGS_PER_PAGE).collect().await))
}

async fn cancel(State(web): State<Dashboard>, Known(id): Known) -> Result<Json<Value>, Error> {
    web.server.cancel(id).await.map(|()| Json(json!({})))
}

async fn remove(State(web): State<Dashboard>, Known(id): Known) -> Result<Json<Value>, Error> {
    web.server.remove(id).await.map(|()| Json(json!({})))
}
