//! The routes of SCIM 2.0. Its errors and its content type are its own, not the REST API's.

mod discovery;

use axum::Router;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use keyvouch_api::limits;
use keyvouch_core::auth::Action;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::scim::groups::{DeleteGroup, SetGroup};
use keyvouch_core::scim::query::{Kind, Search};
use keyvouch_core::scim::users::{DeleteUser, Edit, SetUser};
use keyvouch_core::scim::values::{INVALID_SYNTAX, INVALID_VALUE, Object, REFUSALS};
use serde_json::{Value, json};

use crate::app::App;
use crate::extract::{Api, Json, Path};
use crate::problem::Refused;

const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/scim+json");

pub fn routes() -> Router<App> {
    use MethodFilter as Method;
    let mut router = Router::new()
        .route(
            "/.search",
            route(Method::POST, async |call| {
                call.search(&[Kind::User, Kind::Group], &call.body).await
            }),
        )
        .route(
            "/ServiceProviderConfig",
            route(Method::GET, async |call| Ok(reply(discovery::features(&call.api.app)))),
        );
    for (path, documents) in [
        ("/ResourceTypes", discovery::resource_types as fn(&App) -> _),
        ("/Schemas", discovery::schemas),
    ] {
        let show = route(Method::GET, move |call| async move {
            discovery::find(documents(&call.api.app), call.id()).map(reply)
        });
        router = router.route(path, show.clone()).route(&format!("{path}/{{id}}"), show);
    }
    for (path, kind) in [("/Users", Kind::User), ("/Groups", Kind::Group)] {
        let all =
            route(Method::GET, move |call| async move { call.search(&[kind], &call.query).await })
                .merge(route(Method::POST, move |call| async move {
                    call.set(kind, Edit::Whole(&call.body)).await
                }));
        let one = route(Method::GET, move |call| async move { call.show(kind).await })
            .merge(route(Method::PUT, move |call| async move {
                call.set(kind, Edit::Whole(&call.body)).await
            }))
            .merge(route(Method::PATCH, move |call| async move {
                call.set(kind, Edit::Patch(&call.body)).await
            }))
            .merge(route(Method::DELETE, move |call| async move { call.delete(kind).await }));
        let search =
            route(Method::POST, move |call| async move { call.search(&[kind], &call.body).await });
        // Providers join the base URL and the path with a slash too many.
        router = router
            .route(&format!("{path}/"), all.clone())
            .route(&format!("/{path}"), all.clone())
            .route(&format!("/{path}/{{id}}"), one.clone())
            .route(path, all)
            .route(&format!("{path}/.search"), search)
            .route(&format!("{path}/{{id}}"), one);
    }
    router
        .fallback(async || refusal(Error::new(Code::NotFound, "SCIM has no such endpoint here")))
        .method_not_allowed_fallback(async || {
            refusal(Error::new(Code::WrongMethod, "this endpoint does not take that method"))
        })
}

fn route<F>(
    method: MethodFilter,
    handler: impl Fn(Call) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter<App>
where
    F: Future<Output = Result<Response>> + Send + 'static,
{
    on(method, move |call: Call| async move { handler(call).await.unwrap_or_else(refusal) })
}

/// A provisioner's request.
struct Call {
    api: Api,
    ids: Vec<String>,
    query: Object,
    body: Object,
}

impl FromRequest<App> for Call {
    type Rejection = Response;

    async fn from_request(request: Request, app: &App) -> Result<Self, Response> {
        let read = async {
            let (mut parts, body) = request.into_parts();
            let api: Api = Api::from_request_parts(&mut parts, app).await?;
            api.caller.authorize(Action::Provision)?;
            let Path(ids) = Path::from_request_parts(&mut parts, app).await?;
            let pairs =
                url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
            let query = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            let body =
                Json::<_, { limits::SCIM_BODY }>::read(Request::from_parts(parts, body)).await?;
            Ok(Self { api, ids, query, body })
        };
        read.await.map_err(|Refused(error)| refusal(error))
    }
}

impl Call {
    fn id(&self) -> Option<&str> {
        self.ids.first().map(String::as_str)
    }

    async fn search(&self, kinds: &[Kind], parameters: &Object) -> Result<Response> {
        self.api.app.scim_search(&self.api.caller, kinds, &Search::of(parameters)?).await.map(reply)
    }

    async fn show(&self, kind: Kind) -> Result<Response> {
        let id = self.id().unwrap_or_default();
        self.api
            .app
            .scim_resource(&self.api.caller, kind, id, &Search::of(&self.query)?)
            .await
            .map(reply)
    }

    async fn set(&self, kind: Kind, edit: Edit<'_>) -> Result<Response> {
        let search = Search::of(&self.query)?;
        let resource = match kind {
            Kind::User => Some(self.api.run(SetUser(self.id(), edit)).await?),
            Kind::Group => self.api.run(SetGroup(self.id(), edit)).await?,
        };
        match resource {
            Some(resource) if self.id().is_none() => {
                let location = resource["meta"]["location"].as_str().unwrap_or_default().to_owned();
                Ok((StatusCode::CREATED, [(LOCATION, location)], reply(search.trim(resource)))
                    .into_response())
            }
            Some(resource) => Ok(reply(search.trim(resource))),
            None if search.names_attributes() => self.show(kind).await,
            None => Ok(StatusCode::NO_CONTENT.into_response()),
        }
    }

    async fn delete(&self, kind: Kind) -> Result<Response> {
        let id = self.id().unwrap_or_default();
        match kind {
            Kind::User => self.api.run(DeleteUser(id)).await?,
            Kind::Group => self.api.run(DeleteGroup(id)).await?,
        }
        Ok(StatusCode::NO_CONTENT.into_response())
    }
}

fn reply(document: Value) -> Response {
    ([(CONTENT_TYPE, MEDIA_TYPE)], document.to_string()).into_response()
}

/// Keeps the REST API's headers, such as `Retry-After`.
fn refusal(error: Error) -> Response {
    let named = REFUSALS.into_iter().find(|kind| error.is_about(kind));
    let (code, kind) = match error.code {
        Code::Malformed => (Code::Malformed, Some(INVALID_SYNTAX)),
        Code::Invalid | Code::NeedsForce => (Code::Malformed, named.or(Some(INVALID_VALUE))),
        Code::Exists | Code::Conflict => (Code::Exists, Some("uniqueness")),
        other => (other, None),
    };
    let detail =
        if error.code == Code::NeedsForce { error.cause.clone() } else { error.explanation() };
    if kind.is_some() {
        tracing::warn!("refused a SCIM request: {}", keylist::printable(&detail));
    }
    let mut document = json!({
        "schemas": ["urn:ietf:params:scim:api:messages:2.0:Error"],
        "status": code.status().to_string(),
        "detail": keylist::printable(&detail),
    });
    if let Some(kind) = kind {
        document["scimType"] = kind.into();
    }
    let (mut parts, _) = Refused(Error { code, ..error }).into_response().into_parts();
    parts.headers.insert(CONTENT_TYPE, MEDIA_TYPE);
    Response::from_parts(parts, document.to_string().into())
}
