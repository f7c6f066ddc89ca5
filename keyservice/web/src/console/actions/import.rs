//! Forms that import a pasted file of keys or of people, by the rules of the command line.

use keyvouch_api::ItemProblem;
use keyvouch_api::effects::Changed;
use keyvouch_core::access::effects::{Watched, WithEffects};
use keyvouch_core::keys::import::ImportGrants;
use keyvouch_import::{self as import, FileRemarks, KeyBatch, Level, PeopleBatch, Settings};

use super::{Form, FormAction, Review, authorize, cli_args};
use crate::console::field::Control;
use crate::console::input::words;
use crate::console::prelude::*;

/// With a line's number, this begins each remark.
const SOURCE: &str = "line";

fn shared_fields() -> [Field; 2] {
    [
        Field::new(Control::Words, "ignore_field", "Harmless fields")
            .hint("Those that neither limit nor end access, whatever their names suggest.")
            .advanced(),
        Field::check("skip_invalid", "Skip what is invalid, and import the rest"),
    ]
}

fn ignored_fields(req: &ConsoleRequest) -> Vec<String> {
    words(req.input.text("ignore_field")).map(Into::into).collect()
}

fn file(req: &ConsoleRequest) -> Result<&[u8]> {
    let text = req.input.required::<String>("file")?;
    keylist::refuse_private_key(&text).map_err(|error| Error::invalid("file", error))?;
    Ok(req.input.untrimmed("file").as_bytes())
}

/// Only a dry run finds the effects, which take time under the write lock.
async fn run<C: Watched>(req: &ConsoleRequest, change: C) -> Result<Changed<C::Outcome>> {
    match change.is_dry_run() {
        true => req.run(WithEffects(change)).await,
        false => Ok(Changed { item: req.run(change).await?, effects: None }),
    }
}

fn refused_items(error: &Error) -> Vec<ItemProblem> {
    error.items.iter().map(|(index, error)| error.as_item(*index)).collect()
}

/// Returns the reply with the remarks, unless errors among them have stopped the import.
fn conclude<T>(
    mut remarks: FileRemarks,
    reply: Result<T>,
    must_fail: bool,
) -> Result<(T, Vec<String>)> {
    let mut lines = Vec::from_iter(remarks.lines().iter().map(|line| line.replacen(':', " ", 1)));
    let more = lines.drain(lines.len().min(ROWS)..).count();
    lines.extend((more > 0).then(|| format!("and {more} more")));
    if reply.as_ref().map_or_else(|error| error.items.is_empty(), |_| !must_fail) {
        return Ok((reply?, lines));
    }
    let hint =
        if remarks.has_fatal_error { "fix that" } else { "fix that, or tick the box to skip it" };
    Err(Error::invalid("file", lines.join("; ")).hint(hint))
}

fn unreadable(error: import::Unreadable) -> Error {
    match error.line {
        0 => Error::invalid("file", error.cause),
        line => Error::invalid("file", format!("{SOURCE} {line}: {}", error.cause)),
    }
}

pub struct ImportKeysForm;

impl ImportKeysForm {
    fn read(req: &ConsoleRequest) -> Result<KeyBatch> {
        let input = &req.input;
        let settings = Settings {
            account: input.optional("account")?,
            person: input.optional("person")?,
            reason: input.optional("reason")?,
            nodes: input.optional("nodes")?,
            all_nodes: input.has("all_nodes"),
            ignored_fields: ignored_fields(req),
            ..Settings::new(input.required("cluster")?, req.app.now())
        };
        let mut found = import::read(file(req)?, &settings).map_err(unreadable)?;
        import::reconcile(&mut [&mut found], &settings);
        let mut batch = KeyBatch::default();
        batch.add(SOURCE.into(), found);
        Ok(batch)
    }

    async fn run(req: &ConsoleRequest, is_dry_run: bool) -> Result<Review> {
        let (mut batch, skip_invalid) = (Self::read(req)?, req.input.has("skip_invalid"));
        let must_fail = batch.remarks.must_fail(skip_invalid);
        let request = batch.take_request(is_dry_run, skip_invalid);
        let reply = run(req, ImportGrants(req.cluster(), &request)).await;
        match &reply {
            Ok(imported) => batch.add_reply(&imported.item),
            Err(error) => batch.add_problems(Level::Error, &refused_items(error)),
        }
        let (Changed { item, effects }, warnings) = conclude(batch.remarks, reply, must_fail)?;
        let new = show::count((item.created.len() + item.grants_created) as u64, "new grant");
        let summary = format!("That is {new}, and {} that the cluster has already.", item.existing);
        Ok(Review { summary, warnings, ..Review::default() }.with_effects(effects))
    }
}

impl FormAction for ImportKeysForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        authorize(req, Action::ManageGrants(Some(req.cluster()))).await?;
        let own = [
            Field::new(Control::File, "file", "The file's text")
                .hint("authorized_keys, cloud-init, LDIF, a scan and more. For over 1,000 keys, use the command below.")
                .required(),
            Field::line("account", "Account").hint("For the keys whose file names none."),
            Field::reason(),
            Field::line("person", "Whose keys they are").advanced(),
            Field::line("nodes", "Only on these nodes").hint("Such as role=worker.").advanced(),
            Field::check("all_nodes", "On all nodes, even where the file names some").advanced(),
        ];
        Ok(Form {
            title: format!("Import keys into {}", req.cluster()),
            intro: "Each key gets a grant that allows no more than its source did.",
            button_label: "Import",
            fields: [&own[..], &shared_fields()].concat(),
            cli_args: cli_args(&[&"import", &req.cluster(), &"FILE"]),
            cancel: paths::cluster(req.cluster()) + "/keys",
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        Self::run(req, true).await.map(Some)
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let Review { summary, warnings, .. } = Self::run(req, false).await?;
        Ok(Done::new("Keys imported", summary).warnings(warnings).back_to_cluster(req, "/keys"))
    }
}

pub struct ImportPeopleForm;

impl ImportPeopleForm {
    fn read(req: &ConsoleRequest, is_dry_run: bool) -> Result<PeopleBatch> {
        let found = import::people::read(file(req)?, &ignored_fields(req), req.app.now())
            .map_err(unreadable)?;
        Ok(PeopleBatch::new(
            [(SOURCE.into(), Ok(found))],
            is_dry_run,
            req.input.has("skip_invalid"),
        ))
    }

    async fn run(req: &ConsoleRequest, is_dry_run: bool) -> Result<Review> {
        let mut batch = Self::read(req, is_dry_run)?;
        let must_fail = batch.remarks.must_fail(batch.request.skip_invalid);
        let reply = run(req, &batch.request).await;
        match &reply {
            Ok(imported) => batch.add_reply(&imported.item),
            Err(error) => batch.add_problems(Level::Error, &refused_items(error)),
        }
        let (Changed { item, effects }, mut warnings) = conclude(batch.remarks, reply, must_fail)?;
        warnings.extend(
            item.to_suspend
                .iter()
                .map(|name| format!("{name} has left, and still has access here; suspend them")),
        );
        let new = item.people.iter().filter(|person| person.created).count();
        let keys = item.people.iter().map(|person| person.keys_added.len() as u64).sum::<u64>();
        let summary = format!(
            "The file has {}, of whom {new} new. It brings {} and {}.",
            show::count(item.people.len() as u64, "person"),
            show::count(keys, "new key"),
            show::count(item.groups_created.len() as u64, "new group"),
        );
        Ok(Review { summary, warnings, ..Review::default() }.with_effects(effects))
    }
}

impl FormAction for ImportPeopleForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::ManagePeople)?;
        let file = Field::new(Control::File, "file", "The file's text")
            .hint("CSV with the columns name, groups and key, or LDIF or YAML. For over 500 people, use the command below.");
        Ok(Form {
            title: "Import people".into(),
            intro: "With their groups, keys and expiries. It is safe to repeat.",
            button_label: "Import",
            fields: [&[file.required()][..], &shared_fields()].concat(),
            cli_args: cli_args(&[&"person", &"import", &"FILE"]),
            cancel: "/console/people".into(),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        Self::run(req, true).await.map(Some)
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        let Review { summary, warnings, .. } = Self::run(req, false).await?;
        Ok(Done::new("People imported", summary)
            .warnings(warnings)
            .link("See the people", "/console/people"))
    }
}
