//! The parts of the OpenAPI document that all routes share. The rest is generated from the routes.

use keyvouch_api::{Cursor, Problem};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{OpenApi, openapi};

#[derive(OpenApi)]
#[openapi(
    info(title = "keyvouch", description = "SSH keys and revocations for fleets of nodes."),
    components(schemas(Problem, Cursor))
)]
struct Base;

/// Adds the bearer scheme and the error response, and returns the document as JSON.
pub fn finish(routes: openapi::OpenApi) -> String {
    let mut document = Base::openapi().merge_from(routes);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    document.security = Some(vec![SecurityRequirement::new("bearer", [""; 0])]);
    let problem = ResponseBuilder::new()
        .description("A refusal. Its `detail` names the field and the hint.")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for item in document.paths.paths.values_mut() {
        let operations =
            [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    serde_json::json!(document).to_string()
}
