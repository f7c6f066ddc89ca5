//! Forms that give a role and take it away.

use keyvouch_api::roles::{AddRole, Role};
use keyvouch_core::roles::RemoveRole;

use super::{Form, FormAction, Review, cli_args, expiry_fields, holder_field};
use crate::console::field::attach_to_field;
use crate::console::input::Input;
use crate::console::prelude::*;

const LIST: &str = "/console/roles";
const ROLES: [Role; 4] = [Role::Viewer, Role::Operator, Role::Admin, Role::Provisioner];

pub fn role_field() -> Field {
    Field::choice("role", "Role", ROLES)
}

pub fn cluster_field() -> Field {
    Field::line("cluster", "Only in this cluster").hint("Empty means all clusters.")
}

pub fn role(input: &Input) -> Result<Role> {
    let role = ROLES.into_iter().find(|role| role.to_string() == input.text("role"));
    role.ok_or_else(|| Error::invalid("role", "must be viewer, operator, admin or provisioner"))
}

pub struct RoleForm;

impl RoleForm {
    fn request(input: &Input) -> Result<AddRole> {
        holder_field(input)?;
        Ok(AddRole {
            person: input.optional("person")?,
            group: input.optional("group")?,
            bot: input.optional("bot")?,
            role: role(input)?,
            cluster: input.optional("cluster")?,
            ttl: input.optional("ttl")?,
            expires_at: input.optional("expires_at")?,
            never_expires: Some(input.has("never_expires")),
            dry_run: None,
        })
    }
}

impl FormAction for RoleForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::OperateAnyCluster)?;
        let own = vec![
            Field::line("person", "Person"),
            Field::line("group", "Or a group"),
            Field::line("bot", "Or a bot"),
            role_field().without_flag(),
            cluster_field(),
        ];
        Ok(Form {
            title: "Give a role".into(),
            intro: "A viewer reads. An operator also grants and revokes, and can ask for any account. An admin also manages people.",
            button_label: "Give role",
            fields: [own, expiry_fields()].concat(),
            cli_args: cli_args(&[&"role", &"add", &role(&req.input).unwrap_or(Role::Viewer)]),
            cancel: LIST.into(),
            ..Form::default()
        })
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let holder = holder_field(&req.input)?;
        let previewed = Review::of(req, Self::request(&req.input)?).await;
        let ((binding, is_new), review) =
            previewed.map_err(|error| attach_to_field(holder, error))?;
        let advice = if is_new {
            "This is how it will be."
        } else {
            "They have this role already, so only its end can move."
        };
        Ok(Some(Review { advice, facts: Facts::of_role(&binding), ..review }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(Self::request(&req.input)?).await?;
        Ok(Done::new("Role given", "It holds from their next request.").link("See the roles", LIST))
    }
}

pub struct RemoveRoleForm;

impl FormAction for RemoveRoleForm {
    async fn form(req: &ConsoleRequest) -> Result<Form> {
        req.actor.authorize(Action::OperateAnyCluster)?;
        let binding = req.app.role_binding(&req.actor, req.input.text("id")).await?;
        req.actor.authorize(Action::hand_out(binding.role, &binding.cluster))?;
        Ok(Form::removal("Take a role away", "Take away", &[&"role", &"remove", &binding.id], LIST))
    }

    async fn review(req: &ConsoleRequest) -> Result<Option<Review>> {
        let id = req.input.text("id");
        let facts = Facts::of_role(&req.app.role_binding(&req.actor, id).await?);
        let ((), review) = Review::of(req, RemoveRole(id)).await?;
        Ok(Some(Review {
            advice: "The tokens that they made under it lose it too.",
            facts,
            ..review
        }))
    }

    async fn perform(req: &ConsoleRequest) -> Result<Done> {
        req.run(RemoveRole(req.input.text("id"))).await?;
        Ok(Done::new("Role removed", "It ends with their next request.")
            .link("See the roles", LIST))
    }
}
