//! `rackctl token`: access to a region over HTTPS.

use super::{
    output::{Context, note},
    table::{cell, relative, table_of},
};
use anyhow::{Result, bail};
use rackd_client::Client;
use rackd_model::{Id, Name, Span, Time};
use rackd_protocol::api::{Error, TokenInfo, TokenRequest, TokenRole};
use serde_json::json;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a token and print it, this once
    #[command(after_help = "Example:
  export RACKCTL_TOKEN=$(rackctl token create --role operator --name ci --expires 90d)")]
    Create {
        /// viewer reads; operator changes the site, nodes and images; admin also racks, secrets
        /// and tokens
        #[arg(long)]
        role: TokenRole,
        /// Who or what it is for; events name it
        #[arg(long)]
        name: Option<Name>,
        /// How long it lasts, like 12h or 90d [default: until revoked]
        #[arg(long)]
        expires: Option<Span>,
        /// For an operator: change only the nodes that have this tag, and nothing else
        #[arg(long)]
        tag: Option<String>,
    },
    /// List the tokens
    #[command(after_help = "Example:\n  rackctl token list")]
    List,
    /// Make a token stop working
    #[command(after_help = "Example:\n  rackctl token revoke ci")]
    Revoke {
        /// Its id or its name, from `rackctl token list`
        id: Name,
    },
    /// Print the region's CA certificate, for --ca or a browser
    #[command(after_help = "Example:\n  rackctl token ca > ca.pem")]
    Ca,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self {
            Self::Create {
                role,
                name,
                expires: expires_in,
                tag,
            } => {
                let made = client.create_token(&TokenRequest {
                    role,
                    name,
                    expires_in,
                    tag,
                })?;
                context.show(&made, |made| made.token.expose().to_owned())?;
                note(format_args!(
                    "Keep the token: it cannot be shown again. Its id is {}.",
                    made.info.id
                ));
                Ok(())
            }
            Self::List => context.show(&client.tokens()?[..], describe),
            Self::Revoke { id } => {
                let gone = client.revoke_token(find(&client, &id)?)?;
                context.show(&gone, |gone| format!("Revoked token {}.", gone.id))
            }
            Self::Ca => {
                let pem = client.ca()?;
                context.show(&json!({ "pem": pem }), |_| pem)
            }
        }
    }
}

fn find(client: &Client, given: &Name) -> Result<Id> {
    if let Ok(id) = given.as_str().parse() {
        return Ok(id);
    }
    let mut tokens = client.tokens()?;
    tokens.retain(|token| token.name.as_ref() == Some(given));
    match tokens.as_slice() {
        [only] => Ok(only.id),
        [] => bail!(Error::not_found(format!(
            "no token is called {given}: see `rackctl token list`"
        ))),
        _ => bail!(Error::conflict(format!(
            "several tokens are called {given}: give an id from `rackctl token list`"
        ))),
    }
}

fn describe(tokens: &[TokenInfo]) -> String {
    let now = Time::now();
    let any_tag = tokens.iter().any(|token| token.tag.is_some());
    let confined = if any_tag { "ONLY TAG" } else { "" };
    table_of! { for token in tokens;
        "ID" => token.id,
        "NAME" => cell(token.name.as_ref()),
        "ROLE" => token.role,
        "CREATED" => relative(token.created, now),
        "EXPIRES" => token.expires.map_or("never".into(), |at| relative(at, now)),
        confined => cell(token.tag.as_ref()),
    }
}
