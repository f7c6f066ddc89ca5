//! "Why was I refused?": why a node admits or refuses a pasted key. The form is a POST, to keep keys
//! out of URLs. A node's page has it too.

use keylist::Name;
use keyvouch_api::access::{Explanation, Question};

use crate::console::field::{Control, attach_to_field};
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "explain.html")]
pub struct Explain<'a> {
    req: &'a ConsoleRequest,
    question: Fields,
    command: String,
    answer: Option<Explanation>,
    pub refusal: Option<Error>,
}

impl askama::filters::HtmlSafe for Explain<'_> {}

#[derive(Template)]
#[template(
    source = r#"<div class="sheet"><div class="heading"><div><h1>Explain a login</h1></div></div>{{ form }}</div>"#,
    ext = "html"
)]
struct ExplainPage<'a> {
    form: Explain<'a>,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    render(&req, answer(&req).await)
}

pub async fn submit(req: ConsoleRequest) -> PageResult {
    match req.draft_address()? {
        Some(address) => redirect(&address),
        None => show(req).await,
    }
}

/// `None` until the form has been sent.
pub async fn answer(req: &ConsoleRequest) -> Option<Result<Explanation>> {
    if req.input.is_sent { Some(ask(req).await) } else { None }
}

fn render(req: &ConsoleRequest, answer: Option<Result<Explanation>>) -> PageResult {
    let fields = vec![
        Field::line("node", "Node").required(),
        Field::line("cluster", "Cluster").hint("Needed only if several have a node of that name."),
    ];
    let mut form = Explain::new(req, fields, None, answer);
    let refusal = form.refusal.take();
    with_status(refusal.as_ref(), req.show("Explain a login", ExplainPage { form }))
}

async fn ask(req: &ConsoleRequest) -> Result<Explanation> {
    let node: Name = req.input.required("node")?;
    let account = req.input.required("account")?;
    let (fingerprint, public_key) = req.key("key", false).await?.fields();
    let question = Question {
        cluster: req.input.optional("cluster")?,
        account: Some(account),
        fingerprint,
        public_key,
    };
    let answer = req.app.explain(&req.actor, node.as_str(), question).await;
    answer.map_err(|error| {
        attach_to_field(if error.code == Code::NotFound { "node" } else { "key" }, error)
    })
}

impl<'a> Explain<'a> {
    /// `fields` ask for the node, unless the page is that of `node`.
    pub fn new(
        req: &'a ConsoleRequest,
        mut fields: Vec<Field>,
        node: Option<&Name>,
        answer: Option<Result<Explanation>>,
    ) -> Self {
        let (answer, refusal) = match answer.transpose() {
            Ok(answer) => (answer, None),
            Err(error) => (None, Some(error)),
        };
        fields.push(Field::line("account", "Account").required());
        fields.push(
            Field::new(Control::Area, "key", "Key")
                .hint("A public key or certificate, a fingerprint, or a log line with one.")
                .required(),
        );
        let asked = answer.as_ref();
        let key = asked.filter(|_| !req.input.text("key").contains(" AAAA"));
        let key = key.map_or("KEY.pub".into(), |answer| answer.fingerprint.to_string());
        let account = asked.map_or("ACCOUNT", |answer| answer.account.as_str());
        let name = node.or(asked.map(|answer| &answer.node)).map_or("NODE", Name::as_str);
        let target = format!("{account}@{name}");
        let mut words = vec!["keyvouch", "explain", &target, &key];
        if node.is_some() || asked.is_some() && req.input.has("cluster") {
            words.extend(["--cluster", req.cluster()]);
        }
        let command = show::command(&words);
        Self {
            req,
            question: Fields::fill(fields, &req.input, refusal.as_ref()),
            command,
            answer,
            refusal,
        }
    }
}
