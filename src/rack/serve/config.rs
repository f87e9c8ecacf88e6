//! The OS has started, and asks for its configuration or reports on it.

use super::{BootService, Denial, Visitor, recipient, session};
use crate::{activity::BootFlag, timeline::Step};
use bytes::Bytes;
use rackd_boot::{Part, Session, cloud_init, host_keys, ignition, network, template};
use rackd_model::{ConfigFile, ConfigKind, Evidence, FactKind, Id, Mac};
use rackd_protocol::link::kexec::OVER;

/// How much of a spec version is kept in a timeline.
const SPEC_CHARS: usize = 32;

/// What is wrong with the operator's file itself: its template, or its Ignition version.
type Fault = Box<dyn std::error::Error + Send + Sync>;

/// A request in one boot's private folder.
#[derive(Clone, Copy)]
pub(crate) struct Private<'a> {
    pub boot: &'a BootService,
    pub visitor: &'a Visitor,
    pub mac: Mac,
    pub token: Id,
}

impl BootService {
    /// For the server that a kexec leaves behind, which may ask from any address.
    pub(super) fn tell_if_over(&self, mac: Mac, token: Id) -> &'static str {
        let view = self.ledger.view();
        let boot = (view.nodes.by_mac(mac)).and_then(|it| it.deployment.as_ref()?.boot.as_ref());
        match boot.is_some_and(|boot| boot.token == token && !boot.closed) {
            true => "open",
            false => OVER,
        }
    }
}

impl Private<'_> {
    fn with<T>(&self, work: impl FnOnce(&Session<'_>) -> T) -> Result<T, Denial> {
        let view = self.boot.ledger.view();
        Ok(work(&session(&view, self.visitor, self.mac, self.token)?))
    }

    /// With `size_only`, for HEAD, it changes nothing.
    pub(super) async fn document(&self, part: Part, size_only: bool) -> Result<Bytes, Denial> {
        self.with(|session| recipient::check(self.visitor, session))??;
        let file = self
            .with(|session| session.deployment.profile.config.clone())?
            .ok_or(Denial::NotFound)?;
        let log_key = self.boot.keys.for_logs(self.token);
        let user = match (file.kind, part) {
            (ConfigKind::CloudInit, Part::MetaData) => {
                return self.with(cloud_init::meta_data).map(Bytes::from);
            }
            (ConfigKind::CloudInit, Part::VendorData) => {
                return self
                    .with(|it| cloud_init::vendor_data(it, log_key))
                    .map(Bytes::from);
            }
            (ConfigKind::CloudInit, Part::NetworkConfig) => {
                let config = self.with(|session| session.network_config())?;
                return config
                    .map(Bytes::from)
                    .or_else(|error| self.unservable(error, size_only));
            }
            (ConfigKind::CloudInit, Part::UserData)
            | (ConfigKind::Ignition, Part::Ignition | Part::UserIgnition)
            | (ConfigKind::Other, Part::Config) => self.users_file(&file).await?,
            _ => return Err(Denial::NotFound),
        };
        let document = user.and_then(|user| match part {
            Part::Ignition => ignition::version(&user)
                .map_err(Fault::from)
                .inspect(|version| {
                    let spec = rackd_model::printable(version, SPEC_CHARS);
                    self.boot.saw(self.visitor, Step::IgnitionSpec(spec));
                })
                .and_then(|version| {
                    match self.with(|it| ignition::wrapper(it, &user, &version, log_key)) {
                        Ok(wrapper) => Ok(Ok(wrapper?.into())),
                        Err(denial) => Ok(Err(denial)),
                    }
                }),
            _ => Ok(Ok(user)),
        });
        let (node, deployment) = self.with(|session| (session.node.id, session.deployment.id))?;
        // What the agent fetches shows nothing about the OS.
        let by_os = self.with(|session| session.boot.agent.is_none())?;
        if by_os && !size_only && self.with(|session| session.deployment.has_secrets())? {
            self.boot.activity.set(self.mac, BootFlag::Configured);
        }
        let (what, answer) = match document {
            Ok(document) => (
                (by_os && part != Part::Ignition)
                    .then_some(self.visitor.showed(deployment, Evidence::Config)),
                Ok(document?),
            ),
            // Asking again cannot help, so the deployment need not wait for its deadline.
            Err(error) => {
                let cause = format!("{} cannot be served: {error}", file.path);
                let (job, denial) = (deployment, Denial::forbidden(&cause));
                (Some(FactKind::Failed { job, cause }), Err(denial))
            }
        };
        if let Some(what) = what.filter(|_| !size_only) {
            self.boot.ledger.note(node, what);
        }
        answer
    }

    /// Fails the deployment, whose `network_config` cannot be rendered.
    fn unservable(&self, error: network::Unrendered, size_only: bool) -> Result<Bytes, Denial> {
        let (node, job) = self.with(|session| (session.node.id, session.deployment.id))?;
        let (cause, denial) = (error.to_string(), Denial::forbidden(&error));
        if !size_only {
            self.boot.ledger.note(node, FactKind::Failed { job, cause });
        }
        Err(denial)
    }

    async fn users_file(&self, file: &ConfigFile) -> Result<Result<Bytes, Fault>, Denial> {
        if let Some(own) = self.with(|session| session.deployment.own.user_data.clone())? {
            return Ok(Ok(Bytes::copy_from_slice(own.expose().as_bytes())));
        }
        if !file.is_template() {
            return self.boot.cached(file.content).map(Ok);
        }
        let template = template::Template::read(file, |blob| self.boot.cached(blob))?;
        let lacking = |session: &Session<'_>| {
            file.secrets
                .iter()
                .find(|name| !session.view.secrets.contains_key(*name))
        };
        if let Some(secret) = self.with(lacking)? {
            return Err(Denial::NotYet(format!(
                "the secret {secret} has not reached this rack"
            )));
        }
        let context = self.with(|session| session.context())?;
        let render = move || template.render(&context);
        let rendered = tokio::task::spawn_blocking(render)
            .await
            .map_err(Denial::not_yet)?;
        Ok(rendered.map(Bytes::from).map_err(Fault::from))
    }

    /// Returns once what the report shows is durable.
    pub(super) async fn report(&self, body: &[u8]) -> Result<(), Denial> {
        // An OS on a disk reports at every boot, and would retry a refusal.
        if let Some(node) = &self.visitor.node
            && let Some(deployment) = node.deployment.as_ref().filter(|it| it.on_disk)
            && deployment
                .boot
                .iter()
                .any(|boot| boot.closed && boot.token == self.token)
        {
            return Ok(());
        }
        let (node, deployment, kind) = self.with(|it| {
            (
                it.node.id,
                it.deployment.id,
                it.deployment.profile.config_kind(),
            )
        })?;
        let keys = host_keys::read(body);
        let progress = match kind {
            Some(ConfigKind::CloudInit) if keys.is_some() => cloud_init::Progress::default(),
            Some(ConfigKind::CloudInit) => cloud_init::read_report(body)
                .map_err(|_| Denial::forbidden("it is not one of cloud-init's events"))?,
            // Ignition's unit, or a command of the user's own.
            _ => cloud_init::Progress {
                stage: Some("it is up".to_owned()),
                failure: None,
                finished: true,
            },
        };
        let record = async |what| self.boot.ledger.happened(node, what)?.durable().await;
        if let Some(keys) = keys {
            record(FactKind::Keyed { deployment, keys }).await?;
        }
        if let Some(warning) = progress.failure {
            self.boot.saw(self.visitor, Step::OsFailed(warning.clone()));
            record(FactKind::Warned {
                deployment,
                warning,
            })
            .await?;
        }
        if let Some(stage) = progress.stage {
            let finished = progress.finished;
            self.boot
                .saw(self.visitor, Step::Reported { stage, finished });
        }
        if progress.finished {
            record(self.visitor.showed(deployment, Evidence::Report)).await?;
        }
        Ok(())
    }
}
